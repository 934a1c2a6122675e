//! The daemon of a machine that has been retired: it wipes the machine, and from then on only says why.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use crate::base::{Error, timestamp};
use crate::cluster::health::GossipSummary;
use crate::cluster::retired::Mark;
use crate::node::{Drift, Members, State, Status, Troubles, Vitals};
use crate::platform::host::{Root, Saved, systemd};
use crate::tasks::converge::tell_the_machine;
use crate::tasks::reset;

const POLL: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// If this master ran the queue, another takes half a minute to come and ask.
const TO_BE_ASKED: Duration = Duration::from_secs(90);

/// Beside the duties, which a master needs to hand over. The agent's API stays up to confirm the wipe.
pub(super) async fn watch(root: &Root) -> Infallible {
    loop {
        sleep(POLL).await;
        if let Some(mark) = Mark::peek(root) {
            wipe(root, &mark).await;
            sleep(TO_BE_ASKED).await;
            // The keys are still in its memory.
            let _ = systemd::restart_later("keelson").await;
        }
    }
}

/// In place of every duty.
pub(super) async fn rest(root: &Root, mark: &Mark) -> Infallible {
    for stale in [Troubles::PATH, Members::PATH, GossipSummary::PATH, Vitals::PATH, Drift::PATH] {
        let _ = root.remove(stale);
    }
    wipe(root, mark).await;
    std::future::pending().await
}

async fn wipe(root: &Root, mark: &Mark) {
    let say = |error: Error| {
        let (node, since) = (Some(mark.name.clone()), Some(timestamp()));
        let status =
            Status { state: State::Failed, reason: error.message, fix: error.fix, node, since, ..Status::default() };
        tracing::warn!("{}", status.headline());
        tell_the_machine(&status.headline());
        status.record(root);
    };
    let refusal = mark.refusal();
    let with = |remark: String| Error { message: format!("{}; {remark}", refusal.message), ..refusal.clone() };
    if !mark.is_wiped {
        say(with("it is stopping its services, and deleting its keys".into()));
    }
    while let Err(error) = reset::wipe(root, mark).await {
        say(with(format!("its keys are not yet deleted: {}", error.message)));
        sleep(AFTER_FAILURE).await;
    }
    say(with("its keys are deleted".into()));
}
