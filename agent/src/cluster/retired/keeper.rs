//! Keeps the copies of the list alike, and takes out of Kubernetes what a restore has brought back.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{List, Machine};
use crate::base::{Error, Result};
use crate::cluster::nodes;
use crate::model::state::ControlPlaneKeys;
use crate::node::{Access, Trouble};
use crate::platform::host::{Root, Saved};
use crate::platform::kube::{ConfigMap, Kube};
use crate::platform::store::Store;

const NAME: &str = "keelson-retired";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
/// In the ConfigMap and in the store.
const KEY: &str = "retired.json";
/// A ConfigMap holds no more.
const SIZE_LIMIT: usize = 1 << 20;
const INTERVAL: Duration = Duration::from_secs(10);
const STORE_PATIENCE: Duration = Duration::from_secs(15);
const AFTER_STORE_FAILURE: Duration = Duration::from_mins(2);
/// Two masters may write at once, and an API server may be stopping.
const FAILURES_TO_TELL: u64 = 2;

/// The ConfigMap as it was read.
pub(crate) struct Posted {
    pub list: List,
    map: ConfigMap,
}

impl Posted {
    pub async fn read(kube: &Kube, keys: &ControlPlaneKeys) -> Result<Self> {
        let map = ConfigMap::read(kube, NAME).await?;
        Ok(Self { list: List::verified(map.text(KEY).as_bytes(), keys)?, map })
    }

    /// Fails if somebody else has written it since. It also signs anew after a rotation.
    pub async fn replace(&self, kube: &Kube, keys: &ControlPlaneKeys, list: &List) -> Result<()> {
        let text = String::from_utf8_lossy(&list.signed(keys)?).into_owned();
        match list.machines.is_empty() || text == self.map.text(KEY) {
            true => Ok(()),
            false => self.map.swap(kube, json!({KEY: text})).await,
        }
    }
}

impl List {
    /// This master's copy, with what the API has, if that answers.
    pub async fn current(root: &Root, kube: &Kube, keys: &ControlPlaneKeys) -> Self {
        let posted = timeout(Duration::from_secs(2), Posted::read(kube, keys)).await.ok().and_then(Result::ok);
        match (Self::peek(root).unwrap_or_default(), posted) {
            (own, Some(posted)) if posted.list != own => own.with(posted.list.machines),
            (own, _) => own,
        }
    }
}

/// A master's duty.
pub async fn keep(root: &Root, keys: &ControlPlaneKeys, access: &Access, kube: &Kube) -> Infallible {
    let trouble = Trouble::new(root, "keeping the list of retired machines").after(FAILURES_TO_TELL);
    let unstored = Trouble::new(root, "storing the list of retired machines");
    let (mut stored, mut may_ask_store) = (None, Instant::now());
    loop {
        let round = async {
            let saved = List::load(root)?;
            let mut list = saved.clone().unwrap_or_default();
            if let Some(store) = access.store.as_ref().filter(|store| store.is_writable())
                && stored.as_ref() != Some(&list)
                && Instant::now() >= may_ask_store
            {
                let slow = |_| Err(Error::transient(format!("{} does not answer", store.describe())));
                let outcome =
                    timeout(STORE_PATIENCE, share_with_store(store.as_ref(), keys, &list)).await.unwrap_or_else(slow);
                // With nothing to store, that the store is down is for other duties to tell.
                unstored.set(outcome.as_ref().err().filter(|_| !list.machines.is_empty()));
                match outcome {
                    Ok(merged) => (list, stored) = (merged.clone(), Some(merged)),
                    Err(_) => may_ask_store = Instant::now() + AFTER_STORE_FAILURE,
                }
            }
            if saved.as_ref() != Some(&list) {
                list.save(root)?;
            }
            let posted = match Posted::read(kube, keys).await {
                Err(error) if error.is_transient() => return Ok(()),
                posted => posted?,
            };
            // Merging compares each machine with each other, and at rest the copies are alike.
            if posted.list == list {
                return posted.replace(kube, keys, &list).await;
            }
            let list = list.with(posted.list.machines.clone());
            list.save(root)?;
            share_with_cluster(kube, keys, &posted, &list).await
        };
        trouble.set(round.await.err().as_ref());
        sleep(INTERVAL).await;
    }
}

async fn share_with_store(store: &dyn Store, keys: &ControlPlaneKeys, own: &List) -> Result<List> {
    let found = store.get(KEY, SIZE_LIMIT).await?.unwrap_or_default();
    let merged = List::verified(&found, keys)?.with(own.machines.clone());
    let signed = merged.signed(keys)?;
    if !merged.machines.is_empty() && signed != found {
        store.put(KEY, signed).await?;
    }
    Ok(merged)
}

/// What the ConfigMap lacks was lost in a restore. It is written last, so that the rest is done again after a crash.
async fn share_with_cluster(kube: &Kube, keys: &ControlPlaneKeys, posted: &Posted, list: &List) -> Result<()> {
    let is_lost = |machine: &&Machine| !posted.list.machines.iter().any(|known| known.is_same(machine));
    let lost = Vec::from_iter(list.machines.iter().filter(is_lost));
    if !lost.is_empty() {
        bar_kubelets(kube, list).await?;
    }
    for machine in lost {
        let Some(node) = kube.get(&format!("/api/v1/nodes/{}", machine.name)).await? else { continue };
        if Machine::of_node(&node, String::new()).is_some_and(|found| machine.is_same(&found)) {
            tracing::info!("removing the Node {} again, since its machine was retired at {}", machine.name, machine.at);
            nodes::remove_node(kube, &machine.name, node["metadata"]["uid"].as_str().unwrap_or_default()).await?;
        }
    }
    posted.replace(kube, keys, list).await
}

/// A certificate cannot be revoked, so the kubelet of a machine that was off would make its Node again. A new machine
/// of that name does not need to: a master makes its Node.
pub(crate) async fn bar_kubelets(kube: &Kube, list: &List) -> Result<()> {
    let [policies, bindings] =
        ["policies", "policybindings"].map(|kind| format!("/apis/{ADMISSION}/validatingadmission{kind}"));
    // Kubernetes has them since 1.30.
    if kube.get(&format!("{policies}?limit=1")).await?.is_none() {
        return Ok(());
    }
    let users = BTreeSet::from_iter(list.machines.iter().map(|machine| format!("system:node:{}", machine.name)));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]});
    let validation = json!({
        "expression": format!("!(request.userInfo.username in {})", json!(users)),
        "message": "a machine of this name was retired, so only a master of keelson makes its Node",
        "reason": "Forbidden",
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    for (collection, kind, spec) in
        [(policies, "ValidatingAdmissionPolicy", policy), (bindings, "ValidatingAdmissionPolicyBinding", binding)]
    {
        let object = json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": NAME}, "spec": spec});
        kube.apply(&format!("{collection}/{NAME}"), &object).await?;
    }
    Ok(())
}
