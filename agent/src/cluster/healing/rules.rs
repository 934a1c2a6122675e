//! Which worker may be rebooted. No I/O.
//!
//! All times are one master's own. A master that starts anew counts from then, so it can only be late.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Ledger;
use crate::model::spec::Healing;

/// A worker that has been Ready for this long gets its reboots back.
pub(super) const FORGIVEN: Duration = Duration::from_hours(1);
/// More than one node in so many is a common cause, which a reboot will not cure. One node alone never is.
const MANY: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// A worker that is not Ready.
    Failed,
    /// Not Ready, and not for healing to reboot: a master, or a node that is cordoned or not keelson's.
    Spared,
    /// Not Ready for a known reason: it is still being installed, is in its turn of a rollout, or its server is off.
    Explained,
}

pub(super) struct Rules {
    settings: Healing,
    since: BTreeMap<String, (State, Duration)>,
    /// The ledger's total, and since when it has been that.
    last_reboot: Option<(u64, Duration)>,
}

impl Rules {
    pub fn new(settings: Healing) -> Self {
        Self { settings, since: BTreeMap::new(), last_reboot: None }
    }

    /// Brings `ledger` up to date. Returns the workers of which one may be rebooted now, the longest failed first.
    pub fn look(&mut self, now: Duration, nodes: &BTreeMap<String, State>, ledger: &mut Ledger) -> Vec<String> {
        self.since.retain(|name, (state, _)| nodes.get(name) == Some(state));
        for (name, state) in nodes {
            self.since.entry(name.clone()).or_insert((*state, now));
        }
        self.last_reboot.take_if(|(total, _)| *total != ledger.total);
        let (after, rebooted_at) = (self.settings.after.0, self.last_reboot.get_or_insert((ledger.total, now)).1);

        let is_counted = |name: &String| {
            self.since.get(name).is_some_and(|(state, since)| *state != State::Ready || now < *since + FORGIVEN)
        };
        ledger.workers.retain(|name, _| is_counted(name));
        for (name, entry) in &mut ledger.workers {
            entry.is_given_up &= nodes.get(name) != Some(&State::Ready) && entry.reboots >= self.settings.reboots;
        }
        let unready = nodes.values().filter(|state| matches!(state, State::Failed | State::Spared)).count();
        ledger.is_held = unready > (nodes.len() / MANY).max(1);
        if ledger.is_held {
            // Nodes recover one by one when the common cause ends. The last ones need their time too.
            self.since.retain(|_, (state, _)| *state != State::Failed);
        }
        if ledger.is_held || now < rebooted_at + after {
            return Vec::new();
        }
        let failed = self.since.iter().filter(|(_, (state, since))| *state == State::Failed && now >= *since + after);
        let mut due = Vec::from_iter(failed.map(|(name, (_, since))| (*since, name.clone())));
        due.sort();
        due.retain(|(_, name)| {
            let spent = ledger.workers.get_mut(name).filter(|entry| entry.reboots >= self.settings.reboots);
            spent.map(|entry| entry.is_given_up = true).is_none()
        });
        due.into_iter().map(|(_, name)| name).collect()
    }

    /// After a time in which this master saw nothing, and a worker may have been Ready.
    pub fn forget(&mut self) {
        self.since.clear();
    }
}

impl Ledger {
    /// Returns the number of this reboot.
    pub(super) fn count_reboot(&mut self, name: &str) -> u16 {
        self.total = self.total.wrapping_add(1);
        let entry = self.workers.entry(name.into()).or_default();
        entry.reboots += 1;
        entry.reboots
    }
}
