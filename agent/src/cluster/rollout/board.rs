//! The queue's whole state, in one ConfigMap. It is written by compare-and-swap, so that even two masters
//! that both take themselves for the conductor cannot give out more turns than one would.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::messages::{Kind, Order, on_one_line};
use super::requests::{self, Job, Request, Waivers};
use crate::base::{Document, Result};
use crate::model::spec::Opening;
pub use crate::model::state::RolloutState as State;
use crate::model::state::{Pointer, Settled, Writer, unless_damaged};
use crate::platform::kube::{ConfigMap, Kube};

pub(super) const NAME: &str = "keelson-rollout";
const BOARD: &str = "rollout.json";
const COMMAND: &str = "command";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    pub target: Pointer,
    /// Raised by each `rollout start`, so that a node tries again what has failed.
    pub round: u32,
    pub is_started: bool,
    /// By node.
    pub turns: BTreeMap<String, Turn>,
    /// Of an update. It halts every kind of turn.
    pub failure: Option<Failure>,
    /// These three follow from the rest, and from the nodes, and are for the operator.
    pub state: State,
    pub reason: String,
    pub left_out: Vec<String>,
    /// The last target that reached the nodes. Its add-ons are the ones that are kept applied.
    pub on_nodes: Option<Pointer>,
    pub settled: Option<Settled>,
    /// Why the store could not be read when an operator last asked, unless it has been read since.
    pub unread: Option<String>,
    /// The command that published the target, once the store has told.
    pub writer: Option<Writer>,
    /// What an operator has overruled, and for which sequence number.
    pub waived: Option<(u64, Waivers)>,
    #[serde(default)]
    pub jobs: Jobs,
    #[serde(default)]
    pub gate: Gate,
    /// The node whose drain has already missed its deadline once.
    pub overdue: Option<String>,
    pub window: Option<Opening>,
    /// Nothing will happen until it opens.
    #[serde(default)]
    pub awaits_window: bool,
}

/// Reboots and retirements. They outlast a new target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Jobs {
    /// By node, until it is done.
    pub queued: BTreeMap<String, Job>,
    /// It halts the jobs, and also the rollout of the sequence number in `halts`. A later revision may be the cure.
    pub failure: Option<Failure>,
    pub halts: Option<u64>,
    pub is_paused: bool,
    /// How many turns they have had, which numbers the next.
    pub turns: u64,
    /// The groups of which a node has come back from its reboot.
    pub proven: BTreeSet<String>,
    /// For the operator. `None` while there is nothing to do.
    pub state: Option<State>,
    pub reason: String,
}

/// What has been seen well since the queue was last empty. What never was holds no turn up.
///
/// Each turn writes the board several times, so the many Nodes that were well from the start go by their age.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Gate {
    pub sound: BTreeSet<String>,
    /// So has every Node that was made before this time, but for those in `unsound`.
    pub sound_before: Option<u64>,
    pub unsound: BTreeSet<String>,
    /// In Unix seconds, as all times on the board.
    pub shut_since: Option<u64>,
}

impl Gate {
    /// `created` is a Node's time of making, and `None` for any other subject.
    pub(super) fn is_sound(&self, subject: &str, created: Option<u64>) -> bool {
        self.sound.contains(subject) || (self.goes_by_age(created) && !self.unsound.contains(subject))
    }

    fn goes_by_age(&self, created: Option<u64>) -> bool {
        created.zip(self.sound_before).is_some_and(|(created, before)| created < before)
    }

    /// `nodes` has each Node's time of making.
    pub(super) fn take_in(&mut self, well: &[String], nodes: &HashMap<&str, u64>) {
        if self.sound_before.is_none() {
            self.sound_before = nodes.values().copied().max();
            let older = nodes.iter().filter(|(_, created)| self.goes_by_age(Some(**created)));
            self.unsound = older.map(|(name, _)| name.to_string()).collect();
        }
        for subject in well {
            match self.goes_by_age(nodes.get(subject.as_str()).copied()) {
                true => self.unsound.remove(subject),
                false => self.sound.insert(subject.clone()),
            };
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    #[serde(flatten)]
    pub order: Order,
    pub is_draining: bool,
    /// The Node's. A new machine of the same name does not inherit a reboot or a retirement.
    #[serde(default)]
    pub uid: String,
    /// When it was given, or last went on to its drain, its forcing, its beginning or its soak.
    pub since: Option<u64>,
    /// Pods whose eviction is refused are deleted.
    #[serde(default)]
    pub is_forcing: bool,
    #[serde(default)]
    pub is_soaking: bool,
    /// In its soak.
    pub unwell_since: Option<u64>,
    /// The retirement of a dead node, which takes nothing from the cluster.
    #[serde(default)]
    pub is_of_lost: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// Empty if a gate has failed for something other than a node.
    pub node: String,
    pub reason: String,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub step: Step,
    /// Other nodes have failed since, so this one's recovery does not end the halt.
    #[serde(default)]
    pub has_company: bool,
}

/// Where a turn has failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Gate,
    Drain,
    #[default]
    Change,
    Soak,
}

impl Failure {
    /// Whether it passes by itself, if the node turns out to have done its turn after all.
    pub(super) fn can_pass(&self) -> bool {
        self.step == Step::Change && !self.has_company
    }

    /// Whether the node itself has failed on the revision.
    pub fn is_of_an_update(&self) -> bool {
        self.kind.is_update() && matches!(self.step, Step::Change | Step::Soak)
    }

