//! What masters let nodes read. A pod's spec may hold secrets, so nodes may list pods only while there is a policy.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout};

use super::super::RECHECK;
use super::super::reading::{Readers, rule};
use super::super::watch::GRACE;
use super::objects::Policy;
use crate::base::Result;
use crate::model::spec::Cni;
use crate::model::state::{ControlPlaneKeys, Revision};
use crate::node::Trouble;
use crate::platform::host::Root;
use crate::platform::kube::{Feed, Kube};
use crate::platform::net::Backoff;

const READERS: Readers = Readers { name: "keelson:network-policy", namespace: None };

pub(super) async fn keep(
    root: &Root,
    revision: &Revision,
    keys: &ControlPlaneKeys,
    mut policies: Receiver<Feed<Policy>>,
) -> Infallible {
    let trouble = Trouble::new(root, "the nodes' rights for NetworkPolicy");
    let new_backoff = || Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
    let (mut backoff, mut succeeded) = (new_backoff(), Instant::now());
    let any_in = |feed: &Feed<Policy>| feed.objects.as_ref().map(|all| !all.is_empty());
    loop {
        let has_policies = any_in(&policies.borrow());
        let outcome = grant(revision, keys, has_policies).await;
        if let Err(error) = outcome {
            trouble.set(Some(&error).filter(|_| succeeded.elapsed() > GRACE));
            sleep(backoff.next_delay()).await;
            continue;
        }
        trouble.set(None);
        _ = timeout(RECHECK, policies.wait_for(|feed| any_in(feed) != has_policies)).await;
        (backoff, succeeded) = (new_backoff(), Instant::now());
    }
}

/// `has_policies` is `None` while this master cannot tell. It then takes nothing away.
async fn grant(revision: &Revision, keys: &ControlPlaneKeys, has_policies: Option<bool>) -> Result<()> {
    let kube = Kube::as_master(revision, keys)?;
    if revision.spec.network.cni == Cni::External {
        return READERS.revoke(&kube).await;
    }
    READERS.grant(&kube, rules(has_policies == Some(true)), has_policies.is_none().then(|| rules(true))).await
}

fn rules(has_policies: bool) -> Value {
    let of_pods = has_policies.then(|| rule("", &["namespaces", "pods"]));
    [rule("networking.k8s.io", &["networkpolicies"])].into_iter().chain(of_pods).collect()
}
