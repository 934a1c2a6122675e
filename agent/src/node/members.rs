//! The daemon's view of gossip, kept where `keelson members` can read it.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::platform::host::{Care, Root, Saved};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub members: Vec<Member>,
    /// Only the first release's daemon fills it. Its commands cannot read the file without it.
    pub problems: Vec<String>,
}

impl Members {
    pub fn new(members: Vec<Member>) -> Self {
        Self { members, problems: Vec::new() }
    }

    /// Tells one writing of the file from another.
    pub fn stamp(root: &Root) -> Option<(u64, SystemTime)> {
        let file = std::fs::metadata(root.follow(Self::PATH)).ok()?;
        Some((file.ino(), file.modified().ok()?))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: IpAddr,
    pub role: String,
    pub state: String,
}

impl Member {
    pub fn is_live(&self) -> bool {
        matches!(self.state.as_str(), "alive" | "suspect")
    }
}

impl Saved for Members {
    const PATH: &str = "/run/keelson/members.json";
    const MODE: u32 = 0o644;
    const CARE: Care = Care::Plain;
}
