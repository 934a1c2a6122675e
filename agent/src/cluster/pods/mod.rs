//! The pods' network on one node, as the daemon keeps it: a bridge, a VXLAN tunnel to every other node,
//! the packet filter, and gossip's names for CoreDNS.
//!
//! ```text
//! watch (the Nodes, or the masters' shards of them) -> table (who has which range) -> tunnel (the kernel) -> cni (containerd)
//! ```
//!
//! All of it is the kernel's state, and nothing is removed before the API has given the claims of
//! all Nodes. So pods keep their network while the daemon restarts or the API is down.

mod after_reset;
mod cni;
mod firewall;
mod host_ports;
mod kube_proxy;
mod metadata;
mod names;
mod node;
pub mod policy;
mod reading;
mod routing;
mod shards;
mod table;
mod tunnel;
mod watch;

use std::convert::Infallible;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use crate::base::{Result, unix_seconds};
use crate::machine::identity::{Identity, hide_user_data};
use crate::model::spec::{Cluster, Cni, Firewall};
use crate::model::state::{ControlPlaneKeys, Revision};
use crate::node::Trouble;
use crate::platform::host::Root;
use crate::platform::kube::Feed;
use crate::platform::net::Backoff;
pub use after_reset::leave_metadata_block;
use firewall::{Keeper, Monitor};
pub use kube_proxy::set_empty_chains_aside;
pub use metadata::{block_metadata, block_metadata_early};
pub use names::{NAMES_FOLDER, share_names};
use node::Node;
use shards::Shard;
use table::Table;
use tunnel::Tunnel;

/// How often to check for what others may undo: a firewall that is reloaded, a network that is restarted.
const RECHECK: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Nodes that join together make one change.
const BURST: Duration = Duration::from_millis(200);
const LONGEST_BURST: Duration = Duration::from_secs(4);

/// Never fails: what goes wrong is reported and tried again. Only a master has `keys`.
pub async fn keep(
    root: &Root,
    revision: &Revision,
    identity: &Identity,
    keys: Option<&ControlPlaneKeys>,
) -> Infallible {
    let spec = &revision.spec;
    let (nodes, shards) = (Sender::default(), Sender::default());
    if spec.network.cni == Cni::External {
        Trouble::new(root, "pod network").set(root.remove(cni::PATH).err().as_ref());
        tunnel::remove().await;
        return keep_firewall(root, spec).await;
    }
    tokio::select! {
        never = keep_firewall(root, spec) => never,
        never = host_ports::retire(root, spec) => never,
        never = shards::follow(root, revision, keys, &nodes, &shards) => never,
        never = keep_routes(root, spec, identity, Sources { nodes: nodes.subscribe(), shards: shards.subscribe() }) => never,
    }
}

/// Takes away all that [`keep`] and the pods have made of the network.
pub async fn dismantle(root: &Root, spec: Option<&Cluster>) -> Result<()> {
    firewall::remove_all().await;
    let _ = policy::remove(root).await;
    let _ = routing::ensure(&[]).await;
    tunnel::remove().await;
    if root.follow(cni::PATH).exists() {
        let _ = crate::platform::host::command::output("ip", &["link", "delete", cni::BRIDGE]).await;
    }
    root.remove_tree(cni::LEASES)?;
    if let Some(spec) = spec.filter(|spec| spec.network.cni == Cni::Vxlan) {
        for firewall in [Firewall::Iptables, Firewall::Nftables] {
            let _ = host_ports::remove_stale(root, firewall, &spec.network.pods).await;
        }
    }
    root.remove(cni::PATH)
}

