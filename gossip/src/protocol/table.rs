//! The newest card of every node, and what this node holds of its owner.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::Rng;
use crate::State;
use crate::wire::card::{Card, NodeId, Stamp};
use crate::wire::message::Range;
use crate::wire::replay::Window;

/// Bounds memory, whatever a holder of the key sends.
const MAX_ENTRIES: usize = 20_000;
/// Tombstones beyond this, and beyond the number of live members, are forgotten early.
const SPARE_TOMBSTONES: usize = 256;

pub struct Entry {
    pub card: Arc<Card>,
    pub state: State,
    pub window: Window,
}

#[derive(Default)]
pub struct Table {
    entries: BTreeMap<NodeId, Entry>,
    /// Oldest first. A node that has come back since stays listed, and is skipped.
    departures: VecDeque<(Duration, Stamp)>,
    /// Covers live cards only: nodes forget tombstones at different times, and need not agree on them.
    digest: u64,
    live: usize,
    changes: u64,
    publishers_changes: u64,
}

impl Table {
    pub fn get(&self, node: NodeId) -> Option<&Entry> {
        self.entries.get(&node)
    }

    pub fn get_live(&self, node: NodeId) -> Option<&Entry> {
        self.get(node).filter(|entry| entry.state.is_live())
    }

    /// The replay window for a run of `node`, if that is the run of its card.
    pub fn window(&mut self, node: NodeId, run: u64) -> Option<&mut Window> {
        self.entries.get_mut(&node).filter(|entry| entry.card.body.version.run == run).map(|entry| &mut entry.window)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn live_in(&self, range: Range) -> impl Iterator<Item = &Entry> {
        let entries = range.bounds().into_iter().flat_map(|bounds| self.entries.range(bounds));
        entries.map(|(_, entry)| entry).filter(|entry| entry.state.is_live())
    }

    pub fn live(&self) -> usize {
        self.live
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES
    }

    pub fn digest(&self) -> u32 {
        self.digest as u32
    }

    /// Grows with every change.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Grows with every change of a node that has records, or has just had some.
    pub fn publishers_changes(&self) -> u64 {
        self.publishers_changes
    }

    /// Returns whether the node was live before.
    pub fn put(&mut self, card: Arc<Card>, state: State, now: Duration) -> bool {
        let stamp = card.stamp();
        if state.is_live() {
            self.digest ^= stamp.hash();
            self.live += 1;
        } else if state.is_gone() {
            self.departures.push_back((now, stamp));
        }
        self.changes += 1;
        let entry = self.entries.entry(stamp.node);
        let entry =
            entry.or_insert_with(|| Entry { card: card.clone(), state: State::Dead, window: Window::default() });
        self.publishers_changes += u64::from(!card.body.records.is_empty() || !entry.card.body.records.is_empty());
        let was_live = entry.state.is_live();
        if was_live {
            self.digest ^= entry.card.stamp().hash();
            self.live -= 1;
        }
        if entry.card.body.version.run != stamp.version.run {
            entry.window = Window::default();
        }
        (entry.card, entry.state) = (card, state);
        was_live
    }

    /// Removes one tombstone that is too old, or one too many.
    pub fn forget_one(&mut self, now: Duration, keep: Duration) -> Option<Entry> {
        while let Some(&(since, stamp)) = self.departures.front() {
            if now < since + keep && self.departures.len() <= self.live + SPARE_TOMBSTONES {
                break;
            }
            self.departures.pop_front();
            if self.tombstone(stamp).is_some() {
                self.changes += 1;
                return self.entries.remove(&stamp.node);
            }
        }
        None
    }

    pub fn random_dead(&self, rng: &mut Rng) -> Option<&Entry> {
        let (_, stamp) = self.departures.get(rng.random_range(0..self.departures.len().max(1)))?;
        self.tombstone(*stamp).filter(|entry| entry.state == State::Dead)
    }

    fn tombstone(&self, stamp: Stamp) -> Option<&Entry> {
        self.get(stamp.node).filter(|entry| entry.state.is_gone() && entry.card.stamp() == stamp)
    }
}
