//! Shows the rules the Nodes, and orders the reboot that they allow.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Ledger;
use super::rules::{Rules, State};
use crate::base::Result;
use crate::cluster::nodes::{self, NODES};
use crate::cluster::out_of_service::{Verdict, is_tainted};
use crate::cluster::rollout::messages::{Note, Order};
use crate::model::spec::Healing;
use crate::node::Trouble;
use crate::platform::host::Root;
use crate::platform::kube::{Kube, warn_of};
use crate::platform::openstack::Session;

const INTERVAL: Duration = Duration::from_secs(10);
/// Two masters may write the ledger at once, and one of them then fails.
const FAILURES_TO_TELL: u64 = 3;

pub async fn heal(root: &Root, settings: Healing, kube: &Kube, cloud: &Session) -> Infallible {
    if !settings.enabled {
        return std::future::pending().await;
    }
    let trouble = Trouble::new(root, "healing").after(FAILURES_TO_TELL);
    let mut healer = Healer { kube, cloud, most: settings.reboots, rules: Rules::new(settings), began: Instant::now() };
    loop {
        sleep(INTERVAL).await;
        match kube.is_ready().await {
            Ok(()) => trouble.set(healer.round().await.err().as_ref()),
            Err(_) => healer.rules.forget(),
        }
    }
}

struct Healer<'a> {
    kube: &'a Kube,
    cloud: &'a Session,
    most: u16,
    rules: Rules,
    began: Instant,
}

impl Healer<'_> {
    async fn round(&mut self) -> Result<()> {
        // The ledger first: the write then fails if any master has acted since the Nodes were read.
        let (before, map) = Ledger::read(self.kube).await?;
        let (states, servers) = self.survey().await?;
        let (mut ledger, mut chosen) = (before.clone(), None);
        for name in self.rules.look(self.began.elapsed(), &states, &mut ledger) {
            let Some(server) = servers.get(&name) else { continue };
            if Verdict::of(self.cloud.server(server).await?.as_ref()) == Verdict::Running {
                chosen = Some((ledger.count_reboot(&name), name, server));
                break;
            }
        }
        if ledger == before {
            return Ok(());
        }
        ledger.replace(self.kube, &map).await?;

        if let Some((count, name, server)) = chosen {
            let which = format!("reboot {count} of {}", self.most);
            match self.cloud.reboot(server).await {
                Ok(()) => self.tell(&name, "HealingReboot", &format!("it is not Ready, and gets {which}")).await,
                Err(error) => self.tell(&name, "HealingFailed", &format!("{which} was refused: {error}")).await,
            }
        }
        for (name, _) in ledger.workers.iter().filter(|(_, entry)| entry.is_given_up) {
            if !before.workers.get(name).is_some_and(|entry| entry.is_given_up) {
                self.tell(name, "HealingGivenUp", "it is not Ready after its last reboot").await;
            }
        }
        if let Some(name) = servers.keys().next().filter(|_| ledger.is_held && !before.is_held) {
            self.tell(name, "HealingHeld", "no worker is rebooted while so many nodes are not Ready").await;
        }
        Ok(())
    }

    /// Each Node's state, and the servers of those that have failed.
    async fn survey(&self) -> Result<(BTreeMap<String, State>, BTreeMap<String, String>)> {
        let (readiness, mut states, mut servers) =
            (nodes::readiness(self.kube).await?, BTreeMap::new(), BTreeMap::new());
        for (name, is_ready) in readiness {
            if is_ready {
                states.insert(name, State::Ready);
                continue;
            }
            let Some(node) = self.kube.get(&format!("{NODES}/{name}")).await? else { continue };
            let state = state_of(&node);
            if let Some(server) = nodes::server_of_own(&node).filter(|_| state == State::Failed) {
                servers.insert(name.clone(), server.to_owned());
            }
            states.insert(name, state);
        }
        Ok((states, servers))
    }

    async fn tell(&self, node: &str, reason: &str, news: &str) {
        tracing::warn!("healing, of the Node {node}: {news}");
        let _ = warn_of(self.kube, node, reason, news).await;
    }
}

fn state_of(node: &Value) -> State {
    if nodes::is_ready(node) {
        State::Ready
    } else if nodes::awaits_kubelet(node)
        || node["metadata"]["annotations"].get(Order::KEY).is_some()
        || is_tainted(node)
    {
        State::Explained
    } else if nodes::server_of_own(node).is_some() && !nodes::is_master(node) && node["spec"]["unschedulable"] != true {
        State::Failed
    } else {
        State::Spared
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_worker_has_failed_only_once_its_kubelet_has_reported() {
        // The Node's condition has changed at second 100.
        let worker = |joined: u64, boot: &str, ready: &str| {
            let labels = json!({
                "node-restriction.kubernetes.io/keelson-group": "workers",
                "node-restriction.kubernetes.io/keelson-key": format!("{joined}-beef"),
            });
            let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": "1970-01-01T00:01:40Z"});
            state_of(&json!({
                "metadata": {"labels": labels},
                "spec": {"providerID": "openstack:///1"},
                "status": {"nodeInfo": {"bootID": boot}, "conditions": [condition]},
            }))
        };
        assert_eq!(worker(50, "", "Unknown"), State::Explained, "new");
        assert_eq!(worker(150, "a", "Unknown"), State::Explained, "rebuilt");
        assert_eq!(worker(50, "a", "Unknown"), State::Failed);
        assert_eq!(worker(150, "a", "False"), State::Failed);
        assert_eq!(worker(50, "a", "True"), State::Ready);
    }

    #[test]
    fn a_master_or_a_foreign_node_that_has_never_reported_counts_as_not_ready() {
        let master = json!({
            "node-restriction.kubernetes.io/keelson-group": "masters",
            "node-role.kubernetes.io/control-plane": "",
        });
        for labels in [master, json!({})] {
            assert_eq!(state_of(&json!({"metadata": {"labels": labels}})), State::Spared, "{labels}");
        }
    }
}
