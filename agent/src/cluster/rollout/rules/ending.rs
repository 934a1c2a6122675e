//! When a turn is over, and whether it has failed.

use std::collections::HashMap;
use std::time::Duration;

use super::{Rules, Seen, shortened};
use crate::cluster::rollout::board::{Board, Step, Turn};
use crate::cluster::rollout::messages::Kind;
use crate::node::Progress;

/// In a soak, a problem that passes sooner is no harm.
const HARM_AFTER: Duration = Duration::from_secs(10);

/// How a turn stands.
struct Verdict {
    failure: Option<(Step, String)>,
    goes_on: bool,
}

const GOES_ON: Verdict = Verdict { failure: None, goes_on: true };
const OVER: Verdict = Verdict { failure: None, goes_on: false };

fn failed(step: Step, reason: &str) -> Verdict {
    Verdict { failure: Some((step, shortened(reason))), goes_on: false }
}

impl Rules<'_> {
    /// Returns whether one that had begun has ended.
    pub(super) fn end_turns(&self, board: &mut Board) -> bool {
        let id = board.turn_id();
        // One that fell silent may come back well. One that failed and could not go back also has the revision.
        let has_recovered = |node: &Seen| {
            let progress = node.account.as_ref().and_then(|account| account.progress_in(&id));
            self.is_current(node) && !matches!(progress, Some(Progress::Failed { .. }))
        };
        board.failure.take_if(|it| it.can_pass() && self.node(&it.node).is_some_and(has_recovered));

        let unwell = self.situation.findings.iter().flat_map(|findings| &findings.unwell);
        let harms: HashMap<_, _> = unwell.map(|finding| (finding.subject.as_str(), finding.cause.as_str())).collect();
        let mut has_ended = false;
        for (name, mut turn) in std::mem::take(&mut board.turns) {
            turn.since = turn.since.or(Some(self.situation.now));
            let (kind, node) = (turn.order.kind, self.node(&name));
            let harm = harms.get(name.as_str()).copied().filter(|_| self.was_well(board, &name));
            let verdict = match (node, kind) {
                (None, _) => OVER,
                (Some(node), Kind::Update | Kind::Rotation) => self.judge_update(node, &mut turn, harm),
                (Some(node), _) if turn.uid != node.uid => OVER,
                (Some(node), Kind::Reboot) => self.judge_reboot(board, node, &mut turn, harm),
                (Some(node), Kind::Retirement) => self.judge_retirement(node, &turn),
            };
            if let Some((step, reason)) = verdict.failure.filter(|_| !kind.is_update() || turn.order.turn == id) {
                board.fail(&name, kind, step, reason);
            }
            has_ended |= !verdict.goes_on && turn.order.may_begin;
            if verdict.goes_on {
                board.turns.insert(name, turn);
            }
        }
        has_ended
    }

    fn judge_update(&self, node: &Seen, turn: &mut Turn, harm: Option<&str>) -> Verdict {
        let is_gone = node.silent_for.is_some_and(|time| time > self.situation.updates.timeout.0);
        let is_soaking = node.account.as_ref().is_some_and(|account| account.is_soaking);
        match (node.progress(turn), turn.order.recall.clone()) {
            (Some(Progress::Failed { reason }), _) => failed(Step::Change, reason),
            (Some(Progress::Done), Some(harm)) => failed(Step::Soak, &format!("{harm}; it was too late to go back")),
            (Some(Progress::Done), None) => OVER,
            _ if node.has_reached(turn.order.pointer.sequence) => OVER,
            _ if turn.order.may_begin && is_gone => failed(Step::Change, "it fell silent in the middle of its update"),
            (Some(Progress::Returning { reason }), _) => Verdict { goes_on: true, ..failed(Step::Change, reason) },
            (Some(Progress::Applying), None) if is_soaking => {
                self.soak(turn);
                turn.order.recall = self.lasting(turn, harm).map(shortened);
                GOES_ON
            }
            _ => GOES_ON,
        }
    }

    fn judge_reboot(&self, board: &mut Board, node: &Seen, turn: &mut Turn, harm: Option<&str>) -> Verdict {
        let (old, timeout) = (turn.order.boot, self.situation.updates.timeout.0);
        if let Some(Progress::Failed { reason }) = node.progress(turn) {
            return failed(Step::Change, reason);
        }
        if !turn.order.may_begin {
            return match node.progress(turn) {
                _ if node.has_booted_since(old) => OVER,
                None if self.has_lasted(turn.since, timeout) => failed(Step::Change, "it has not taken its order up"),
                _ => GOES_ON,
            };
        }
        let is_back = node.is_back_from(old);
        if !is_back && !turn.is_soaking {
            let what = match node.silent_for {
                Some(_) => "it has not come back",
                None if node.has_booted_since(old) => "it has booted, but is not ready",
                None => "it has not reported a new boot",
            };
            let reason = format!("{what} after {}", humantime::format_duration(timeout));
            return if self.has_lasted(turn.since, timeout) { failed(Step::Change, &reason) } else { GOES_ON };
        }
        // Otherwise it would reboot for ever.
        let is_automatic = board.jobs.queued.get(&node.name).is_some_and(|job| job.is_automatic);
        if let Some(cause) = node.boot().and_then(|boot| boot.reboot_required.as_ref()).filter(|_| is_automatic) {
            return failed(Step::Soak, &format!("its host asks for a reboot again: {cause}"));
        }
        if let Some(soak) = turn.order.soak {
            self.soak(turn);
            let harm = if is_back { harm } else { Some("it is not ready any more") };
            if let Some(harm) = self.lasting(turn, harm) {
                return failed(Step::Soak, &format!("in its soak, {harm}"));
            }
            if turn.unwell_since.is_some() || !self.has_lasted(turn.since, soak.0) {
                return GOES_ON;
            }
        }
        board.jobs.proven.insert(node.group.clone());
        OVER
    }

    fn judge_retirement(&self, node: &Seen, turn: &Turn) -> Verdict {
        let is_late = self.has_lasted(turn.since, self.situation.updates.timeout.0);
        match &node.obstacle {
            Some(error) if is_late || !error.is_transient() => failed(Step::Change, &error.on_one_line()),
            None if turn.order.may_begin && self.has_lasted(turn.since, 2 * self.situation.updates.timeout.0) => {
                failed(Step::Change, "its Node does not go away; look for a finalizer on it")
            }
            _ => GOES_ON,
        }
    }

    /// A node that soaks takes pods again, or it would show little.
    fn soak(&self, turn: &mut Turn) {
        if !turn.is_soaking {
            (turn.is_soaking, turn.is_draining, turn.since) = (true, false, Some(self.situation.now));
        }
    }

    fn lasting<'h>(&self, turn: &mut Turn, harm: Option<&'h str>) -> Option<&'h str> {
        turn.unwell_since = harm.and(turn.unwell_since.or(Some(self.situation.now)));
        harm.filter(|_| self.has_lasted(turn.unwell_since, HARM_AFTER))
    }
}
