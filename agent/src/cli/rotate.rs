//! `keelson rotate`
//!
//! cluster.secrets is written before each stage is published, so a rotation that is cut off is simply run again.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::Output;
use super::operator::{ClusterArgs, Operator, StateArg};
use super::watcher::{WatchArgs, Watcher, verdict};
use crate::base::{Error, Result};
use crate::rollout::{Command, State, View};
use crate::state::{self, Draft, History, Pointer, Published, RecoveryKey, Rotatable, SecretsFile, Stage};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    secret: Secret,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    state: StateArg,
    #[command(flatten)]
    watch: WatchArgs,
    /// Publish the next stage without asking the API: you vouch that every node has the last
    #[arg(long)]
    no_wait: bool,
    /// Sign with cluster.recovery
    #[arg(long, value_name = "FILE")]
    recovery: Option<PathBuf>,
    /// Make a lost cluster.secrets again, from the published revision, as `keelson status` on a node names it
    #[arg(long, value_name = "HASH", requires = "recovery")]
    revision: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Secret {
    /// Those of every group of workers
    JoinTokens,
    /// The key that seals gossip
    GossipKey,
    /// The masters' OpenStack or S3 credentials, for those that this command is given
    CloudCredentials,
    /// The key that signs revisions
    Signer,
    /// The key with which masters open secrets and backups
    SealingKey,
    /// The cluster's CA, one stage each time
    Ca,
}

struct Rotator<'a> {
    args: &'a Args,
    operator: Operator,
    file: SecretsFile,
    store: Arc<dyn Store>,
    recovery: Option<RecoveryKey>,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let mut rotator = Rotator::new(&args).await?;
    let of = match args.secret {
        Secret::JoinTokens => Some(Rotatable::JoinTokens),
        Secret::GossipKey => Some(Rotatable::GossipKey),
        Secret::Signer => Some(Rotatable::Signer),
        Secret::SealingKey => Some(Rotatable::SealingKey),
        Secret::Ca => Some(Rotatable::Ca),
        Secret::CloudCredentials => None,
    };
    let (published, stage) = match of {
        Some(of) => rotator.rotate(of).await?,
        None => (rotator.replace_credentials().await?, Stage::Used),
    };

    let name = of.map_or("cloud-credentials", Rotatable::as_str);
    let (user_data, mut next) = consequences(of, stage);
    if of.is_some() && stage != Stage::Retired {
        next.push(format!("run `keelson rotate {name}` again, for the next stage"));
    }
    let remake = (!user_data.is_empty())
        .then(|| format!("make the user-data of {} anew, for new machines", user_data.join(" and ")));
    let waiting = args.no_wait.then(|| "wait until `keelson rollout` says done, with no node left out".to_owned());
    let next: Vec<_> = waiting.into_iter().chain(remake).chain(next).collect();
    let pointer = &published.pointer;
    let result = json!({
        "secret": name, "stage": stage, "revision": pointer.revision, "sequence": pointer.sequence,
        "newUserData": user_data, "next": next,
    });
    output.print(&result, || {
        let steps: String = next.iter().map(|step| format!("  next: {step}\n")).collect();
        format!("{name}: {} (revision {})\n{steps}", in_words(stage), pointer.revision.short())
    })
}

impl<'a> Rotator<'a> {
    async fn new(args: &'a Args) -> Result<Self> {
        let mut operator = Operator::without_secrets(&args.cluster)?;
        let store = operator.open_state(&args.cluster, &args.state.url()?)?;
        operator.read_backup_credentials(&args.cluster)?;
        let recovery = args.recovery.as_deref().map(|path| RecoveryKey::read(path, &operator.spec.name)).transpose()?;
        let mut file = SecretsFile::beside(&args.cluster.file);
        let secrets = match (&recovery, &args.revision) {
            (Some(recovery), Some(revision)) if !file.exists() => {
                let rebuilt = recovery.rebuild(store.as_ref(), revision).await?;
                file.write(&rebuilt)?;
                tracing::info!("made cluster.secrets again, but for its signing key");
                rebuilt
            }
            (Some(_), None) if !file.exists() => {
                return Err(Error::invalid("cluster.secrets is missing")
                    .fix("to make it again, add --revision with what `keelson status` shows on a node"));
            }
            _ => file.read(&operator.spec.name)?,
        };
        Ok(Self { args, operator: operator.with(secrets), file, store, recovery })
    }

    async fn rotate(&mut self, of: Rotatable) -> Result<(Published, Stage)> {
        // Refuses the wrong secret before any waiting.
        self.operator.secrets.clone().advance(of)?;
        let mut stage =
            self.operator.secrets.rotation.filter(|rotation| rotation.of == of).map(|rotation| rotation.stage);
        let view = self.check_pointer().await?;
        let mut published = self.publish(false).await?;
        let has_it = |view: View| view.sequence == published.pointer.sequence && is_everywhere(&view);
        let had_spread = !published.changed && view.is_none_or(has_it);
        if !had_spread {
            self.spread(&published, stage.is_some()).await?;
        }
        // The operator has work to do between two stages of a CA.
        let is_stepwise = of == Rotatable::Ca || self.args.no_wait;
        let mut has_stepped = stage.is_some() && !had_spread;
        let stage = loop {
            match stage {
                Some(stage) if stage == Stage::Retired || (is_stepwise && has_stepped) => break stage,
                _ => has_stepped = true,
            }
            let next = self.operator.secrets.advance(of)?;
            self.file.write(&self.operator.secrets)?;
            published = self.publish(false).await?;
            tracing::info!("published revision {}, in which {}", published.pointer.revision.short(), in_words(next));
            self.spread(&published, true).await?;
            stage = Some(next);
        };
        if stage == Stage::Retired {
            if of == Rotatable::SealingKey {
                state::delete_sealed_but(self.store.as_ref(), published.revision.sealed).await?;
            }
            self.operator.secrets.rotation = None;
            self.file.write(&self.operator.secrets)?;
        }
        Ok((published, stage))
    }

