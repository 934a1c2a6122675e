//! Starts the daemon's duties once the node's saved state allows, and again whenever that changes.
//!
//! A new duty is one line in `inside`, or in `with_access` if a master does it with the store, the cloud or the API.
//! It reports what fails through a `Trouble`, and tests/tests/upkeep/duties.rs makes it fail.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::names::{self, Gossiper};
use super::supervisor::{Duties, supervise};
use super::{departures, health_check, hints, metrics, public_record};
use crate::api::join;
use crate::base::{Error, Result};
use crate::cluster::admission::Admission;
use crate::cluster::{backup, etcd, floating_ip, healing, pods, retired, rollout, rotation};
use crate::machine::volume;
use crate::model::boot::BootConfig;
use crate::model::paths::STATE;
use crate::model::spec::Cloud;
use crate::model::state::ControlPlaneKeys;
use crate::node::join::ControlPlane;
use crate::node::{Access, Known, Sessions, Trouble, check_saved, own_boot_config, until_saved_is_readable};
use crate::platform::host::Root;
use crate::platform::kube::Kube;

const POLL: Duration = Duration::from_millis(500);
/// The files that a run writes together are looked at once.
const BURST: Duration = Duration::from_millis(200);
/// In place of both while a new machine's boot is waiting for the duties.
const EAGER: Duration = Duration::from_millis(50);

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
        let (poll, burst) = if matches!(self, Self::Outside(_)) { (EAGER, EAGER) } else { (POLL, BURST) };
        let mut seen = None;
        loop {
            // Read before the pause, so that a change within the same tick of the clock is not missed.
            let now = Some(times());
            if now != seen {
                sleep(burst).await;
                if !self.is_like(&Self::read(root).await) {
                    return;
                }
                seen = now;
            }
            sleep(poll).await;
        }
    }
}

/// Returns once `stop` is cancelled and gossip has saved its state.
pub(super) async fn run(
    root: Root,
    sessions: Sessions,
    knowledge: watch::Sender<Option<Arc<Known>>>,
    stop: CancellationToken,
) {
    let gossiper = Gossiper::new();
    let following = supervise(&root, "the starter of duties", || follow(&root, &sessions, &knowledge, &gossiper));
    stop.run_until_cancelled(following).await;
    gossiper.stop().await;
}

async fn follow(
    root: &Root,
    sessions: &Sessions,
    knowledge: &watch::Sender<Option<Arc<Known>>>,
    gossiper: &Gossiper,
) -> Infallible {
    loop {
        // Gossip outlasts the duties, unless none will take it over.
        if check_saved(root).is_err() {
            gossiper.stop().await;
            until_saved_is_readable(root).await;
        }
        let standing = Standing::read(root).await;
        if !matches!(standing, Standing::Inside(_)) {
            gossiper.stop().await;
        }
        let working = async {
            match &standing {
                Standing::Inside(known) => {
                    knowledge.send_replace(Some(known.clone()));
                    inside(root, known, sessions, gossiper).await
                }
                Standing::Outside(boot) => outside(root, boot).await,
                Standing::Nobody => std::future::pending().await,
            }
        };
        tokio::select! {
            () = standing.until_changed(root) => {}
            never = working => match never {},
        }
    }
}

/// A worker that has not joined can only listen for a master.
async fn outside(root: &Root, boot: &BootConfig) -> Infallible {
    let Some(masters) = ControlPlane::new(root, boot) else { return std::future::pending().await };
    supervise(root, "the search for masters", || hints::listen(root, boot, &masters)).await
}

