//! The two editors of /etc/hosts: gossip's, and the one for kOps' nodes.

use std::net::IpAddr;

use keelson_gossip::{Names, hosts};

use crate::Parser;
use crate::fixture::texts;

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "gossip",
        check: gossip,
        seeds: || texts(["127.0.0.1 localhost\n# BEGIN keelson\n10.0.0.1 n\n# END keelson\n10.0.0.2 n # x\n\0a.b"]),
    },
    Parser {
        name: "kops",
        check: kops,
        seeds: || texts(["127.0.0.1 localhost\r\n\n# in\n10.0.0.9\tapi old # x\nfd00::1\tzeta\n# out\n10.1.1.1 last"]),
    },
];

const MARKERS: [&str; 2] = ["# in", "# out"];

fn gossip(_input: &[u8]) -> bool {
    #[cfg(fuzzing)]
    keelson_gossip::fuzz::hosts_file(_input);
    true
}

fn kops(file: &[u8]) -> bool {
    let address = IpAddr::from([10, 0, 0, 1]);
    let names = Names::from([("api".to_owned(), vec![address])]);
    let edited = keelson::kops::edit_hosts(file, MARKERS, &names);

    assert_eq!(keelson::kops::edit_hosts(&edited, MARKERS, &names), edited, "a second pass changes it");
    assert_eq!(foreign_lines(&edited), foreign_lines(file));
    assert!(edited == file || hosts::addresses_of(&edited, "api").contains(&address));
    true
}

/// All but the blank ones, the markers, and those with a beginning as the nearest marker above and an end below.
fn foreign_lines(file: &[u8]) -> Vec<&[u8]> {
    let lines = Vec::from_iter(file.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty()));
    let marker = |line: &&[u8]| MARKERS.iter().position(|marker| marker.as_bytes() == *line);
    let runs = Vec::from_iter(lines.chunk_by(|a, b| marker(a).is_none() && marker(b).is_none()));
    let marker_at = |place: usize| marker(runs.get(place)?.first()?);
    let is_foreign = |place: &usize| {
        let around = (place.checked_sub(1).and_then(marker_at), marker_at(place + 1));
        marker_at(*place).is_none() && around != (Some(0), Some(1))
    };
    (0..runs.len()).filter(is_foreign).flat_map(|place| runs[place].iter().copied()).collect()
}
