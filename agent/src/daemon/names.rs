//! Gossip as a node runs it: what it publishes, and what it keeps of what it hears.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::OptionFuture;
use keelson_gossip::{Certificate, Config, Gossip, Key, NodeKey, PublicKey, Record, Trust, View};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::base::{Error, Result, Secret};
use crate::cluster::health::GossipSummary;
use crate::cluster::leaving::{self, Tie};
use crate::cluster::{etcd, floating_ip};
use crate::model::join::hint;
use crate::model::spec::Role;
use crate::model::state::ControlPlaneKeys;
use crate::node::join::{GossipPass, Masters};
use crate::node::{Known, Member, Members, Trouble};
use crate::platform::host::{Root, Saved};
use crate::platform::kube::Kube;

const STATE_DIR: &str = "/var/lib/keelson/gossip";
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_LIMIT: Duration = Duration::from_secs(3);
/// One slow answer under load must not take a master out of every hosts file.
const FAILURES_TO_WITHDRAW: u32 = 3;
/// Problems come about without any change of the view.
const PROBLEM_INTERVAL: Duration = Duration::from_secs(5);
const BURST: Duration = Duration::from_millis(100);

type Datagram = (SocketAddr, Vec<u8>);

/// Runs gossip, and lends it to the duties that need it.
pub(super) struct Gossiper {
    running: watch::Sender<Option<Running>>,
    hints: (mpsc::Sender<Datagram>, Mutex<mpsc::Receiver<Datagram>>),
}

struct Running {
    gossip: Gossip,
    settings: Settings,
}

impl Gossiper {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(8);
        Self { running: watch::Sender::new(None), hints: (sender, receiver.into()) }
    }

    /// Gossip runs on when this is dropped, until [`Self::stop`].
    pub async fn run(&self, root: &Root, known: &Known) -> Result<Infallible> {
        let outcome = match self.ensure_started(root, known).await {
            Ok(gossip) => Err(failure(gossip.crashed().await)),
            Err(error) => Err(error),
        };
        self.stop().await;
        // `status` must not go on showing what gossip last knew.
        let _ = root.remove(Members::PATH).and(root.remove(GossipSummary::PATH));
        outcome
    }

    /// Most revisions leave gossip's settings alone. A restart would cost each node of a rollout every member's card.
    async fn ensure_started(&self, root: &Root, known: &Known) -> Result<Gossip> {
        let pass = pass(root, known)?;
        let settings = Settings::of(known, &pass);
        if let Some(running) = self.running.borrow().as_ref().filter(|running| running.settings == settings) {
            return Ok(running.gossip.clone());
        }
        self.stop().await;
        let gossip = settings.start(root, &pass.certificate, self.hints.0.clone()).await.map_err(failure)?;
        self.running.send_replace(Some(Running { gossip: gossip.clone(), settings }));
        Ok(gossip)
    }

    /// Tells no peer, so the node's names stay.
    pub async fn stop(&self) {
        if let Some(running) = self.running.send_replace(None) {
            running.gossip.stop().await;
        }
    }

    /// Runs a duty whenever gossip runs.
    pub async fn with<F: Future>(&self, duty: impl Fn(Gossip) -> F) -> F::Output {
        let mut running = self.running.subscribe();
        loop {
            let gossip = running.borrow_and_update().as_ref().map(|running| running.gossip.clone());
            let working = gossip.map(&duty);
            tokio::select! {
                Some(outcome) = OptionFuture::from(working) => return outcome,
                _ = running.changed() => {}
            }
        }
    }

    /// The next hint that arrives on gossip's port.
    pub async fn hint(&self) -> Vec<u8> {
        self.hints.1.lock().await.recv().await.map(|(_, datagram)| datagram).unwrap_or_default()
    }
}

/// What gossip starts from, but for the node's certificate. That follows from the rest, and a master's differs each time.
#[derive(PartialEq)]
struct Settings {
    cluster_id: String,
    name: String,
    address: SocketAddr,
    keys: Vec<Secret>,
    node_key: Secret,
    authorities: Vec<String>,
    seeds: Vec<IpAddr>,
    api_name: String,
}

impl Settings {
    fn of(known: &Known, pass: &GossipPass) -> Self {
        let (revision, spec) = (&known.desired.revision, &known.desired.revision.spec);
        Self {
            cluster_id: revision.cluster_id.clone(),
            name: known.identity.name.clone(),
            address: SocketAddr::new(known.identity.address(), spec.ports.gossip),
            keys: pass.keys.clone(),
            node_key: pass.node_key.clone(),
            authorities: revision.gossip_authorities.clone(),
            seeds: spec.gossip.seeds.clone(),
            api_name: spec.api_name(),
        }
    }

    async fn start(
        &self,
        root: &Root,
        certificate: &str,
        hints: mpsc::Sender<Datagram>,
    ) -> keelson_gossip::Result<Gossip> {
        let keys = self.keys.iter().map(|key| Key::from_base64(key.expose())).collect::<Result<_, _>>()?;
        let trust = Trust::Certified {
            authorities: self.authorities.iter().map(|key| PublicKey::from_base64(key)).collect::<Result<_, _>>()?,
            key: NodeKey::from_base64(self.node_key.expose())?,
            certificate: Certificate::from_base64(certificate)?,
        };
        let mut config = Config::new(&self.cluster_id, &self.name, self.address, keys, trust);
        let seeds = Masters::known(root).into_iter().chain(self.seeds.iter().copied());
        let seeds = seeds.map(|seed| SocketAddr::new(seed, self.address.port()));
        config.seeds = seeds.filter(|seed| *seed != self.address).collect();
        config.state_dir = Some(root.follow(STATE_DIR));
        config.hosts_file = Some(root.follow("/etc/hosts"));
        config.sticky_names = vec![self.api_name.clone()];
        config.foreign = Some((hint::PREFIX, hints));
        Gossip::start(config).await
    }
}

