//! The whole protocol, as a state machine that opens no socket and reads no clock.
//!
//! The caller supplies datagrams, sync turns, the time and a seed, calls [`Node::tick`] when
//! [`Node::timeout`] has passed, and carries out the [`Output`]s. Equal inputs give equal outputs,
//! so the simulator runs this very code and any failure can be replayed from its seed.

mod contacts;
mod latecomers;
mod memory;
mod names;
mod own;
mod prober;
mod receive;
mod rumors;
#[cfg(test)]
mod simulator;
mod suspicion;
mod sync;
mod table;
mod timing;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};

pub use self::memory::Memory;
use self::receive::Learned;
pub use self::sync::MAX_TURNS;
pub use self::timing::Retention;
use crate::wire::card::{Card, NodeId, Verify, Version};
use crate::wire::message::{Datagram, Message, Turn};
use crate::wire::replay::Window;
use crate::wire::seal::{KeyRing, Serial};
use crate::wire::{self, Refusal};
use crate::{Config, Key, Result, State, Stats, name};

/// Chooses peers and run numbers, which must be unique but need not be secret.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

pub enum Output {
    Datagram(SocketAddr, Vec<u8>),
    /// Connect, send this turn, pass each answer to [`Node::take_turn`], and finally call [`Node::sync_ended`].
    Sync(SocketAddr, Turn),
}

/// What a node is given beside its configuration.
pub struct Start {
    pub address: SocketAddr,
    pub seed: [u8; 32],
    pub memory: Memory,
    pub verifier: Arc<dyn Verify>,
    pub retention: Retention,
}

pub struct Node {
    cluster: String,
    keys: KeyRing,
    verifier: Arc<dyn Verify>,
    retention: Retention,
    rng: Rng,
    clock: timing::Clock,
    own: own::Own,
    table: table::Table,
    prober: prober::Prober,
    latecomers: latecomers::Latecomers,
    suspects: suspicion::Suspects,
    rumors: rumors::Rumors,
    syncs: sync::Syncs,
    contacts: contacts::Contacts,
    sticky: BTreeMap<String, names::Sticky>,
    remember_until: Option<Duration>,
    strangers: BTreeMap<u64, Window>,
    last_number: u32,
    stats: Stats,
    outputs: Vec<Output>,
}

impl Node {
    pub fn new(config: &Config, start: Start) -> Result<Self> {
        let mut rng = Rng::from_seed(start.seed);
        let count = if start.memory.count == 0 { 0 } else { start.memory.count.saturating_add(own::STRIDE) };
        let own = own::Own::new(config, start.address, Version { count, run: rng.random() })?;
        let mut sticky = BTreeMap::new();
        for name in &config.sticky_names {
            let name = name::normalise(name)?;
            let answer = start.memory.sticky.get(&name).cloned().unwrap_or_default();
            sticky.insert(name, names::Sticky::new(answer));
        }
        let mut node = Self {
            cluster: config.cluster.clone(),
            keys: KeyRing::new(&config.cluster, &config.keys)?,
            verifier: start.verifier,
            retention: start.retention,
            prober: prober::Prober::new(own.id(), Rng::seed_from_u64(rng.random())),
            rng,
            clock: timing::Clock::default(),
            own,
            table: table::Table::default(),
            latecomers: latecomers::Latecomers::default(),
            suspects: suspicion::Suspects::default(),
            rumors: rumors::Rumors::default(),
            syncs: sync::Syncs::default(),
            contacts: contacts::Contacts::new(config.seeds.clone()),
            sticky,
            remember_until: None,
            strangers: BTreeMap::new(),
            last_number: 0,
            stats: Stats::default(),
            outputs: Vec::new(),
        };
        node.issue_card();
        node.recall(&start.memory);
        Ok(node)
    }

    /// `reading` is the time on any clock. It may jump either way.
    pub fn tick(&mut self, reading: Duration) {
        self.advance(reading);
        self.prober.tick(self.clock.now);
        self.follow_prober();
        self.ping_latecomers();
        self.review_suspects();
        self.tell_rumors();
        self.begin_sync();
        self.knock_around();
        self.forget();
    }

    /// How long after the last reading the next tick is due. Any input may shorten it.
    pub fn timeout(&self) -> Duration {
        self.deadline().saturating_sub(self.clock.now)
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// Grows whenever the view may have changed.
    pub fn changes(&self) -> u64 {
        self.table.changes()
    }

    /// Grows whenever a published name may have changed.
    pub fn publishers_changes(&self) -> u64 {
        self.table.publishers_changes()
    }

    pub fn keys(&self) -> &KeyRing {
        &self.keys
    }

    pub fn set_keys(&mut self, keys: &[Key]) -> Result<()> {
        self.keys = KeyRing::new(&self.cluster, keys)?;
        Ok(())
    }

    pub fn refused(&mut self, refusal: Refusal) {
        self.stats.dropped.count(refusal);
    }

    pub fn stats(&self) -> Stats {
        let now = self.clock.now;
        let network = self.contacts.problem(now).or_else(|| self.syncs.problem());
        Stats { problems: network.into_iter().chain(self.own.problem(now)).collect(), ..self.stats.clone() }
    }

    fn deadline(&self) -> Duration {
        let deadlines = [
            self.prober.deadline(),
            self.latecomers.deadline(),
            self.suspects.deadline(),
            self.rumors.deadline(),
            self.syncs.deadline(),
        ];
        // Among peers a knock can wait for the next probe, which spares a waking.
        let slack = if self.prober.peers().is_empty() { Duration::ZERO } else { timing::PROBE_PERIOD };
        deadlines.into_iter().flatten().fold(self.contacts.next_round + slack, Duration::min).max(self.clock.now)
    }

    fn advance(&mut self, reading: Duration) {
        if self.clock.advance(reading, self.deadline()) >= timing::LONG_STALL {
            self.doubt_everything();
        }
    }

    /// The one way in which another node's entry changes.
    fn set(&mut self, card: Arc<Card>, state: State) {
        let node = card.stamp().node;
        self.suspects.close(node);
        self.latecomers.close(node);
        match (self.table.put(card, state, self.clock.now), state.is_live()) {
            (false, true) => self.prober.add(node, self.clock.now),
            (true, false) => self.prober.remove(node),
            _ => {}
        }
    }

    fn follow_prober(&mut self) {
        for event in self.prober.take_events() {
            match event {
                prober::Event::Send(to, Message::Ack(number, _)) => {
                    self.send_to_member(to, Message::Ack(number, self.table.digest()));
                }
                prober::Event::Send(to, message) => self.send_to_member(to, message),
                prober::Event::Unanswered(node) => self.missed_probe(node),
            }
        }
    }

    fn send_to_member(&mut self, node: NodeId, message: Message) {
        if let Some(entry) = self.table.get_live(node) {
            self.send(entry.card.body.address, message);
        }
    }

    fn send(&mut self, to: SocketAddr, message: Message) {
        if self.last_number == u32::MAX {
            // The run and the number are the nonce, which must never repeat.
            (self.own.body.version.run, self.last_number) = (self.rng.random(), 0);
            self.issue_card();
        }
        if matches!(message, Message::Ping(_)) {
            self.contacts.pinged(to, self.clock.now);
        }
        self.last_number += 1;
        self.stats.datagrams_sent += 1;
        let serial = Serial { run: self.own.body.version.run, number: self.last_number };
        let plain = wire::encode(&Datagram { from: self.own.id(), message });
        self.outputs.push(Output::Datagram(to, self.keys.seal(serial, &plain)));
    }
}
