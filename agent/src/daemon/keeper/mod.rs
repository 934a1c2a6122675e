//! Makes the node ready, and keeps it so.

mod drift;
mod renewal;

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::duties::Knowledge;
use crate::host::Root;
use crate::node::{Goal, Run, Sessions, State, Status};

const POLL: Duration = Duration::from_secs(5);
/// A run by hand that has been waiting for so long may have been killed.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) async fn keep(root: &Root, sessions: &Sessions, knowledge: &Knowledge) -> Infallible {
    loop {
        let pointer = Run::of_node(Goal::Boot, root, false, sessions).until_ready().await;
        tracing::info!("the node is ready, on revision {}", pointer.revision.short());
        tokio::select! {
            () = until_left_unready(root) => tracing::info!("taking over from a run by hand that did not finish"),
            never = renewal::keep(root, sessions, knowledge) => match never {},
            never = drift::watch(root, sessions, knowledge.clone()) => match never {},
            never = drift::watch_store(root, sessions, knowledge.clone()) => match never {},
        }
    }
}

async fn until_left_unready(root: &Root) {
    let mut was_ready = Instant::now();
    loop {
        sleep(POLL).await;
        match Status::load(root).ok().flatten().map(|status| status.state) {
            Some(State::Ready) => was_ready = Instant::now(),
            Some(State::Waiting) if was_ready.elapsed() < PATIENCE => {}
            _ => return,
        }
    }
}