/// A master keeps its key across restarts, and certifies it anew each time, since its name may have changed.
fn pass(root: &Root, known: &Known) -> Result<GossipPass> {
    let Some(keys) = known.desired.keys() else {
        return known
            .grant
            .as_ref()
            .map(|grant| grant.gossip.clone())
            .ok_or_else(|| Error::transient("the node has not joined"));
    };
    // A key that was on the disk under an earlier authority may have been copied with it.
    let authority = known.desired.revision.gossip_authorities.first().and_then(|key| PublicKey::from_base64(key).ok());
    let is_current = |pass: &GossipPass| {
        Certificate::from_base64(&pass.certificate).is_ok_and(|it| it.is_from(authority.as_slice()))
    };
    let saved = GossipPass::load(root)?.filter(is_current);
    let saved = saved.and_then(|pass| NodeKey::from_base64(pass.node_key.expose()).ok());
    let node_key = saved.unwrap_or_else(NodeKey::generate);
    let pass = GossipPass::for_master(keys, &known.desired.boot.cluster, &known.identity.name, &node_key)?;
    // Only the key is read back, and a lost one costs no more than a new machine does. A full disk must not stop gossip.
    if let Err(error) = pass.save(root) {
        tracing::warn!("{error}");
    }
    Ok(pass)
}

/// A master publishes its etcd member for as long as it holds the volume, and the API while its own server is ready.
pub(super) async fn publish(root: &Root, known: &Known, keys: &ControlPlaneKeys, gossip: Gossip) -> Result<Infallible> {
    let (spec, address) = (&known.desired.revision.spec, known.identity.address());
    let kube = Kube::as_master(&known.desired.revision, keys)?;
    let (mut failures, mut published) = (FAILURES_TO_WITHDRAW, None);
    let tie = Tie::new(root, "the API's name in gossip");
    loop {
        let is_ready = matches!(timeout(HEALTH_LIMIT, kube.is_ready()).await, Ok(Ok(())));
        failures = match is_ready {
            _ if leaving::is_leaving(root) => FAILURES_TO_WITHDRAW,
            true => 0,
            false => failures.saturating_add(1),
        };
        let serves = failures < FAILURES_TO_WITHDRAW;
        let api = spec.api.load_balancer.or(serves.then_some(address));
        // The floating IP has its own grace, and no time for another.
        let offer = floating_ip::offer_name(spec).filter(|_| failures == 0);
        let state = (
            etcd::published_node_record(root, spec).map(|node_record| (node_record.member, node_record.claim)),
            api,
            offer,
        );
        if published.as_ref() != Some(&state) {
            let etcd = state.0.iter().map(|(member, claim)| (spec.etcd_name(member), address, Some(*claim)));
            let records = etcd.chain(api.map(|address| (spec.api_name(), address, None)));
            let records = records.chain(state.2.clone().map(|name| (name, address, None)));
            let records = records.map(|(name, address, claim)| Record { name, address, claim });
            gossip.publish(records.collect()).map_err(failure)?;
            published = Some(state);
        }
        tie.set(api == Some(address));
        sleep(if serves { HEALTH_INTERVAL } else { HEALTH_INTERVAL / 4 }).await;
    }
}

/// Keeps the members for `keelson members`, and the masters for the API proxy.
pub(super) async fn follow(root: &Root, gossip: Gossip) -> Result<Infallible> {
    let (trouble, mut views) = (Trouble::new(root, "noting the masters"), gossip.watch());
    let (mut summary, mut addresses, mut saved, mut has_changed) = (GossipSummary::default(), Vec::new(), None, true);
    loop {
        let mut members = Ok(());
        // The members are gone through only then, so that a node at rest does no more in a large cluster.
        if has_changed || saved.is_none() || saved != Members::stamp(root) {
            let view = views.borrow_and_update().clone();
            let member = |member: &keelson_gossip::Member| Member {
                name: member.name.clone(),
                address: member.address.ip(),
                role: member.role.clone(),
                state: member.state.as_str().into(),
            };
            members = Members::new(view.members.iter().map(member).collect()).save(root);
            (saved, addresses) = (Members::stamp(root).filter(|_| members.is_ok()), live_masters(&view));
            summary.peers.clear();
            view.members.iter().for_each(|it| *summary.peers.entry(it.state.as_str().into()).or_default() += 1);
        }
        let stats = gossip.stats();
        summary.problems = stats.problems.iter().map(ToString::to_string).collect();
        summary.dropped = stats.dropped.total();
        // Cut off from them all, a node keeps the masters it last knew.
        let masters = if addresses.is_empty() { Ok(()) } else { Masters { addresses: addresses.clone() }.save(root) };
        trouble.set(members.and(summary.save(root)).and(masters).err().as_ref());
        let change = timeout(PROBLEM_INTERVAL, views.changed()).await;
        has_changed = change.is_ok();
        if let Ok(change) = change {
            change.map_err(|_| Error::transient("gossip has stopped"))?;
            sleep(BURST).await;
        }
    }
}

pub(super) fn live_masters(view: &View) -> Vec<IpAddr> {
    let masters =
        view.members.iter().filter(|member| member.state.is_live() && member.role == Role::ControlPlane.as_str());
    masters.map(|member| member.address.ip()).collect()
}

fn failure(cause: keelson_gossip::Error) -> Error {
    Error::transient(cause.to_string())
}
