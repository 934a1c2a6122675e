//! How often a loop may read all Nodes.
//!
//! A rollout lasts longer with each node. So a loop that read all Nodes at a fixed interval would, over one rollout,
//! cost the square of their number. One that reads a fixed number of Nodes a second costs the same for each turn.

use std::time::Duration;

const NODES_A_SECOND: usize = 50;

/// The least time from one list of `count` Nodes to the next. A small cluster has none.
pub fn listing_pause(count: usize) -> Duration {
    Duration::from_secs((count / NODES_A_SECOND) as u64)
}
