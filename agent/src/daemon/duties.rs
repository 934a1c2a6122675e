//! Starts the daemon's duties once the node's saved state allows, and again whenever that changes.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{departures, hints, metrics, names, public_record, pulse};
use crate::base::{Error, Result};
use crate::boot::BootConfig;
use crate::etcd;
use crate::host::{FolderWatch, Root};
use crate::join::{self, Admission, ControlPlane};
use crate::kube::Kube;
use crate::node::{Access, Known, Sessions, own_boot_config};
use crate::plan::paths::STATE;
use crate::spec::Cloud;
use crate::{backup, pods, rollout};

/// The files that a run writes together are looked at once.
const POLL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// What the node knows of itself, once it is part of the cluster.
pub(super) type Knowledge = watch::Receiver<Option<Arc<Known>>>;

pub(super) async fn once_known(knowledge: &mut Knowledge) -> Arc<Known> {
    match knowledge.wait_for(Option::is_some).await.ok().and_then(|known| known.clone()) {
        Some(known) => known,
        // The daemon is stopping.
        None => std::future::pending().await,
    }
}

enum Standing {
    /// Not even a boot config.
    Nobody,
    /// No revision or no gossip key yet.
    Outside(Box<BootConfig>),
    Inside(Arc<Known>),
}

impl Standing {
    async fn read(root: &Root) -> Self {
        let Ok(boot) = own_boot_config(root) else { return Self::Nobody };
        match Known::read(root, &boot).await {
            Some(known) if known.desired.keys().is_some() || known.grant.is_some() => Self::Inside(Arc::new(known)),
            _ => Self::Outside(Box::new(boot)),
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            // Damage on the disk is no reason to stop gossiping.
            (Self::Nobody, Self::Nobody) | (Self::Inside(_), Self::Nobody | Self::Outside(_)) => true,
            (Self::Outside(a), Self::Outside(b)) => a == b,
            (Self::Inside(a), Self::Inside(b)) => {
                (&a.desired.boot, &a.desired.pointer, &a.identity, &a.grant)
                    == (&b.desired.boot, &b.desired.pointer, &b.identity, &b.grant)
            }
            _ => false,
        }
    }

    /// Every saved file is replaced by a rename, so the folders' times tell when to look.
    async fn until_changed(&self, root: &Root) {
        let folders = [STATE, "/etc/keelson"];
        let times =
            || folders.map(|path| std::fs::metadata(path).ok().map(|found| (found.mtime(), found.mtime_nsec())));
        let (mut watch, mut seen) = (FolderWatch::new(&folders), None);
        loop {
            // Read before the pause, so that a change within the same tick of the clock is not missed.
            let now = Some(times());
            sleep(POLL).await;
            if now != seen && !self.is_like(&Self::read(root).await) {
                return;
            }
            seen = now;
            watch.stirred().await;
        }
    }
}

pub(super) async fn supervise(
    root: Root,
    sessions: Sessions,
    knowledge: watch::Sender<Option<Arc<Known>>>,
    stop: CancellationToken,
) {
    let mut last_error = None;
    while !stop.is_cancelled() {
        let Some(()) = stop.run_until_cancelled(crate::node::until_saved_is_readable(&root)).await else { return };
        let standing = Standing::read(&root).await;
        let ended = async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = standing.until_changed(&root) => {}
            }
        };
        let outcome = match &standing {
            Standing::Inside(known) => {
                knowledge.send_replace(Some(known.clone()));
                inside(&root, known, &sessions, ended).await
            }
            Standing::Outside(boot) => {
                outside(ControlPlane::new(&root, boot).map(|masters| (masters, &**boot)), &root, ended).await
            }
            Standing::Nobody => outside(None, &root, ended).await,
        };
        if let Err(error) = outcome {
            if last_error.as_ref() != Some(&error) {
                tracing::warn!("{error}");
            }
            last_error = Some(error);
            stop.run_until_cancelled(sleep(PAUSE_AFTER_ERROR)).await;
        }
    }
}

/// A worker that has not joined can only listen for a master.
async fn outside(
    worker: Option<(ControlPlane, &BootConfig)>,
    root: &Root,
    ended: impl Future<Output = ()>,
) -> Result<()> {
    let listening = async {
        match &worker {
            Some((masters, boot)) => hints::listen(root, boot, masters).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = ended => Ok(()),
        Err(error) = listening => Err(error),
    }
}

async fn inside(root: &Root, known: &Known, sessions: &Sessions, ended: impl Future<Output = ()>) -> Result<()> {
    let (gossip, heard) = names::start(root, known).await?;
    let by_role = async {
        match ControlPlane::new(root, &known.desired.boot) {
            Some(masters) => hints::heed(root, known, &masters, &gossip, heard).await,
            None => as_master(root, known, sessions, &gossip).await,
        }
    };
    let outcome = tokio::select! {
        () = ended => Ok(()),
        Err(error) = names::follow(root, &gossip) => Err(error),
        Err(error) = by_role => Err(error),
        never = pods::keep(root, &known.desired.revision, &known.identity) => match never {},
        never = pods::share_names(root, &gossip) => match never {},
        never = pulse::take(root, known) => match never {},
        never = metrics::serve(root, known.desired.revision.spec.ports.metrics) => match never {},
    };
    // Not a leave: the node will be back in a moment, and its names should stay.
    gossip.stop().await;
    outcome
}

async fn as_master(
    root: &Root,
    known: &Known,
    sessions: &Sessions,
    gossip: &keelson_gossip::Gossip,
) -> Result<Infallible> {
    let (desired, spec) = (&known.desired, &known.desired.revision.spec);
    let keys = desired.keys().ok_or_else(|| Error::invalid("a master's revision has no secrets"))?;
    let address = (known.identity.address(), spec.ports.join);
    let listener = TcpListener::bind(address).await.map_err(|cause| {
        Error::passing(format!("cannot serve joins on {}, port {}: {cause}", address.0, address.1))
            .fix("free that port, or change ports.join")
    })?;
    let admission = Arc::new(Admission::new(root, desired.clone(), sessions)?);
    let (access, kube) = (Access::under(desired, None, sessions)?, Kube::as_master(&desired.revision, keys)?);
    let cloud = access.cloud.clone().filter(|_| spec.cloud == Cloud::OpenStack);
    let on_openstack = async {
        let Some(cloud) = &cloud else { return std::future::pending().await };
        tokio::select! {
            outcome = hints::send(known, cloud, gossip) => outcome,
            never = departures::watch(root, &kube, cloud, &known.identity.instance_id) => Ok(never),
            never = public_record::keep(root, known, cloud, &kube, gossip) => Ok(never),
        }
    };
    tokio::select! {
        outcome = join::serve(listener, &spec.name, keys, admission) => outcome,
        outcome = names::publish(root, known, keys, gossip) => outcome,
        outcome = etcd::upkeep::run(root, desired, &access) => outcome,
        outcome = on_openstack => outcome,
        never = etcd::heed_restores(root, desired, &known.identity, &access) => Ok(never),
        never = backup::schedule::keep(root, desired, &access) => Ok(never),
        never = rollout::conduct(root, known, sessions, &access, &kube, gossip) => Ok(never),
        never = rollout::keep_copy(root, desired, &kube) => Ok(never),
    }
}
