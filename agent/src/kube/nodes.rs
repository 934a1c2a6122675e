//! Node objects: whose a name is, and the labels and taints that only a master may set.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Kube, Marker, marks};
use crate::base::{Error, Result};
use crate::identity::Identity;
use crate::openstack::Session;
use crate::spec::{Cluster, Group, Role};

pub(super) const NODES: &str = "/api/v1/nodes";
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const INSTANCE: &str = "keelson/instance-id";
/// NodeRestriction keeps a kubelet from setting a label with this prefix.
pub(super) const GROUP: &str = "node-restriction.kubernetes.io/keelson-group";
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub(super) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// A machine that is to have a Node. All but its name has been checked, or comes from the revision.
pub struct Registration<'a> {
    pub name: &'a str,
    pub instance_id: &'a str,
    pub address: IpAddr,
    pub provider_id: Option<String>,
    pub zone: Option<String>,
    pub group_name: &'a str,
    pub group: &'a Group,
    /// Whether a cloud controller will initialise the Node.
    pub has_controller: bool,
}

impl<'a> Registration<'a> {
    pub fn of(identity: &'a Identity, group_name: &'a str, group: &'a Group, spec: &Cluster) -> Self {
        let Identity { name, instance_id, provider_id, zone, .. } = identity;
        let has_controller = spec.openstack.cloud_controller.enabled;
        Self {
            name,
            instance_id,
            address: identity.address(),
            provider_id: provider_id.clone(),
            zone: zone.clone(),
            group_name,
            group,
            has_controller,
        }
    }

    /// Makes or updates the Node, unless the name is another machine's.
    pub async fn apply(&self, kube: &Kube, cloud: Option<&Session>, marker: &Marker) -> Result<()> {
        let path = format!("{NODES}/{}", self.name);
        let mut existing = kube.get(&path).await?;
        if let Some(node) = existing.as_ref().filter(|node| !self.owns(node)) {
            self.check_abandoned(node, cloud).await?;
            tracing::info!("the Node {} was of a machine that is gone, and is made anew", self.name);
            remove_node(kube, self.name, node["metadata"]["uid"].as_str().unwrap_or_default()).await?;
            existing = None;
        }

        let cloud = cloud.filter(|_| self.provider_id.is_some());
        // A node must come up with the cloud down, so a label that needs the cloud is set when it can be.
        let lacks_region = existing.as_ref().is_none_or(|node| node["metadata"]["labels"].get(REGION).is_none());
        let region = match cloud.filter(|_| lacks_region) {
            Some(cloud) => cloud.region().await.ok().flatten(),
            None => None,
        };
        let mut metadata =
            json!({"name": self.name, "labels": self.labels(region), "annotations": {INSTANCE: self.instance_id}});
        let Some(node) = existing else {
            metadata["annotations"][marks::NOTE] = marker.note(self.name, self.group).into();
            // kubelet would add this only to a Node that it makes itself.
            let waiting =
                self.has_controller.then(|| json!({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}));
            let taints: Value = self.group.taints.iter().map(|taint| json!(taint)).chain(waiting).collect();
            let spec = json!({"providerID": self.provider_id, "taints": taints});
            return kube.create(NODES, &json!({"metadata": metadata, "spec": spec})).await;
        };
        if let Some(patch) = marker.patch(self.name, &node, self.group) {
            kube.merge(&path, &patch).await?;
        }
        if holds(&node["metadata"], &metadata) {
            return Ok(());
        }
        kube.merge(&path, &json!({"metadata": metadata})).await
    }

    fn labels(&self, region: Option<String>) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::from([(GROUP.to_owned(), self.group_name.to_owned())]);
        if self.group.role == Role::ControlPlane {
            labels.insert(CONTROL_PLANE.into(), String::new());
        }
        for (key, place) in [(ZONE, self.zone.clone()), (REGION, region)] {
            labels.extend(place.map(|place| (key.to_owned(), label_value(&place))));
        }
        labels.extend(self.group.labels.clone());
        labels
    }

    fn owns(&self, node: &Value) -> bool {
        let metadata = &node["metadata"];
        match (node["spec"]["providerID"].as_str(), metadata["annotations"][INSTANCE].as_str()) {
            (Some(provider_id), _) if self.provider_id.is_some() => Some(provider_id) == self.provider_id.as_deref(),
            (_, Some(instance_id)) => instance_id == self.instance_id && metadata["labels"][GROUP] == self.group_name,
            // Only its own kubelet can have made it, as a worker's does when a restore has lost the Node.
            (_, None) => self.group.role == Role::ControlPlane || has_address(node, self.address),
        }
    }

    async fn check_abandoned(&self, node: &Value, cloud: Option<&Session>) -> Result<()> {
        let taken = |by: String| {
            Err(Error::passing(format!("the name {} belongs to {by}", self.name)).fix(format!(
                "give this machine another name; if the other is gone for good, `kubectl delete node {}`",
                self.name
            )))
        };
        let server = server_of(node);
        match (server, cloud) {
            (Some(id), Some(cloud)) if cloud.server(id).await?.is_some() => taken(format!("the server {id}")),
            (Some(_), Some(_)) => Ok(()),
            _ if self.group.role == Role::Worker && node["metadata"]["labels"][GROUP] != self.group_name => {
                taken("a node of another group".into())
            }
            // A master holds the cluster's keys anyway, and with it down nothing would mark its predecessor as gone.
            _ if self.group.role == Role::ControlPlane && node["metadata"]["labels"].get(CONTROL_PLANE).is_some() => {
                Ok(())
            }
            _ if ready_condition(node).is_none_or(|ready| ready["status"] != "Unknown") => {
                taken("another machine that is running".into())
            }
            _ => Ok(()),
        }
    }
}

