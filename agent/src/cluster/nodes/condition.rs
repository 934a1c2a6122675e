//! How a Node is, as cheaply as it can be asked.

use std::collections::BTreeMap;

use serde_json::Value;

use super::registration::{CONTROL_PLANE, GROUP, NODE_LEASES, NODES, owner_in, ready_condition, server_of};
use crate::base::{Result, seconds_of};
use crate::platform::kube::Kube;

/// Whether each Node is Ready, from the API server's cache.
pub async fn readiness(kube: &Kube) -> Result<BTreeMap<String, bool>> {
    let of_row = |row: &Value| Some((row[0].as_str()?.to_owned(), row[1].as_str()?.starts_with("Ready")));
    Ok(kube.rows(NODES).await?.iter().filter_map(of_row).collect())
}

pub fn is_ready(node: &Value) -> bool {
    ready_condition(node).is_some_and(|ready| ready["status"] == "True")
}

/// A worker joins before it downloads kubelet. A rebuilt one keeps its Node, which had fallen silent by then.
pub fn awaits_kubelet(node: &Value) -> bool {
    let owner = owner_in(node);
    let silent_since = ready_condition(node).and_then(|ready| seconds_of(ready["lastTransitionTime"].as_str()?));
    let is_rebuilt = owner.is_silent && silent_since.is_some_and(|since| since <= owner.since());
    let is_new = node["status"]["nodeInfo"]["bootID"].as_str().unwrap_or_default().is_empty();
    owner.group.is_some() && !owner.is_master && (is_new || is_rebuilt)
}

pub fn is_master(node: &Value) -> bool {
    node["metadata"]["labels"].get(CONTROL_PLANE).is_some()
}

/// Its id in Nova, if keelson has made the Node.
pub fn server_of_own(node: &Value) -> Option<&str> {
    server_of(node).filter(|_| node["metadata"]["labels"].get(GROUP).is_some())
}

/// The time in its kubelet's Lease, by that kubelet's clock.
pub async fn last_renewal(kube: &Kube, name: &str) -> Result<Option<String>> {
    let lease = kube.get(&format!("{NODE_LEASES}/{name}")).await?.unwrap_or_default();
    Ok(lease["spec"]["renewTime"].as_str().map(String::from))
}
