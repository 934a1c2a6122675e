//! What Kubernetes says of how each Node is.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::notes::{self, Metadata, NotedNode};
use super::registration::{NODES, SERVER};
use crate::base::Result;
use crate::platform::kube::{Form, Kube};

#[derive(Debug, Clone, Default)]
pub struct ListedNode {
    pub name: String,
    pub is_master: bool,
    /// Its id in Nova.
    pub server: Option<String>,
    pub address: Option<IpAddr>,
    pub pod_range: Option<IpNet>,
    pub is_cordoned: bool,
    pub kubelet_version: Option<String>,
    /// Why it is not Ready.
    pub unready: Option<String>,
    /// Such as DiskPressure.
    pub pressures: Vec<String>,
    pub noted: NotedNode,
}

/// Those that keelson has made.
pub async fn list(kube: &Kube) -> Result<Vec<ListedNode>> {
    Ok(kube.list(NODES, Form::Whole).await?.into_iter().filter_map(listed).collect())
}

pub async fn get(kube: &Kube, name: &str) -> Result<Option<ListedNode>> {
    Ok(kube.get(&format!("{NODES}/{name}")).await?.as_ref().map(notes::read).transpose()?.and_then(listed))
}

fn listed(Item { metadata, spec, status }: Item) -> Option<ListedNode> {
    let (server, noted) = (metadata.labels.get(SERVER).cloned(), NotedNode::of(metadata)?);
    let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
    let pressing = status.conditions.iter().filter(|it| it.r#type.ends_with("Pressure") && it.status == "True");
    Some(ListedNode {
        is_master: noted.is_master,
        server,
        name: noted.name.clone(),
        address: status.addresses.iter().filter(|it| it.r#type == "InternalIP").find_map(|it| it.address.parse().ok()),
        pod_range: spec.pod_range.parse().ok(),
        is_cordoned: spec.unschedulable,
        kubelet_version: Some(status.node_info.kubelet_version.trim_start_matches('v').into())
            .filter(|it: &String| !it.is_empty()),
        unready: match ready {
            Some(ready) => (ready.status != "True").then(|| ready.message.clone()),
            None => Some("its kubelet has not reported yet".into()),
        },
        pressures: pressing.map(|condition| condition.r#type.clone()).collect(),
        noted,
    })
}

// A whole Node is ten times as large as these parts, and a master reads every one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_range: String,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Entry>,
    addresses: Vec<Entry>,
    node_info: NodeInfo,
}

/// A condition or an address.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    status: String,
    message: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}
