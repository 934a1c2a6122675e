//! `keelson publish`

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Output;
use super::operator::{ClusterArgs, Operator, StateArg};
use crate::assets::{Fetcher, Progress};
use crate::base::Result;
use crate::host::{OWN_BINARY, own_digest};
use crate::spec::Cloud;
use crate::state::{self, Draft, Published};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    state: StateArg,
    /// Copy the assets, images, add-ons and keelson into the store, so that nodes need nothing else
    #[arg(long)]
    with_assets: bool,
    /// For a store that was put back or made anew: go past this number, which nodes have seen
    #[arg(long, value_name = "NUMBER", default_value = "0", hide_default_value = true)]
    sequence_above: u32,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let url = args.state.url()?;
    let mut operator = Operator::load(&args.cluster)?;
    operator.read_credentials(&args.cluster, Some(&url))?;
    let store = operator.store(&url)?;
    let draft = Draft {
        spec: &operator.spec,
        secrets: &operator.secrets,
        openstack: operator.lasting_credentials(),
        s3: operator.s3.clone(),
        assets_in_store: args.with_assets,
        sequence_above: args.sequence_above.into(),
    };
    if operator.spec.cloud == Cloud::OpenStack && draft.openstack.is_none() {
        tracing::warn!(
            "no OpenStack password or application credential was given: masters keep the one that they have"
        );
    }

    for file in operator.spec.files.iter().filter(|file| file.mode.0 & 0o004 == 0) {
        tracing::warn!(
            "{} has mode {}, but is in the clear in the store, where every node reads it",
            file.path,
            file.mode
        );
    }

    let mut copied = Vec::new();
    if args.with_assets {
        draft.check_store(store.as_ref()).await?;
        let fetcher = Fetcher::new(operator.http()?, Vec::new(), Progress::for_stderr());
        copied =
            state::copy_assets(store.as_ref(), &fetcher, &operator.spec, (OWN_BINARY.as_ref(), own_digest()?)).await?;
    }
    let Published { pointer, changed, previous, secrets_changed } = state::publish(store.as_ref(), draft).await?;

    let mut changes = Vec::new();
    if let Some(previous) = &previous {
        differences("", &json!(previous), &json!(operator.spec), &mut changes);
        changes.extend(secrets_changed.then(|| "the sealed secrets or credentials".to_owned()));
    }
    changes.extend(copied.iter().map(|name| format!("{name}: copied into the store")));
    let result =
        json!({"revision": pointer.revision, "sequence": pointer.sequence, "changed": changed, "changes": changes});
    output.print(&result, || {
        let (revision, sequence) = (pointer.revision, pointer.sequence);
        let headline = if changed { "published" } else { "nothing changed:" };
        let list: String = changes.iter().map(|change| format!("  {change}\n")).collect();
        format!("{headline} revision {revision} (sequence {sequence}) in {url}\n{list}")
    })
}

/// A line for each field that differs. Values that may be long or private are not shown.
fn differences(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let is_shown = |value: &Value| {
        !value.is_object()
            && value.to_string().len() <= 80
            && !path.ends_with("urls")
            && !["files", "addons"].contains(&path)
    };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            for name in old_fields.keys().chain(new_fields.keys()).collect::<BTreeSet<_>>() {
                differences(&below(name), &old[name], &new[name], lines);
            }
        }
        (Value::Null, Value::Object(_)) => differences(path, &json!({}), new, lines),
        (_, Value::Null) => lines.push(format!("{path}: removed")),
        (Value::Null, _) if is_shown(new) => lines.push(format!("{path}: {new}")),
        _ if is_shown(old) && is_shown(new) => lines.push(format!("{path}: {old} -> {new}")),
        _ => lines.push(format!("{path}: changed")),
    }
}
