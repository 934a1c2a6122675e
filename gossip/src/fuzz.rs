//! What must hold for any input. The property tests below and the targets in keelson's fuzz/ both run these.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::{Memory, Node, Output, Retention, Start};
use crate::wire::card::{Body, Card, NodeId, Verifier, Verify, Version};
use crate::wire::message::{Datagram, Turn};
use crate::wire::seal::Serial;
use crate::wire::{self, MAX_DATAGRAM, MAX_FRAME};
use crate::{Authority, Certificate, Config, Key, Names, NodeKey, Subject, Trust, hosts, name};

/// Gives `input` to a node in every role that bytes from outside can have, sealed as a holder of the key would.
pub fn wire(input: &[u8]) {
    let [here, there] = [1, 2].map(|host| SocketAddr::from(([10, 0, 0, host], 7470)));
    let config = Config::new("fuzz", "a", here, vec![Key([0; 32])], Trust::SharedKey);
    let verifier = Arc::new(Verifier::new("fuzz", &config.trust));
    let memory: Memory = wire::decode(input).unwrap_or_default();
    let start = Start { address: here, seed: [1; 32], memory, verifier, retention: Retention::default() };
    let mut node = Node::new(&config, start).unwrap();

    let version = Version { count: 1, run: 0 };
    let peer = Body { name: "b".into(), version, address: there, left: false, records: vec![], certificate: None };
    let cards = [Ok(peer), wire::decode(input)].into_iter().flatten().map(|body| Card::sign("fuzz", body, None).signed);
    node.take_turn(Duration::ZERO, Turn { cards: cards.collect(), ..Turn::default() });

    node.receive(Duration::ZERO, there, input);
    let from_peer = [&wire::encode(&NodeId::of("b")), input].concat();
    for (plain, number) in [input, &from_peer].into_iter().zip(1..) {
        node.receive(Duration::ZERO, there, &node.keys().seal(Serial { run: 0, number }, plain));
    }
    if let Ok(datagram) = wire::decode::<Datagram>(input) {
        assert_eq!(wire::decode(&wire::encode(&datagram)), Ok(datagram));
    }
    if let Ok(turn) = wire::decode::<Turn>(input) {
        assert_eq!(wire::decode(&wire::encode(&turn)).as_ref(), Ok(&turn));
        assert!(wire::encode(&node.take_turn(Duration::ZERO, turn)).len() <= MAX_FRAME);
    }
    if let Ok(certificate) = wire::decode::<Certificate>(input) {
        assert!(!certificate.is_from(&[]));
    }
    if let Ok(body) = wire::decode(input) {
        certified_card(body);
    }

    let mut reading = Duration::ZERO;
    for _ in 0..8 {
        node.tick(reading);
        reading += node.timeout();
    }
    assert!(node.view().names.keys().all(|name| name::is_valid(name)));
    for output in node.take_outputs() {
        assert!(!matches!(output, Output::Datagram(_, bytes) if bytes.len() > MAX_DATAGRAM));
    }
}

/// A node that signs what it likes publishes only the names that its certificate allows.
fn certified_card(body: Body) {
    let (authority, key) = (Authority([4; 32]), NodeKey([5; 32]));
    let verifier = Verifier::new("fuzz", &Trust::Observer { authorities: vec![authority.public()] });
    let is_believed = |body| verifier.verify(&Card::sign("fuzz", body, Some(&key)).signed).is_ok();
    assert!(!is_believed(body.clone()), "it has made its own certificate");

    let subject = Subject { name: "m".into(), role: "master".into(), may_publish: vec!["*.c".into()], generation: 1 };
    if is_believed(Body { certificate: Some(authority.certify(&key.public(), subject)), ..body.clone() }) {
        assert!(body.name == "m" && body.records.iter().all(|it| it.name == "m" || it.name.ends_with(".c")));
    }
}

/// Takes `input` as a hosts file, and what follows its last zero byte as a name to publish.
pub fn hosts_file(input: &[u8]) {
    let name = String::from_utf8_lossy(input.rsplit(|byte| *byte == 0).next().unwrap_or_default()).into_owned();
    let address = [10, 0, 0, 1].into();
    let names = Names::from([(name, vec![address]), ("n".to_owned(), vec![address])]);
    let edited = hosts::edit(input, Some(&names));
    assert_eq!(hosts::edit(&edited, Some(&names)), edited, "a second pass changes it");
    assert_eq!(hosts::conflicts(&edited, &names), hosts::conflicts(input, &names));
    let valid: Names = names.into_iter().filter(|(name, _)| name::is_valid(name)).collect();
    assert_eq!(hosts::listed(&edited), valid);

    let after = lines(&edited);
    let markers: Vec<usize> = (0..after.len()).filter(|index| marker(after[*index]).is_some()).collect();
    let [begin, end] = markers[..] else { panic!("there are {} markers", markers.len()) };
    assert_eq!((marker(after[begin]), marker(after[end])), (Some(true), Some(false)));
    for line in &after[begin + 1..end] {
        let name = line.strip_prefix(b"10.0.0.1 ").unwrap();
        assert!(name.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'#'));
    }

    // A line is ours only if the nearest marker above it begins a block and the nearest below ends one.
    let before = lines(input);
    let is_theirs = |index: &usize| {
        let above = before[..*index].iter().rev().find_map(|line| marker(line));
        let below = before[*index..].iter().find_map(|line| marker(line));
        marker(before[*index]).is_none() && (above, below) != (Some(true), Some(false))
    };
    let theirs: Vec<&[u8]> = (0..before.len()).filter(is_theirs).map(|index| before[index]).collect();
    assert_eq!([&after[..begin], &after[end + 1..]].concat(), theirs);
}

fn lines(file: &[u8]) -> Vec<&[u8]> {
    file.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect()
}

/// True for the marker that begins a block, false for the one that ends it.
fn marker(line: &[u8]) -> Option<bool> {
    match line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii().to_ascii_lowercase().as_slice() {
        b"# begin keelson" => Some(true),
        b"# end keelson" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    const PIECES: [&[u8]; 12] = [
        b"# BEGIN keelson\n",
        b"# END keelson\n",
        b"# BEGIN keelson",
        b"# END keelson",
        b"127.0.0.1 localhost\n",
        b"10.0.0.2 n",
        b"\n",
        b"\r\n",
        b" ",
        b"\0",
        b"\xef\xbb\xbf",
        b"\xff",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_damaged_message_harms_a_node(
            mut message in select(crate::wire::golden::messages()),
            damage in vec((any::<Index>(), any::<u8>()), 0..4),
            cut in proptest::option::weighted(0.2, any::<Index>()),
        ) {
            for (place, byte) in damage {
                *place.get_mut(&mut message) = byte;
            }
            message.truncate(cut.map_or(usize::MAX, |cut| cut.index(message.len())));
            super::wire(&message);
        }

        #[test]
        fn no_noise_harms_a_node(noise in vec(prop_oneof![0..4u8, any::<u8>()], 0..200)) {
            super::wire(&noise);
        }

        #[test]
        fn any_hosts_file_gets_one_block_and_keeps_its_other_lines(pieces in vec(select(&PIECES[..]), 0..16)) {
            super::hosts_file(&pieces.concat());
        }
    }
}
