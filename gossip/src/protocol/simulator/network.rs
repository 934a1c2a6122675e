//! The imaginary network, and the loop that does for each node what the runtime does for a real one.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use rand::RngExt;

use super::{Sim, seconds};
use crate::protocol::{MAX_TURNS, Output};
use crate::wire::message::Turn;
use crate::wire::{self, MAX_DATAGRAM, MAX_FRAME};

const UDP_AND_IP_HEADERS: usize = 28;
/// Opening and closing: eight bare segments of 52 bytes, and the two greetings.
const CONNECTION_COST: usize = 8 * 52 + 2 * (52 + 17);
/// The sealed length, the tag, and a segment's headers.
const FRAME_COST: usize = 20 + 16 + 52;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub struct Network {
    pub loss: f64,
    pub duplication: f64,
    /// Each packet takes a random time up to this, so packets overtake each other.
    pub delay: Duration,
    pub mtu: usize,
    /// From which host to which.
    pub blocks: Box<dyn Fn(usize, usize, Transport) -> bool>,
    pub listeners: HashMap<SocketAddr, usize>,
    pub bytes: usize,
    pub sync_bytes: usize,
    /// What each host has sent in turns.
    pub turn_bytes: HashMap<usize, usize>,
    /// Datagrams to addresses where nothing runs.
    pub undeliverable: usize,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            loss: 0.0,
            duplication: 0.0,
            delay: Duration::from_millis(2),
            mtu: 1500,
            blocks: Box::new(|_, _, _| false),
            listeners: HashMap::new(),
            bytes: 0,
            sync_bytes: 0,
            turn_bytes: HashMap::new(),
            undeliverable: 0,
            events: BTreeMap::new(),
            scheduled: 0,
        }
    }
}

