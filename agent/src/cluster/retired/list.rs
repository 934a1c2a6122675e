//! The list of retired machines, and which machine an entry means. No I/O but for a master's own copy.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::{Document, Error, Result};
use crate::model::state::{ControlPlaneKeys, MacKey, unless_damaged};
use crate::platform::host::{Care, Saved};

const PURPOSE: &str = "keelson retired machines 1";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub name: String,
    pub instance_id: String,
    /// The instance is one of Nova's.
    pub is_server: bool,
    pub address: Option<IpAddr>,
    pub at: String,
    /// It has confirmed that its keys are gone.
    pub is_wiped: bool,
    /// The etcd member that it ran.
    pub member: Option<String>,
    /// etcd.members no longer has that member, so it is taken out of etcd.
    pub removes_member: bool,
}

impl Machine {
    /// The machine that a Node was made for, as of `at`.
    pub fn of_node(node: &Value, at: String) -> Option<Self> {
        let server = node["spec"]["providerID"].as_str().and_then(|id| id.strip_prefix("openstack:///"));
        let addresses = node["status"]["addresses"].as_array().into_iter().flatten();
        let mut own = addresses.filter(|address| address["type"] == "InternalIP");
        Some(Self {
            name: node["metadata"]["name"].as_str()?.into(),
            instance_id: server.or(node["metadata"]["annotations"]["keelson/instance-id"].as_str())?.into(),
            is_server: server.is_some(),
            address: own.find_map(|address| address["address"].as_str()?.parse().ok()),
            at,
            is_wiped: false,
            member: None,
            removes_member: false,
        })
    }

    /// Clones of an image often share a machine-id, so without a cloud it takes the address too. Never the name alone:
    /// a new machine may have that.
    pub fn is(&self, name: &str, instance_id: &str, addresses: &[IpAddr]) -> bool {
        self.instance_id == instance_id
            && (self.is_server || self.address.map_or(self.name == name, |address| addresses.contains(&address)))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.is(&other.name, &other.instance_id, other.address.as_slice())
    }

    pub fn refusal(&self) -> Error {
        refusal(&self.name, &self.at, self.is_server)
    }
}

pub(super) fn refusal(name: &str, at: &str, is_server: bool) -> Error {
    let fix = match is_server {
        true => "delete this server; a new one may take its name",
        false => "to use it again, run `keelson reset`, give it a new /etc/machine-id, and add it as a new machine",
    };
    Error::permanent(format!("this machine was retired as the node {name} at {at}, and may not join again")).fix(fix)
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct List {
    pub machines: Vec<Machine>,
}

impl Saved for List {
    const PATH: &str = "/var/lib/keelson/retired-machines.json";
    const CARE: Care = Care::Checked;
}

/// An entry makes a machine wipe itself, so neither the store nor a ConfigMap must be able to make one up.
#[derive(Serialize, Deserialize)]
struct Signed {
    list: Value,
    mac: String,
}

impl Document for Signed {}

impl List {
    pub fn find(&self, name: &str, instance_id: &str, addresses: &[IpAddr]) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.is(name, instance_id, addresses))
    }

    /// Fails for a retired machine.
    pub fn check(&self, name: &str, instance_id: &str, addresses: &[IpAddr]) -> Result<()> {
        self.find(name, instance_id, addresses).map_or(Ok(()), |machine| Err(machine.refusal()))
    }

    /// The same in whatever order copies are merged, the oldest first.
    #[must_use]
    pub fn with(mut self, others: impl IntoIterator<Item = Machine>) -> Self {
        for other in others {
            match self.machines.iter_mut().find(|known| known.is_same(&other)) {
                Some(known) => {
                    let is_wiped = known.is_wiped || other.is_wiped;
                    if other.at < known.at {
                        *known = other;
                    }
                    known.is_wiped = is_wiped;
                }
                None => self.machines.push(other),
            }
        }
        self.machines.sort_by(|a, b| (&a.at, &a.name).cmp(&(&b.at, &b.name)));
        self
    }

    pub(super) fn signed(&self, keys: &ControlPlaneKeys) -> Result<Vec<u8>> {
        let list = json!(self);
        Signed { mac: MacKey::of_masters(Some(keys), PURPOSE).sign(&list.to_string()), list }.to_json()
    }

    /// Empty unless a master vouches for it. A later format is an error, so it is never overwritten.
    pub fn verified(bytes: &[u8], keys: &ControlPlaneKeys) -> Result<Self> {
        let signed = unless_damaged(Signed::from_json(bytes, "the list of retired machines"))?;
        let mac_key = MacKey::of_masters(Some(keys), PURPOSE);
        let authentic = signed.filter(|signed| mac_key.verify(&signed.list.to_string(), &signed.mac));
        Ok(authentic.and_then(|signed| serde_json::from_value(signed.list).ok()).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::state::ClusterSecrets;

    fn machine(name: &str, provider: Option<&str>, address: &str, at: &str) -> Machine {
        let node = json!({
            "metadata": {"name": name, "annotations": {"keelson/instance-id": "id"}},
            "spec": {"providerID": provider},
            "status": {"addresses": [{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": address}]},
        });
        Machine::of_node(&node, at.into()).unwrap()
    }

    #[test]
    fn a_retired_machine_is_refused_under_any_name_and_its_name_is_free() {
        let [own, other] = ["10.0.0.1", "10.0.0.2"].map(|address| [address.parse().unwrap()]);
        let server = List::default().with([machine("w", Some("openstack:///uuid"), "10.0.0.1", "1")]);
        assert!(server.check("renamed", "uuid", &other).unwrap_err().message.contains("retired as the node w"));
        assert_eq!(server.check("w", "new-uuid", &own), Ok(()));

        let bare = List::default().with([machine("w", None, "10.0.0.1", "1")]);
        assert!(bare.check("renamed", "id", &own).is_err());
        assert_eq!(bare.check("w", "id", &other), Ok(()), "a clone of its image");
        assert_eq!(bare.check("w", "new-id", &own), Ok(()), "installed anew");
    }

    #[test]
    fn copies_merge_alike_in_any_order_and_forget_nothing() {
        let (first, second) = (machine("a", None, "10.0.0.1", "1"), machine("b", None, "10.0.0.2", "2"));
        let all = [second.clone(), Machine { is_wiped: true, at: "3".into(), ..first.clone() }, first.clone()];
        let merged = List::default().with(all.clone());
        assert_eq!(merged.machines, [Machine { is_wiped: true, ..first }, second]);
        assert_eq!(List::default().with(all.into_iter().rev()), merged);
    }

    #[test]
    fn only_a_list_that_a_master_has_signed_retires_anybody() {
        let [keys, others] = [(); 2].map(|()| ClusterSecrets::generate("demo").unwrap().0.control_plane);
        let list = List::default().with([machine("a", None, "10.0.0.1", "1")]);
        let signed = String::from_utf8(list.signed(&keys).unwrap()).unwrap();
        assert_eq!(List::verified(signed.as_bytes(), &keys), Ok(list));
        for (text, keys) in [(&*signed, &others), (&signed.replace("10.0.0.1", "10.0.0.2"), &keys), ("", &keys)] {
            assert_eq!(List::verified(text.as_bytes(), keys), Ok(List::default()));
        }
        assert!(List::verified(br#"{"format": 2}"#, &keys).is_err());
    }
}
