//! The few fields of pods, namespaces and policies that the rules depend on.
//!
//! What cannot be understood allows nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;

use crate::platform::kube::Object;

/// A mirror pod has the uid of its static pod here, which is the one that containerd knows.
const MIRROR: &str = "kubernetes.io/config.mirror";

impl Object for Namespace {
    fn key(&self) -> String {
        self.metadata.name.clone()
    }
}

impl Object for Pod {
    fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Object for Policy {
    fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }
}

/// Sorted by key. A map would take several times the memory.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub(super) struct Labels(pub Vec<(String, String)>);

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        Self(labels.into_iter().collect())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Namespace {
    pub(super) metadata: Metadata,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "ApiPod")]
pub struct Pod {
    pub(super) uid: String,
    name: String,
    pub(super) namespace: String,
    pub(super) node: String,
    pub(super) labels: Labels,
    /// None on the host's network, and none once it has ended.
    pub(super) addresses: Vec<IpAddr>,
    named_ports: Vec<ContainerPort>,
}

impl Pod {
    pub(super) fn ports_named<'a>(&'a self, name: &'a str, protocol: Protocol) -> impl Iterator<Item = u16> + 'a {
        let named = self.named_ports.iter().filter(move |port| port.name == name && port.protocol == protocol);
        named.map(|port| port.container_port)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiPod {
    metadata: PodMetadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodMetadata {
    name: String,
    uid: String,
    namespace: String,
    labels: Labels,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    protocol: Protocol,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<PodAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodAddress {
    ip: String,
}

impl From<ApiPod> for Pod {
    fn from(ApiPod { mut metadata, spec, status }: ApiPod) -> Self {
        let has_own = !spec.host_network && !matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let sidecars = spec.init_containers.into_iter().filter(|container| container.restart_policy == "Always");
        let ports = spec.containers.into_iter().chain(sidecars).flat_map(|container| container.ports);
        // Only a static pod's uid has no dash, so an annotation cannot claim the sandbox of any other.
        let uid = metadata.annotations.remove(MIRROR).filter(|uid| !uid.contains('-')).unwrap_or(metadata.uid);
        Self {
            uid,
            name: metadata.name,
            namespace: metadata.namespace,
            node: spec.node_name,
            labels: metadata.labels,
            addresses: status.addresses.iter().filter(|_| has_own).filter_map(|it| it.ip.parse().ok()).collect(),
            named_ports: ports.filter(|port| !port.name.is_empty()).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Policy {
    pub(super) metadata: Metadata,
    #[serde(default)]
    pub(super) spec: PolicySpec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PolicySpec {
    pub pod_selector: Selector,
    /// The API server fills it in.
    policy_types: Vec<String>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Direction {
    Egress,
    Ingress,
}

impl PolicySpec {
    /// `None` if it does not isolate pods in that direction.
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        let (name, rules) = match direction {
            Direction::Egress => ("Egress", &self.egress),
            Direction::Ingress => ("Ingress", &self.ingress),
        };
        self.policy_types.iter().any(|kind| kind == name).then_some(rules)
    }
}

/// An empty list stands for all peers, or all ports.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Rule {
    #[serde(rename = "from", alias = "to")]
    pub peers: Vec<Peer>,
    pub ports: Vec<Port>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Peer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<Block>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct Block {
    pub cidr: String,
    pub except: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub protocol: Protocol,
    pub port: Option<PortId>,
    pub end_port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum PortId {
    Number(u16),
    Name(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Selector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Selector {
    pub fn matches(&self, Labels(labels): &Labels) -> bool {
        let value_of = |key: &String| labels.binary_search_by(|(own, _)| own.cmp(key)).ok().map(|at| &labels[at].1);
        let is_met = |Requirement { key, operator, values }: &Requirement| match (operator.as_str(), value_of(key)) {
            ("In", Some(value)) => values.contains(value),
            ("NotIn", Some(value)) => !values.contains(value),
            ("Exists", Some(_)) | ("NotIn" | "DoesNotExist", None) => true,
            _ => false,
        };
        self.match_labels.iter().all(|(key, value)| value_of(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}
