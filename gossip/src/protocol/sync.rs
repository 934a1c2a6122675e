//! Anti-entropy: repairs what rumors missed, at a cost that follows the difference.
//!
//! Every ack carries a digest, so nodes that agree need not sync. Two that differ compare the digests of
//! sixteenths of the id space, descend only where those differ, and exchange the cards found there.

use std::net::SocketAddr;
use std::time::Duration;

use super::suspicion::Ground;
use super::{Learned, Node, Output, rumors};
use crate::wire::card::{NodeId, Stamp};
use crate::wire::message::{Range, Summary, Turn};
use crate::{Problem, State};

/// A sync that needs more turns than this is cut off; the next one carries on.
pub const MAX_TURNS: usize = 12;
/// Listing this many stamps is about as cheap as splitting their range again.
const LIST_UP_TO: usize = 8;
/// Limits on one turn, which keep it within a frame and its signatures quick to check.
const MAX_CARD_BYTES: usize = 512 << 10;
const MAX_ITEMS: usize = 4096;
/// More news than this from one sync means that this node was behind, not that the cluster is.
const NEWS_WORTH_SPREADING: usize = 8;
const PAUSE: Duration = Duration::from_secs(1);
const SHORT_PAUSE: Duration = Duration::from_millis(50);

/// When to begin a sync. Only one that this node began runs at a time.
#[derive(Default)]
pub struct Syncs {
    running: Option<SocketAddr>,
    wanted: Option<SocketAddr>,
    ended: Option<Duration>,
    changes_at_start: u64,
    disagreements: u32,
    /// Syncs in a row that changed nothing here. Each doubles the pause, up to eight times.
    fruitless: u32,
    failures: u32,
    failed_port: u16,
}

impl Syncs {
    pub fn deadline(&self) -> Option<Duration> {
        (self.wanted.is_some() && self.running.is_none()).then(|| self.after(SHORT_PAUSE))
    }

    pub fn problem(&self) -> Option<Problem> {
        (self.failures >= 3).then_some(Problem::NoTcpAnswer { port: self.failed_port })
    }

    fn after(&self, pause: Duration) -> Duration {
        self.ended.map_or(Duration::ZERO, |ended| ended + pause * (1 << self.fruitless.min(3)))
    }
}

impl Node {
    pub(super) fn compare_digest(&mut self, digest: u32, from: SocketAddr, is_member: bool) {
        let syncs = &mut self.syncs;
        // Only a sync shows that TCP works again, so one is tried even if there is nothing to exchange.
        if digest == self.table.digest() && syncs.problem().is_none() {
            (syncs.disagreements, syncs.fruitless) = (0, 0);
            return;
        }
        syncs.disagreements = syncs.disagreements.saturating_add(1);
        // One disagreement with a member is most likely a rumor on its way.
        let is_due = syncs.disagreements >= 2 && self.clock.now >= syncs.after(PAUSE);
        if syncs.running.is_none() && (is_due || !is_member) {
            self.sync_soon(from);
        }
    }

    pub(super) fn sync_soon(&mut self, with: SocketAddr) {
        self.syncs.wanted = Some(with);
    }

    pub(super) fn begin_sync(&mut self) {
        if self.syncs.deadline().is_some_and(|due| due <= self.clock.now)
            && let Some(peer) = self.syncs.wanted.take()
        {
            self.syncs.running = Some(peer);
            self.syncs.changes_at_start = self.table.changes();
            let ranges = vec![(Range::ALL, self.summarise(Range::ALL))];
            self.outputs.push(Output::Sync(peer, Turn { from: self.own.stamp(), ranges, ..Turn::default() }));
        }
    }

    /// Must follow each [`Output::Sync`].
    pub fn sync_ended(&mut self, reading: Duration, succeeded: bool) {
        self.advance(reading);
        let Some(peer) = self.syncs.running.take() else { return };
        let syncs = &mut self.syncs;
        syncs.ended = Some(self.clock.now);
        let was_fruitful = succeeded && self.table.changes() != syncs.changes_at_start;
        syncs.fruitless = if was_fruitful { 0 } else { syncs.fruitless.saturating_add(1) };
        syncs.failures = if succeeded { 0 } else { syncs.failures.saturating_add(1) };
        syncs.failed_port = peer.port();
        self.stats.syncs += u64::from(succeeded);
    }

