//! Datagrams, turns of a sync, cards and the saved state. The checks need the crate's insides, so they are in it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Parser, fixture};

pub const PARSERS: &[Parser] = &[Parser { name: "wire", check: wire, seeds }];

fn wire(_input: &[u8]) -> bool {
    #[cfg(fuzzing)]
    keelson_gossip::fuzz::wire(_input);
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let golden = include_str!("../../gossip/src/wire/golden.txt").lines().map(|line| BASE64_STANDARD.decode(line));
    let saved = ["master", "worker"].map(|node| {
        let file = fixture::read(&format!("{node}/var/lib/keelson/gossip/gossip.state"));
        file.strip_prefix(b"keelson-gossip state 1\n").unwrap().to_vec()
    });
    golden.map(Result::unwrap).chain(saved).collect()
}
