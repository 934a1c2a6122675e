//! Who gets the next turns, and what holds the others.

use std::collections::HashSet;

use super::{Rules, Seen, shortened};
use crate::base::Version;
use crate::cluster::addons::Outcome;
use crate::cluster::rollout::board::{Board, Step, Turn};
use crate::cluster::rollout::findings::Finding;
use crate::cluster::rollout::messages::{Kind, Order};

/// Why a node gets no turn.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Hold {
    /// The queue is halted or paused, which the board says already.
    Stopped,
    Window,
    Other(String),
}

#[derive(Default)]
pub(super) struct Holds {
    pub update: Option<Hold>,
    pub jobs: Option<Hold>,
    /// A turn depends on the findings.
    pub is_at_gate: bool,
}

/// `None` if nobody is in line. An empty list if the next in line waits for turns to end.
type Choice<'a> = Result<Option<Vec<&'a Seen>>, String>;

impl<'a> Rules<'a> {
    /// A node that is to go needs no update, and an update may be what makes a reboot safe. So they go in this order.
    pub(super) fn give_turns(&self, board: &mut Board) -> Holds {
        self.retire_the_lost(board);
        let (mut holds, mut shut) = (Holds::default(), None);
        for kind in [Kind::Retirement, board.update_kind(), Kind::Reboot] {
            let hold = if kind.is_update() { &mut holds.update } else { &mut holds.jobs };
            let mut line = Vec::new();
            for node in self.situation.nodes.iter().filter(|node| self.is_able(board, kind, node)) {
                match self.hold_on(board, kind, node) {
                    Some(cause) => _ = hold.get_or_insert(cause),
                    None => line.push(node),
                }
            }
            let choice = match kind.is_update() {
                true if hold.is_some() => continue,
                true => self.choose_for_update(board, &line),
                false => self.choose_for_job(board, kind, &line),
            };
            let chosen = match choice {
                Ok(Some(chosen)) => chosen,
                Ok(None) => continue,
                Err(hindrance) => {
                    *hold = Some(Hold::Other(hindrance));
                    continue;
                }
            };
            let (free, gated): (Vec<_>, Vec<_>) = chosen.iter().partition(|node| skips_gates(board, kind, node));
            holds.is_at_gate |= !gated.is_empty();
            let finding = self.finding(board, kind).filter(|_| !gated.is_empty());
            let is_open = finding.is_none() && self.situation.findings.is_some();
            let proven = self.proven(board, kind);
            for node in if is_open { &chosen } else { &free } {
                self.give(board, kind, node, !proven.contains(&node.group));
            }
            *hold = finding.map(|finding| Hold::Other(format!("a gate is shut: {}", shortened(&finding.cause))));
            shut = shut.or(finding.map(|finding| (kind, finding)));
            if finding.is_none() {
                break;
            }
        }
        self.time_the_gate(board, shut, holds.is_at_gate);
        holds
    }

    /// While a turn is under way, that may be the cause, so the time does not run.
    fn time_the_gate(&self, board: &mut Board, shut: Option<(Kind, &Finding)>, is_at_gate: bool) {
        if is_at_gate && self.situation.findings.is_none() {
            return;
        }
        let shut = shut.filter(|_| board.turns.is_empty());
        board.gate.shut_since = shut.and(board.gate.shut_since.or(Some(self.situation.now)));
        let is_late = self.has_lasted(board.gate.shut_since, self.situation.updates.timeout.0);
        if let Some((kind, finding)) = shut.filter(|_| is_late) {
            let node = self.node(&finding.subject).map(|node| node.name.clone()).unwrap_or_default();
            board.fail(&node, kind, Step::Gate, shortened(&finding.cause));
            board.gate.shut_since = None;
        }
    }

