//! `keelson etcd`

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::Output;
use super::confirm::confirm;
use super::table::table;
use crate::backup::{self, Backup, Shelf, Spool};
use crate::base::{Error, Result, Secret, text};
use crate::etcd::{self, Etcd, MemberState, Origin, Restore};
use crate::host::Root;
use crate::net::Body;
use crate::node::{Access, Goal, Known, Run, Sessions, check_saved, sealing_keys};
use crate::state::sealing;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List etcd's members, and how each is doing
    Members,
    /// Back etcd up now. That backup stays until you delete it
    Backup,
    /// List the backups, the newest first
    Backups,
    /// Restore a backup into a scratch folder, to prove that it is good
    ProveBackup {
        /// A name that `backups` lists, or `latest`
        #[arg(default_value = "latest")]
        backup: String,
    },
    /// Delete backups for good
    DeleteBackup {
        /// Names that `backups` lists
        #[arg(required = true)]
        backups: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Replace the whole cluster's data, from a backup or from this master's volume
    Restore(RestoreArgs),
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A name that `backups` lists, `latest`, or the path of a sealed or plain snapshot, such as ./FILE
    #[arg(required_unless_present = "from_volume")]
    backup: Option<String>,
    /// Go on from this master's own data, when the other members are lost
    #[arg(long, conflicts_with_all = ["backup", "key"])]
    from_volume: bool,
    /// cluster.recovery, for a backup from before this master's sealing key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for this master to be ready again
    #[arg(long, default_value = "10m", value_parser = super::up::parse_timeout)]
    timeout: Duration,
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let (root, sessions) = (&super::up::live_root()?, Sessions::default());
    check_saved(root)?;
    let unmade = || Error::lasting("this machine is not a master yet").fix("`keelson status` tells what it waits for");
    let known = Known::own(root).await.ok_or_else(unmade)?;
    let (desired, identity) = (&known.desired, &known.identity);
    let shelf = || Shelf::open(root, desired, &known.access(&sessions)?);
    match command {
        Command::Members => {
            let members = etcd::list_members(root, desired, identity).await?;
            for listed in &desired.revision.spec.etcd.members {
                if !members.iter().any(|member| member.name == *listed) {
                    tracing::warn!("etcd.members lists {listed}, which has not joined");
                }
            }
            let head = ["NAME", "ID", "ADDRESS", "ROLE", "STATE", "VERSION", "SIZE"];
            output.print(&members, || table(head, members.iter().map(member_row)))
        }
        Command::Backup => {
            let etcd = Etcd::with_quorum(root, desired).await.or_else(|_| Etcd::local(desired))?;
            let backup = backup::take(root, desired, &etcd, &shelf()?, backup::BY_HAND).await?;
            output.print(&backup, || format!("{}\n", backup.name))
        }
        Command::Backups => list_backups(&shelf()?, output).await,
        Command::ProveBackup { backup } => {
            let shelf = shelf()?;
            let proven = backup::prove(root, desired, &shelf, &shelf.find(&backup).await?).await?;
            if let Some(failure) = proven.failure() {
                return Err(Error::lasting(format!("the backup {} cannot be restored: {failure}", proven.name))
                    .fix("take another with `keelson etcd backup`, and prove that"));
            }
            output.print(&proven, || format!("{} can be restored\n", proven.name))
        }
        Command::DeleteBackup { backups, yes } => {
            delete_backups(&shelf()?, &desired.boot.cluster, &backups, yes, output).await
        }
        Command::Restore(args) => restore(root, &known, &sessions, args, output).await,
    }
}

async fn list_backups(shelf: &Shelf, output: Output) -> Result<()> {
    let (backups, unusable) = shelf.list_all().await?;
    match shelf.check_mounted() {
        Err(error) if backups.is_empty() => return Err(error),
        mounted => mounted.unwrap_or_else(|error| tracing::warn!("{}", error.on_one_line())),
    }
    unusable.iter().for_each(|unusable| tracing::warn!("{}, so it is not listed", unusable.cause.message));
    let own = backups.iter().find_map(|backup| backup.founding.as_ref());
    let others: Vec<_> = backups.iter().filter(|backup| backup.founding.as_ref() != own).collect();
    if !others.is_empty() {
        let (count, size) = (others.len(), indicatif::HumanBytes(others.iter().map(|backup| backup.size).sum()));
        tracing::warn!(
            "backups of an earlier or unknown founding stay until `keelson etcd delete-backup`: {count}, with {size}"
        );
    }
    let head = ["NAME", "TAKEN", "SIZE", "KUBERNETES", "FOUNDING", "QUORUM", "PROVEN", "REASON"];
    output.print(&backups, || table(head, backups.iter().map(backup_row)))
}

