//! Watches that the Node of this machine's name is still this machine's.
//!
//! Certificates cannot be revoked, so a machine that comes back after its name was given to another must stop by
//! itself. Else both would run the Node's pods, with one pod range.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::duties::{Knowledge, once_known};
use crate::base::{Error, Result};
use crate::cluster::etcd;
use crate::cluster::retired::{self, Mark};
use crate::machine::identity::{Owner, Proof};
use crate::model::paths;
use crate::node::join::{ControlPlane, Grant, MachineKey};
use crate::node::{Known, Sessions, State, Status, Trouble, check_saved, lock};
use crate::platform::host::{Root, Saved, systemd};
use crate::tasks::converge::{Goal, Run};
use crate::tasks::reset;

const INTERVAL: Duration = Duration::from_secs(30);
/// A machine that has just booted, or is cut off, is the likeliest to have been displaced.
const WHILE_UNANSWERED: Duration = Duration::from_secs(2);
const FAILURES_TO_TELL: u64 = 15;
/// A master of the first release admits a worker, but binds nothing.
const BETWEEN_BINDINGS: Duration = Duration::from_mins(5);
const KUBELET: &str = "kubelet";

pub(super) async fn watch(root: &Root, sessions: &Sessions, mut knowledge: Knowledge) -> Infallible {
    let (trouble, mut may_bind_at) = (Trouble::new(root, "this machine's Node"), Instant::now());
    let unread = Trouble::new(root, "reading this machine's Node").after(FAILURES_TO_TELL);
    loop {
        let known = once_known(&mut knowledge).await;
        let owner = owner(root, &known).await;
        // That the API is down, or the node not ready, is told already.
        let is_ready = || Status::peek(root).is_some_and(|status| status.state == State::Ready);
        unread.set(owner.as_ref().err().filter(|error| !error.is_transient() && is_ready()));
        let Ok(owner) = owner else {
            sleep(WHILE_UNANSWERED).await;
            continue;
        };
        let is_own =
            owner.as_ref().is_some_and(|owner| owner.instance_id.as_ref() == Some(&known.identity.instance_id));
        let retirement = if is_own { None } else { retired::ask_masters(root, &known).await };
        let outcome = match (owner, ControlPlane::new(root, &known.desired.boot)) {
            // It was off or cut off then. A daemon that starts with the mark wipes the machine.
            _ if let Some(machine) = &retirement => match Mark::accept(root, &known, machine) {
                Ok(_) => systemd::restart_later("keelson").await,
                Err(error) => Err(error),
            },
            (None, _) => Ok(()),
            (Some(owner), None) => as_master(root, &known, &owner).await,
            (Some(owner), Some(masters)) => as_worker(root, sessions, &known, &masters, &owner, &mut may_bind_at).await,
        };
        trouble.set(outcome.as_ref().err());
        sleep(INTERVAL).await;
    }
}

async fn owner(root: &Root, known: &Known) -> Result<Option<Owner>> {
    known.kube(root)?.owner_of(&known.identity.name).await
}

enum Standing {
    Bound,
    /// It is this machine's, but has no binding yet, or the machine lacks one of its two proofs.
    Unbound,
    /// A restore has brought back the Node of an earlier machine.
    Outdated,
    Displaced,
}

/// By what is on disk now, since a run may have joined after the daemon last looked.
async fn standing(root: &Root, known: &Known, masters: &ControlPlane, owner: &Owner) -> Result<Standing> {
    check_saved(root)?;
    let Some(grant) = Grant::load(root)?.filter(|grant| grant.is_for(&known.identity)) else {
        // It is joining, and a master decides.
        return Ok(Standing::Bound);
    };
    let (key, pass) = (MachineKey::of(root, &known.identity)?, grant.pass_of(&known.identity));
    let proof = Proof { key: key.as_ref(), pass: Some(&pass), epoch: u64::MAX };
    if proof.holds(owner) {
        // A Node that an operator has deleted, and kubelet has made again, gets nothing until the next join.
        return Ok(if proof.is_bound(owner) || owner.group.is_none() { Standing::Bound } else { Standing::Unbound });
    }
    if !proof.outdates(owner) {
        return Ok(Standing::Displaced);
    }
    let epoch = masters.epoch().await.ok_or_else(|| {
        Error::transient("it is an earlier machine's, and no master can be asked whether etcd was restored")
    })?;
    Ok(if (Proof { epoch, ..proof }).outdates(owner) { Standing::Outdated } else { Standing::Displaced })
}

