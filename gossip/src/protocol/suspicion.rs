//! Decides who is dead. Nobody's word is taken for it.
//!
//! A failed probe or a rumor only makes a suspect. Each node then waits for a newer card, which only the
//! suspect can sign, challenges it directly if none comes, and drops it when its own time is up.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::{Node, rumors, timing};
use crate::State;
use crate::wire::card::{NodeId, Stamp};
use crate::wire::message::{Message, Rumor};

const REVIEW_PERIOD: Duration = Duration::from_millis(50);
const CHALLENGE_PERIOD: Duration = Duration::from_millis(250);
const MIN_CHALLENGES: u32 = 4;
/// With many suspects the verdicts come later, rather than the answers overflowing the socket.
const CHALLENGES_PER_REVIEW: usize = 32;

#[derive(Default)]
pub struct Suspects {
    cases: BTreeMap<NodeId, Case>,
    next_review: Duration,
}

struct Case {
    stamp: Stamp,
    verdict: Duration,
    next_challenge: Duration,
    challenges: u32,
}

impl Suspects {
    pub fn deadline(&self) -> Option<Duration> {
        (!self.cases.is_empty()).then_some(self.next_review)
    }

    pub fn close(&mut self, node: NodeId) {
        self.cases.remove(&node);
    }
}

/// Where a suspicion comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ground {
    OwnProbe,
    Rumor,
    /// Not passed on: when a partition heals, each side holds the whole other side dead.
    Sync,
}

impl Node {
    pub(super) fn suspect(&mut self, stamp: Stamp, ground: Ground) {
        if stamp.node == self.own.id() {
            return self.refute(stamp);
        }
        let Some(entry) = self.table.get(stamp.node) else { return };
        if entry.state != State::Alive || entry.card.stamp() != stamp {
            return;
        }
        self.set(entry.card.clone(), State::Suspect);
        let (now, patience) = (self.clock.now, timing::suspicion(self.table.live()));
        // After a rumor the objection comes as a rumor too, so the whole cluster need not ask at once.
        let next_challenge = if ground == Ground::Rumor { now + patience / 2 } else { now };
        self.suspects.cases.insert(stamp.node, Case { stamp, verdict: now + patience, next_challenge, challenges: 0 });
        if ground != Ground::Sync && self.own.is_member() {
            self.spread(Rumor::Suspect(stamp));
        }
    }

    pub(super) fn review_suspects(&mut self) {
        let now = self.clock.now;
        if self.suspects.deadline().is_none_or(|due| due > now) {
            return;
        }
        self.suspects.next_review = now + REVIEW_PERIOD;
        let (mut dead, mut challenged) = (Vec::new(), Vec::new());
        for case in self.suspects.cases.values_mut() {
            if now >= case.verdict && case.challenges >= MIN_CHALLENGES {
                dead.push(case.stamp.node);
            } else if now >= case.next_challenge && challenged.len() < CHALLENGES_PER_REVIEW {
                case.next_challenge = now + CHALLENGE_PERIOD;
                case.challenges += 1;
                challenged.push(case.stamp);
            }
        }
        for stamp in challenged {
            // A bystander may have the objection, if it is only the path between us that is broken.
            let bystander = self.prober.random_peer(&mut self.rng).filter(|peer| *peer != stamp.node);
            for peer in [stamp.node].into_iter().chain(bystander) {
                self.send_to_member(peer, Message::Challenge(stamp));
            }
        }
        for node in dead {
            if let Some(entry) = self.table.get(node) {
                tracing::info!("{} at {} no longer answers", entry.card.body.name, entry.card.body.address);
                self.stats.deaths += 1;
                self.set(entry.card.clone(), State::Dead);
            }
        }
    }

    pub(super) fn answer_challenge(&mut self, stamp: Stamp, from: SocketAddr) {
        self.refute(stamp);
        let Some(entry) = self.table.get(stamp.node) else { return };
        if entry.card.body.version > stamp.version && matches!(entry.state, State::Alive | State::Suspect | State::Left)
        {
            self.send(from, Message::Rumors(vec![rumors::about(&entry.card)]));
        } else if stamp.node == self.own.id() {
            // It speaks of a predecessor. A bare stamp could be forged, so fetch the signed card before jumping.
            self.sync_soon(from);
        }
    }
}
