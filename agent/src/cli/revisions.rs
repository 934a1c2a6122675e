//! `keelson revisions` and `keelson rollback`

use serde_json::json;

use super::Output;
use super::operator::{ClusterArgs, Operator, StateArg};
use super::publication::{Publication, PublicationArgs, differences_of};
use super::table::table;
use crate::base::{Error, Result};
use crate::state::{self, Anchor, Draft, History, Pointer, Revision};

const MOST_FIELDS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    state: StateArg,
    /// How many to list, the newest first
    #[arg(long, value_name = "COUNT", default_value = "20")]
    limit: u32,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// A sequence number or a hash [default: the last revision whose spec differs from the present one]
    revision: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    state: StateArg,
    #[command(flatten)]
    publication: PublicationArgs,
}

pub async fn list(args: Args, output: Output) -> Result<()> {
    let mut operator = Operator::load(&args.cluster)?;
    let store = operator.open_state(&args.cluster, &args.state.url()?)?;
    let current = Pointer::fetch(store.as_ref(), &Anchor::of(&operator.secrets)).await?;
    let mut history = History::open(store.as_ref(), &operator.secrets).await?;

    let (mut listed, mut rows, mut next) = (Vec::new(), Vec::new(), history.earlier().await?);
    while let Some(entry) = next.filter(|_| rows.len() < args.limit as usize) {
        next = history.earlier().await?;
        let (pointer, spec) = (&entry.pointer, entry.spec.as_ref().ok());
        let changes = next.as_ref().and_then(|before| Some(differences_of(before.spec.as_ref().ok()?, spec?)));
        let (is_current, refusal) = (*pointer == current, entry.spec.as_ref().err().map(|error| error.message.clone()));
        let kubernetes = spec.map(|spec| spec.kubernetes.version.clone());
        rows.push([
            format!("{}{}", pointer.sequence, if is_current { " (current)" } else { "" }),
            pointer.revision.short(),
            pointer.published.escape_debug().to_string(),
            kubernetes.clone().unwrap_or_else(|| "-".into()),
            refusal.clone().or(changes.as_deref().map(summary)).unwrap_or_default(),
        ]);
        listed.push(json!({
            "sequence": pointer.sequence, "revision": pointer.revision, "published": pointer.published,
            "current": is_current, "kubernetes": kubernetes, "changes": changes, "unusable": refusal,
        }));
    }
    output.print(&listed, || table(["SEQUENCE", "REVISION", "PUBLISHED", "KUBERNETES", "CHANGES"], rows))
}

fn summary(changes: &[String]) -> String {
    let fields = changes.iter().take(MOST_FIELDS_SHOWN).map(|change| change.split(':').next().unwrap_or_default());
    let shown = fields.collect::<Vec<_>>().join(", ");
    match changes.len() {
        0 => "none in cluster.yaml".into(),
        1..=MOST_FIELDS_SHOWN => shown,
        count => format!("{shown}, and {} more", count - MOST_FIELDS_SHOWN),
    }
}

/// The old spec goes out with today's secrets, so no retired one can come back with it.
pub async fn rollback(args: RollbackArgs, output: Output) -> Result<()> {
    let url = args.state.url()?;
    let mut operator = Operator::load(&args.cluster)?;
    let store = operator.open_state(&args.cluster, &url)?;
    let (current, revision) =
        Draft { checks_versions: false, ..operator.draft(&operator.spec) }.check_store(store.as_ref()).await?;
    let present = revision.map(|revision: Revision| revision.spec);

    let mut history = History::open(store.as_ref(), &operator.secrets).await?;
    args.revision.as_deref().map_or(Ok(()), |name| history.narrow(name))?;
    let (pointer, spec) = loop {
        let nothing = || Error::invalid("no earlier revision has another spec").fix("`keelson revisions` lists them");
        let entry = history.earlier().await?.ok_or_else(nothing)?;
        let is_earlier = current.as_ref().is_some_and(|current| entry.pointer.sequence < current.sequence);
        if args.revision.is_some() || (is_earlier && entry.spec.as_ref().ok() != present.as_ref()) {
            let unusable = |error: Error| {
                error.context(format_args!("revision {} cannot come back", entry.pointer.revision.short()))
            };
            break (entry.pointer.clone(), entry.spec.clone().map_err(unusable)?);
        }
    };

    let draft = Draft { checks_versions: !args.publication.skip_version_check, ..operator.draft(&spec) };
    let published = state::publish(store.as_ref(), draft).await?;
    tracing::info!("went back to the spec of sequence {}", pointer.sequence);
    if spec != operator.spec {
        tracing::warn!(
            "{} is unchanged: put it back too, or the next `publish` undoes this",
            args.cluster.file.display()
        );
    }
    Publication { published, url: &url, copied: Vec::new() }.tell(&operator, &args.publication, output).await
}