async fn as_worker(
    root: &Root,
    sessions: &Sessions,
    known: &Known,
    masters: &ControlPlane,
    seen: &Owner,
    may_bind_at: &mut Instant,
) -> Result<()> {
    match standing(root, known, masters, seen).await? {
        Standing::Bound => Ok(()),
        Standing::Unbound if Instant::now() < *may_bind_at => Ok(()),
        Standing::Unbound => {
            bind(root).await.map_err(|error| error.context("cannot bind its name to this machine"))?;
            *may_bind_at = Instant::now() + BETWEEN_BINDINGS;
            Ok(())
        }
        Standing::Outdated => {
            tracing::info!("etcd has been restored with the Node of an earlier machine, so this one joins again");
            Run::of_node(Goal::Rejoin, root, false, sessions).attempt().await.map(drop)
        }
        Standing::Displaced => {
            let _lock = lock::acquire(root).await?;
            // The run that held the lock may have changed the Node.
            let Some(now) = owner(root, known).await? else { return Ok(()) };
            match standing(root, known, masters, &now).await? {
                Standing::Displaced => withdraw(root, &now.name).await,
                _ => Ok(()),
            }
        }
    }
}

/// A join of which only the pass is kept, so that nothing restarts.
async fn bind(root: &Root) -> Result<()> {
    let _lock = lock::acquire(root).await?;
    let Some(Known { desired, identity, grant: Some(grant) }) = Known::own(root).await else { return Ok(()) };
    let Some(masters) = ControlPlane::new(root, &desired.boot) else { return Ok(()) };
    let pass = masters.join(&desired, &identity, false).await?.pass;
    Grant { pass, ..grant }.save(root)
}

/// Makes this a machine that has not joined. The daemon then asks for the name again, and `status` gives the refusal.
async fn withdraw(root: &Root, name: &str) -> Result<()> {
    tracing::warn!("the name {name} has been given to another machine, so this one stops its kubelet and its pods");
    systemd::stop(KUBELET).await?;
    root.remove(paths::enabling_link(KUBELET))?;
    reset::end_pods().await;
    root.remove(Grant::PATH)?;
    root.remove(paths::key("kubelet-client"))?;
    systemd::restart_later("keelson").await
}

/// A master makes its own Node, and may take it back, so it keeps its keys.
async fn as_master(root: &Root, known: &Known, seen: &Owner) -> Result<()> {
    if !is_anothers(root, known, seen).await? {
        return Ok(());
    }
    let _lock = lock::acquire(root).await?;
    let Some(now) = owner(root, known).await? else { return Ok(()) };
    if !is_anothers(root, known, &now).await? {
        return Ok(());
    }
    systemd::stop(KUBELET).await?;
    reset::end_pods().await;
    Err(Error::permanent(format!("another machine has the name {}, so kubelet is stopped here", seen.name))
        .fix("give one of them another name; `keelson repair` here takes the name back"))
}

/// A Node that has come with a backup says nothing of who has the name now.
async fn is_anothers(root: &Root, known: &Known, owner: &Owner) -> Result<bool> {
    let names_another = owner.instance_id.as_ref().is_some_and(|id| *id != known.identity.instance_id);
    Ok(names_another && !etcd::is_restored_node(root, &known.desired, &owner.name).await?)
}
