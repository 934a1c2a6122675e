//! What stays running on a node.
//!
//! keelson.service makes the node at each boot, and beside that runs its duties: gossip, the pod network,
//! and on a master the join service, the hints and the add-ons. The two halves share only the node's saved
//! state, so the duties start before etcd after a reboot, and follow a run by hand just as well.

pub mod api_proxy;
mod departures;
mod duties;
mod hints;
mod members;
mod names;
mod public_record;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::base::{IoContext, Result};
use crate::host::Root;
use crate::identity::Overrides;
use crate::node::{Goal, Run, Sessions};
use crate::plan::paths::BOOT_CONFIG;
pub use members::{Member, Members};

pub async fn run(root: Root) -> Result<()> {
    let (sessions, stop) = (Sessions::default(), CancellationToken::new());
    let mut terminate = signal(SignalKind::terminate()).at("listen for", "SIGTERM")?;
    let duties = tokio::spawn(duties::supervise(root.clone(), sessions.clone(), stop.clone()));
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    let run = Run::new(Goal::Boot, root, BOOT_CONFIG.into(), Overrides::default(), false, sessions);
    let boot = async {
        let pointer = run.until_ready().await;
        tracing::info!("the node is ready, on revision {}", pointer.revision.short());
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = boot => {}
        _ = terminate.recv() => {}
    }
    stop.cancel();
    let _ = duties.await;
    Ok(())
}
