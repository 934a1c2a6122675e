//! How often a loop may go through all nodes.
//!
//! A rollout lasts longer with each node. So a loop that read all Nodes at a fixed interval would, over one rollout,
//! cost the square of their number. One that reads a fixed number of Nodes a second costs the same for each turn.

use std::time::Duration;

const NODES_A_SECOND: usize = 50;
const LONGEST_BURST: Duration = Duration::from_secs(4);

/// The least time from one list of `count` Nodes to the next. A small cluster has none.
pub fn listing_pause(count: usize) -> Duration {
    Duration::from_secs((count / NODES_A_SECOND) as u64)
}

/// How long changes wait for each other, before one pass takes them all in. A small cluster has `least`.
pub fn burst_pause(least: Duration, count: usize) -> Duration {
    least.mul_f64(1.0 + (count / NODES_A_SECOND) as f64).min(LONGEST_BURST)
}
