//! Looks, once in each `drift.interval`, at how the node differs from its revision, and that from the newest.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::base::Result;
use crate::daemon::duties::{Knowledge, once_known};
use crate::model::spec::DriftAction;
use crate::node::{Drift, Known, Sessions, Trouble, Vitals};
use crate::platform::host::{Root, Saved};
use crate::tasks::converge::{Goal, Run};

const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Among hundreds of nodes, one look or another fails at any time.
const FAILURES_TO_TELL: u64 = 3;

pub(super) async fn watch(root: &Root, sessions: &Sessions, mut knowledge: Knowledge) -> Infallible {
    let trouble = Trouble::new(root, "looking for drift");
    loop {
        let known = after_interval(&mut knowledge, Duration::MAX).await;
        trouble.set(look(root, sessions, known.desired.revision.spec.drift.action).await.err().as_ref());
    }
}

async fn look(root: &Root, sessions: &Sessions, action: DriftAction) -> Result<()> {
    let recorded = || Drift::peek(root).unwrap_or_default();
    let before = recorded();
    Run::of_node(Goal::RepairDrift, root, true, sessions).attempt().await?;
    let found = recorded();
    if found != before {
        found.changes.iter().chain(&found.strays).for_each(|drift| tracing::warn!("drift: {drift}"));
    }
    if action == DriftAction::Mend && !found.changes.is_empty() {
        let run = Run::of_node(Goal::RepairDrift, root, false, sessions);
        let outcome = run.attempt().await;
        run.report.changes().iter().for_each(|change| tracing::info!("repaired {change}"));
        outcome?;
    }
    Ok(())
}

pub(super) async fn watch_store(root: &Root, sessions: &Sessions, mut knowledge: Knowledge) -> Infallible {
    let trouble = Trouble::new(root, "looking for a newer revision").after(FAILURES_TO_TELL);
    let mut longest = Duration::ZERO;
    loop {
        let known = after_interval(&mut knowledge, longest).await;
        let newest = known.newest_pointer(root, sessions).await;
        trouble.set(newest.as_ref().err());
        longest = if newest.is_ok() { Duration::MAX } else { AFTER_FAILURE };
        if let Ok(newest) = newest {
            Vitals::update(root, |vitals| {
                vitals.own_and_newest = Some((known.desired.pointer.revision, newest.revision))
            });
        }
    }
}

/// A revision that brings a shorter interval shortens the wait that is under way.
async fn after_interval(knowledge: &mut Knowledge, longest: Duration) -> Arc<Known> {
    let start = Instant::now();
    loop {
        let known = once_known(knowledge).await;
        let end = start + known.desired.revision.spec.drift.interval.0.min(longest);
        if !matches!(timeout_at(end, knowledge.changed()).await, Ok(Ok(()))) {
            return known;
        }
    }
}
