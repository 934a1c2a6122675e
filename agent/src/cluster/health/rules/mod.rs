//! From what a survey has found to the problems, each with its cause and the next command. No I/O.
//!
//! An update stops programs on purpose. So what goes wrong on a node in its turn is no problem, and what may merely
//! follow from a turn is only a warning, until it has had the time to pass.

mod advice;
mod limits;
mod machine;
mod services;
#[cfg(test)]
mod tests;

pub use advice::for_operator;
pub(super) use limits::lack_of_neighbours;

use super::Report;
use super::census::Machine;
use super::view::{Health, Problem, Taken};
use super::workloads::{OwnAddons, Workload};
use crate::base::{Error, Result, text};
use crate::cluster::nodes::ListedNode;
use crate::cluster::rollout::{NodeState as TurnState, View};
use crate::model::releases;
use crate::model::spec::Cluster;

/// In seconds after a turn: for programs to find each other again.
const SETTLING: u64 = 20;
/// Longer than any duty pauses after an error.
const DUTIES_SETTLING: u64 = 85;
/// A worker chooses what its report says.
const LONGEST_TEXT: usize = 1000;

pub(super) struct Facts<'a> {
    pub spec: &'a Cluster,
    /// The master that has looked.
    pub own: &'a str,
    pub machines: Vec<Machine>,
    pub kubernetes: Result<Kubernetes>,
    /// Whether Nova has answered, if there is one.
    pub nova: Option<Result<()>>,
    pub has_gossip: bool,
}

pub(super) struct Kubernetes {
    pub nodes: Vec<ListedNode>,
    pub rollout: Option<View>,
    pub workloads: Vec<Workload>,
    pub own_addons: OwnAddons,
}

impl Facts<'_> {
    fn rollout(&self) -> Option<&View> {
        self.kubernetes.as_ref().ok()?.rollout.as_ref()
    }

    fn turn_state(&self, machine: &Machine) -> Option<TurnState> {
        self.rollout()?.row(&machine.name).map(|row| row.state)
    }

    fn is_in_turn(&self, machine: &Machine) -> bool {
        let is_returning = machine.report.as_ref().is_ok_and(|report| report.returning.is_some());
        machine.report.as_ref().is_ok_and(|report| report.is_updating)
            || (!is_returning && self.turn_state(machine).is_some_and(TurnState::is_changing))
    }

    fn seconds_since_turn(&self, machine: &Machine) -> u64 {
        match self.is_in_turn(machine) || self.turn_state(machine) == Some(TurnState::Draining) {
            true => 0,
            false => machine.report.as_ref().ok().and_then(|report| report.seconds_since_turn).unwrap_or(u64::MAX),
        }
    }

    fn masters(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().take_while(|machine| machine.is_master)
    }

    /// A master's turn is felt everywhere.
    fn seconds_since_masters_turn(&self) -> u64 {
        self.masters().map(|master| self.seconds_since_turn(master)).min().unwrap_or(u64::MAX)
    }

    /// That of the master that has looked.
    fn own_report(&self) -> Option<&Report> {
        self.masters().filter_map(|master| master.report.as_ref().ok()).find(|report| report.node == self.own)
    }

    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.machines.iter().filter_map(|machine| machine.report.as_ref().ok())
    }
}

impl Health {
    /// While a turn may explain it, a problem is only a warning.
    fn note(&mut self, node: Option<&str>, error: &Error, is_unexplained: bool) {
        self.settling |= !is_unexplained;
        if is_unexplained { &mut self.problems } else { &mut self.warnings }.push(problem(node, error));
    }

    /// It comes first, since `--wait` tells the last warning as what it waits for.
    pub(super) fn warn_of_ends(&mut self, spec: &Cluster, now: u64) {
        self.warnings.splice(..0, releases::ended(spec, now).map(|ended| problem(None, &ended)));
    }

    pub(super) fn warn(&mut self, node: Option<&str>, error: &Error) {
        self.warnings.push(problem(node, error));
    }
}

fn problem(node: Option<&str>, error: &Error) -> Problem {
    let fix = match (&error.fix, node) {
        (Some(fix), Some(node)) => for_operator(fix, node),
        (Some(fix), None) => fix.clone(),
        (None, Some(node)) => format!("run `keelson doctor --node {node}`"),
        (None, None) => "run `keelson doctor --all`".into(),
    };
    Problem { node: node.map(plain), cause: plain(&error.message), fix: plain(&fix) }
}

fn plain(text: &str) -> String {
    text::printable(text).chars().take(LONGEST_TEXT).collect()
}

pub(super) fn judge(facts: &Facts<'_>) -> Health {
    let mut health =
        Health { cluster: facts.spec.name.clone(), seen_from: Some(facts.own.into()), ..Health::default() };
    facts.machines.iter().for_each(|machine| machine::judge(facts, machine, &mut health));
    services::judge(facts, &mut health);

    let of_masters = || facts.masters().filter_map(|master| master.report.as_ref().ok());
    let last = of_masters().filter_map(|report| report.last_backup.as_ref()).max_by_key(|last| last.backup.seconds());
    health.last_backup = last.map(|last| Taken {
        name: last.backup.name.clone(),
        at: last.backup.taken.clone(),
        on_masters_disk: last.is_on_own_disk,
    });
    health.last_proven_backup =
        of_masters().filter_map(|report| report.last_proven.clone()).max_by_key(|it| it.at.clone());
    health.next_expiry = facts.reports().filter_map(|report| report.next_expiry.clone()).min();
    health.has_kubernetes = facts.kubernetes.is_ok();
    health.healthy = health.problems.is_empty();
    health
}

pub(super) fn judge_from_outside(cluster: &str, machines: &[Machine], silence: &Error) -> Health {
    let mut health = Health { cluster: cluster.into(), ..Health::default() };
    machines.iter().for_each(|machine| machine::judge_from_outside(machine, &mut health));
    health.note(None, silence, true);
    health
}
