//! NetworkPolicy on the built-in network.
//!
//! ```text
//! watch (policies, pods, namespaces) + sandboxes -> compile -> render -> kernel
//! ```
//!
//! It fails closed. While the cluster has a policy, a sandbox that the rules do not name reaches only its node. The
//! rules name it by its interface, so a later one with the same address inherits nothing, whatever became of the
//! daemon. With no policy there are no rules, and no pods are watched.

mod addresses;
mod compile;
mod index;
mod kernel;
mod objects;
mod render;
mod resting;
mod rights;
mod sandboxes;
#[cfg(test)]
mod tests;
mod units;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep};

use super::watch::{Purpose, follow};
use super::{FIRST_RETRY, RECHECK, cni};
use crate::base::{Error, Result};
use crate::model::spec::Cni;
use crate::model::state::{ControlPlaneKeys, Revision};
use crate::node::Trouble;
use crate::platform::host::{Distribution, Root, command};
use crate::platform::kube::Feed;
use crate::platform::net::Backoff;
pub use compile::{Ruleset, Sandbox, State, compile};
use kernel::Kernel;
pub use objects::{Namespace, Pod, Policy};
use resting::Resting;
use sandboxes::Admission;

const TOPIC: &str = "NetworkPolicy";
const POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies";
/// The script in force, for a daemon that starts while the API is down. It is empty if there is none.
const SAVED: &str = "/run/keelson/network-policy.nft";
/// Changes that come together make one transaction.
const BURST: Duration = Duration::from_millis(50);

/// Never fails: what goes wrong is reported and tried again. Only a master has `keys`.
pub async fn keep(root: &Root, revision: &Revision, node: &str, keys: Option<&ControlPlaneKeys>) -> Infallible {
    let (policies, pods, namespaces) = (Sender::default(), Sender::default(), Sender::default());
    let granting = async {
        let Some(keys) = keys else { return pending().await };
        rights::keep(root, revision, keys, policies.subscribe()).await
    };
    if revision.spec.network.cni == Cni::External {
        let trouble = Trouble::new(root, TOPIC);
        trouble.set(remove(root).await.err().as_ref());
        return granting.await;
    }
    let following_pods = async {
        let mut policies = policies.subscribe();
        loop {
            _ = policies.wait_for(has_any).await;
            tokio::select! {
                never = follow(root, revision, Purpose::Policies, "/api/v1/pods", &pods) => return never,
                never = follow(root, revision, Purpose::Policies, "/api/v1/namespaces", &namespaces) => return never,
                () = async { _ = policies.wait_for(|feed| !has_any(feed)).await } => {}
            }
            pods.send_replace(Feed::default());
            namespaces.send_replace(Feed::default());
        }
    };
    let enforcer = Enforcer {
        root,
        node,
        vxlan_port: revision.spec.ports.vxlan,
        policies: policies.subscribe(),
        pods: pods.subscribe(),
        namespaces: namespaces.subscribe(),
        script: root.text(SAVED).filter(|script| !script.is_empty()),
        kernel: None,
        is_clean: false,
        admission: Admission::default(),
        is_waiting: false,
        resting: Resting::default(),
    };
    tokio::select! {
        never = granting => never,
        never = follow(root, revision, Purpose::Policies, POLICIES, &policies) => never,
        never = following_pods => never,
        never = enforcer.run() => never,
    }
}

/// Whether the rules have had their turn since the boot. A new node takes no pod before.
pub(super) fn is_settled(root: &Root) -> bool {
    root.follow(SAVED).exists()
}

/// Takes away all that [`keep`] has made on this node.
pub(super) async fn remove(root: &Root) -> Result<()> {
    root.remove(SAVED)?;
    Resting::default().update(root, &[]);
    kernel::remove().await.and(units::remove(root).await)
}

fn has_any(policies: &Feed<Policy>) -> bool {
    policies.objects.as_ref().is_some_and(|all| !all.is_empty())
}

struct Enforcer<'a> {
    root: &'a Root,
    node: &'a str,
    vxlan_port: u16,
    policies: Receiver<Feed<Policy>>,
    pods: Receiver<Feed<Pod>>,
    namespaces: Receiver<Feed<Namespace>>,
    /// What should be in force.
    script: Option<String>,
    /// Only while there is a script.
    kernel: Option<Kernel>,
    /// Nothing of the rules is on this node.
    is_clean: bool,
    admission: Admission,
    is_waiting: bool,
    resting: Resting,
}

