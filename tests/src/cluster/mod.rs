//! A running cluster on OpenStack: one master, its etcd volume, and one worker.

mod deployment;

use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

pub use deployment::{CLUSTER, Deployment, Node, Source};

use crate::{Host, Outcome, PATIENCE, eventually};

pub struct Cluster {
    pub master: Node,
    pub worker: Node,
    pub volume: String,
    pub deployment: Deployment,
}

impl Cluster {
    /// The hosts are still off, so that a test can prepare them.
    pub fn create(deployment: Deployment) -> Self {
        let volume = deployment.etcd_volume();
        let (master, worker) = (deployment.node("master", "masters"), deployment.node("worker", "workers"));
        Self { master, worker, volume, deployment }
    }

    pub fn hosts(&self) -> [&Host; 2] {
        [&self.master.host, &self.worker.host]
    }

    /// Powers on both hosts, and waits until they are Ready.
    pub fn boot(&self) {
        for host in self.hosts() {
            host.boot();
        }
        self.wait_until_ready();
    }

    /// Until keelson says so on each host, and its Node has said so in this boot.
    pub fn wait_until_ready(&self) {
        for host in self.hosts() {
            self.master.host.wait_for_node(host);
        }
    }

    pub fn kubectl(&self, arguments: &str) -> Outcome {
        self.master.host.kubectl(arguments)
    }

    /// Starts a pod on the worker that logs "hello from NAME" and stays.
    pub fn run_pod(&self, name: &str) {
        let command = format!("sh -c 'echo hello from {name}; exec sleep 1000000'");
        let run = format!("run {name} --image localhost/lab/busybox:1 -- {command}");
        // Refused until the controller manager has made the namespace's service account.
        eventually("the pod to be accepted", PATIENCE, || self.kubectl(&run).result());
        self.wait_for_pod(name);
    }

    /// Until both `kubectl exec` and `kubectl logs` reach a pod of [`Self::run_pod`].
    pub fn wait_for_pod(&self, name: &str) {
        let hostname =
            eventually("kubectl exec", PATIENCE, || self.kubectl(&format!("exec {name} -- hostname")).result());
        assert_eq!(hostname.trim(), name);
        let logs = eventually("kubectl logs", PATIENCE, || self.kubectl(&format!("logs {name}")).result());
        assert_eq!(logs, format!("hello from {name}\n"));
    }
}

impl Host {
    /// On a master: waits until `node` is Ready. A Node from before a power cut does not count.
    pub fn wait_for_node(&self, node: &Host) {
        node.wait_for_status("ready", |status| status["state"] == "ready");
        let boot_id = node.read("/proc/sys/kernel/random/boot_id");
        eventually(&format!("Node {} to be Ready", node.name), PATIENCE, || {
            let text = self.kubectl(&format!("get node {} -o json", node.name)).result().map_err(|e| e.to_string())?;
            let status = serde_json::from_str::<Value>(&text).unwrap()["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            if is_ready && status["nodeInfo"]["bootID"] == boot_id.trim() { Ok(()) } else { Err(status.to_string()) }
        });
    }
}

/// One test's turn with a cluster that the tests of a binary share. Each must leave it Ready.
pub struct SharedCluster(MutexGuard<'static, Cluster>);

impl SharedCluster {
    pub fn take(cluster: &'static LazyLock<Mutex<Cluster>>) -> Self {
        let turn = Self(cluster.lock().unwrap_or_else(PoisonError::into_inner));
        if cluster.is_poisoned() {
            for host in turn.hosts() {
                let status = host.sh("keelson status --output json");
                assert!(status.stdout.contains("\"ready\""), "a test that failed left {} broken", host.name);
            }
        }
        turn
    }
}

impl Deref for SharedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for SharedCluster {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Drop for SharedCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.hosts().into_iter().for_each(Host::diagnose);
        }
    }
}
