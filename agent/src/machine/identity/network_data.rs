//! network_data.json: which of a server's addresses is on which of Neutron's networks.
//!
//! Nova, Ironic and the tools that write config drives differ in their types and their nulls. So each field is read by
//! itself, and one that is odd costs no other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;

use super::ETHERNET_MTU;
use super::address::Candidate;

/// A VLAN on a bond of ports has three.
const MOST_LAYERS: usize = 4;
/// Of any list. A trunk with every VLAN has 4,095 links.
const MOST_ITEMS: usize = 4096;
const MOST_MACS: usize = 64;
/// InfiniBand's has 59 letters.
const LONGEST_MAC: usize = 64;

#[derive(Debug, Default)]
pub struct NetworkData {
    links: Vec<Link>,
    subnets: Vec<Subnet>,
}

#[derive(Debug, Clone, Default)]
struct Link {
    id: String,
    /// Its own, or else those of the links below it: a VLAN or a bond takes one of them.
    macs: Vec<String>,
    vlan: Option<u16>,
    mtu: Option<u32>,
}

#[derive(Debug)]
struct Subnet {
    link: Link,
    network_id: String,
    is_ipv6: bool,
    /// Absent where DHCP gives it.
    address: Option<IpAddr>,
    has_default_route: bool,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |all| &all[..all.len().min(MOST_ITEMS)])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| text(value).parse().ok()).filter(|number| *number > 0)
}

impl NetworkData {
    pub fn of(document: &Value) -> Self {
        let all = items(&document["links"]);
        let mut links: Vec<_> = all.iter().map(Link::of).collect();
        let mut places = BTreeMap::new();
        for (place, stated) in all.iter().enumerate() {
            places.entry(text(&stated["id"])).or_insert(place);
        }
        let place_of = |name: &Value| places.get(name.as_str()?).copied();
        for _ in 1..MOST_LAYERS {
            let completed = |(link, stated): (&Link, &Value)| {
                let names = items(&stated["bond_links"]).iter().chain([&stated["vlan_link"]]);
                let below = BTreeSet::from_iter(names.filter_map(place_of));
                link.completed(&Vec::from_iter(below.into_iter().map(|place| &links[place])))
            };
            links = links.iter().zip(all).map(completed).collect();
        }
        let subnet = |stated: &Value| Subnet {
            link: place_of(&stated["link"]).map(|place| links[place].clone()).unwrap_or_default(),
            network_id: text(&stated["network_id"]).into(),
            is_ipv6: text(&stated["type"]).starts_with("ipv6"),
            address: text(&stated["ip_address"]).split('/').next().and_then(|address| address.parse().ok()),
            has_default_route: stated["gateway"].is_string()
                || items(&stated["routes"]).iter().any(|route| {
                    matches!(text(&route["netmask"]), "0.0.0.0" | "::" | "::0")
                        || text(&route["network"]).ends_with("/0")
                }),
        };
        Self { subnets: items(&document["networks"]).iter().map(subnet).collect(), links }
    }

    /// `fixed` is the first port's address, which the EC2 tree has even where DHCP gives it.
    pub fn candidates(&self, fixed: Option<IpAddr>) -> Vec<Candidate> {
        let stated = |subnet: &Subnet| {
            let default_route = subnet.has_default_route.then_some(0);
            Some(Candidate { default_route, ..subnet.link.candidate(subnet.address?) })
        };
        let mut candidates: Vec<_> = self.subnets.iter().filter_map(stated).collect();
        if let Some(fixed) = fixed.filter(|fixed| candidates.iter().all(|known| known.address != *fixed)) {
            let by_dhcp = self.subnets.iter().find(|it| it.address.is_none() && it.is_ipv6 == fixed.is_ipv6());
            let link = by_dhcp.map(|subnet| &subnet.link).or(self.links.first().filter(|_| self.links.len() == 1));
            candidates.push(link.map_or_else(|| Candidate::bare(fixed), |link| link.candidate(fixed)));
        }
        candidates
    }

    /// Those of the candidates that are on the network with this id, if the server is on it.
    pub fn addresses_on(&self, network_id: &str, candidates: &[Candidate]) -> Option<Vec<IpAddr>> {
        let own: Vec<_> = self.subnets.iter().filter(|subnet| subnet.network_id == network_id).collect();
        let is_on_it = |candidate: &&Candidate| {
            let has_it = |subnet: &Subnet| subnet.address == Some(candidate.address);
            // One link may carry several networks, so a stated address decides.
            if self.subnets.iter().any(has_it) {
                own.iter().any(|subnet| has_it(subnet))
            } else {
                let is_by_dhcp = |subnet: &Subnet| subnet.address.is_none() && subnet.link.carries(candidate);
                let is_explained = self.subnets.iter().any(is_by_dhcp);
                own.iter().any(|subnet| if is_explained { is_by_dhcp(subnet) } else { subnet.link.carries(candidate) })
            }
        };
        let is_known = own.iter().any(|subnet| subnet.address.is_some() || !subnet.link.macs.is_empty());
        is_known.then(|| candidates.iter().filter(is_on_it).map(|candidate| candidate.address).collect())
    }
}

impl Link {
    fn of(stated: &Value) -> Self {
        let mac = stated["vlan_mac_address"].as_str().or(stated["ethernet_mac_address"].as_str());
        Self {
            id: text(&stated["id"]).into(),
            macs: mac.filter(|mac| mac.len() <= LONGEST_MAC).map(str::to_ascii_lowercase).into_iter().collect(),
            vlan: number(&stated["vlan_id"]).and_then(|id| id.try_into().ok()),
            mtu: number(&stated["mtu"]).and_then(|mtu| mtu.try_into().ok()),
        }
    }

