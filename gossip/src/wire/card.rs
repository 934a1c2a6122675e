//! A card is all that one node says of itself: its address and its records, under a version and a signature.
//! Only its owner can write one; everybody else passes the bytes on unchanged.

use std::net::SocketAddr;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Blob, Refusal, decode, encode};
use crate::{Certificate, NodeKey, PublicKey, Record, Trust, name};

pub const MAX_RECORDS: usize = 1024;
/// Room for the most records with the longest names.
const MAX_CARD: usize = 300 << 10;

/// The start of the SHA-256 of a node's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(#[serde(with = "postcard::fixint::be")] pub u64);

impl NodeId {
    pub fn of(name: &str) -> Self {
        Self(digest(&SHA256, name.as_bytes()).as_ref().iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte)))
    }
}

/// Orders the cards of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub count: u64,
    /// Random at each start of the process, so that a rebuilt node never repeats a version.
    #[serde(with = "postcard::fixint::be")]
    pub run: u64,
}

/// Names one card.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub node: NodeId,
    pub version: Version,
}

impl Stamp {
    /// The XOR of these over a set of cards stands for the set. The mixer is SplitMix64's.
    pub fn hash(&self) -> u64 {
        [self.node.0, self.version.count, self.version.run].into_iter().fold(0, |hash: u64, word| {
            let x = (hash ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ (x >> 31)
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub name: String,
    pub version: Version,
    pub address: SocketAddr,
    /// The tombstone of a node that said goodbye.
    pub left: bool,
    pub records: Vec<Record>,
    pub certificate: Option<Certificate>,
}

/// A card as it travels. The stamp lets a node skip what it already has without checking a signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    pub stamp: Stamp,
    pub body: Blob,
    pub signature: Blob,
}

impl Signed {
    pub fn size(&self) -> usize {
        const STAMP_AND_LENGTHS: usize = 32;
        STAMP_AND_LENGTHS + self.body.len() + self.signature.len()
    }
}

/// A card that this node wrote or has verified.
#[derive(Debug)]
pub struct Card {
    pub body: Body,
    pub signed: Signed,
}

impl Card {
    pub fn sign(cluster: &str, body: Body, key: Option<&NodeKey>) -> Self {
        let bytes = encode(&body);
        let signature = key.map(|key| key.sign(&signed_part(cluster, &bytes))).unwrap_or_default();
        let stamp = Stamp { node: NodeId::of(&body.name), version: body.version };
        Self { body, signed: Signed { stamp, body: bytes.as_slice().into(), signature } }
    }

    pub fn stamp(&self) -> Stamp {
        self.signed.stamp
    }

    pub fn role(&self) -> &str {
        self.body.certificate.as_ref().map_or("member", |certificate| &certificate.subject().role)
    }
}

/// A trait so that the simulator's nodes can share one verified copy of each card.
pub trait Verify: Send + Sync {
    fn verify(&self, signed: &Signed) -> Result<Arc<Card>, Refusal>;
}

pub struct Verifier {
    cluster: String,
    /// `None` under a shared key.
    authorities: Option<Vec<PublicKey>>,
}

impl Verifier {
    pub fn new(cluster: &str, trust: &Trust) -> Self {
        let authorities = match trust {
            Trust::SharedKey => None,
            Trust::Certified { authorities, .. } | Trust::Observer { authorities } => Some(authorities.clone()),
        };
        Self { cluster: cluster.to_owned(), authorities }
    }

    fn is_authorised(&self, body: &Body, signed: &Signed) -> bool {
        match (&self.authorities, &body.certificate) {
            (None, None) => true,
            (Some(authorities), Some(certificate)) => {
                let subject = certificate.subject();
                subject.name.eq_ignore_ascii_case(&body.name)
                    && body.records.iter().all(|record| subject.permits(&record.name))
                    && certificate.is_from(authorities)
                    && certificate.key().has_signed(&signed_part(&self.cluster, &signed.body), &signed.signature)
            }
            _ => false,
        }
    }
}

impl Verify for Verifier {
    fn verify(&self, signed: &Signed) -> Result<Arc<Card>, Refusal> {
        if signed.size() > MAX_CARD {
            return Err(Refusal::Oversized);
        }
        let body: Body = decode(&signed.body)?;
        if body.records.len() > MAX_RECORDS {
            return Err(Refusal::Oversized);
        }
        let is_sound = signed.stamp == Stamp { node: NodeId::of(&body.name), version: body.version }
            && name::is_valid(&body.name)
            && body.records.iter().all(|record| name::is_valid(&record.name));
        if !is_sound || !self.is_authorised(&body, signed) {
            return Err(Refusal::Forbidden);
        }
        Ok(Arc::new(Card { body, signed: signed.clone() }))
    }
}

fn signed_part(cluster: &str, body: &[u8]) -> Vec<u8> {
    [b"keelson-gossip card\0".as_slice(), &encode(&cluster), body].concat()
}
