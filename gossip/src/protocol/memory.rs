//! What a node carries across a restart, and when it stops believing it.
//!
//! A remembered card fills the hosts file and gives an address to knock at, but is never passed on,
//! so a node that was away cannot bring the departed back.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::contacts::MAX_LOST;
use super::{Node, timing};
use crate::wire::card::Signed;
use crate::{Names, State};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// The count of this node's last card.
    pub count: u64,
    pub cards: Vec<Signed>,
    /// Where former members were.
    pub addresses: Vec<SocketAddr>,
    pub sticky: Names,
}

impl Node {
    pub fn memory(&self) -> Memory {
        let others = || self.table.iter().filter(|entry| entry.card.stamp().node != self.own.id());
        let dead = others().filter(|entry| entry.state == State::Dead).map(|entry| entry.card.body.address);
        Memory {
            count: self.own.body.version.count,
            cards: others().filter(|entry| !entry.state.is_gone()).map(|entry| entry.card.signed.clone()).collect(),
            addresses: dead.chain(self.contacts.former()).take(MAX_LOST).collect(),
            sticky: self.sticky.iter().map(|(name, sticky)| (name.clone(), sticky.answer.clone())).collect(),
        }
    }

    pub(super) fn recall(&mut self, memory: &Memory) {
        for signed in &memory.cards {
            if let Some(card) = self.verifier.verify(signed).ok().filter(|card| card.stamp().node != self.own.id()) {
                self.set(card, State::Remembered);
            }
        }
        for address in memory.addresses.iter().rev() {
            self.contacts.lose(*address, self.clock.now);
        }
        self.remember_until = Some(self.clock.now + timing::REMEMBER_ALONE);
    }

    /// After a long standstill a node is in the position of one that has restarted.
    pub(super) fn doubt_everything(&mut self) {
        for node in self.prober.peers().to_vec() {
            if let Some(entry) = self.table.get(node) {
                self.set(entry.card.clone(), State::Remembered);
            }
        }
        self.remember_until = Some(self.clock.now + timing::REMEMBER_ALONE);
        self.contacts.next_round = self.clock.now;
    }

    pub(super) fn forget(&mut self) {
        let now = self.clock.now;
        while let Some(entry) = self.table.forget_one(now, self.retention.tombstones) {
            if entry.state == State::Dead {
                self.contacts.lose(entry.card.body.address, now);
            }
        }
        let Some(until) = &mut self.remember_until else { return };
        if !self.prober.peers().is_empty() {
            // Back in company: whoever is alive will be confirmed within a few syncs.
            *until = (*until).min(now + 2 * timing::suspicion(self.table.live()));
        }
        if now >= *until {
            self.remember_until = None;
            let unconfirmed = self.table.iter().filter(|entry| entry.state == State::Remembered);
            for card in unconfirmed.map(|entry| entry.card.clone()).collect::<Vec<_>>() {
                self.set(card, State::Dead);
            }
        }
    }
}