/// `boot_id` tells this boot's kubelet from a Ready that was left over by a power cut.
/// Without `needs_network`, a node that lacks only its pod network is as ready as keelson can make it.
pub async fn is_node_ready(kube: &Kube, name: &str, boot_id: &str, needs_network: bool) -> Result<()> {
    let node = kube.get(&format!("{NODES}/{name}")).await?.unwrap_or_default();
    let ready = ready_condition(&node).filter(|_| node["status"]["nodeInfo"]["bootID"] == boot_id);
    let ready = ready.ok_or_else(|| Error::passing(format!("it has not yet reported the Node {name}")))?;
    let message = ready["message"].as_str().unwrap_or_default();
    if ready["status"] == "True" || (!needs_network && message.contains("NetworkPluginNotReady")) {
        return Ok(());
    }
    Err(Error::passing(format!("the Node {name} is not Ready: {message}")))
}

/// A Node stays Ready for a while after its kubelet has died. Its Lease, in that kubelet's own time, tells.
pub async fn has_reported_since(kube: &Kube, name: &str, start: SystemTime) -> Result<()> {
    let lease = kube.get(&format!("{NODE_LEASES}/{name}")).await?.unwrap_or_default();
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| humantime::parse_rfc3339(time).ok());
    match renewed.is_some_and(|renewed| renewed >= start) {
        true => Ok(()),
        false => Err(Error::passing("it has not reported to the API since it started")),
    }
}

/// A Node of keelson's, on OpenStack, that is not Ready.
pub struct UnreadyNode {
    pub name: String,
    pub uid: String,
    pub server: String,
}

pub async fn unready_nodes(kube: &Kube) -> Result<Vec<UnreadyNode>> {
    let mut unready = Vec::new();
    for row in kube.rows(NODES).await? {
        let (Some(name), Some(status)) = (row[0].as_str(), row[1].as_str()) else { continue };
        if status.starts_with("Ready") {
            continue;
        }
        let node = kube.get(&format!("{NODES}/{name}")).await?.unwrap_or_default();
        if let (Some(uid), Some(server)) = (node["metadata"]["uid"].as_str(), server_of(&node))
            && node["metadata"]["labels"].get(GROUP).is_some()
        {
            unready.push(UnreadyNode { name: name.into(), uid: uid.into(), server: server.into() });
        }
    }
    Ok(unready)
}

/// Deletes the Node of a machine that is being reset. A worker's group and address must be the Node's.
pub async fn give_up_node(kube: &Kube, name: &str, instance_id: &str, from: Option<(&str, IpAddr)>) -> Result<()> {
    let Some(node) = kube.get(&format!("{NODES}/{name}")).await? else { return Ok(()) };
    let metadata = &node["metadata"];
    let is_its_own =
        from.is_none_or(|(group, source)| metadata["labels"][GROUP] == group && has_address(&node, source));
    if metadata["annotations"][INSTANCE] != instance_id || !is_its_own {
        return Err(Error::lasting(format!("the Node {name} is not known to be this machine's")));
    }
    remove_node(kube, name, metadata["uid"].as_str().unwrap_or_default()).await
}

/// Whether a master has made that Node for that machine.
pub async fn is_registered(kube: &Kube, name: &str, instance_id: &str, group: &str) -> Result<bool> {
    let metadata = &kube.get(&format!("{NODES}/{name}")).await?.unwrap_or_default()["metadata"];
    Ok(metadata["annotations"][INSTANCE] == instance_id && metadata["labels"][GROUP] == group)
}

fn has_address(node: &Value, address: IpAddr) -> bool {
    let mut listed = node["status"]["addresses"].as_array().into_iter().flatten();
    listed.any(|entry| entry["type"] == "InternalIP" && entry["address"] == address.to_string())
}

pub async fn remove_node(kube: &Kube, name: &str, uid: &str) -> Result<()> {
    kube.delete(&format!("{NODES}/{name}"), uid).await
}

fn server_of(node: &Value) -> Option<&str> {
    node["spec"]["providerID"].as_str()?.strip_prefix("openstack:///")
}

fn ready_condition(node: &Value) -> Option<&Value> {
    node["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

/// Whether `whole` has every field of `part`.
fn holds(whole: &Value, part: &Value) -> bool {
    match part.as_object() {
        Some(fields) => fields.iter().all(|(name, value)| holds(&whole[name], value)),
        None => whole == part,
    }
}

/// A zone's name may hold what a label may not.
fn label_value(text: &str) -> String {
    let allowed = text.chars().map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '-' });
    allowed.take(63).collect::<String>().trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}
