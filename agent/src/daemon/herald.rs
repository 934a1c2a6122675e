//! Tells what `keelson status` would to those who cannot run it: the console, systemd and Kubernetes' events.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::duties::Knowledge;
use crate::base::{Result, next_beat};
use crate::diagnosis::Overview;
use crate::host::{Root, systemd};
use crate::kube;
use crate::node::{Known, State, tell_the_machine};

const INTERVAL: Duration = Duration::from_secs(10);
/// For a topic whose wording keeps changing.
const LEAST_PAUSE: Duration = Duration::from_secs(60);
/// The API forgets an event after an hour.
const REMINDER: Duration = Duration::from_mins(30);

pub(super) async fn proclaim(root: &Root, knowledge: &Knowledge) -> Infallible {
    let (mut events, mut memo) = (Events::default(), systemd::Memo::default());
    loop {
        sleep_until(next_beat(INTERVAL)).await;
        let Ok(overview) = Overview::gather_again(root, &mut memo).await else { continue };
        tell_the_machine(&overview.headline());
        let known = knowledge.borrow().clone();
        if let Some(known) = known
            && let Err(error) = events.send(root, &known, &overview).await
        {
            tracing::debug!("no event could be sent: {}", error.message);
        }
    }
}

/// By topic, what was last sent and when.
#[derive(Default)]
struct Events(BTreeMap<String, (String, Instant)>);

impl Events {
    async fn send(&mut self, root: &Root, known: &Known, overview: &Overview) -> Result<()> {
        let status = &overview.status;
        let failure = (status.state == State::Failed).then(|| ("", "KeelsonFailed", status.headline()));
        let problems =
            overview.problems.iter().map(|problem| (problem.topic.as_str(), "KeelsonProblem", problem.to_string()));
        for (topic, reason, message) in failure.into_iter().chain(problems) {
            let is_due =
                |(sent, at): &(String, Instant)| at.elapsed() > if *sent == message { REMINDER } else { LEAST_PAUSE };
            if self.0.get(topic).is_none_or(is_due) {
                kube::warn_of(&known.kube(root)?, &known.identity.name, reason, &message).await?;
                self.0.insert(topic.into(), (message, Instant::now()));
            }
        }
        Ok(())
    }
}
