//! Counters, and what an operator should know.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::wire::Refusal;

/// Counters since the start, and the problems of this moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Datagrams sent.
    pub datagrams_sent: u64,
    /// Datagrams accepted.
    pub datagrams_received: u64,
    /// Exchanges over TCP that this node began and finished.
    pub syncs: u64,
    /// Times that this node had to object to being suspected.
    pub refutations: u64,
    /// Members that this node gave up on.
    pub deaths: u64,
    /// Times that the hosts file was changed.
    pub hosts_writes: u64,
    /// What was refused.
    pub dropped: Dropped,
    /// Empty when all is well.
    pub problems: Vec<Problem>,
}

/// Refused datagrams, connections and record sets, by reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Not this protocol, or not this version of it.
    pub garbage: u64,
    /// Past a size limit.
    pub oversized: u64,
    /// Sealed with a key that is not in the ring, or for another cluster.
    pub wrong_key: u64,
    /// Seen before.
    pub replayed: u64,
    /// Record sets with a bad signature, or with a name that is invalid or not their signer's to publish.
    pub forbidden: u64,
}

impl Dropped {
    /// All reasons together.
    pub fn total(&self) -> u64 {
        self.garbage + self.oversized + self.wrong_key + self.replayed + self.forbidden
    }

    pub(crate) fn count(&mut self, refusal: Refusal) {
        *match refusal {
            Refusal::Garbage => &mut self.garbage,
            Refusal::Oversized => &mut self.oversized,
            Refusal::WrongKey => &mut self.wrong_key,
            Refusal::Replayed => &mut self.replayed,
            Refusal::Forbidden => &mut self.forbidden,
        } += 1;
    }
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { garbage, oversized, wrong_key, replayed, forbidden } = self;
        write!(f, "{garbage} garbage, {oversized} oversized, {wrong_key} under another key or cluster, ")?;
        write!(f, "{replayed} replayed, {forbidden} forbidden")
    }
}

/// Something that needs an operator. It displays as the thing, the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "problem", rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of the message")]
pub enum Problem {
    /// There are peers to try, and none answers a datagram.
    NoUdpAnswer { port: u16 },
    /// Peers answer datagrams, but no connection to them succeeds.
    NoTcpAnswer { port: u16 },
    /// Another running node uses this node's name.
    NameInUse { name: String, by: SocketAddr },
    /// A line outside the block gives one of our names another address.
    DefinedOutside { name: String, address: IpAddr },
    /// The hosts file or the saved state cannot be written.
    File { message: String },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoUdpAnswer { port } => write!(
                f,
                "no peer answers on UDP port {port}; allow UDP and TCP {port} between the nodes, \
                 and check that a peer runs with the same gossip key"
            ),
            Self::NoTcpAnswer { port } => {
                write!(f, "no peer answers on TCP port {port}, though UDP works; allow TCP {port} between the nodes")
            }
            Self::NameInUse { name, by } => {
                write!(f, "the node at {by} also calls itself {name}; stop or rename one of the two")
            }
            Self::DefinedOutside { name, address } => write!(
                f,
                "{name} is also defined outside keelson's block of the hosts file, as {address}, \
                 and that line may win; remove it"
            ),
            Self::File { message } => f.write_str(message),
        }
    }
}
