//! A backup in each `backups.interval`, by whichever master finds the newest too old.
//!
//! Each member waits a little longer than the one listed before it, so they need no lock, and no API.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Shelf;
use crate::base::Result;
use crate::etcd::{Etcd, Seat};
use crate::host::{Root, Saved};
use crate::node::{Access, Desired, Ledger, Trouble};

const FIRST_LOOK: Duration = Duration::from_secs(30);
/// Also how long a new cluster goes without a backup.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const HEAD_START: Duration = Duration::from_secs(120);

pub async fn keep(root: &Root, desired: &Desired, access: &Access) -> Infallible {
    let rule = &desired.revision.spec.backups;
    let (trouble, since) = (Trouble::new(root, "backing up etcd"), Instant::now());
    let mut pause = rule.interval.0.min(FIRST_LOOK);
    loop {
        sleep(pause).await;
        if rule.enabled && Ledger::peek(root).is_some_and(|ledger| ledger.settled) {
            let outcome = take_if_due(root, desired, access, since).await;
            trouble.set(outcome.as_ref().err());
            pause = outcome.unwrap_or(rule.interval.0.min(AFTER_FAILURE)).clamp(Duration::from_secs(1), LONGEST_PAUSE);
        }
    }
}

/// Returns how long it is until the next.
async fn take_if_due(root: &Root, desired: &Desired, access: &Access, since: Instant) -> Result<Duration> {
    let (spec, shelf) = (&desired.revision.spec, Shelf::open(root, desired, access)?);
    let (interval, member) = (spec.backups.interval.0, Seat::load(root)?.unwrap_or_default().member);
    let before = spec.etcd.members.iter().take_while(|listed| **listed != member && !shelf.is_on_own_disk);
    let wait: Duration = before.map(|_| HEAD_START.min(interval / 2)).sum();

    let due_in = match shelf.newest().await? {
        Some(newest) => {
            shelf.remember(root, &newest);
            (interval + wait).saturating_sub(Duration::from_secs(newest.age()))
        }
        None => (interval.min(LONGEST_PAUSE) + wait).saturating_sub(since.elapsed()),
    };
    if !due_in.is_zero() {
        return Ok(due_in);
    }
    // A member that is cut off would push good backups out with stale ones.
    let etcd = Etcd::with_quorum(root, desired).await?;
    let backup = super::take(root, desired, &etcd, &shelf, super::SCHEDULE).await?;
    Ok(interval.saturating_sub(Duration::from_secs(backup.age())).max(interval / 2))
}
