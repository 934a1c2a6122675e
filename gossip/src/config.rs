use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::sync::mpsc;

use crate::{Key, Record, Trust};

/// A prefix, and where datagrams that begin with it go, whole and with their source.
pub type Foreign = (&'static [u8], mpsc::Sender<(SocketAddr, Vec<u8>)>);

/// Everything that [`Gossip::start`](crate::Gossip::start) needs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Nodes of different clusters cannot read each other, even under the same key.
    pub cluster: String,
    /// This node's name: unique in the cluster, and always published.
    pub name: String,
    /// Where to listen, on UDP and TCP. Port 0 picks a free one.
    pub bind: SocketAddr,
    /// Where peers reach this node. By default `bind`, or, if that is a wildcard, the address that routes to a seed.
    pub advertise: Option<SocketAddr>,
    /// The first key seals, and all of them open.
    pub keys: Vec<Key>,
    /// Whose records to believe.
    pub trust: Trust,
    /// Tried for as long as they are not members, so they also heal partitions.
    pub seeds: Vec<SocketAddr>,
    /// What to publish from the first moment, so that a restart withdraws nothing.
    pub records: Vec<Record>,
    /// Where peers and names are kept across restarts.
    pub state_dir: Option<PathBuf>,
    /// The file whose block is kept in step with the names.
    pub hosts_file: Option<PathBuf>,
    /// Names that keep their last addresses when no live node publishes them.
    pub sticky_names: Vec<String>,
    /// Lets another protocol share the UDP port. Its datagrams are unauthenticated, and lost if the channel is full.
    pub foreign: Option<Foreign>,
}

impl Config {
    /// A node with no seeds that writes no files.
    pub fn new(cluster: &str, name: &str, bind: SocketAddr, keys: Vec<Key>, trust: Trust) -> Self {
        Self {
            cluster: cluster.to_owned(),
            name: name.to_owned(),
            bind,
            advertise: None,
            keys,
            trust,
            seeds: Vec::new(),
            records: Vec::new(),
            state_dir: None,
            hosts_file: None,
            sticky_names: Vec::new(),
            foreign: None,
        }
    }
}
