//! The Nodes' claims as masters publish them, so that a worker hears only of changes that concern its routes.
//!
//! They are spread over a fixed number of ConfigMaps, so a worker can tell that it has them all. One more holds a
//! heartbeat, which tells that some master keeps them. Without either, a worker watches the Nodes, as masters do.

mod publisher;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::table::{Claim, Claims};
use super::watch::{self, Purpose};
use crate::base::{Digest, unix_seconds};
use crate::cluster::nodes::NODES;
use crate::model::state::{ControlPlaneKeys, Revision};
use crate::platform::host::Root;
use crate::platform::kube::{Feed, Object};

const COLLECTION: &str = "/api/v1/namespaces/keelson-routes/configmaps";
/// Part of the stored format. At 5,000 nodes a shard is about as large as one Node.
const SHARDS: u8 = 32;
const HEARTBEAT: &str = "heartbeat";
/// Three of a master's heartbeats.
const FRESH_SECONDS: u64 = 90;
/// How long masters have to repair the shards, before all workers list the Nodes.
const PATIENCE: Duration = Duration::from_secs(30);
/// A heartbeat grows old without an event.
const TICK: Duration = Duration::from_secs(5);

/// Any ConfigMap of the namespace. What does not parse counts as absent.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Fields")]
pub(super) struct Shard {
    name: String,
    version: String,
    claims: Option<Claims>,
    /// Of the heartbeat, in Unix seconds.
    time: Option<u64>,
}

