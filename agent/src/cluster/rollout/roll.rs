//! The conductor's copy of the Nodes, so that a worker's turn costs the same in a cluster of any size.
//!
//! Each round reads the masters, and every Node that has a turn or still bears the notes of one. Those are all the
//! Nodes that the conductor drains or gives an order, so a turn sees its own writes. The other workers are read
//! with the whole list, at the pace of `nodes::listing_pause`. An old copy of one can at worst get it a turn, and a
//! turn changes nothing before the next round, which reads that Node. Any other decision needs a whole list.

use std::collections::BTreeMap;

use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use tokio::time::Instant;

use super::board::Board;
use super::messages::{Note, Order};
use crate::base::Result;
use crate::cluster::nodes::{self, NotedNode};
use crate::platform::kube::Kube;

const AT_ONCE: usize = 16;
/// With more, one list is cheaper.
const MOST_READ_SINGLY: usize = 64;

#[derive(Default)]
pub(super) struct Roll {
    /// By name, as the API lists them.
    pub nodes: Vec<NotedNode>,
    listed: Option<Instant>,
    /// The Nodes that were read last, unless all were.
    read: Option<Vec<String>>,
}

impl Roll {
    /// `board` is `None` if this round must see every Node as it is now.
    pub async fn refresh(&mut self, kube: &Kube, board: Option<&Board>) -> Result<()> {
        let is_recent = self.listed.is_some_and(|when| when.elapsed() < nodes::listing_pause(self.nodes.len()));
        self.read = board.filter(|_| is_recent).and_then(|board| self.concerned(board));
        let Some(names) = &self.read else {
            self.listed = None;
            self.nodes = NotedNode::all(kube).await?;
            self.listed = Some(Instant::now());
            return Ok(());
        };
        let reading = Vec::from_iter(names.iter().map(|name| NotedNode::get(kube, name)));
        let found: Vec<_> = stream::iter(reading).buffered(AT_ONCE).try_collect().await?;
        let mut found = BTreeMap::from_iter(names.iter().zip(found));
        self.nodes.retain_mut(|node| found.remove(&node.name).is_none_or(|now| now.map(|now| *node = now).is_some()));
        Ok(())
    }

    /// The Nodes that a round on this board must read. `None` for all.
    fn concerned(&self, board: &Board) -> Option<Vec<String>> {
        let has_turn = |node: &NotedNode| board.turns.contains_key(&node.name);
        let is_concerned = |node: &&NotedNode| {
            node.is_master || has_turn(node) || node.notes.contains_key(Order::KEY) || nodes::is_draining(node)
        };
        let concerned = Vec::from_iter(self.nodes.iter().filter(is_concerned));
        // Another conductor may have given a turn to a Node that is not in the copy.
        let are_workers_turns =
            concerned.iter().filter(|it| !it.is_master && has_turn(it)).count() == board.turns.len();
        (board.is_busy() && are_workers_turns && concerned.len() <= MOST_READ_SINGLY)
            .then(|| concerned.into_iter().map(|node| node.name.clone()).collect())
    }

    /// Those that this round has read.
    pub fn fresh(&self) -> impl Iterator<Item = &NotedNode> {
        self.nodes.iter().filter(|node| self.read.as_ref().is_none_or(|read| read.contains(&node.name)))
    }

    /// Whether what this round has read is enough to go from one board to the next. If not, the next round reads all.
    pub fn confirms(&mut self, before: Option<&Board>, after: &Board) -> bool {
        let is_routine = |before: &Board| {
            let states = |board: &Board| (board.state, board.jobs.state, board.is_busy());
            states(before) == states(after)
                && (&before.on_nodes, &before.settled) == (&after.on_nodes, &after.settled)
                && (&before.failure, &before.jobs.failure) == (&after.failure, &after.jobs.failure)
                && self.concerned(after).is_some()
        };
        let is_enough = self.read.is_none() || before.is_some_and(is_routine);
        self.listed.take_if(|_| !is_enough);
        is_enough
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::Digest;
    use crate::cluster::rollout::State;

    pub fn board(turns: &[&str]) -> Board {
        let pointer = json!({
            "cluster": "", "clusterId": "", "published": "", "signer": "", "signature": "",
            "sequence": 2, "revision": Digest::of(""),
        });
        let turn = json!({"turn": "2.0", "pointer": pointer, "mayBegin": false, "isDraining": false});
        let turn = |name: &&str| (name.to_string(), serde_json::from_value(turn.clone()).unwrap());
        let (turns, target) = (turns.iter().map(turn).collect(), serde_json::from_value(pointer.clone()).unwrap());
        Board { turns, state: State::Rolling, ..Board::new(target) }
    }

    /// A master and 500 workers, of which w1 still bears an order. The last round has read only some.
    pub fn roll() -> Roll {
        let node = |name: String| NotedNode { is_master: name == "m", name, ..NotedNode::default() };
        let mut nodes = Vec::from_iter(["m".into()].into_iter().chain((0..500).map(|at| format!("w{at}"))).map(node));
        nodes[2].notes.insert(Order::KEY.into(), String::new());
        Roll { nodes, listed: Some(Instant::now()), read: Some(Vec::new()) }
    }

    #[test]
    fn a_workers_turn_reads_a_few_nodes_and_any_other_round_reads_all() {
        assert_eq!(roll().concerned(&board(&["w2"])).unwrap(), ["m", "w1", "w2"]);
        for board in [board(&["m"]), board(&["unknown"]), Board { state: State::Done, ..board(&[]) }] {
            assert_eq!(roll().concerned(&board), None, "{board:?}");
        }
    }

    #[test]
    fn an_old_copy_gives_a_worker_its_turn_and_decides_nothing_else() {
        let before = board(&[]);
        assert!(roll().confirms(Some(&before), &board(&["w2"])));
        let on_nodes = Some(before.target.clone());
        for after in [board(&["m"]), Board { state: State::Done, ..board(&[]) }, Board { on_nodes, ..board(&[]) }] {
            let mut old = roll();
            assert!(!old.confirms(Some(&before), &after) && old.listed.is_none(), "{after:?}");
            assert!(Roll { read: None, ..roll() }.confirms(Some(&before), &after));
        }
    }
}
