//! A running cluster on OpenStack: one master, its etcd volume, and one worker.

mod deployment;
mod master;

use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub use deployment::{CLUSTER, COREDNS, Deployment, Node, Source, lab_settings, merge};

use crate::{Host, Outcome};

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
