//! Holds version 1 of the formats. If this test fails, released nodes can no longer read the new code:
//! change the code, never golden.txt.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::card::{Body, Card, NodeId, Version};
use super::encode;
use super::message::{Datagram, Leg, Message, Range, Rumor, Summary, Turn};
use super::seal::{KeyRing, Serial};
use crate::protocol::Memory;
use crate::{Authority, Key, NodeKey, Record, Subject};

fn card() -> Card {
    let key = NodeKey([1; 32]);
    let subject = Subject { name: "m".into(), role: "master".into(), may_publish: vec!["*.c".into()], generation: 7 };
    let body = Body {
        name: "m".into(),
        version: Version { count: 300, run: 5 },
        address: "10.0.0.1:7470".parse().unwrap(),
        left: false,
        records: vec![Record { name: "api.c".into(), address: "2001:db8::1".parse().unwrap(), claim: Some(2) }],
        certificate: Some(Authority([2; 32]).certify(&key.public(), subject)),
    };
    Card::sign("c", body, Some(&key))
}

/// One of everything that a node decodes.
pub fn messages() -> Vec<Vec<u8>> {
    let Card { body, signed } = card();
    let (stamp, node) = (signed.stamp, NodeId::of("b"));
    let rumors = Message::Rumors(vec![Rumor::Card(signed.clone()), Rumor::LargeCard(stamp), Rumor::Suspect(stamp)]);
    let relays = [Leg::Request, Leg::Ping, Leg::Ack, Leg::Forward].map(|leg| Message::Relay(leg, stamp.node, 9));
    let datagrams =
        [Message::Ping(9), Message::Ack(9, 77), Message::Challenge(stamp), rumors].into_iter().chain(relays);
    let digests = Summary::Digests([stamp.hash().to_be_bytes(); 16]);
    let ranges = vec![(Range::ALL, digests), (Range::ALL.sixteenth(3), Summary::Stamps(vec![stamp]))];
    let turn =
        Turn { from: Some(stamp), ranges, wants: vec![node], cards: vec![signed.clone()], suspects: vec![stamp] };
    let sticky = [("api.c".to_owned(), vec![body.address.ip()])].into();
    let memory = Memory { count: 4, cards: vec![signed], addresses: vec![body.address], sticky };
    let others = [encode(&turn), encode(&memory), encode(&Body { certificate: None, ..body })];
    datagrams.map(|message| encode(&Datagram { from: node, message })).chain(others).collect()
}

#[test]
fn the_formats_have_not_changed() {
    let keys = KeyRing::new("c", &[Key([3; 32])]).unwrap();
    let sealed = [keys.seal(Serial { run: 5, number: 6 }, b"x"), keys.stream(&[4; 16], &[5; 16], true).seal(b"x")];
    let lines: String = messages().into_iter().chain(sealed).map(|bytes| STANDARD.encode(bytes) + "\n").collect();
    assert!(lines == include_str!("golden.txt"), "the code now writes:\n{lines}");
}

#[test]
fn fields_that_a_later_release_appends_are_ignored() {
    let ping = Datagram { from: NodeId(1), message: Message::Ping(2) };
    assert_eq!(super::decode(&[encode(&ping), vec![1, 2, 3]].concat()), Ok(ping));
}
