//! How every master keeps the shards, with no leader.
//!
//! A watch may lag, so it only tells which Nodes to read. What is written was read after the shard was, and the API
//! refuses the write if the shard has changed since. So no master puts an older claim over a newer one.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep};

use super::super::RECHECK;
use super::super::node::Node;
use super::super::reading::{Readers, rule};
use super::super::table::Claims;
use super::super::watch::GRACE;
use super::{COLLECTION, HEARTBEAT, SHARDS, Shard, name_of, shard_of};
use crate::base::{Error, Result, unix_seconds};
use crate::cluster::nodes::NODES;
use crate::model::state::{ControlPlaneKeys, Revision};
use crate::node::Trouble;
use crate::platform::host::Root;
use crate::platform::kube::{Feed, Form, Kube};
use crate::platform::net::Backoff;

const NAMESPACE: &str = "keelson-routes";
const READERS: Readers = Readers { name: "keelson:routes", namespace: Some(NAMESPACE) };

pub(super) async fn keep(
    root: &Root,
    revision: &Revision,
    keys: &ControlPlaneKeys,
    nodes: Receiver<Feed<Node>>,
    shards: Receiver<Feed<Shard>>,
) -> Infallible {
    let trouble = Trouble::new(root, "publishing the routes");
    let new_backoff = || Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
    let (mut backoff, mut failing_since) = (new_backoff(), None);
    let mut publisher = Publisher { revision, keys, nodes, shards, kube: None, next_beat: Instant::now() };
    loop {
        // The heartbeat must stop on a master that hears nothing of the Nodes.
        _ = publisher.nodes.wait_for(|feed| feed.is_watched).await;
        let pause = match publisher.publish().await {
            Ok(()) => {
                trouble.set(None);
                (backoff, failing_since) = (new_backoff(), None);
                publisher.next_beat.saturating_duration_since(Instant::now())
            }
            // Mostly another master was quicker, and its write ends the pause.
            Err(error) => {
                let is_lasting = failing_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
                trouble.set(Some(&error.context("workers watch all Nodes instead")).filter(|_| is_lasting));
                backoff.next_delay()
            }
        };
        tokio::select! {
            _ = publisher.nodes.changed() => {}
            _ = publisher.shards.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

struct Publisher<'a> {
    revision: &'a Revision,
    keys: &'a ControlPlaneKeys,
    nodes: Receiver<Feed<Node>>,
    shards: Receiver<Feed<Shard>>,
    /// Kept from one heartbeat to the next, so that a new node waits for no handshake.
    kube: Option<Kube>,
    next_beat: Instant,
}

impl Publisher<'_> {
    async fn publish(&mut self) -> Result<()> {
        let (repairs, heartbeat) = {
            let (nodes, shards) = (self.nodes.borrow_and_update(), self.shards.borrow_and_update());
            let found = shards.objects.as_ref();
            let heartbeat = found.and_then(|found| Some(found.get(HEARTBEAT)?.version.clone()));
            (nodes.objects.as_ref().zip(found).map(|(nodes, found)| repairs(nodes, found)), heartbeat)
        };
        let is_due = heartbeat.is_none() || Instant::now() >= self.next_beat;
        let kube = match self.kube.take().filter(|_| !is_due) {
            Some(kube) => kube,
            None => Kube::as_master(self.revision, self.keys)?,
        };
        let kube = &*self.kube.insert(kube);
        let lacks_any = repairs.iter().flatten().any(|repair| repair.claims.is_none());
        if is_due || lacks_any {
            grant(kube).await?;
        }
        let repairs = repairs.ok_or_else(|| Error::transient(format!("this master cannot list {COLLECTION}")))?;
        let listed: Vec<Node> = if lacks_any { kube.list(NODES, Form::Whole).await? } else { Vec::new() };
        for repair in repairs {
            repair.make(kube, &listed).await?;
        }
        if is_due {
            kube.swap(COLLECTION, HEARTBEAT, heartbeat.as_deref(), json!({"time": unix_seconds().to_string()})).await?;
            self.next_beat = Instant::now() + RECHECK;
        }
        Ok(())
    }
}

/// A shard that differs from this master's view of the Nodes.
#[derive(Debug, PartialEq)]
struct Repair {
    shard: u8,
    /// `None` if it is missing.
    version: Option<String>,
    /// What it holds. `None` if it is missing or damaged.
    claims: Option<Claims>,
    differing: BTreeSet<String>,
}

fn repairs(nodes: &BTreeMap<String, Node>, found: &BTreeMap<String, Shard>) -> Vec<Repair> {
    let mut wanted = vec![BTreeMap::new(); SHARDS.into()];
    for node in nodes.values().filter(|node| has_range(node)) {
        wanted[usize::from(shard_of(&node.name))].insert(&node.name, &node.claim);
    }
    let repair = (0..SHARDS).zip(wanted).filter_map(|(shard, wanted)| {
        let found = found.get(&name_of(shard));
        let (version, claims) = (found.map(|it| it.version.clone()), found.and_then(|it| it.claims.as_ref()));
        let Some(claims) = claims else {
            return Some(Repair { shard, version, claims: None, differing: BTreeSet::new() });
        };
        let names = claims.keys().chain(wanted.keys().copied());
        let differing: BTreeSet<_> =
            names.filter(|name| claims.get(*name) != wanted.get(name).copied()).cloned().collect();
        (!differing.is_empty()).then(|| Repair { shard, version, claims: Some(claims.clone()), differing })
    });
    repair.collect()
}

fn has_range(node: &Node) -> bool {
    !node.claim.ranges.is_empty()
}

impl Repair {
    /// `listed` is a new list of all Nodes, if the shard has no claims to start from.
    async fn make(self, kube: &Kube, listed: &[Node]) -> Result<()> {
        let mut read: Vec<Node> = Vec::new();
        for name in &self.differing {
            let node = kube.get(&format!("{NODES}/{name}")).await?;
            read.extend(node.and_then(|node| serde_json::from_value(node).ok()));
        }
        let Some(claims) = self.changed_by(if self.claims.is_some() { &read } else { listed }) else { return Ok(()) };
        let data = json!({"claims": json!(claims).to_string()});
        kube.swap(COLLECTION, &name_of(self.shard), self.version.as_deref(), data).await
    }

    /// `None` if the shard was right, and this master's view was not.
    fn changed_by(&self, nodes: &[Node]) -> Option<Claims> {
        let mut claims = self.claims.clone().unwrap_or_default();
        claims.retain(|name, _| !self.differing.contains(name));
        let own = nodes.iter().filter(|node| has_range(node) && shard_of(&node.name) == self.shard);
        claims.extend(own.map(|node| (node.name.clone(), node.claim.clone())));
        Some(claims).filter(|claims| Some(claims) != self.claims.as_ref())
    }
}

/// Makes the namespace, and lets nodes read its ConfigMaps.
async fn grant(kube: &Kube) -> Result<()> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}");
    match kube.get(&path).await? {
        Some(found) if found["status"]["phase"] == "Terminating" => {
            return Err(Error::transient(format!("the namespace {NAMESPACE} is being deleted"))
                .fix(format!("see what holds that up in `kubectl describe namespace {NAMESPACE}`")));
        }
        Some(_) => {}
        None => {
            kube.apply(&path, &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))
                .await?;
        }
    }
    READERS.grant(kube, json!([rule("", &["configmaps"])]), None).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All have one name, whose shard is 26.
    fn node(created: &str, ranges: &[&str]) -> Node {
        let metadata = json!({"name": "abc", "creationTimestamp": created});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"podCIDRs": ranges}})).unwrap()
    }

    fn first() -> Node {
        node("2025", &["10.244.1.0/24"])
    }

    fn second() -> Node {
        node("2026", &["10.244.2.0/24"])
    }

    fn claims(node: Option<Node>) -> Claims {
        node.into_iter().map(|node| (node.name, node.claim)).collect()
    }

    /// Through the stored form.
    fn shards(node: Option<Node>) -> BTreeMap<String, Shard> {
        let text = json!(claims(node)).to_string();
        let shard = |shard| {
            let data = json!({"claims": if shard == 26 { text.as_str() } else { "{}" }});
            (name_of(shard), serde_json::from_value(json!({"data": data})).unwrap())
        };
        (0..SHARDS).map(shard).collect()
    }

    fn written(shards: &BTreeMap<String, Shard>, seen: Option<Node>, real: &[Node]) -> Vec<(u8, Claims)> {
        let seen = seen.into_iter().map(|node| (node.name.clone(), node)).collect();
        repairs(&seen, shards).iter().filter_map(|repair| Some((repair.shard, repair.changed_by(real)?))).collect()
    }

    #[test]
    fn a_shard_follows_a_node_that_comes_is_made_again_and_goes() {
        assert_eq!(written(&shards(None), Some(node("2025", &[])), &[first()]), []);
        assert_eq!(written(&shards(None), Some(first()), &[first()]), [(26, claims(Some(first())))]);
        assert_eq!(written(&shards(Some(first())), Some(first()), &[]), []);
        assert_eq!(written(&shards(Some(first())), Some(second()), &[second()]), [(26, claims(Some(second())))]);
        assert_eq!(written(&shards(Some(first())), None, &[]), [(26, claims(None))]);
    }

    #[test]
    fn a_master_whose_watch_lags_undoes_nothing() {
        assert_eq!(written(&shards(Some(second())), None, &[second()]), []);
        assert_eq!(written(&shards(Some(second())), Some(first()), &[second()]), []);
        assert_eq!(written(&shards(None), Some(first()), &[]), []);
    }

    #[test]
    fn a_lost_shard_is_filled_from_a_new_list() {
        let mut found = shards(None);
        found.remove("shard-03");
        found.get_mut("shard-26").unwrap().claims = None;
        assert_eq!(written(&found, None, &[first()]), [(3, claims(None)), (26, claims(Some(first())))]);
    }
}
