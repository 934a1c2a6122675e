//! The few fields of a Node that its route depends on.

use std::net::IpAddr;

use serde::Deserialize;

use super::table::Claim;
use crate::platform::kube::Object;

/// Of each family. A kubelet must not be able to fill the ConfigMap that its claim shares with others.
const MOST_ADDRESSES: usize = 4;

#[derive(PartialEq, Deserialize)]
#[serde(from = "Fields")]
pub(super) struct Node {
    pub name: String,
    pub claim: Claim,
}

impl Object for Node {
    fn key(&self) -> String {
        self.name.clone()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
struct Spec {
    #[serde(default, rename = "podCIDRs")]
    pod_ranges: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Status {
    addresses: Option<Vec<Address>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

/// What does not parse is left out: one Node's nonsense must not blind the others.
impl From<Fields> for Node {
    fn from(Fields { metadata, spec, status }: Fields) -> Self {
        let internal = status.addresses.iter().flatten().filter(|address| address.r#type == "InternalIP");
        let parsed = internal.filter_map(|address| address.address.parse::<IpAddr>().ok());
        let of_family = |is_ipv4| parsed.clone().filter(move |it| it.is_ipv4() == is_ipv4).take(MOST_ADDRESSES);
        let claim = Claim {
            created: metadata.creation_timestamp.unwrap_or_default(),
            ranges: spec.pod_ranges.iter().filter_map(|range| range.parse().ok()).collect(),
            addresses: of_family(true).chain(of_family(false)).collect(),
        };
        Self { name: metadata.name, claim }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_claims_only_what_parses() {
        let claim = |text: &str| serde_json::from_str::<Node>(text).unwrap().claim;
        let node = claim(
            r#"{"metadata": {"name": "a"}, "spec": {"podCIDRs": ["10.244.1.0/24"]},
                "status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"},
                  {"type": "InternalIP", "address": "x\nlink delete eth0"}, {"type": "InternalIP", "address": "10.0.0.5"}]}}"#,
        );
        assert_eq!(format!("{:?} {:?}", node.ranges, node.addresses), "[10.244.1.0/24] [10.0.0.5]");
        assert_eq!(claim(r#"{"metadata": {"creationTimestamp": null}, "spec": {}, "status": {}}"#).ranges, []);
    }

    #[test]
    fn a_node_claims_only_its_first_addresses_of_each_family() {
        let all = (1..100).map(|host| format!("fd00::{host}")).chain(["10.0.0.5".into()]);
        let all = Vec::from_iter(all.map(|address| serde_json::json!({"type": "InternalIP", "address": address})));
        let node: Node = serde_json::from_value(serde_json::json!({"status": {"addresses": all}})).unwrap();
        assert_eq!(format!("{:?}", node.claim.addresses), "[10.0.0.5, fd00::1, fd00::2, fd00::3, fd00::4]");
    }
}
