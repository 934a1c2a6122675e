//! Which node gets the traffic of which pod range.
//!
//! A kubelet writes its own Node, so nothing there is taken on trust. Its address only decides where
//! its own range is sent. An admission policy keeps it from choosing that range; should one get past,
//! a range counts only inside `network.pods`, and only if no older Node has any part of it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::Error;

/// What a Node says of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Claim {
    /// Set by the API server, in a form that sorts by time.
    pub created: String,
    pub ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
}

/// Without the fields' names, which would be a third of what workers are sent.
type Stored = (String, Vec<IpNet>, Vec<IpAddr>);

impl From<Stored> for Claim {
    fn from((created, ranges, addresses): Stored) -> Self {
        Self { created, ranges, addresses }
    }
}

impl From<Claim> for Stored {
    fn from(claim: Claim) -> Self {
        (claim.created, claim.ranges, claim.addresses)
    }
}

/// By the Node's name.
pub(super) type Claims = BTreeMap<String, Claim>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Table {
    /// Each has a range, and no two overlap.
    pub ranges: Claims,
    refused: Vec<String>,
}

impl Table {
    pub fn new<'a>(claims: impl Iterator<Item = (&'a String, &'a Claim)>, cluster: &[IpNet]) -> Self {
        let mut oldest_first: Vec<_> = claims.filter(|(_, claim)| !claim.ranges.is_empty()).collect();
        // The name breaks a tie, so that all nodes agree, in whatever order they have the claims.
        oldest_first.sort_by_key(|&(name, claim)| (&claim.created, name));
        let mut table = Self::default();
        let mut taken: BTreeMap<IpAddr, (IpNet, &str)> = BTreeMap::new();
        for (name, claim) in oldest_first {
            let flaw = |range: &IpNet| {
                if !cluster.iter().any(|whole| whole.contains(range)) {
                    return Some(format!("{range} is outside network.pods"));
                }
                // Those taken are disjoint, so only the last that starts before this one ends can overlap it.
                let (_, (other, owner)) = taken.range(..=range.broadcast()).next_back()?;
                (other.broadcast() >= range.network()).then(|| format!("{range} overlaps that of {owner}"))
            };
            if let Some(flaw) = claim.ranges.iter().find_map(flaw) {
                table.refused.push(format!("the Node {name} gets no pod traffic: its range {flaw}"));
                continue;
            }
            taken.extend(claim.ranges.iter().map(|range| (range.network(), (*range, name.as_str()))));
            table.ranges.insert(name.clone(), claim.clone());
        }
        table
    }

    pub fn complaint(&self) -> Option<Error> {
        let (first, others) = self.refused.split_first()?;
        let others = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        let fix = "`kubectl delete node` and reboot that machine, which then gets a new range";
        Some(Error::permanent(format!("{first}{others}")).fix(fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<IpNet> {
        text.split_terminator(',').map(|range| range.parse().unwrap()).collect()
    }

    /// Oldest first.
    fn table(nodes: &[(&str, &str)]) -> Table {
        let claim = |(age, (name, text)): (usize, &(&str, &str))| {
            (name.to_string(), Claim { created: format!("{age:05}"), ranges: ranges(text), addresses: vec![] })
        };
        Table::new(
            Claims::from_iter(nodes.iter().enumerate().map(claim)).iter(),
            &ranges("10.244.0.0/16,fd00:10:244::/56"),
        )
    }

    #[test]
    fn a_node_cannot_take_what_an_older_one_has_or_what_is_not_for_pods() {
        let victim = ("victim", "10.244.1.0/24,fd00:10:244:1::/64");
        for (stolen, reason) in [
            ("10.244.1.0/24", "overlaps that of victim"),
            ("10.244.1.128/25", "overlaps that of victim"),
            ("10.244.0.0/16", "overlaps that of victim"),
            ("10.244.2.0/24,fd00:10:244:1::/64", "overlaps that of victim"),
            ("192.168.10.0/24", "outside network.pods"),
            ("0.0.0.0/0", "outside network.pods"),
        ] {
            let table = table(&[victim, ("a-thief", stolen), ("new", ""), ("next", "10.244.2.0/24")]);
            assert_eq!(table.ranges.keys().collect::<Vec<_>>(), ["next", "victim"], "{stolen}");
            let complaint = table.complaint().unwrap().message;
            assert!(complaint.contains("a-thief") && complaint.contains(reason), "{complaint}");
        }
    }

    #[test]
    fn of_two_nodes_of_one_age_the_same_one_wins_in_any_order() {
        let claim = Claim { created: "2026".into(), ranges: ranges("10.244.1.0/24"), addresses: vec![] };
        for names in [["a", "b"], ["b", "a"]].map(|names| names.map(String::from)) {
            let table = Table::new(names.iter().map(|name| (name, &claim)), &ranges("10.244.0.0/16"));
            assert_eq!(table.ranges.keys().collect::<Vec<_>>(), ["a"]);
        }
    }

    #[test]
    fn a_claim_holds_exactly_when_it_overlaps_no_older_one_that_holds() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut range = || ranges(&format!("10.244.{}.0/{}", random.u8(..32), random.u8(21..=25)))[0].trunc();
            let nodes: Vec<_> = (0..12).map(|age| (format!("n{}", 99 - age), range().to_string())).collect();
            let table = table(&nodes.iter().map(|(name, range)| (name.as_str(), range.as_str())).collect::<Vec<_>>());

            let mut held: Vec<IpNet> = Vec::new();
            for (name, range) in &nodes {
                let range = ranges(range)[0];
                let is_free = !held.iter().any(|other| other.contains(&range) || range.contains(other));
                assert_eq!(table.ranges.contains_key(name), is_free, "seed {seed}");
                held.extend(is_free.then_some(range));
            }
        }
    }
}
