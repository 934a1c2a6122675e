//! Finds the cluster, and finds it again after a partition, by knocking: a ping to an address that is not
//! a live member's. An answer shows another digest, and that starts a sync.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Node;
use crate::wire::message::Message;
use crate::{Problem, State};

pub const MAX_LOST: usize = 32;
const MAX_JOINED: usize = 32;
const KNOCKS_WHEN_ALONE: usize = 8;
const ROUNDS_WITHOUT_SEEDS: u32 = 2;
/// However large the cluster, about this many of its nodes knock in one round.
const KNOCKERS: usize = 16;
const SILENCE_WORTH_REPORTING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Contacts {
    /// From the configuration: never forgotten.
    seeds: Vec<SocketAddr>,
    /// Given to `join`, newest first, with the time. Kept apart so that they cannot push out real peers.
    joined: VecDeque<(SocketAddr, Duration)>,
    /// Of members that died and are otherwise forgotten, likewise.
    lost: VecDeque<(SocketAddr, Duration)>,
    pub next_round: Duration,
    rounds_alone: u32,
    /// The time and port of the first ping since the last answer.
    unanswered: Option<(Duration, u16)>,
    last_ping: Duration,
}

impl Contacts {
    pub fn new(seeds: Vec<SocketAddr>) -> Self {
        Self { seeds, ..Self::default() }
    }

    pub fn lose(&mut self, address: SocketAddr, now: Duration) {
        note(&mut self.lost, address, now, MAX_LOST);
    }

    pub fn former(&self) -> impl Iterator<Item = SocketAddr> {
        self.lost.iter().chain(&self.joined).map(|(address, _)| *address)
    }

    pub fn pinged(&mut self, address: SocketAddr, now: Duration) {
        self.unanswered.get_or_insert((now, address.port()));
        self.last_ping = now;
    }

    pub fn answered(&mut self) {
        self.unanswered = None;
    }

    pub fn problem(&self, now: Duration) -> Option<Problem> {
        let (since, port) = self.unanswered?;
        let is_trying = now < self.last_ping + SILENCE_WORTH_REPORTING;
        (is_trying && now >= since + SILENCE_WORTH_REPORTING).then_some(Problem::NoUdpAnswer { port })
    }
}

fn note(list: &mut VecDeque<(SocketAddr, Duration)>, address: SocketAddr, now: Duration, limit: usize) {
    list.retain(|(known, _)| *known != address);
    list.push_front((address, now));
    list.truncate(limit);
}

impl Node {
    pub fn join(&mut self, addresses: &[SocketAddr]) {
        for &address in addresses {
            note(&mut self.contacts.joined, address, self.clock.now, MAX_JOINED);
            self.knock(address);
        }
    }

    pub(super) fn knock_around(&mut self) {
        let now = self.clock.now;
        if now < self.contacts.next_round {
            return;
        }
        let peers = self.prober.peers().len();
        let contacts = &mut self.contacts;
        if peers == 0 {
            contacts.next_round = now + Duration::from_millis(125) * (1 << contacts.rounds_alone.min(3));
            contacts.rounds_alone = contacts.rounds_alone.saturating_add(1);
        } else {
            contacts.next_round = now + Duration::from_secs(2);
            contacts.rounds_alone = 0;
            // A node that is alone forgets no address: it has no other way back.
            for list in [&mut contacts.lost, &mut contacts.joined] {
                list.retain(|(_, since)| now < *since + self.retention.addresses);
            }
            if self.rng.random_range(0..peers) >= KNOCKERS {
                return;
            }
        }
        // One from each source, so that a long list of the dead cannot drown a seed.
        let former: Vec<SocketAddr> = self.contacts.former().collect();
        let remembered = self.table.iter().filter(|entry| entry.state == State::Remembered);
        let remembered: Vec<SocketAddr> = remembered.map(|entry| entry.card.body.address).collect();
        // Who answers first sends every card. The seeds must not do that for each node that a rollout restarts.
        let spares_seeds = peers == 0 && !remembered.is_empty() && self.contacts.rounds_alone <= ROUNDS_WITHOUT_SEEDS;
        let seeds = if spares_seeds { &Vec::new() } else { &self.contacts.seeds };
        let mut addresses = Vec::new();
        for _ in 0..if peers == 0 { KNOCKS_WHEN_ALONE } else { 1 } {
            addresses.extend([seeds, &former, &remembered].map(|list| list.choose(&mut self.rng).copied()));
            addresses.push(self.table.random_dead(&mut self.rng).map(|entry| entry.card.body.address));
        }
        addresses.sort();
        addresses.dedup();
        for address in addresses.into_iter().flatten() {
            self.knock(address);
        }
    }

    fn knock(&mut self, address: SocketAddr) {
        let is_members = self.table.iter().any(|entry| entry.state.is_live() && entry.card.body.address == address);
        if !is_members && address != self.own.body.address {
            self.send(address, Message::Ping(0));
        }
    }
}
