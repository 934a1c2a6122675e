//! What nodes say to each other: datagrams over UDP, and sync messages over TCP.

use serde::{Deserialize, Serialize};

use super::card::{NodeId, Signed, Stamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datagram {
    pub from: NodeId,
    pub message: Message,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    Ping(u8),
    /// Answers a ping with the digest of the live cards, so that nodes which agree never sync.
    Ack(u8, #[serde(with = "postcard::fixint::be")] u32),
    /// One leg of an indirect probe, with the node at the far end.
    Relay(Leg, NodeId, u8),
    Rumors(Vec<Rumor>),
    /// "I take the owner of this card for dead; send a newer card if there is one."
    Challenge(Stamp),
}

/// The prober asks a helper, which pings the target, which acks to the helper, which forwards that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leg {
    Request,
    Ping,
    Ack,
    Forward,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rumor {
    Card(Signed),
    /// A card too large for a datagram: sync with the sender to get it.
    LargeCard(Stamp),
    Suspect(Stamp),
}

impl Rumor {
    pub fn node(&self) -> NodeId {
        match self {
            Self::Card(Signed { stamp, .. }) | Self::LargeCard(stamp) | Self::Suspect(stamp) => stamp.node,
        }
    }

    /// No less than its encoded size.
    pub fn size(&self) -> usize {
        match self {
            Self::Card(signed) => signed.size(),
            Self::LargeCard(_) | Self::Suspect(_) => 27,
        }
    }
}

/// One turn of a sync. The two sides take turns until one has nothing to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// The sender's own card; an observer has none.
    pub from: Option<Stamp>,
    pub ranges: Vec<(Range, Summary)>,
    pub wants: Vec<NodeId>,
    pub cards: Vec<Signed>,
    pub suspects: Vec<Stamp>,
}

impl Turn {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.wants.is_empty() && self.cards.is_empty() && self.suspects.is_empty()
    }
}

/// The sender's live cards in a range.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Summary {
    /// The digest of each sixteenth; zero for an empty one.
    Digests([[u8; 8]; 16]),
    Stamps(Vec<Stamp>),
}

/// The node ids whose first `depth` hexadecimal digits are `prefix`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub depth: u8,
    pub prefix: u64,
}

impl Range {
    pub const ALL: Self = Self { depth: 0, prefix: 0 };
    pub const MAX_DEPTH: u8 = 15;

    /// Its first and last id, unless it is malformed.
    pub fn bounds(self) -> Option<std::ops::RangeInclusive<NodeId>> {
        if self.depth > Self::MAX_DEPTH || self.prefix >> (4 * self.depth) != 0 {
            return None;
        }
        let first = self.prefix.unbounded_shl(64 - 4 * u32::from(self.depth));
        Some(NodeId(first)..=NodeId(first | u64::MAX >> (4 * self.depth)))
    }

    pub fn sixteenth(self, digit: usize) -> Self {
        Self { depth: self.depth.saturating_add(1), prefix: self.prefix << 4 | digit as u64 }
    }

    /// Which sixteenth holds `node`.
    pub fn digit(self, node: NodeId) -> usize {
        (node.0.unbounded_shl(4 * u32::from(self.depth)) >> 60) as usize
    }
}