impl Enforcer<'_> {
    async fn run(mut self) -> Infallible {
        let (trouble, mut backoff) = (Trouble::new(self.root, TOPIC), Backoff::new(FIRST_RETRY, RECHECK));
        loop {
            let seen = sandboxes::last_change(self.root);
            // A sandbox's file is made first and written then.
            sleep(BURST).await;
            let error = self.enforce().await.err();
            trouble.set(error.as_ref());
            if error.is_none() {
                backoff = Backoff::new(FIRST_RETRY, RECHECK);
            }
            let pause = if error.is_some() || self.is_waiting { backoff.next_delay() } else { RECHECK };
            let tampering = async {
                let Some(kernel) = &mut self.kernel else { return pending().await };
                kernel.until_changed_by_others().await;
            };
            tokio::select! {
                _ = self.policies.changed() => {}
                _ = self.pods.changed() => {}
                _ = self.namespaces.changed() => {}
                () = sandboxes::until_changed(self.root, seen), if self.script.is_some() => {}
                () = tampering => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn enforce(&mut self) -> Result<()> {
        let (root, is_decided) = (self.root, self.decide());
        let Some(script) = &self.script else {
            if is_decided && !self.is_clean {
                self.kernel = None;
                let removed = remove(root).await;
                root.write(SAVED, b"", 0o600).and(removed)?;
                self.is_clean = true;
            }
            return Ok(());
        };
        self.is_clean = false;
        if command::find("nft").is_none() {
            root.write_if_different(SAVED, b"", 0o600)?;
            self.script = None;
            return Err(Error::permanent("the cluster's policies are not enforced here, since nft is not installed")
                .fix(Distribution::of(root).install_program("nft")));
        }
        let loaded = self.kernel.get_or_insert_with(Kernel::new).ensure(script).await;
        let loaded = loaded.map_err(|error| {
            // nft quotes each line that it refuses, and one may hold thousands of addresses.
            let cause: String = error.message.lines().next().unwrap_or_default().chars().take(300).collect();
            Error { message: format!("the cluster's policies are not enforced here as they are now: {cause}"), ..error }
                .or_fix("the kernel needs nf_tables for the inet and bridge families")
        });
        let saved = root.write_if_different(SAVED, script.as_bytes(), 0o600);
        self.resting.update(root, &cni::configured_ranges(root));
        // A node that cannot load the rules must not shut its pods for good at its next boot.
        loaded?;
        saved.and(units::install(root, &Ruleset::default().script(self.vxlan_port)).await)
    }

    /// Sets the script, as far as the API has told. Returns whether it has said that there are policies or none.
    fn decide(&mut self) -> bool {
        let policies = self.policies.borrow_and_update();
        let (pods, namespaces) = (self.pods.borrow_and_update(), self.namespaces.borrow_and_update());
        let is_current = policies.is_watched && pods.is_watched && namespaces.is_watched;
        self.is_waiting = false;
        let ruleset = match (policies.list(), pods.list().zip(namespaces.list())) {
            (Some(policies), _) if policies.is_empty() => {
                (self.script, self.admission, self.resting) = Default::default();
                return true;
            }
            // Before the watches have begun, nothing would be admitted.
            (Some(policies), Some((pods, namespaces))) if is_current || !self.admission.admitted.is_empty() => {
                let here = Vec::from_iter(pods.iter().copied().filter(|pod| pod.node == self.node));
                let running = sandboxes::running(self.root);
                self.is_waiting = self.admission.update(&running, &here, is_current, Instant::now());
                compile(&State { pods, namespaces, policies, sandboxes: self.admission.admitted.iter().collect() })
            }
            _ if self.script.is_some() => return true,
            // After a boot.
            _ if units::are_installed(self.root) => Ruleset::default(),
            // The first policy. The pods that were open stay so until it is known which of them it selects.
            (Some(_), _) => Ruleset::open_for(&sandboxes::running(self.root)),
            // Masters that give no right to policies have none enforced.
            (None, _) => return policies.is_forbidden,
        };
        self.script = Some(ruleset.script(self.vxlan_port));
        true
    }
}