async fn inside(root: &Root, known: &Known, sessions: &Sessions, gossiper: &Gossiper) -> Infallible {
    let (revision, masters) = (&known.desired.revision, ControlPlane::new(root, &known.desired.boot));
    let mut duties = Duties::new(root);
    duties.add("gossip", || gossiper.run(root, known));
    duties.add("the list of members", || gossiper.with(|gossip| names::follow(root, gossip)));
    duties.add("the list of names", || gossiper.with(|gossip| async move { pods::share_names(root, &gossip).await }));
    duties.add("the pod network", || pods::keep(root, revision, &known.identity, known.desired.keys()));
    duties
        .add("the network policies", || pods::policy::keep(root, revision, &known.identity.name, known.desired.keys()));
    duties.add("the health check", || health_check::run(root, known));
    duties.add("the metrics server", || metrics::serve(root, revision.spec.ports.metrics));
    duties.add("the volumes' heartbeat", || beat_on_volumes(root, known));
    duties.add("the renewal of pods' tokens", || rotation::renew_tokens(root, known));
    if let Some(masters) = &masters {
        duties.add("the search for masters", || hints::heed(root, known, masters, gossiper));
    }
    if let Some(keys) = known.desired.keys() {
        duties.add("the join service", || serve_joins(root, known, keys, sessions));
        duties.add("the publisher of names", || gossiper.with(|gossip| names::publish(root, known, keys, gossip)));
        duties.add("the master's access", || with_access(root, known, keys, sessions, gossiper));
    }
    duties.run().await
}

async fn with_access(
    root: &Root,
    known: &Known,
    keys: &ControlPlaneKeys,
    sessions: &Sessions,
    gossiper: &Gossiper,
) -> Result<Infallible> {
    let (desired, identity) = (&known.desired, &known.identity);
    let (access, kube) = (&Access::under(desired, None, sessions)?, &Kube::as_master(&desired.revision, keys)?);
    let conduct = |gossip| async move { rollout::conduct(root, known, sessions, access, kube, &gossip).await };
    let mut duties = Duties::new(root);
    duties.add("etcd's upkeep", || etcd::upkeep::run(root, desired, access));
    duties.add("the watch for restores", || etcd::heed_restores(root, desired, identity, access));
    duties.add("the backup schedule", || backup::schedule::keep(root, desired, access));
    duties.add("the rollout's conductor", || gossiper.with(conduct));
    duties.add("the copy of the settled revision", || rollout::keep_copy(root, desired, kube));
    duties.add("the chores of a rotation", || rotation::do_chores(root, known, keys, access, kube));
    duties.add("the list of retired machines", || retired::keep(root, keys, access, kube));
    if let Some(cloud) = access.cloud.as_ref().filter(|_| desired.revision.spec.cloud == Cloud::OpenStack) {
        let keep_record = move |gossip| public_record::keep(root, known, cloud, kube, gossip);
        duties.add("the search for servers", || gossiper.with(|gossip| hints::send(root, known, cloud, gossip)));
        let watch = move |gossip| departures::watch(root, kube, cloud, &identity.instance_id, gossip);
        let keep_address = move |gossip| floating_ip::keep(root, known, keys, cloud, kube, gossip);
        duties.add("the watch for stopped servers", move || gossiper.with(watch));
        duties.add("the floating IP's keeper", move || gossiper.with(keep_address));
        duties.add("the healer", || healing::heal(root, desired.revision.spec.healing, kube, cloud));
        duties.add("the public record", move || gossiper.with(keep_record));
    }
    Ok(duties.run().await)
}

async fn beat_on_volumes(root: &Root, known: &Known) -> Infallible {
    let beat = |point: String| async move {
        let trouble = Trouble::new(root, format!("the heartbeat on {point}"));
        volume::heartbeat(root, &point, |error| trouble.set(error)).await
    };
    join_all(known.desired.mount_points().unwrap_or_default().into_iter().map(beat)).await;
    std::future::pending().await
}

async fn serve_joins(root: &Root, known: &Known, keys: &ControlPlaneKeys, sessions: &Sessions) -> Result<Infallible> {
    let spec = &known.desired.revision.spec;
    let address = (known.identity.address(), spec.ports.join);
    let listener = TcpListener::bind(address).await.map_err(|cause| {
        Error::transient(format!("cannot serve joins on {}, port {}: {cause}", address.0, address.1))
            .fix("free that port, or change ports.join")
    })?;
    join::serve(listener, &spec.name, keys, Arc::new(Admission::new(root, known.desired.clone(), sessions)?)).await
}