impl Object for Shard {
    fn key(&self) -> String {
        self.name.clone()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: BTreeMap<String, serde_json::Value>,
    data: BTreeMap<String, String>,
}

impl From<Fields> for Shard {
    fn from(Fields { metadata, data }: Fields) -> Self {
        let text = |field: &str| metadata.get(field).and_then(|value| value.as_str()).unwrap_or_default().to_owned();
        Self {
            name: text("name"),
            version: text("resourceVersion"),
            claims: data.get("claims").and_then(|claims| serde_json::from_str(claims).ok()),
            time: data.get("time").and_then(|time| time.parse().ok()),
        }
    }
}

fn shard_of(node: &str) -> u8 {
    Digest::of(node).0[0] % SHARDS
}

fn name_of(shard: u8) -> String {
    format!("shard-{shard:02}")
}

/// Every Node's claim, or `None` unless the shards are complete and some master keeps them.
pub(super) fn claims(feed: &Feed<Shard>, now: u64) -> Option<impl Iterator<Item = (&String, &Claim)>> {
    let found = feed.objects.as_ref()?;
    found.get(HEARTBEAT)?.time.filter(|time| time.abs_diff(now) <= FRESH_SECONDS)?;
    let all: Option<Vec<_>> = (0..SHARDS).map(|shard| found.get(&name_of(shard))?.claims.as_ref()).collect();
    Some(all?.into_iter().flatten())
}

/// Fills the feeds. On a worker, which has no `keys`, that of the Nodes is empty while the shards will do.
pub(super) async fn follow(
    root: &Root,
    revision: &Revision,
    keys: Option<&ControlPlaneKeys>,
    nodes: &Sender<Feed<Node>>,
    shards: &Sender<Feed<Shard>>,
) -> Infallible {
    let is_master = keys.is_some();
    let follow_nodes = || watch::follow(root, revision, Purpose::Nodes { is_master }, NODES, nodes);
    let by_role = async {
        let Some(keys) = keys else { return fall_back(shards.subscribe(), nodes, follow_nodes, PATIENCE).await };
        tokio::select! {
            never = follow_nodes() => never,
            never = publisher::keep(root, revision, keys, nodes.subscribe(), shards.subscribe()) => never,
        }
    };
    tokio::select! {
        never = by_role => never,
        never = watch::follow(root, revision, Purpose::Shards { is_master }, COLLECTION, shards) => never,
    }
}

/// Follows the Nodes for as long as the shards are of no use.
async fn fall_back<F: Future<Output = Infallible>>(
    mut shards: Receiver<Feed<Shard>>,
    nodes: &Sender<Feed<Node>>,
    follow_nodes: impl Fn() -> F,
    patience: Duration,
) -> Infallible {
    let are_usable = |feed: &Feed<Shard>| claims(feed, unix_seconds()).is_some();
    // A daemon that starts may have no routes yet.
    let (mut pause, mut answers) = (Duration::ZERO, shards.clone());
    loop {
        let instead = async {
            // While the API is down, no master can write.
            _ = answers.wait_for(|feed| feed.is_watched || feed.is_forbidden).await;
            sleep(pause).await;
            tracing::info!("watching all Nodes for the routes, until a master publishes them");
            follow_nodes().await
        };
        tokio::select! {
            biased;
            () = async { _ = shards.wait_for(are_usable).await } => {}
            never = instead => return never,
        }
        nodes.send_replace(Feed::default());
        while are_usable(&shards.borrow_and_update()) {
            _ = timeout(TICK, shards.changed()).await;
        }
        pause = patience;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn put(feed: &mut Feed<Shard>, name: &str, data: &Value) {
        let shard = serde_json::from_value(json!({"metadata": {"name": name}, "data": data})).unwrap();
        feed.objects.get_or_insert_default().insert(name.into(), shard);
    }

    fn complete(time: u64) -> Feed<Shard> {
        let mut feed = Feed { is_watched: true, ..Feed::default() };
        (0..SHARDS).for_each(|shard| put(&mut feed, &name_of(shard), &json!({"claims": "{}"})));
        put(&mut feed, "shard-31", &json!({"claims": r#"{"a": ["2026", ["10.244.1.0/24"], ["10.0.0.5"]]}"#}));
        put(&mut feed, "kube-root-ca.crt", &json!({"ca.crt": "x"}));
        put(&mut feed, HEARTBEAT, &json!({"time": time.to_string()}));
        feed
    }

    #[test]
    fn shards_count_only_if_all_are_there_and_a_master_keeps_them() {
        let count = |feed: &Feed<Shard>, now| claims(feed, now).map(Iterator::count);
        let at = |now| count(&complete(1000), now);
        assert_eq!([at(909), at(910), at(1090), at(1091)], [None, Some(1), Some(1), None]);
        for name in ["shard-00", "shard-31", HEARTBEAT] {
            let mut feed = complete(1000);
            put(&mut feed, name, &json!({"claims": "garbage", "time": "noon"}));
            assert_eq!(count(&feed, 1000), None, "{name} is damaged");
            feed.objects.as_mut().unwrap().remove(name);
            assert_eq!(count(&feed, 1000), None, "{name} is missing");
        }
    }

    #[test]
    fn a_name_has_the_same_shard_in_every_release() {
        // The SHA-256 of "abc" begins with 0xba.
        assert_eq!(name_of(shard_of("abc")), "shard-26");
    }

    #[tokio::test]
    async fn a_worker_watches_the_nodes_only_while_no_master_keeps_the_shards() {
        for patience in [Duration::ZERO, Duration::from_secs(3600)] {
            let (shards, nodes) = (Sender::default(), Sender::<Feed<Node>>::default());
            let follow_nodes = || async {
                nodes.send_modify(|feed| feed.objects = Some(BTreeMap::new()));
                std::future::pending().await
            };
            let steps = [
                ("the API has not answered", Feed::default(), false),
                ("old masters", Feed { is_forbidden: true, ..Feed::default() }, true),
                ("new masters", complete(unix_seconds()), false),
                ("the API is down", Feed { is_watched: false, ..complete(0) }, false),
                ("masters were rolled back", complete(0), patience.is_zero()),
            ];
            let story = async {
                for (step, feed, watches) in steps {
                    shards.send_replace(feed);
                    for _ in 0..5 {
                        sleep(Duration::from_millis(2)).await;
                    }
                    assert_eq!(nodes.borrow().objects.is_some(), watches, "{step}");
                }
            };
            tokio::select! {
                biased;
                never = fall_back(shards.subscribe(), &nodes, follow_nodes, patience) => match never {},
                () = story => {}
            }
        }
    }
}