    /// Takes in the peer's turn and returns ours. An empty one is sent too, and ends the sync.
    pub fn take_turn(&mut self, reading: Duration, theirs: Turn) -> Turn {
        self.advance(reading);
        let mut reply = Reply::default();
        let mut news = Vec::new();
        for signed in &theirs.cards {
            match self.learn(signed) {
                Learned::News(card) => news.push(card),
                Learned::Buried => reply.turn.suspects.push(signed.stamp),
                Learned::Nothing => {}
            }
        }
        for card in &news {
            if news.len() <= NEWS_WORTH_SPREADING || Some(card.stamp()) == theirs.from {
                self.spread(rumors::about(card));
            }
        }
        for stamp in theirs.suspects {
            self.own.note_death(stamp);
            self.suspect(stamp, Ground::Sync);
        }
        if let Some(stamp) = theirs.from {
            self.correct_peer(stamp, &mut reply);
        }
        for node in theirs.wants {
            self.offer(node, &mut reply);
        }
        for (range, summary) in theirs.ranges.iter().take(MAX_ITEMS).filter(|(range, _)| range.bounds().is_some()) {
            match summary {
                Summary::Digests(digests) => self.compare_digests(*range, digests, &mut reply),
                Summary::Stamps(stamps) => self.compare_stamps(*range, stamps, &mut reply),
            }
        }
        let mut turn = reply.turn;
        turn.from = self.own.stamp();
        turn.ranges.truncate(MAX_ITEMS);
        turn.wants.truncate(MAX_ITEMS);
        turn.suspects.truncate(MAX_ITEMS);
        turn
    }

    /// Shows a peer what stands against its own card, so that it issues a better one.
    fn correct_peer(&self, theirs: Stamp, reply: &mut Reply) {
        let Some(entry) = self.table.get(theirs.node) else { return };
        if entry.card.body.version > theirs.version && entry.card.body.version.run != theirs.version.run {
            reply.turn.cards.push(entry.card.signed.clone());
            reply.turn.suspects.extend(entry.state.is_gone().then(|| entry.card.stamp()));
        } else if entry.card.stamp() == theirs && entry.state == State::Dead {
            reply.turn.suspects.push(theirs);
        } else if entry.card.body.version < theirs.version {
            reply.turn.wants.push(theirs.node);
        }
    }

    fn compare_digests(&self, range: Range, theirs: &[[u8; 8]; 16], reply: &mut Reply) {
        for (digit, (ours, theirs)) in self.digests(range).iter().zip(theirs).enumerate() {
            let part = range.sixteenth(digit);
            if ours != theirs && *theirs == [0; 8] {
                self.compare_stamps(part, &[], reply);
            } else if ours != theirs {
                reply.turn.ranges.push((part, self.summarise(part)));
            }
        }
    }

    fn compare_stamps(&self, range: Range, theirs: &[Stamp], reply: &mut Reply) {
        let theirs = theirs.get(..LIST_UP_TO).unwrap_or(theirs);
        for stamp in theirs {
            if self.table.get_live(stamp.node).is_none_or(|entry| entry.card.body.version < stamp.version) {
                reply.turn.wants.push(stamp.node);
            }
        }
        for ours in self.table.live_in(range).map(|entry| entry.card.stamp()) {
            if reply.card_bytes >= MAX_CARD_BYTES {
                break;
            }
            if !theirs.iter().any(|stamp| stamp.node == ours.node && stamp.version >= ours.version) {
                self.offer(ours.node, reply);
            }
        }
    }

    fn offer(&self, node: NodeId, reply: &mut Reply) {
        let Some(entry) = self.table.get_live(node).filter(|_| reply.card_bytes < MAX_CARD_BYTES) else { return };
        reply.card_bytes += entry.card.signed.size();
        reply.turn.cards.push(entry.card.signed.clone());
        if entry.state == State::Suspect {
            reply.turn.suspects.push(entry.card.stamp());
        }
    }

    fn summarise(&self, range: Range) -> Summary {
        let stamps: Vec<Stamp> =
            self.table.live_in(range).take(LIST_UP_TO + 1).map(|entry| entry.card.stamp()).collect();
        if stamps.len() <= LIST_UP_TO { Summary::Stamps(stamps) } else { Summary::Digests(self.digests(range)) }
    }

    fn digests(&self, range: Range) -> [[u8; 8]; 16] {
        let mut digests = [0u64; 16];
        for stamp in self.table.live_in(range).map(|entry| entry.card.stamp()) {
            digests[range.digit(stamp.node)] ^= stamp.hash();
        }
        digests.map(u64::to_be_bytes)
    }
}

#[derive(Default)]
struct Reply {
    turn: Turn,
    card_bytes: usize,
}
