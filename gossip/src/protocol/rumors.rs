//! Spreads news: each node that learns something tells a few others, at once, a few times.

use std::collections::VecDeque;
use std::time::Duration;

use rand::seq::IndexedRandom;

use super::Node;
use super::timing::RUMOR_PERIOD;
use crate::wire::card::{Card, NodeId};
use crate::wire::message::{Message, Rumor};

const FANOUT: usize = 4;
/// What is left of a datagram beside the seal and the message's own fields.
const ROOM: usize = 1150;
/// In a storm of news the oldest is dropped. Syncs carry it far more cheaply.
const MAX_QUEUED: usize = 64;

/// Newest first, at most one for each node, with the rounds that each has left.
#[derive(Default)]
pub struct Rumors {
    queue: VecDeque<(Rumor, u32)>,
    next_round: Duration,
}

impl Rumors {
    pub fn deadline(&self) -> Option<Duration> {
        (!self.queue.is_empty()).then_some(self.next_round)
    }

    fn fill_datagram(&mut self) -> Vec<Rumor> {
        let mut room = ROOM;
        let mut chosen = Vec::new();
        self.queue.retain_mut(|(rumor, rounds)| {
            if let Some(left) = room.checked_sub(rumor.size()) {
                room = left;
                chosen.push(rumor.clone());
                *rounds -= 1;
            }
            *rounds > 0
        });
        chosen
    }
}

pub fn about(card: &Card) -> Rumor {
    if card.signed.size() <= ROOM { Rumor::Card(card.signed.clone()) } else { Rumor::LargeCard(card.stamp()) }
}

impl Node {
    pub(super) fn spread(&mut self, rumor: Rumor) {
        // If each of n nodes tells ln n + c others, all hear it but for a chance of e^-c.
        let tellings = (self.table.live().max(1) as f64).ln() + 5.0;
        let queue = &mut self.rumors.queue;
        queue.retain(|(queued, _)| queued.node() != rumor.node());
        queue.push_front((rumor, (tellings / FANOUT as f64).ceil() as u32));
        queue.truncate(MAX_QUEUED);
    }

    pub(super) fn tell_rumors(&mut self) {
        if self.rumors.deadline().is_none_or(|due| due > self.clock.now) {
            return;
        }
        self.rumors.next_round = self.clock.now + RUMOR_PERIOD;
        let rumors = self.rumors.fill_datagram();
        let peers: Vec<NodeId> =
            (0..FANOUT).filter_map(|_| self.prober.peers().choose(&mut self.rng)).copied().collect();
        let peers = if self.prober.peers().len() <= FANOUT { self.prober.peers().to_vec() } else { peers };
        for peer in peers {
            self.send_to_member(peer, Message::Rumors(rumors.clone()));
        }
    }
}