    pub fn describe(&self) -> String {
        let Self { node, reason, .. } = self;
        match self.step {
            Step::Gate => format!("a gate failed: {reason}"),
            Step::Drain => format!("the drain of {node} missed its deadline: {reason}"),
            Step::Change | Step::Soak if self.kind.is_update() => format!("{node} failed: {reason}"),
            Step::Change | Step::Soak => format!("the {} of {node} failed: {reason}", self.kind.as_str()),
        }
    }

    pub fn fix(&self) -> &'static str {
        match self.step {
            Step::Gate => "correct that and run `keelson rollout start`; add --skip-gates to go on regardless",
            Step::Drain => "let the pod go and run `keelson rollout start`; add --force to delete the pod",
            Step::Change | Step::Soak if self.kind.is_update() => {
                "publish a better revision, or `keelson rollback`; `keelson rollout start` tries this one again"
            }
            Step::Change | Step::Soak => {
                "see to the node; `keelson rollout start` goes on, and `keelson rollout cancel` drops what is queued"
            }
        }
    }
}

/// An operator's, which the conductor takes off the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Start,
    Pause,
    /// Only into the store.
    Look,
}

impl Document for Board {}

impl Board {
    pub(super) fn new(target: Pointer) -> Self {
        let (turns, failure, reason, left_out, on_nodes, settled, unread) = Default::default();
        let (round, is_started, state) = (0, false, State::Paused);
        let (writer, waived, jobs, gate, overdue, window, awaits_window) = Default::default();
        Self {
            target,
            round,
            is_started,
            turns,
            failure,
            state,
            reason,
            left_out,
            on_nodes,
            settled,
            unread,
            writer,
            waived,
            jobs,
            gate,
            overdue,
            window,
            awaits_window,
        }
    }

    pub(super) fn update_kind(&self) -> Kind {
        if self.writer == Some(Writer::Rotate) { Kind::Rotation } else { Kind::Update }
    }

    pub(super) fn is_rollback(&self) -> bool {
        matches!(self.writer, Some(Writer::Rollback | Writer::RollbackTo))
    }

    /// What keeps turns of this kind from beginning.
    pub(super) fn halt(&self, kind: Kind) -> Option<&Failure> {
        let is_shared = !kind.is_update() || self.jobs.halts == Some(self.target.sequence);
        self.failure.as_ref().or(self.jobs.failure.as_ref().filter(|_| is_shared))
    }

    /// The first failure stands, in its node's latest words.
    pub(super) fn fail(&mut self, node: &str, kind: Kind, step: Step, reason: String) {
        let first = if kind.is_update() { &mut self.failure } else { &mut self.jobs.failure };
        match first {
            Some(first) if first.node != node => first.has_company = true,
            _ => {
                let has_company = first.as_ref().is_some_and(|first| first.has_company);
                *first = Some(Failure { node: node.into(), reason, kind, step, has_company });
                self.jobs.halts = if kind.is_update() { self.jobs.halts } else { Some(self.target.sequence) };
            }
        }
    }

    pub(super) fn waivers(&self, kind: Kind, node: &str) -> Waivers {
        if !kind.is_update() {
            return self.jobs.queued.get(node).map(|job| job.waivers).unwrap_or_default();
        }
        let given = self.waived.filter(|(sequence, _)| *sequence == self.target.sequence).unwrap_or_default().1;
        // A rollback is the way out of what a gate has found.
        Waivers { skip_gates: given.skip_gates || self.is_rollback(), ..given }
    }

    /// Whether the conductor has something to do within seconds.
    pub(super) fn is_busy(&self) -> bool {
        let is_rolling = self.state == State::Rolling || self.jobs.state == Some(State::Rolling);
        !self.turns.is_empty() || (is_rolling && !self.awaits_window)
    }

    pub(super) fn turn_id(&self) -> String {
        format!("{}.{}", self.target.sequence, self.round)
    }
}

impl Command {
    pub async fn give(self, kube: &Kube) -> Result<()> {
        ConfigMap::apply(kube, NAME, json!({COMMAND: self})).await
    }
}

/// The ConfigMap as it was read.
pub(super) struct Posted {
    pub board: Option<Board>,
    pub command: Option<Command>,
    /// In the order of their keys, which is that of their times.
    pub requests: Vec<Request>,
    map: ConfigMap,
}

impl Posted {
    pub async fn read(kube: &Kube) -> Result<Self> {
        let map = ConfigMap::read(kube, NAME).await?;
        let board = unless_damaged(Board::from_json(map.text(BOARD).as_bytes(), "the rollout's state"))?;
        let command = serde_json::from_value(map.text(COMMAND).into()).ok();
        let requests = requests_in(&map).values().filter_map(|text| serde_json::from_str(text).ok()).collect();
        Ok(Self { board, command, requests, map })
    }

    pub fn is_asked(&self) -> bool {
        self.command.is_some() || !requests_in(&self.map).is_empty()
    }

    /// Fails if somebody else has written it since.
    pub async fn replace(&self, kube: &Kube, board: &Board) -> Result<()> {
        if self.board.as_ref() == Some(board) && !self.is_asked() {
            return Ok(());
        }
        // With a job for each of 5,000 nodes, indented JSON would not fit into a ConfigMap.
        let mut data = json!({BOARD: on_one_line(board)?, COMMAND: null});
        requests_in(&self.map).into_keys().for_each(|key| data[key] = Value::Null);
        self.map.swap(kube, data).await
    }
}

/// By key, also those that cannot be read.
fn requests_in(map: &ConfigMap) -> BTreeMap<&str, &str> {
    map.entries().filter(|(key, _)| key.starts_with(requests::PREFIX)).collect()
}