    /// What shuts the gate. So that no gate keeps a cure out, it passes over what was never well, and over a node that
    /// still awaits its own turn. Only a named workload must be ready in any case, but not for half a rotation.
    fn finding(&self, board: &Board, kind: Kind) -> Option<&'a Finding> {
        let is_excused = |node: &Seen| {
            let awaits_turn = board.jobs.queued.get(&node.name).is_some_and(|job| {
                job.kind == Kind::Retirement || (kind == Kind::Reboot && !node.has_booted_since(job.boot))
            });
            awaits_turn || board.turns.contains_key(&node.name) || (kind.is_update() && !self.is_current(node))
        };
        self.situation.findings?.unwell.iter().find(|finding| {
            let counts = self.was_well(board, &finding.subject) || (finding.is_named && kind != Kind::Rotation);
            counts && !self.node(&finding.subject).is_some_and(is_excused)
        })
    }

    /// Whether it needs such a turn and could take it. One that has never been ready finds its revision by itself.
    fn is_able(&self, board: &Board, kind: Kind, node: &Seen) -> bool {
        let job = board.jobs.queued.get(&node.name).filter(|job| job.kind == kind);
        let needs_it = match kind {
            Kind::Update | Kind::Rotation => node.has_reached(0) && !self.is_current(node),
            Kind::Reboot => {
                let boot = node.boot().filter(|boot| !boot.is_ending).map(|boot| boot.id);
                node.has_reached(0) && boot.is_some() && job.is_some_and(|job| job.boot == boot)
            }
            Kind::Retirement => job.is_some(),
        };
        needs_it && node.silent_for.is_none() && !board.turns.contains_key(&node.name)
    }

    pub(super) fn hold_on(&self, board: &Board, kind: Kind, node: &Seen) -> Option<Hold> {
        let is_closed = self.situation.window.is_some_and(|window| !window.is_open);
        match self.is_stopped(board, kind, node) {
            true => Some(Hold::Stopped),
            false => (is_closed && !board.waivers(kind, &node.name).now).then_some(Hold::Window),
        }
    }

    fn is_stopped(&self, board: &Board, kind: Kind, node: &Seen) -> bool {
        if kind.is_update() {
            return !board.is_started || board.halt(kind).is_some();
        }
        let is_halted = board.halt(kind).is_some() || self.refused_addon(board).is_some();
        board.jobs.is_paused || (is_halted && !retires_the_culprit(board, kind, node))
    }

    /// Once the nodes have the target, and until it has settled.
    pub(super) fn refused_addon(&self, board: &Board) -> Option<&'a str> {
        let has_settled = board.settled.as_ref().is_some_and(|settled| settled.pointer.sequence >= self.sequence);
        match &self.situation.addons {
            Outcome::Refused(reason) if !has_settled => Some(reason),
            _ => None,
        }
    }

    /// A dead node serves nobody, and may be what the queue has halted on. So it waits for no limit, window or gate.
    fn retire_the_lost(&self, board: &mut Board) {
        for node in self.situation.nodes.iter().filter(|node| node.is_lost()) {
            let is_due = board.jobs.queued.get(&node.name).is_some_and(|job| job.kind == Kind::Retirement);
            let must_wait = board.turns.contains_key(&node.name) || (node.is_master && self.has_master_a_turn(board));
            if is_due && !must_wait && !board.jobs.is_paused && !has_failed_to_retire(board, node) {
                self.give(board, Kind::Retirement, node, false);
            }
        }
    }

    fn choose_for_update(&self, board: &Board, line: &[&'a Seen]) -> Choice<'a> {
        let (members, voters, kind) = (self.situation.members, self.situation.voters, board.update_kind());
        if let Some(voter) = voters.iter().find(|voter| !members.contains(voter)) {
            return Err(format!(
                "etcd.members no longer lists {voter}; `keelson retire` its master, or run `keelson up` on a master that stays"
            ));
        }
        let (masters, workers): (Vec<_>, Vec<_>) = line.iter().copied().partition(|node| node.is_master);
        // A kubelet must never be newer than an API server, so on the way back to an older version workers lead.
        let is_here =
            |node: &Seen| (node.silent_for.is_none() && node.has_reached(0)) || board.turns.contains_key(&node.name);
        if self.workers.iter().any(|node| is_here(node) && self.is_ahead(node)) {
            let leading = Vec::from_iter(workers.into_iter().filter(|node| self.is_ahead(node)));
            return Ok(self.choose_workers(board, kind, &leading));
        }
        match self.masters.iter().find(|master| !self.is_current(master)) {
            None => Ok(self.choose_workers(board, kind, &workers)),
            Some(behind) if masters.is_empty() && board.turns.is_empty() => Err(behind.complaint().unwrap_or_default()),
            Some(_) if !board.turns.is_empty() => Ok(Some(Vec::new())),
            Some(_) => self.choose_master(board, kind, &masters),
        }
    }

    /// Workers need not wait for a master that cannot be spared.
    fn choose_for_job(&self, board: &Board, kind: Kind, line: &[&'a Seen]) -> Choice<'a> {
        let (masters, workers): (Vec<_>, Vec<_>) = line.iter().copied().partition(|node| node.is_master);
        match self.choose_master(board, kind, &masters) {
            Ok(Some(chosen)) => Ok(Some(chosen)),
            none => self.choose_workers(board, kind, &workers).map_or(none, |chosen| Ok(Some(chosen))),
        }
    }

    /// One that is unwell goes first, since the turn may be its cure: it is the only one that can be spared.
    fn choose_master(&self, board: &Board, kind: Kind, line: &[&'a Seen]) -> Choice<'a> {
        let verdicts = line.iter().map(|master| self.may_stop(kind, master).map(|()| *master));
        let Some(verdict) = verdicts.min_by_key(Result::is_err) else { return Ok(None) };
        match verdict {
            Err(_) if self.has_master_a_turn(board) => Ok(Some(Vec::new())),
            verdict => verdict.map(|master| Some(Vec::from_iter(board.turns.is_empty().then_some(master)))),
        }
    }

    pub(super) fn may_stop(&self, kind: Kind, node: &Seen) -> Result<(), String> {
        if !node.is_master {
            return Ok(());
        }
        self.can_spare(node)?;
        match kind == Kind::Retirement && self.masters.len() - 1 <= self.situation.voters.len() / 2 {
            true => Err(format!("without {}, etcd would have no quorum", node.name)),
            false => Ok(()),
        }
    }

    fn has_master_a_turn(&self, board: &Board) -> bool {
        self.masters.iter().any(|master| board.turns.contains_key(&master.name))
    }

    fn choose_workers(&self, board: &Board, kind: Kind, line: &[&'a Seen]) -> Option<Vec<&'a Seen>> {
        let first_zone = line.iter().map(|node| &node.zone).min()?;
        if self.has_master_a_turn(board) {
            return Some(Vec::new());
        }
        let in_turn = board.turns.iter().filter(|(_, turn)| !turn.is_of_lost);
        let busy = Vec::from_iter(in_turn.filter_map(|(name, _)| self.node(name)));
        let zone = busy.first().map_or(first_zone, |node| &node.zone);
        let room = self.situation.updates.workers.of(self.workers.len()).saturating_sub(busy.len());
        let (proven, mut taken) =
            (self.proven(board, kind), busy.iter().map(|node| &node.group).collect::<HashSet<_>>());
        let may_go =
            |node: &&'a Seen| kind == Kind::Retirement || proven.contains(&node.group) || taken.insert(&node.group);
        Some(line.iter().copied().filter(|node| node.zone == *zone).filter(may_go).take(room).collect())
    }

    /// The groups of which a node has been through such a turn.
    fn proven(&self, board: &Board, kind: Kind) -> HashSet<&'a String> {
        let is_through = |node: &&Seen| match kind.is_update() {
            true => self.is_current(node),
            false => board.jobs.proven.contains(&node.group),
        };
        self.situation.nodes.iter().filter(is_through).map(|node| &node.group).collect()
    }

    fn is_ahead(&self, node: &Seen) -> bool {
        let own = node.account.as_ref().filter(|account| account.sequence < self.sequence);
        let versions =
            own.and_then(|account| Version::find(&account.kubernetes)).zip(Version::find(self.situation.kubernetes));
        versions.is_some_and(|(own, target)| own.minors_above(target) > 0)
    }

    fn give(&self, board: &mut Board, kind: Kind, node: &Seen, is_first: bool) {
        board.jobs.turns += u64::from(!kind.is_update());
        let soaks = is_first && kind != Kind::Retirement && !skips_gates(board, kind, node);
        let order = Order {
            turn: if kind.is_update() { board.turn_id() } else { format!("{}.{}", kind.as_str(), board.jobs.turns) },
            pointer: board.target.clone(),
            may_begin: false,
            kind,
            boot: node.boot().filter(|_| kind == Kind::Reboot).map(|boot| boot.id),
            soak: self.situation.updates.soak.filter(|_| soaks),
            recall: None,
        };
        let (is_draining, is_forcing, is_soaking, unwell_since) = Default::default();
        let (since, is_of_lost) = (Some(self.situation.now), node.is_lost());
        let turn =
            Turn { order, uid: node.uid.clone(), is_draining, since, is_forcing, is_soaking, unwell_since, is_of_lost };
        board.turns.insert(node.name.clone(), turn);
    }
}

fn skips_gates(board: &Board, kind: Kind, node: &Seen) -> bool {
    board.waivers(kind, &node.name).skip_gates || retires_the_culprit(board, kind, node)
}

/// Retiring the node on which the queue has halted is a way out of the halt.
fn retires_the_culprit(board: &Board, kind: Kind, node: &Seen) -> bool {
    let mut failures = board.failure.iter().chain(&board.jobs.failure);
    kind == Kind::Retirement && !has_failed_to_retire(board, node) && failures.any(|it| it.node == node.name)
}

pub(super) fn has_failed_to_retire(board: &Board, node: &Seen) -> bool {
    board.jobs.failure.as_ref().is_some_and(|it| it.kind == Kind::Retirement && it.node == node.name)
}
