//! Which nodes a gate asks, so that a worker's turn costs the same in a cluster of any size.
//!
//! A gate always asks the masters, the nodes of the present and the last few turns, and those that it has found unwell.
//! So it sees at once what a turn has harmed, and opens only once that has passed. It asks all nodes when a rollout
//! begins, when an operator gives a command, and else at a fixed number of nodes a second.

use std::collections::{BTreeSet, VecDeque};

use tokio::time::Instant;

use super::board::Board;
use super::findings::Findings;
use crate::cluster::nodes::{NotedNode, listing_pause};

/// A question to an agent costs about five times as much as a Node in a list.
const LISTS_PER_SURVEY: u32 = 5;
const LAST_TURNS: usize = 8;
/// With more, all are asked.
const MOST: usize = 64;

#[derive(Default)]
pub(super) struct Scope {
    asked_all: Option<Instant>,
    /// The latest last.
    turns: VecDeque<String>,
    unwell: BTreeSet<String>,
}

impl Scope {
    /// The nodes of the survey that begins now. `None` for all, and always so without a `board` that goes on as it was.
    pub fn next(&mut self, board: Option<&Board>, nodes: &[NotedNode]) -> Option<BTreeSet<String>> {
        let is_recent =
            self.asked_all.is_some_and(|when| when.elapsed() < listing_pause(nodes.len()) * LISTS_PER_SURVEY);
        let only = board.filter(|board| is_recent && board.gate.sound_before.is_some()).map(|board| {
            let is_asked = |node: &&NotedNode| {
                let has_worsened = self.unwell.contains(&node.name) && board.gate.is_sound(&node.name, node.created);
                node.is_master
                    || has_worsened
                    || board.turns.contains_key(&node.name)
                    || self.turns.contains(&node.name)
            };
            BTreeSet::from_iter(nodes.iter().filter(is_asked).map(|node| node.name.clone()))
        });
        let only = only.filter(|only| only.len() <= MOST);
        if only.is_none() {
            self.asked_all = Some(Instant::now());
        }
        only
    }

    /// A node stays suspect until it is found well, also through a survey that cannot tell.
    pub fn found(&mut self, findings: &Findings) {
        findings.well.iter().for_each(|subject| _ = self.unwell.remove(subject));
        self.unwell.extend(findings.unwell.iter().map(|finding| finding.subject.clone()));
    }

    pub fn follow(&mut self, board: &Board) {
        if !board.is_busy() {
            *self = Self::default();
        }
        // Turns that end together are all kept until the next are given, however many they are.
        if board.turns.keys().any(|name| !self.turns.contains(name)) {
            self.turns.retain(|name| !board.turns.contains_key(name));
            self.turns.drain(..self.turns.len().saturating_sub(LAST_TURNS));
            self.turns.extend(board.turns.keys().cloned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::rollout::findings::Finding;
    use crate::cluster::rollout::roll::tests::{board, roll};

    #[test]
    fn between_surveys_of_all_a_gate_asks_the_masters_the_last_turns_and_the_unwell() {
        let (mut scope, nodes, mut idle) = (Scope::default(), roll().nodes, board(&[]));
        (idle.gate.sound_before, idle.gate.sound) = (Some(0), ["w99".to_owned()].into());
        assert_eq!(scope.next(Some(&idle), &nodes), None);

        let unwell = ["w98", "w99"].map(|name| Finding { subject: name.into(), cause: String::new(), is_named: false });
        scope.found(&Findings { well: Vec::new(), unwell: unwell.into() });
        (10..30).for_each(|at| scope.follow(&board(&[&format!("w{at}")])));
        scope.follow(&idle);
        let expected = ["m".into(), "w99".into()].into_iter().chain((21..30).map(|at| format!("w{at}")));
        assert_eq!(scope.next(Some(&idle), &nodes), Some(expected.collect()));

        scope.found(&Findings { well: vec!["w99".into()], unwell: Vec::new() });
        assert!(!scope.next(Some(&idle), &nodes).unwrap().contains("w99"));
        assert_eq!(scope.next(None, &nodes), None, "an operator's command");
        assert_eq!(scope.next(Some(&board(&[])), &nodes), None, "a new rollout");
        assert_eq!(scope.next(Some(&idle), &nodes[..49]), None, "a small cluster");
    }
}
