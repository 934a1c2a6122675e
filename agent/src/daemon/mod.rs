//! What stays running on a node.
//!
//! keelson.service has two halves. The keeper makes the node at each boot, and then renews its certificates,
//! looks for drift and takes its turn in rollouts. The duties are gossip, the pod network, metrics, and on a master
//! the join service, the hints, the add-ons, backups and conducting rollouts. They go by the node's saved state alone,
//! so they start before etcd after a reboot, and follow a run by hand just as well.

pub mod api_proxy;
mod credentials;
mod departures;
mod duties;
mod herald;
mod hints;
mod keeper;
mod metrics;
mod names;
mod public_record;
mod pulse;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::base::{IoContext, Result};
use crate::host::{Root, heap, systemd};
use crate::node::Sessions;
use crate::rollout;

pub async fn run(root: Root) -> Result<()> {
    let (sessions, stop) = (Sessions::default(), CancellationToken::new());
    let mut terminate = signal(SignalKind::terminate()).at("listen for", "SIGTERM")?;
    let (told, knowledge) = watch::channel(None);
    let duties = tokio::spawn(duties::supervise(root.clone(), sessions.clone(), told, stop.clone()));
    tokio::spawn(systemd::feed_watchdog());
    tokio::spawn(heap::keep_trimmed());
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    tokio::select! {
        never = keeper::keep(&root, &sessions, &knowledge) => match never {},
        never = rollout::follow(&root, &sessions, knowledge.clone()) => match never {},
        never = herald::proclaim(&root, &knowledge) => match never {},
        never = credentials::watch(&root, &sessions, knowledge.clone()) => match never {},
        _ = terminate.recv() => {}
    }
    stop.cancel();
    let _ = duties.await;
    Ok(())
}
