//! Turns cards into names.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::Node;
use super::table::{Entry, Table};
use crate::wire::card::NodeId;
use crate::{Member, Names, State, View};

/// A node that is cut off loses its peers one by one. Publishers lost within this time count as lost together.
const LOST_TOGETHER: Duration = Duration::from_secs(120);

/// A name that is never emptied.
#[derive(Default)]
pub struct Sticky {
    /// The last answer, served while nobody publishes the name.
    pub answer: Vec<IpAddr>,
    publishers: BTreeMap<NodeId, Publisher>,
}

struct Publisher {
    addresses: Vec<IpAddr>,
    lost: Option<Duration>,
}

/// Who gives which address for a name.
type Answers = Vec<(NodeId, IpAddr)>;

impl Sticky {
    pub fn new(answer: Vec<IpAddr>) -> Self {
        Self { answer, publishers: BTreeMap::new() }
    }

    fn update(&mut self, answers: Option<&Answers>, table: &Table, now: Duration) {
        // Only death leaves an address worth trying; a publisher that withdrew the name meant it.
        self.publishers.retain(|node, publisher| {
            table.get(*node).is_some_and(|entry| entry.state == State::Dead)
                && now < *publisher.lost.get_or_insert(now) + LOST_TOGETHER
        });
        if let Some(answers) = answers {
            for (node, address) in answers {
                let publisher = self.publishers.entry(*node).or_insert(Publisher { addresses: Vec::new(), lost: None });
                publisher.addresses.push(*address);
            }
            self.answer = in_order(answers.iter().map(|(_, address)| *address));
        } else if !self.publishers.is_empty() {
            let last = std::mem::take(&mut self.publishers);
            self.answer = in_order(last.into_values().flat_map(|publisher| publisher.addresses));
        }
    }
}

fn in_order(addresses: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = addresses.collect();
    addresses.sort();
    addresses.dedup();
    addresses
}

fn answers(table: &Table) -> BTreeMap<&str, Answers> {
    // A member's own name outranks any claim to it, and a higher claim a lower one or none.
    let mut best = BTreeMap::<&str, ((bool, Option<u64>), Answers)>::new();
    for Entry { card, .. } in table.iter().filter(|entry| !entry.state.is_gone()) {
        let body = &card.body;
        let records = body.records.iter().map(|record| (&record.name, record.address, record.claim));
        for (name, address, claim) in records.chain([(&body.name, body.address.ip(), None)]) {
            let rank = if *name == body.name { (true, None) } else { (false, claim) };
            let (highest, answers) = best.entry(name).or_insert((rank, Vec::new()));
            if rank > *highest {
                *highest = rank;
                answers.clear();
            }
            if rank == *highest {
                answers.push((card.stamp().node, address));
            }
        }
    }
    best.into_iter().map(|(name, (_, answers))| (name, answers)).collect()
}

impl Node {
    /// Takes time in proportion to the cluster, so call it only when [`Node::changes`] has grown.
    pub fn view(&mut self) -> View {
        let answers = answers(&self.table);
        let addresses = |answers: &Answers| in_order(answers.iter().map(|(_, address)| *address));
        let mut names: Names = answers.iter().map(|(name, answers)| ((*name).to_owned(), addresses(answers))).collect();
        for (name, sticky) in &mut self.sticky {
            sticky.update(answers.get(name.as_str()), &self.table, self.clock.now);
            if !sticky.answer.is_empty() {
                names.insert(name.clone(), sticky.answer.clone());
            }
        }
        let member = |Entry { card, state, .. }: &Entry| Member {
            name: card.body.name.clone(),
            address: card.body.address,
            role: card.role().to_owned(),
            state: *state,
        };
        let mut members: Vec<Member> = self.table.iter().map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        View { members, names }
    }
}
