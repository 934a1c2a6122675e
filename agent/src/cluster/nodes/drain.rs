//! Emptying a node by eviction, which the API refuses where a PodDisruptionBudget does.

use serde_json::{Value, json};

use super::NotedNode;
use super::is_ready;
use crate::base::{Result, timestamp};
use crate::platform::kube::Kube;

/// Since when keelson has been draining it.
const DRAINING: &str = "keelson/draining";
/// An operator had cordoned it before, and so it stays.
const WAS_CORDONED: &str = "keelson/was-cordoned";

/// One round. Returns what the node still waits for, if anything.
///
/// With `force`, a pod whose eviction is refused is deleted. A node that `is_silent` and not Ready either is dead: its
/// pods serve nobody and will never end, so nothing is awaited.
pub async fn drain(kube: &Kube, node: &NotedNode, force: bool, is_silent: bool) -> Result<Option<String>> {
    let Some(since) = node.notes.get(DRAINING) else {
        let found = kube.get(&node.path()).await?.unwrap_or_default();
        let notes =
            json!({DRAINING: timestamp(), WAS_CORDONED: (found["spec"]["unschedulable"] == true).then_some("true")});
        kube.merge(&node.path(), &json!({"metadata": {"annotations": notes}, "spec": {"unschedulable": true}})).await?;
        return Ok(Some("it is being cordoned".into()));
    };
    if is_silent && !is_ready(&kube.get(&node.path()).await?.unwrap_or_default()) {
        return Ok(None);
    }
    let pods =
        kube.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", node.name)).await?.unwrap_or_default();
    let (mut refused, mut leaving) = (None, None);
    for pod in pods["items"].as_array().into_iter().flatten().filter(|pod| must_leave(pod, since)) {
        let metadata = &pod["metadata"];
        let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
        leaving = Some(format!("the pod {namespace}/{name} is leaving"));
        if metadata.get("deletionTimestamp").is_none()
            && let Some(cause) = kube.evict(namespace, name).await.unwrap_or_else(|error| Some(error.message))
        {
            if force {
                tracing::warn!("deleting the pod {namespace}/{name}, as --force asks: {cause}");
                let uid = metadata["uid"].as_str().unwrap_or_default();
                kube.delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}"), uid).await?;
            } else {
                refused = Some(format!("the pod {namespace}/{name} stays: {cause}"));
            }
        }
    }
    Ok(refused.or(leaving))
}

/// Whether keelson has cordoned it.
pub fn is_draining(node: &NotedNode) -> bool {
    node.notes.contains_key(DRAINING)
}

/// Undoes the cordon of a drain, and no other.
pub async fn end_drain(kube: &Kube, node: &NotedNode) -> Result<()> {
    if !is_draining(node) {
        return Ok(());
    }
    let mut patch = json!({"metadata": {"annotations": {DRAINING: null, WAS_CORDONED: null}}});
    if !node.notes.contains_key(WAS_CORDONED) {
        patch["spec"] = json!({"unschedulable": null});
    }
    kube.merge(&node.path(), &patch).await
}

/// One with no controller would be gone for good, and one that came despite the cordon would only come again.
fn must_leave(pod: &Value, since: &str) -> bool {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let moves =
        owners.any(|owner| owner["controller"] == true && owner["kind"] != "DaemonSet" && owner["kind"] != "Node");
    let has_ended = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
    moves && !has_ended && pod["metadata"]["creationTimestamp"].as_str().is_some_and(|created| created <= since)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_pods_that_a_controller_will_start_elsewhere_are_evicted() {
        for (owner, phase, created, leaves) in [
            (Some("ReplicaSet"), "Running", "2026-01-01T10:00:00Z", true),
            (Some("StatefulSet"), "Pending", "2026-01-01T12:00:00Z", true),
            (Some("ReplicaSet"), "Running", "2026-01-01T12:00:01Z", false),
            (Some("Job"), "Succeeded", "2026-01-01T10:00:00Z", false),
            (Some("DaemonSet"), "Running", "2026-01-01T10:00:00Z", false),
            (Some("Node"), "Running", "2026-01-01T10:00:00Z", false),
            (None, "Running", "2026-01-01T10:00:00Z", false),
        ] {
            let owners = Vec::from_iter(owner.map(|kind| json!({"kind": kind, "controller": true})));
            let pod = json!({"metadata": {"ownerReferences": owners, "creationTimestamp": created}, "status": {"phase": phase}});
            assert_eq!(must_leave(&pod, "2026-01-01T12:00:00Z"), leaves, "{pod}");
        }
    }
}
