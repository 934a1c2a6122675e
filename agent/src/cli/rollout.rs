//! `keelson rollout`

use super::Output;
use super::table::table;
use crate::base::{Error, Result};
use crate::cluster::rollout::{Command, Request, State, View, Waivers};
use crate::node::Known;
use crate::operator::context::{ClusterArgs, Operator};
use crate::operator::queue::Asked;
use crate::operator::watcher::{Awaited, WatchArgs, Watcher};
use crate::platform::host::Root;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true, default_value = "status")]
    action: Action,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// Show each node's progress
    Status,
    /// Follow it, and fail unless the revision reaches every node
    Wait,
    /// Begin one that is paused or manual, or try a halted one again
    Start,
    /// Let no further node begin
    Pause,
    /// Drop the reboots and retirements that have not begun
    Cancel,
}

/// Beside cluster.yaml, or else on a master. `operator` is where the watcher's files are kept meanwhile.
pub(super) async fn watcher<'a>(
    cluster: &ClusterArgs,
    watch: &'a WatchArgs,
    operator: &'a mut Option<Operator>,
) -> Result<Watcher<'a>> {
    let root = Root::live();
    let node = if cluster.file.exists() { None } else { Known::own(&root).await };
    match node {
        Some(node) if node.desired.keys().is_some() => Ok(Watcher::on_master(node.kube(&root)?, watch)),
        Some(_) => {
            Err(Error::invalid("a worker cannot see the rollout").fix("run this on a master, or beside cluster.yaml"))
        }
        None => {
            let mut loaded = Operator::load(cluster)?;
            loaded.read_credentials(cluster, None)?;
            Ok(Watcher::of(operator.insert(loaded), watch))
        }
    }
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    if args.action != Action::Start && !args.waivers.is_empty() {
        return Err(Error::invalid("--now, --skip-gates and --force go only with `keelson rollout start`"));
    }
    let mut operator = None;
    let mut watcher = watcher(&args.cluster, &args.watch, &mut operator).await?;
    // A command has the conductor look into the store at once, so that what was just published is meant.
    match args.action {
        Action::Start => {
            let resume = Request::Resume(args.waivers);
            // Only a command makes the ConfigMap, and the waivers must not get lost for lack of it.
            if !watcher.post(&resume).await? {
                watcher.give(Command::Look).await?;
                watcher.post(&resume).await?;
            }
            watcher.give(Command::Start).await?;
        }
        Action::Cancel => watcher.request(&Request::Cancel).await?,
        Action::Pause => watcher.give(Command::Pause).await?,
        Action::Wait => {
            let waiting = async {
                watcher.until_everywhere(Awaited::Newest).await?;
                Asked::all_in(watcher.last_view()).until_done(&mut watcher).await
            };
            let outcome = super::progress::during("waiting for the rollout", waiting).await;
            watcher.last_view().map_or(Ok(()), |view| output.print(view, || as_text(view)))?;
            return outcome;
        }
        Action::Status => {}
    }
    let view = watcher.view().await?;
    output.print(&view, || as_text(&view))
}

pub(super) fn as_text(view: &View) -> String {
    let rows = view.nodes.iter().map(|node| {
        let revision = node.revision.map_or("-".into(), |revision| revision.short());
        [node.name.clone(), node.group.clone(), revision, node.state.as_str().into(), node.reason.clone()]
    });
    let reason = match &view.failure {
        Some(failure) if failure.is_of_an_update() => format!(", since {} failed", failure.node),
        _ if view.reason.is_empty() => String::new(),
        _ => format!(": {}", view.reason),
    };
    let headline =
        format!("revision {} (sequence {}): {}{reason}\n", view.revision.short(), view.sequence, view.state.as_str());
    let settled = view.settled.filter(|settled| *settled != view.revision);
    let settled = settled.map(|settled| format!("settled on revision {}, which new machines get\n", settled.short()));
    let unread = view.unread.as_ref().map(|cause| format!("the masters cannot read the store: {cause}\n"));
    let window = view.window.as_ref().filter(|window| window.in_words != view.reason);
    let window = window.map(|window| format!("{}\n", window.in_words));
    let failure = view.failure.as_ref().filter(|it| view.state == State::Halted && !it.is_of_an_update());
    let fix = failure.map(|failure| format!("fix: {}\n", failure.fix()));
    headline
        + &fix.unwrap_or_default()
        + &window.unwrap_or_default()
        + &settled.unwrap_or_default()
        + &unread.unwrap_or_default()
        + &table(["NODE", "GROUP", "REVISION", "STATE", "REASON"], rows)
}
