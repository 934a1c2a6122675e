//! Whose turn it is. No I/O, no clock and no memory but the board, so any master can carry on from any other.
//!
//! Updates, stages of rotations, reboots and retirements share one set of turns. One master at a time, and only while
//! all the others are well. Then workers, zone by zone, the first of each group alone. After a failure nobody begins.
//! The add-ons come last, and then the revision has settled.
//!
//! A round looks at each node a fixed number of times, and finds nodes by name through an index.

mod asking;
mod beginning;
mod ending;
mod giving;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use super::board::{Board, Command, Turn};
use super::findings::Findings;
use super::messages::{Account, Boot};
use super::requests::Request;
use crate::base::Error;
use crate::cluster::addons::Outcome;
use crate::model::spec::{Opening, Updates};
use crate::model::state::{Pointer, Settled, Writer};
use crate::node::Progress;

/// A worker that has been silent for so long no longer holds the queue up. It gets its turn when it is back.
const LOST_AFTER: Duration = Duration::from_secs(30);
const LONGEST_REASON: usize = 1000;

#[derive(Debug, Clone, Default)]
pub(super) struct Seen {
    pub name: String,
    pub uid: String,
    pub group: String,
    pub zone: String,
    pub is_master: bool,
    pub created: Option<u64>,
    pub account: Option<Account>,
    /// In gossip.
    pub silent_for: Option<Duration>,
    /// A master's API server is ready, which takes its etcd member too.
    pub serves: bool,
    /// While it is being drained: what that waits for.
    pub undrained: Option<String>,
    /// While it is being retired: what keeps that from going on.
    pub obstacle: Option<Error>,
}

pub(super) struct Situation<'a> {
    /// In Unix seconds.
    pub now: u64,
    pub target: &'a Pointer,
    pub writer: Option<Writer>,
    pub updates: &'a Updates,
    pub window: Option<&'a Opening>,
    pub kubernetes: &'a str,
    pub members: &'a [String],
    /// etcd's, as they are.
    pub voters: &'a [String],
    pub nodes: &'a [Seen],
    pub command: Option<Command>,
    pub requests: &'a [Request],
    /// Never from before the end of the last turn.
    pub findings: Option<&'a Findings>,
    /// Of the target's.
    pub addons: Outcome,
    /// The latest copy that the conductor believes.
    pub settled: Option<&'a Settled>,
    /// How the target's spec compares with that one's.
    pub has_settled_spec: bool,
    pub outgrows_settled: bool,
}

pub(super) struct Decision {
    pub board: Board,
    /// With findings it would have decided more. They cost a question to every node, so they are had only then.
    pub wants_findings: bool,
    /// The next turn is given in the next round, once this node is uncordoned and `health` judges it again.
    pub has_ended_turn: bool,
}

pub(super) fn advance(board: Option<Board>, situation: &Situation<'_>) -> Decision {
    let mut board = asking::retarget(board, situation);
    let rules = Rules::new(situation, board.target.sequence);
    rules.hear(&mut board);
    if let Some(findings) = situation.findings {
        let created = situation.nodes.iter().filter_map(|node| Some((node.name.as_str(), node.created?)));
        board.gate.take_in(&findings.well, &created.collect());
    }

    let is_soaking = board.turns.values().any(|turn| turn.is_soaking);
    let has_ended_turn = rules.end_turns(&mut board);
    rules.update_jobs(&mut board);
    rules.withdraw_turns(&mut board);
    let holds = if has_ended_turn { giving::Holds::default() } else { rules.give_turns(&mut board) };
    rules.let_begin(&mut board);
    rules.sum_up(&mut board, &holds);
    rules.settle(&mut board);
    let needs_findings = holds.is_at_gate || is_soaking;
    Decision { board, wants_findings: needs_findings && situation.findings.is_none(), has_ended_turn }
}

struct Rules<'a> {
    situation: &'a Situation<'a>,
    sequence: u64,
    by_name: HashMap<&'a str, &'a Seen>,
    masters: Vec<&'a Seen>,
    workers: Vec<&'a Seen>,
}

impl Seen {
    fn has_reached(&self, sequence: u64) -> bool {
        self.account.as_ref().is_some_and(|account| account.is_settled && account.sequence >= sequence)
    }

    fn is_lost(&self) -> bool {
        self.silent_for.is_some_and(|time| time > LOST_AFTER)
    }

    fn boot(&self) -> Option<&Boot> {
        self.account.as_ref()?.boot.as_ref()
    }

    fn progress(&self, turn: &Turn) -> Option<&Progress> {
        self.account.as_ref()?.progress_in(&turn.order.turn)
    }

    fn has_booted_since(&self, old: Option<u64>) -> bool {
        self.boot().is_some_and(|boot| Some(boot.id) != old)
    }

    /// It has shown that it is well in a later boot than `old`.
    fn is_back_from(&self, old: Option<u64>) -> bool {
        let is_ready = self.boot().is_some_and(|boot| boot.is_ready) && (self.serves || !self.is_master);
        self.has_booted_since(old) && is_ready && self.silent_for.is_none()
    }

    /// Why a master is not well.
    fn complaint(&self) -> Option<String> {
        let name = &self.name;
        let (what, fix) = match &self.account {
            _ if self.silent_for.is_some() => {
                ("is silent", format!("start or replace it; if it is gone for good, `kubectl delete node {name}`"))
            }
            None => ("has given no account of itself", "see `keelson status` there".into()),
            _ if self.boot().is_some_and(|boot| boot.is_ending) => ("is rebooting", "see its console".into()),
            Some(account) if !account.is_settled || !self.serves => {
                ("is not ready", "see `keelson status` there".into())
            }
            Some(_) => return None,
        };
        Some(format!("the master {name} {what}; {fix}"))
    }
}

impl<'a> Rules<'a> {
    fn new(situation: &'a Situation<'a>, sequence: u64) -> Self {
        let by_name = situation.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        let (masters, workers) = situation.nodes.iter().partition(|node| node.is_master);
        Self { situation, sequence, by_name, masters, workers }
    }

    fn node(&self, name: &str) -> Option<&'a Seen> {
        self.by_name.get(name).copied()
    }

    fn was_well(&self, board: &Board, subject: &str) -> bool {
        board.gate.is_sound(subject, self.node(subject).and_then(|node| node.created))
    }

    fn is_current(&self, node: &Seen) -> bool {
        node.has_reached(self.sequence)
    }

    fn has_lasted(&self, since: Option<u64>, time: Duration) -> bool {
        since.is_some_and(|since| self.situation.now.saturating_sub(since) >= time.as_secs())
    }

    fn can_spare(&self, master: &Seen) -> Result<(), String> {
        let voters = self.situation.voters.len();
        match self.masters.iter().filter(|other| other.name != master.name).find_map(|other| other.complaint()) {
            None if self.masters.len() < voters => {
                Err(format!("etcd has {voters} members, but not as many masters have a Node"))
            }
            complaint => complaint.map_or(Ok(()), Err),
        }
    }
}

/// A node must not be able to fill the board.
fn shortened(reason: &str) -> String {
    reason.chars().take(LONGEST_REASON).collect()
}