    async fn replace_credentials(&self) -> Result<Published> {
        if self.operator.lasting_credentials().is_none() && self.operator.s3.is_none() {
            return Err(Error::invalid(
                "no password, application credential or S3 key was given that this cluster uses",
            )
            .fix("give the new ones, as for `keelson publish`"));
        }
        if let Some(session) = self.operator.session()? {
            session.project().await?;
        }
        self.check_pointer().await?;
        let published = self.publish(true).await?;
        if !published.changed {
            tracing::warn!("these credentials were published already");
        }
        self.spread(&published, published.changed).await.map(|()| published)
    }

    /// The published spec goes out again, and not cluster.yaml, which may hold unfinished work.
    async fn publish(&self, with_credentials: bool) -> Result<Published> {
        let (operator, store) = (&self.operator, self.store.as_ref());
        let signing = self.recovery.as_ref().map(|recovery| recovery.signing_for(&operator.secrets)).transpose()?;
        let draft = |spec| Draft {
            secrets: signing.as_ref().unwrap_or(&operator.secrets),
            openstack: operator.lasting_credentials().filter(|_| with_credentials),
            s3: operator.s3.clone().filter(|_| with_credentials),
            checks_versions: false,
            ..operator.draft(spec)
        };
        let (_, revision) = draft(&operator.spec).check_store(store).await?;
        let unpublished = || {
            Error::invalid(format!("no whole revision is published in {}", store.describe()))
                .fix("run `keelson publish`")
        };
        let spec = revision.ok_or_else(unpublished)?.spec;
        state::publish(store, draft(&spec)).await
    }

    /// An old pointer that somebody has put back must not be signed anew. Returns the rollout, unless `--no-wait`.
    async fn check_pointer(&self) -> Result<Option<View>> {
        let view = match self.args.no_wait {
            true => None,
            false => Some(Watcher::of(&self.operator, &self.args.watch).await?.view().await?),
        };
        let store = self.store.as_ref();
        let claimed = History::open(store, &self.operator.secrets).await?.highest_sequence();
        let seen = view.as_ref().map_or(0, |view| view.sequence).max(claimed);
        match Pointer::read(store).await? {
            Some(pointer) if pointer.sequence < seen => {
                let message =
                    format!("the published pointer has sequence {}, and there has been a {seen}", pointer.sequence);
                Err(Error::lasting(message)
                    .fix(format!("run `keelson publish --sequence-above {seen}`, and then this again")))
            }
            _ => Ok(view),
        }
    }

    /// A node that misses a stage is locked out, so none may be left out. Only its own revisions does it start.
    async fn spread(&self, published: &Published, is_own: bool) -> Result<()> {
        if self.args.no_wait {
            return Ok(());
        }
        let mut watcher = Watcher::of(&self.operator, &self.args.watch).await?;
        if is_own {
            watcher.give(Command::Start).await?;
        }
        let view = watcher.until(published.pointer.sequence, is_everywhere).await;
        let view = view.map_err(|error| error.fix("bring every node up, or delete its Node; then run this again"))?;
        verdict(&view)
    }
}

fn is_everywhere(view: &View) -> bool {
    view.state == State::Done && view.left_out.is_empty()
}

fn in_words(stage: Stage) -> &'static str {
    match stage {
        Stage::Added => "the new one is accepted",
        Stage::Used => "the new one is in use",
        Stage::Retired => "the old one is retired",
    }
}

/// Whose user-data no longer makes a node, or soon will not, and what else is left to the operator.
fn consequences(of: Option<Rotatable>, stage: Stage) -> (Vec<&'static str>, Vec<String>) {
    let (user_data, steps): (&[&str], &[&str]) = match (of, stage) {
        (None, _) => (&["masters"], &["delete the old credentials in the cloud"]),
        (Some(Rotatable::Ca), Stage::Added) => (
            &["workers"],
            &["restart every pod that talks to the API, and make kubeconfigs anew: they must trust both CAs"],
        ),
        (Some(Rotatable::Ca), Stage::Used) => {
            (&[], &["make kubeconfigs anew, and whatever else the old CA has signed"])
        }
        (Some(Rotatable::Signer), _) => (&["masters", "workers"], &[]),
        (Some(Rotatable::JoinTokens), Stage::Used | Stage::Retired) => (&["workers"], &[]),
        (Some(Rotatable::SealingKey), _) => (&["masters"], &[]),
        (Some(Rotatable::Ca | Rotatable::GossipKey | Rotatable::JoinTokens), _) => (&[], &[]),
    };
    let saving = (of.is_some()).then_some("back cluster.secrets up, and give it to all who publish");
    (user_data.to_vec(), steps.iter().copied().chain(saving).map(String::from).collect())
}
