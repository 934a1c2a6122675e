//! What must hold for any bytes from outside. docs/testing.md lists the targets.
//!
//! A target is a family of parsers, and an input's first byte chooses among them. The working folder is an empty one
//! of the fuzzer's own, and every server is the fuzzer's own, on loopback.

mod api;
mod config_drive;
mod fixture;
mod gossip;
mod hosts_file;
mod join;
mod mock;
mod openrc;
mod store;

use std::path::Path;

struct Parser {
    name: &'static str,
    /// Panics if a promise is broken. Returns whether keelson took the input.
    check: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
}

pub struct Target(&'static [Parser]);

impl Target {
    pub fn named(name: &str) -> Self {
        Self(match name {
            "gossip" => gossip::PARSERS,
            "join" => join::PARSERS,
            "api" => api::PARSERS,
            "openrc" => openrc::PARSERS,
            "config-drive" => config_drive::PARSERS,
            "hosts-file" => hosts_file::PARSERS,
            "store" => store::PARSERS,
            _ => panic!("there is no target {name}"),
        })
    }

    pub fn check(&self, input: &[u8]) {
        if let Some((choice, input)) = input.split_first() {
            (self.0[usize::from(*choice) % self.0.len()].check)(input);
        }
    }

    /// Each must be taken. Otherwise the search would stay at the first check, and find nothing.
    pub fn write_seeds(&self, corpus: &Path) {
        for (Parser { name, check, seeds }, choice) in self.0.iter().zip(0..) {
            let seeds = seeds();
            assert!(!seeds.is_empty(), "{name} has no seed");
            for (number, seed) in seeds.into_iter().enumerate() {
                assert!(check(&seed), "keelson refuses seed {number} of {name}");
                std::fs::write(corpus.join(format!("seed-{name}-{number}")), [vec![choice], seed].concat()).unwrap();
            }
        }
    }
}