    /// With what it leaves to the links below it.
    fn completed(&self, below: &[&Self]) -> Self {
        let mut link = Self { mtu: self.mtu.or_else(|| below.iter().find_map(|link| link.mtu)), ..self.clone() };
        if link.macs.is_empty() {
            link.macs = below.iter().flat_map(|link| &link.macs).take(MOST_MACS).cloned().collect();
        }
        link
    }

    fn candidate(&self, address: IpAddr) -> Candidate {
        Candidate {
            interface: self.id.clone(),
            mac: self.macs.first().cloned().unwrap_or_default(),
            vlan: self.vlan,
            mtu: self.mtu.unwrap_or(ETHERNET_MTU),
            ..Candidate::bare(address)
        }
    }

    /// A VLAN often has the MAC address of its parent.
    fn carries(&self, candidate: &Candidate) -> bool {
        let bytes: Vec<_> = candidate.mac.split(':').collect();
        // Neutron knows an InfiniBand port by the two ends of its GUID.
        let mac = if bytes.len() == 20 { [&bytes[12..15], &bytes[17..]].concat() } else { bytes }.join(":");
        self.vlan == candidate.vlan && self.macs.contains(&mac.to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MAC: &str = "fa:16:3e:00:00:01";

    fn live(address: &str, mac: &str, vlan: Option<u16>) -> Candidate {
        Candidate { mac: mac.into(), vlan, ..Candidate::bare(address.parse().unwrap()) }
    }

    fn on(data: &NetworkData, network: &str, candidates: &[Candidate]) -> String {
        let found = data.addresses_on(network, candidates).unwrap();
        found.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_type_of_port_is_found_by_its_mac_address() {
        let infiniband = "80:00:02:08:fe:80:00:00:00:00:00:00:fa:16:3e:03:00:00:00:01";
        for kind in ["bridge", "dvs", "hw_veb", "hyperv", "ovs", "tap", "vhostuser", "vif", "phy"] {
            let data = NetworkData::of(&json!({
                "links": [{"id": "tap1", "type": kind, "mtu": null, "ethernet_mac_address": MAC.to_uppercase()}],
                "networks": [{"type": "ipv4_dhcp", "link": "tap1", "network_id": "n", "routes": null}],
            }));
            for mac in [MAC, infiniband] {
                let candidates = [live("10.0.0.5", mac, None), live("10.1.0.5", "fa:16:3e:00:00:02", None)];
                assert_eq!(on(&data, "n", &candidates), "10.0.0.5", "{kind}");
            }
            assert_eq!(data.addresses_on("other", &[]), None);
        }
    }

    fn bare_metal() -> NetworkData {
        NetworkData::of(&json!({
            "links": [
                {"id": "v41", "type": "vlan", "vlan_link": "bond", "vlan_id": 41, "vlan_mac_address": null},
                {"id": "v42", "type": "vlan", "vlan_link": "bond", "vlan_id": "42", "vlan_mac_address": MAC, "mtu": 1400},
                {"id": "bond", "type": "bond", "bond_links": ["a", "b"], "bond_mode": "802.3ad", "bond_miimon": "100"},
                {"id": "a", "type": "phy", "ethernet_mac_address": MAC, "mtu": "9000"},
                {"id": "b", "type": "phy", "ethernet_mac_address": "fa:16:3e:00:00:02"},
                {"id": "loop", "type": "vlan", "vlan_link": "loop"},
                null,
            ],
            "networks": [
                {"type": "ipv6_dhcp", "link": "bond", "network_id": "native"},
                {"type": "ipv4_dhcp", "link": "v41", "network_id": "tenant"},
                {"type": "ipv4", "link": "v42", "network_id": "storage", "ip_address": "10.42.0.5/24", "routes": []},
                {"type": "ipv6_slaac", "link": "bond", "network_id": "public", "ip_address": "2001:db8::5",
                 "routes": [{"network": "::/0"}]},
            ],
        }))
    }

    #[test]
    fn vlans_and_a_bond_that_share_a_mac_address_are_told_apart() {
        let all = [("fd00::5", None), ("2001:db8::5", None), ("10.41.0.5", Some(41)), ("10.42.0.5", Some(42))];
        let candidates = all.map(|(address, vlan)| live(address, MAC, vlan));
        let found = ["native", "public", "tenant", "storage"].map(|network| on(&bare_metal(), network, &candidates));
        assert_eq!(found, all.map(|(address, _)| address));
    }

    #[test]
    fn a_document_of_the_largest_size_takes_bounded_time_and_memory() {
        assert_eq!(NetworkData::of(&json!({"links": vec![0; 500_000]})).links.len(), MOST_ITEMS);

        let data = NetworkData::of(&json!({
            "links": [{"id": "a", "ethernet_mac_address": "f".repeat(500_000)}],
            "networks": vec![json!({"link": "a"}); 30_000],
        }));
        assert!(data.subnets.len() == MOST_ITEMS && data.subnets.iter().all(|subnet| subnet.link.macs.is_empty()));
    }

    #[test]
    fn without_interfaces_each_address_gets_its_links_mtu_and_route() {
        let candidates = bare_metal().candidates("10.41.0.5".parse().ok());
        let shown = |one: &Candidate| format!("{} {} {} {:?}", one.address, one.interface, one.mtu, one.default_route);
        assert_eq!(
            candidates.iter().map(shown).collect::<Vec<_>>(),
            ["10.42.0.5 v42 1400 None", "2001:db8::5 bond 9000 Some(0)", "10.41.0.5 v41 9000 None"]
        );
        assert_eq!(on(&bare_metal(), "tenant", &candidates), "10.41.0.5");
        assert_eq!(NetworkData::of(&Value::Null).candidates(None), []);
    }
}
