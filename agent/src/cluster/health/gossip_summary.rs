//! What a node's status and its report tell of gossip. Unlike the list of members, it does not grow with the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::node::Members;
use crate::platform::host::{Care, Root, Saved};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GossipSummary {
    /// How many members are in each state.
    pub peers: BTreeMap<String, usize>,
    /// What gossip finds wrong, such as a port on which no peer answers.
    pub problems: Vec<String>,
    /// Refused packets since gossip started.
    pub dropped: u64,
}

impl GossipSummary {
    /// Also beside the first release's daemon, which writes only the list of members.
    pub fn of(root: &Root) -> Option<Self> {
        Self::peek(root).or_else(|| {
            let Members { members, problems } = Members::peek(root)?;
            let mut summary = Self { problems, ..Self::default() };
            members.into_iter().for_each(|member| *summary.peers.entry(member.state).or_default() += 1);
            Some(summary)
        })
    }
}

impl Saved for GossipSummary {
    const PATH: &str = "/run/keelson/gossip.json";
    const MODE: u32 = 0o644;
    const CARE: Care = Care::Plain;
}