impl Network {
    pub fn schedule(&mut self, at: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    pub fn split(&mut self, is_left: impl Fn(usize) -> bool + 'static) {
        self.blocks = Box::new(move |from, to, _| is_left(from) != is_left(to));
    }

    pub fn heal(&mut self) {
        self.blocks = Box::new(|_, _, _| false);
    }
}

/// The first field is the host at which it happens.
pub enum Event {
    Tick(usize),
    Wake(usize),
    Datagram(usize, SocketAddr, Vec<u8>),
    Turn(usize, Connection, Vec<u8>),
    SyncEnded(usize, Connection, bool),
}

#[derive(Clone, Copy)]
pub struct Connection {
    dialler: usize,
    dialler_run: u32,
    listener: usize,
    turns: usize,
}

impl Sim {
    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.network.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), event) = next.remove_entry();
            self.now = at;
            self.happen(event);
        }
        self.now = end;
    }

    fn happen(&mut self, event: Event) {
        let (Event::Tick(index)
        | Event::Wake(index)
        | Event::Datagram(index, ..)
        | Event::Turn(index, ..)
        | Event::SyncEnded(index, ..)) = event;
        let host = &mut self.hosts[index];
        if matches!(event, Event::Tick(_)) && host.next_tick != self.now {
            return;
        }
        if self.now < host.paused_until {
            let event = if matches!(event, Event::Tick(_)) { Event::Wake(index) } else { event };
            return self.network.schedule(host.paused_until, event);
        }
        let reading = self.now + host.clock_offset;
        match (event, &mut host.node) {
            (Event::Turn(_, connection, _), None) => return self.end_sync(connection, Duration::ZERO, false),
            (_, None) => return,
            (Event::Tick(_) | Event::Wake(_), _) => {}
            (Event::Datagram(_, source, bytes), Some(node)) => node.receive(reading, source, &bytes),
            (Event::SyncEnded(_, connection, succeeded), Some(node)) => {
                if connection.dialler_run == host.run {
                    node.sync_ended(reading, succeeded);
                }
            }
            (Event::Turn(_, connection, bytes), Some(node)) => {
                let turn = node.take_turn(reading, wire::decode(&bytes).unwrap());
                self.send_turn(index, connection, &turn);
            }
        }
        self.drive(index);
    }

    pub(super) fn drive(&mut self, index: usize) {
        let (now, host) = (self.now, &mut self.hosts[index]);
        let (node, run) = (host.node.as_mut().unwrap(), host.run);
        node.tick(now + host.clock_offset);
        let (outputs, due) = (node.take_outputs(), now + node.timeout());
        assert!(due > now, "a tick left work undone, and the runtime would spin");
        if std::mem::replace(&mut host.next_tick, due) != due {
            self.network.schedule(due, Event::Tick(index));
        }
        for output in outputs {
            match output {
                Output::Datagram(to, bytes) => self.send_datagram(index, to, bytes),
                Output::Sync(to, turn) => {
                    let connection = Connection {
                        dialler: index,
                        dialler_run: run,
                        listener: self.network.listeners[&to],
                        turns: 0,
                    };
                    self.count_sync_bytes(CONNECTION_COST);
                    self.send_turn(index, connection, &turn);
                }
            }
        }
    }

    fn send_datagram(&mut self, from: usize, to: SocketAddr, bytes: Vec<u8>) {
        assert!(bytes.len() <= MAX_DATAGRAM);
        self.network.bytes += bytes.len() + UDP_AND_IP_HEADERS;
        let Some(&to) = self.network.listeners.get(&to).filter(|to| self.hosts[**to].node.is_some()) else {
            self.network.undeliverable += 1;
            return;
        };
        let is_too_large = bytes.len() + 48 > self.network.mtu;
        if is_too_large || (self.network.blocks)(from, to, Transport::Udp) || self.rng.random_bool(self.network.loss) {
            return;
        }
        let copy = self.rng.random_bool(self.network.duplication).then(|| bytes.clone());
        for bytes in copy.into_iter().chain([bytes]) {
            let arrival = self.now + self.delay();
            self.network.schedule(arrival, Event::Datagram(to, self.hosts[from].config.bind, bytes));
        }
    }

    fn send_turn(&mut self, from: usize, mut connection: Connection, turn: &Turn) {
        let to = if from == connection.dialler { connection.listener } else { connection.dialler };
        let bytes = wire::encode(turn);
        assert!(bytes.len() <= MAX_FRAME);
        *self.network.turn_bytes.entry(from).or_default() += bytes.len();
        self.count_sync_bytes(bytes.len() + FRAME_COST + bytes.len() / 1448 * 52);
        connection.turns += 1;
        let (ours, theirs) = (self.hosts[from].node.as_ref().unwrap(), self.hosts[to].node.as_ref());
        let is_blocked =
            (self.network.blocks)(from, to, Transport::Tcp) || (self.network.blocks)(to, from, Transport::Tcp);
        if is_blocked || theirs.is_none_or(|theirs| !can_read(theirs, ours)) {
            self.end_sync(connection, seconds(3), false);
        } else if turn.is_empty() || connection.turns >= 2 * MAX_TURNS {
            self.end_sync(connection, Duration::ZERO, true);
        } else {
            // TCP turns a loss into a wait.
            let resend =
                if self.rng.random_bool(self.network.loss) { Duration::from_millis(200) } else { Duration::ZERO };
            let arrival = self.now + self.delay() + resend;
            self.network.schedule(arrival, Event::Turn(to, connection, bytes));
        }
    }

    fn end_sync(&mut self, connection: Connection, after: Duration, succeeded: bool) {
        self.network.schedule(self.now + after, Event::SyncEnded(connection.dialler, connection, succeeded));
    }

    fn count_sync_bytes(&mut self, bytes: usize) {
        self.network.bytes += bytes;
        self.network.sync_bytes += bytes;
    }

    fn delay(&mut self) -> Duration {
        self.network.delay.mul_f64(self.rng.random_range(0.05..1.0))
    }
}

fn can_read(reader: &super::Node, writer: &super::Node) -> bool {
    reader.keys.open(&writer.keys.seal(wire::seal::Serial { run: 0, number: 0 }, &[])).is_ok()
}
