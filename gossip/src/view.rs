//! What a node knows at one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

/// Each name with its addresses, in order.
pub type Names = BTreeMap<String, Vec<IpAddr>>;

/// The members and the names that they publish.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct View {
    /// By name, with this node and those that went in the last hour.
    pub members: Vec<Member>,
    /// What the hosts file lists.
    pub names: Names,
}

/// One node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its gossip address.
    pub address: SocketAddr,
    /// From its certificate; `member` under a shared key.
    pub role: String,
    /// What this node holds of it.
    pub state: State,
}

/// What one node holds of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It answers.
    Alive,
    /// It missed a probe. Its names stay while it has time to object.
    Suspect,
    /// Known from before a restart, and not heard of since. Its names stay for now.
    Remembered,
    /// It stopped answering.
    Dead,
    /// It said goodbye.
    Left,
}

impl State {
    /// The state in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Suspect => "suspect",
            Self::Remembered => "remembered",
            Self::Dead => "dead",
            Self::Left => "left",
        }
    }

    /// Alive or suspect.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Alive | Self::Suspect)
    }

    /// Dead or left: its names are withdrawn.
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Dead | Self::Left)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
