//! Takes in datagrams and cards.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::suspicion::Ground;
use super::{Node, rumors};
use crate::State;
use crate::wire::card::{Card, NodeId, Signed, Stamp};
use crate::wire::message::{Datagram, Message, Rumor};
use crate::wire::seal::Serial;
use crate::wire::{self, Refusal};

/// Replay windows kept for senders without a card. What such a sender says is harmless when repeated.
const MAX_STRANGERS: usize = 256;

pub enum Learned {
    News(Arc<Card>),
    /// This node holds a tombstone that is at least as new.
    Buried,
    Nothing,
}

impl Node {
    pub fn receive(&mut self, reading: Duration, source: SocketAddr, bytes: &[u8]) {
        self.advance(reading);
        match self.open(bytes) {
            Ok((serial, _)) if serial.run == self.own.body.version.run => {}
            Ok((serial, datagram)) => {
                self.stats.datagrams_received += 1;
                self.handle(source, serial.run, datagram);
            }
            Err(refusal) => self.refused(refusal),
        }
    }

    fn open(&mut self, bytes: &[u8]) -> Result<(Serial, Datagram), Refusal> {
        let (serial, plain) = self.keys.open(bytes)?;
        let datagram: Datagram = wire::decode(&plain)?;
        let as_stranger = self.strangers.get_mut(&serial.run).map(|window| window.admit(serial.number));
        let is_new = match self.table.window(datagram.from, serial.run) {
            Some(window) => window.admit(serial.number) && as_stranger != Some(false),
            None => as_stranger.unwrap_or_else(|| {
                if self.strangers.len() >= MAX_STRANGERS {
                    self.strangers.pop_first();
                }
                self.strangers.entry(serial.run).or_default().admit(serial.number)
            }),
        };
        if is_new { Ok((serial, datagram)) } else { Err(Refusal::Replayed) }
    }

    fn handle(&mut self, source: SocketAddr, run: u64, Datagram { from, message }: Datagram) {
        let sender = self.table.get(from).filter(|_| from != self.own.id());
        let is_member = sender.is_some_and(|entry| entry.state.is_live() && entry.card.body.version.run == run);
        if let Some(entry) = sender.filter(|entry| entry.state == State::Dead)
            && matches!(message, Message::Ping(_) | Message::Ack(..))
        {
            self.send(source, Message::Challenge(entry.card.stamp()));
        }
        if let Message::Ack(_, digest) = message {
            self.contacts.answered();
            // A restarted node answers too, before its new card is known. It is no less there for that.
            self.latecomers.close(from);
            self.compare_digest(digest, source, is_member);
        }
        match message {
            Message::Rumors(rumors) => rumors.into_iter().for_each(|rumor| self.hear(rumor, source, is_member)),
            Message::Challenge(stamp) => self.answer_challenge(stamp, source),
            Message::Ping(number) if !is_member => self.send(source, Message::Ack(number, self.table.digest())),
            probe if is_member => {
                self.prober.receive(from, &probe);
                self.follow_prober();
            }
            _ => {}
        }
    }

    /// A stranger's datagram may be an old recording. It can only advance a card that is already here.
    fn hear(&mut self, rumor: Rumor, source: SocketAddr, from_member: bool) {
        match rumor {
            Rumor::Card(signed) if from_member || self.is_past_doubt(signed.stamp.node) => {
                if let Learned::News(card) = self.learn(&signed) {
                    self.spread(rumors::about(&card));
                }
            }
            Rumor::LargeCard(stamp) if self.is_news(stamp) => self.sync_soon(source),
            Rumor::Suspect(stamp) if from_member => self.suspect(stamp, Ground::Rumor),
            _ => {}
        }
    }

    fn is_past_doubt(&self, node: NodeId) -> bool {
        self.table.get(node).is_some_and(|entry| entry.state != State::Remembered)
    }

    fn is_news(&self, stamp: Stamp) -> bool {
        self.table
            .get(stamp.node)
            .is_none_or(|entry| entry.state == State::Remembered || stamp.version > entry.card.body.version)
    }

    pub(super) fn learn(&mut self, signed: &Signed) -> Learned {
        if !self.is_news(signed.stamp) {
            return self.learn_old(signed);
        }
        let verified = match self.table.get(signed.stamp.node) {
            None if self.table.is_full() => Err(Refusal::Oversized),
            // A remembered card was verified when it was recalled.
            Some(entry) if entry.card.signed == *signed => Ok(entry.card.clone()),
            _ => self.verifier.verify(signed),
        };
        match verified {
            Ok(card) if card.stamp().node == self.own.id() => self.outbid(&card),
            Ok(card) => {
                self.set(card.clone(), if card.body.left { State::Left } else { State::Alive });
                return Learned::News(card);
            }
            Err(refusal) => self.refused(refusal),
        }
        Learned::Nothing
    }

    fn learn_old(&mut self, signed: &Signed) -> Learned {
        let Some(entry) = self.table.get(signed.stamp.node).filter(|entry| entry.state.is_gone()) else {
            return Learned::Nothing;
        };
        // It may be a successor that has not heard of this tombstone, and must jump above it.
        let tombstone = entry.card.stamp();
        if tombstone.version.run != signed.stamp.version.run
            && let Ok(card) = self.verifier.verify(signed)
        {
            self.send(card.body.address, Message::Challenge(tombstone));
        }
        Learned::Buried
    }
}