async fn keep_firewall(root: &Root, spec: &Cluster) -> Infallible {
    let (trouble, mut backoff) = (Trouble::new(root, "pod firewall"), Backoff::new(FIRST_RETRY, RECHECK));
    let (monitor, mut keeper) = (Monitor::new(), Keeper::new(spec));
    loop {
        let error = protect(root, spec, &mut keeper).await.err();
        trouble.set(error.as_ref());
        match error {
            Some(_) => sleep(backoff.next_delay()).await,
            // The unit of another revision may have set the block in the other firewall.
            None => keeper.may_have_stale = timeout(RECHECK, monitor.until_own_chains_change()).await.is_ok(),
        }
    }
}

/// Each part is tried, whatever came of the others.
async fn protect(root: &Root, spec: &Cluster, keeper: &mut Keeper<'_>) -> Result<()> {
    let (blocked, resolved) = match spec.openstack.pods_reach_metadata {
        true => (Vec::new(), Ok(())),
        false => metadata::sockets(root, spec.metadata_service().as_deref(), true).await,
    };
    let filtered = keeper.ensure(&blocked).await;
    filtered.and(routing::ensure(&blocked).await).and(resolved).and(hide_user_data(root))
}

struct Sources {
    nodes: Receiver<Feed<Node>>,
    shards: Receiver<Feed<Shard>>,
}

impl Sources {
    /// Waits for a whole table that differs from `last`.
    async fn next(&mut self, last: Option<&Table>, pods: &[IpNet]) -> Table {
        loop {
            if let Some(table) = self.table(pods).filter(|table| Some(table) != last) {
                return table;
            }
            tokio::select! {
                _ = self.nodes.changed() => {}
                _ = self.shards.changed() => {}
            }
        }
    }

    fn table(&mut self, pods: &[IpNet]) -> Option<Table> {
        let (nodes, shards) = (self.nodes.borrow_and_update(), self.shards.borrow_and_update());
        match &nodes.objects {
            Some(nodes) => Some(Table::new(nodes.iter().map(|(name, node)| (name, &node.claim)), pods)),
            None => shards::claims(&shards, unix_seconds()).map(|claims| Table::new(claims, pods)),
        }
    }
}

async fn keep_routes(root: &Root, spec: &Cluster, identity: &Identity, mut sources: Sources) -> Infallible {
    let (trouble, mut backoff) = (Trouble::new(root, "pod network"), Backoff::new(FIRST_RETRY, RECHECK));
    let refusals = Trouble::new(root, "pod ranges");
    let mut table = sources.next(None, &spec.network.pods).await;
    loop {
        refusals.set(table.complaint().as_ref());
        let error = route(root, spec, identity, &table).await.err();
        trouble.set(error.as_ref());
        // Each pass reads the kernel's entries for all nodes, so a large cluster that grows gets fewer passes.
        let fifties = if table.ranges.contains_key(&identity.name) { table.ranges.len() / 50 } else { 0 };
        sleep(BURST.mul_f64(1.0 + fifties as f64).min(LONGEST_BURST)).await;
        let pause = if error.is_some() { backoff.next_delay() } else { RECHECK };
        table = timeout(pause, sources.next(Some(&table), &spec.network.pods)).await.unwrap_or(table);
    }
}

/// The CNI file comes last, since it is what turns the node Ready.
async fn route(root: &Root, spec: &Cluster, identity: &Identity, table: &Table) -> Result<()> {
    let Some(own) = table.ranges.get(&identity.name) else { return Ok(()) };
    let tunnel = Tunnel::new(identity, spec.ports.vxlan, &own.ranges)?;
    let peers = table.ranges.iter().filter(|(name, _)| **name != identity.name).map(|(_, claim)| claim);
    tunnel.ensure(peers.collect()).await?;
    while !root.follow(cni::PATH).exists() && !policy::is_settled(root) {
        sleep(BURST / 4).await;
    }
    root.write_if_different(cni::PATH, cni::configuration(spec, &own.ranges, tunnel.mtu).as_bytes(), 0o644)
}

/// The multicast range of the same family, which is never masqueraded.
fn multicast(pods: &IpNet) -> &'static str {
    if pods.addr().is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" }
}
