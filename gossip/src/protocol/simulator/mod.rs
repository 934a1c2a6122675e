//! A cluster of real [`Node`]s on an imaginary network, in imaginary time. One seed decides everything.
//!
//! `GOSSIP_SEED=n` replays one seed, and `GOSSIP_SEEDS=n` runs each scenario under that many.

mod faults;
mod lifecycle;
mod network;
mod scale;
mod trust;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::{RngExt, SeedableRng};

use self::network::{Event, Network};
use super::{Memory, Node, Retention, Rng, Start};
use crate::wire::card::{Card, Signed, Verifier, Verify};
use crate::wire::{Blob, Refusal};
use crate::{Authority, Config, Key, NodeKey, Record, Subject, Trust};

const API: &str = "api.internal.sim";
const AUTHORITY: Authority = Authority([1; 32]);
const KEY: Key = Key([2; 32]);
/// The first nodes are masters, and everybody's seeds.
const MASTERS: usize = 3;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn address(index: usize) -> SocketAddr {
    SocketAddr::new(Ipv4Addr::from(0x0a00_0001 + index as u32).into(), 7470)
}

fn for_seeds(usual: u64, scenario: impl Fn(&mut Sim)) {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().expect(name));
    let seeds = number("GOSSIP_SEED").map_or(0..number("GOSSIP_SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    seeds.for_each(|seed| scenario(&mut Sim::new(seed)));
}

struct Host {
    config: Config,
    node: Option<Node>,
    disk: Memory,
    /// Counts starts, so that a sync of an earlier run does not end in this one.
    run: u32,
    /// What its clock reads ahead of true time.
    clock_offset: Duration,
    paused_until: Duration,
    next_tick: Duration,
}

struct Sim {
    seed: u64,
    rng: Rng,
    now: Duration,
    hosts: Vec<Host>,
    network: Network,
    retention: Retention,
    verifiers: HashMap<String, Arc<dyn Verify>>,
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed at {:.3?} of simulated time; replay with GOSSIP_SEED={}", self.now, self.seed);
        }
    }
}

impl Sim {
    fn new(seed: u64) -> Self {
        let (rng, network, retention) = (Rng::seed_from_u64(seed), Network::default(), Retention::default());
        Self { seed, rng, now: Duration::ZERO, hosts: Vec::new(), network, retention, verifiers: HashMap::new() }
    }

    /// For the next host: a master's if it is named like one, else a worker's.
    fn config(&mut self, name: &str) -> Config {
        let (bind, is_master) = (address(self.hosts.len()), name.starts_with("master"));
        let key = NodeKey(self.rng.random());
        let subject = Subject {
            name: name.to_owned(),
            role: if is_master { "control-plane" } else { "worker" }.to_owned(),
            may_publish: if is_master { vec!["*.internal.sim".to_owned()] } else { Vec::new() },
            generation: self.now.as_secs(),
        };
        let certificate = AUTHORITY.certify(&key.public(), subject);
        let trust = Trust::Certified { authorities: vec![AUTHORITY.public()], key, certificate };
        let mut config = Config::new("sim", name, bind, vec![KEY], trust);
        config.seeds = (0..MASTERS).map(address).collect();
        config.sticky_names = vec![API.to_owned()];
        config.records.extend(is_master.then(|| Record::new(API, bind.ip())));
        config
    }

    fn add_with(&mut self, config: Config) -> usize {
        let (clock_offset, zero) = (seconds(1 << 30), Duration::ZERO);
        let disk = Memory::default();
        self.hosts.push(Host { config, node: None, disk, run: 0, clock_offset, paused_until: zero, next_tick: zero });
        self.start(self.hosts.len() - 1);
        self.hosts.len() - 1
    }

    fn add(&mut self, count: usize) -> Range<usize> {
        let added = self.hosts.len()..self.hosts.len() + count;
        for index in added.clone() {
            let config = self.config(&format!("{}-{index}", if index < MASTERS { "master" } else { "worker" }));
            self.add_with(config);
        }
        added
    }

    fn form(&mut self, count: usize) {
        self.add(count);
        self.converge(seconds(20));
        self.run(seconds(1));
    }

    fn start(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Config { cluster, trust, bind, .. } = &host.config;
        let shared = || Arc::new(SharedCards(Verifier::new(cluster, trust), Mutex::default())) as Arc<dyn Verify>;
        let verifier = self.verifiers.entry(cluster.clone()).or_insert_with(shared).clone();
        let (seed, memory, retention) = (self.rng.random(), host.disk.clone(), self.retention);
        host.node = Some(Node::new(&host.config, Start { address: *bind, seed, memory, verifier, retention }).unwrap());
        host.run += 1;
        self.network.listeners.insert(*bind, index);
        self.drive(index);
    }

    /// A crash. The disk holds what the node knew.
    fn kill(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if let Some(mut node) = host.node.take() {
            node.view();
            host.disk = node.memory();
        }
    }

    fn pause(&mut self, index: usize, time: Duration) {
        self.hosts[index].paused_until = self.now + time;
    }

    fn node(&mut self, index: usize) -> &mut Node {
        self.hosts[index].node.as_mut().unwrap()
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Node)) {
        change(self.node(index));
        self.network.schedule(self.now, Event::Wake(index));
    }

    fn running(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|index| self.hosts[*index].node.is_some()).collect()
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.hosts.iter().filter_map(|host| host.node.as_ref())
    }

    fn resolves(&mut self, index: usize, name: &str) -> Vec<IpAddr> {
        self.node(index).view().names.remove(name).unwrap_or_default()
    }

    fn deaths(&self) -> u64 {
        self.nodes().map(|node| node.stats.deaths).sum()
    }

    /// Whether each running node holds exactly the current cards of the running nodes.
    fn agrees(&self) -> bool {
        let stamps: Vec<_> = self.nodes().filter_map(|node| node.own.stamp()).collect();
        let digest = stamps.iter().fold(0, |digest, stamp| digest ^ stamp.hash() as u32);
        self.nodes().all(|node| node.table.live() == stamps.len() && node.table.digest() == digest)
    }

    #[track_caller]
    fn converge(&mut self, limit: Duration) -> Duration {
        self.run_until(limit, |sim| sim.agrees())
    }

    #[track_caller]
    fn run_until(&mut self, limit: Duration, mut holds: impl FnMut(&mut Self) -> bool) -> Duration {
        let began = self.now;
        while !holds(self) {
            assert!(self.now - began < limit, "not reached in {limit:?}");
            self.run(Duration::from_millis(10));
        }
        self.now - began
    }

    /// Runs, and calls `check` every 50 ms.
    fn run_checking(&mut self, time: Duration, mut check: impl FnMut(&mut Self)) {
        let end = self.now + time;
        while self.now < end {
            self.run(Duration::from_millis(50));
            check(self);
        }
    }
}

/// Verifies each card once for the whole cluster, and keeps one copy of it.
struct SharedCards(Verifier, Mutex<HashMap<Blob, Arc<Card>>>);

impl Verify for SharedCards {
    fn verify(&self, signed: &Signed) -> Result<Arc<Card>, Refusal> {
        let mut known = self.1.lock().unwrap();
        if let Some(card) = known.get(&signed.signature).filter(|card| card.signed == *signed) {
            return Ok(card.clone());
        }
        let card = self.0.verify(signed)?;
        known.insert(signed.signature.clone(), card.clone());
        Ok(card)
    }
}