async fn delete_backups(shelf: &Shelf, cluster: &str, typed: &[String], yes: bool, output: Output) -> Result<()> {
    let mut names = Vec::new();
    for name in typed {
        names.push(shelf.find_to_delete(name).await.map_err(|error| error.context("nothing was deleted"))?);
    }
    if !yes {
        let consequences = format!("This deletes from {}, for good: {}", shelf.describe(), names.join(", "));
        confirm("delete-backup", &consequences, cluster)?;
    }
    for name in &names {
        shelf.delete(name).await?;
    }
    output.print(&json!({"deleted": names}), || names.iter().map(|name| format!("deleted {name}\n")).collect())
}

async fn restore(root: &Root, known: &Known, sessions: &Sessions, args: RestoreArgs, output: Output) -> Result<()> {
    let access = known.access(sessions)?;
    let restore = Restore::new(root, known, &access)?;
    let mut keys = sealing_keys(root, &known.desired.boot);
    keys.extend(args.key.as_deref().map(sealing::read_keys).transpose()?.unwrap_or_default());
    let source = match &args.backup {
        Some(name) => Some(Source::find(root, known, &access, name).await?),
        None => None,
    };
    let (cluster, from) =
        (&known.desired.boot.cluster, source.as_ref().map_or("this master's volume".into(), Source::describe));
    if !args.yes {
        let consequences = format!(
            "This stops etcd and the API server on every master of {cluster}, and goes on from {from}.\n\
             All that is not in there is lost to the cluster. Each volume keeps its former data, renamed."
        );
        confirm("restore", &consequences, cluster)?;
    }

    let restored = match source {
        Some(source) => restore.carry_out(Origin::Snapshot(&source.open(root, &keys).await?.path())).await?,
        None => restore.carry_out(Origin::Volume).await?,
    };
    if !restored.silent.is_empty() {
        tracing::warn!(
            "no answer from the members {}: if their machines still run, stop them",
            restored.silent.join(", ")
        );
    }
    let ready = Run::of_node(Goal::Repair, root, false, sessions).within(args.timeout).await;
    if etcd::own_epoch(root) != restored.epoch || etcd::is_superseded(root) {
        return Err(Error::lasting(
            "another master has restored etcd meanwhile, and the cluster goes on from that one",
        )
        .fix("if that is the wrong data, restore again, on one master only"));
    }
    ready.map_err(|error| error.context("the data is restored, but this master is not ready yet"))?;
    let mut result = json!(restored);
    result["from"] = from.clone().into();
    output.print(&result, || {
        let former = restored.former_data.iter().map(|place| format!("the former data is in {place}\n"));
        let headline =
            format!("restored member {} from {from}; the other masters join it by themselves\n", restored.member);
        [headline].into_iter().chain(former).collect()
    })
}

enum Source {
    Listed(Shelf, Box<Backup>),
    File(PathBuf),
}

impl Source {
    async fn find(root: &Root, known: &Known, access: &Access, name: &str) -> Result<Self> {
        if name.contains('/') {
            return Self::read_file(name.as_ref()).await.map(|_| Self::File(name.into()));
        }
        let shelf = Shelf::open(root, &known.desired, access)?;
        let backup = shelf.find(name).await?;
        Ok(Self::Listed(shelf, Box::new(backup)))
    }

    fn describe(&self) -> String {
        match self {
            Self::Listed(_, backup) => format!("the backup {}", backup.name),
            Self::File(path) => format!("the file {}", path.display()),
        }
    }

    async fn open(self, root: &Root, keys: &[Secret]) -> Result<Spool> {
        let (body, hash) = match &self {
            Self::Listed(shelf, backup) => (shelf.read(backup).await?, Some(backup.sha256)),
            Self::File(path) => (Self::read_file(path).await?, None),
        };
        let spool = Spool::new(root, body.total.unwrap_or(0))?;
        backup::unseal(body, keys, hash, &spool).await.map(|()| spool)
    }

    async fn read_file(path: &Path) -> Result<Body> {
        let missing = || Error::invalid(format!("there is no file {}", path.display())).fix("check its name");
        Body::from_file(path, 0).await?.ok_or_else(missing)
    }
}

fn member_row(member: &MemberState) -> [String; 7] {
    let known = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    [
        member.name.clone(),
        member.id.clone(),
        known(member.address.map(|address| address.to_string())),
        member.role.into(),
        member.state.into(),
        known(member.version.clone()),
        known(member.db_size.map(text::size)),
    ]
}

fn backup_row(backup: &Backup) -> [String; 8] {
    [
        backup.name.clone(),
        backup.taken.clone(),
        indicatif::HumanBytes(backup.size).to_string(),
        backup.kubernetes_version.clone(),
        backup.founding.as_deref().unwrap_or("-").into(),
        backup.quorum.map_or("-", |had| if had { "yes" } else { "NO" }).into(),
        match &backup.proof {
            Some(proof) if proof.failure.is_some() => format!("FAILED {}", proof.at),
            Some(proof) => proof.at.clone(),
            None => "never".into(),
        },
        backup.reason.clone(),
    ]
}
