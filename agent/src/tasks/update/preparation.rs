//! All that a node can do and check for an update while nothing of it stops.

use std::time::Duration;

use tokio::time::timeout;

use crate::base::{Error, Result};
use crate::cluster::backup;
use crate::machine::apply::{Applier, Report};
use crate::machine::plan::{self, Impact};
use crate::model::Paths;
use crate::model::spec::AssetName;
use crate::model::state::Pointer;
use crate::node::{Access, Desired, Known, Ledger, Sessions, lock};
use crate::platform::fetch::{Depth, Progress};
use crate::platform::host::{Root, Saved, command, own_digest};
use crate::tasks::converge::skew;

const VERSION_LIMIT: Duration = Duration::from_secs(30);

/// The revision of an order, which is believed no more than a store is.
pub(super) async fn ordered(root: &Root, known: &Known, pointer: &Pointer, sessions: &Sessions) -> Result<Desired> {
    let (boot, seen) = (&known.desired.boot, Ledger::load(root)?.unwrap_or_default().highest_sequence);
    pointer.verify(&Desired::anchor(boot, Some(&known.desired), seen)).map_err(|error| match error.is_transient() {
        true => error,
        false => error.fix("if the node has missed a rotation, give it a new boot config with `keelson up --conf`"),
    })?;
    Desired::of(root, boot, pointer.clone(), &known.access(sessions)?.stores(root, boot)).await
}

pub(super) async fn prepare(root: &Root, known: &Known, pointer: &Pointer, sessions: &Sessions) -> Result<Impact> {
    let (current, next) = (&known.desired, ordered(root, known, pointer, sessions).await?);
    let (spec, role) = (&next.revision.spec, next.group()?.role);
    if let Some(field) = spec.unrollable_since(&current.revision.spec) {
        return Err(Error::permanent(format!("{field} has changed, and nodes cannot take that up one by one"))
            .fix("roll it back, or run `keelson up` on every node, masters first, and expect an outage"));
    }
    if next.sealed != current.sealed {
        try_credentials(current, &next, sessions)
            .await
            .map_err(|error| error.context("with the revision's credentials"))?;
    }
    let access = Access::under(&next, known.grant.as_ref().map(|grant| &grant.logins), sessions)?;

    let steps = plan::asset_steps(spec, role, &Paths::new(&next.boot.install_dir), &plan::own_binary(own_digest()?))?;
    let (lock, report) = (lock::acquire(root).await?, Report::quiet());
    Applier::new(root, false, &report)?
        .download(&steps, &access.fetcher(root, &next, Some(&known.identity), Progress::hidden()), Depth::Quick)
        .await?;
    drop(lock);
    skew::check(root, Some(current), &next).await?;
    if let Some(keelson) = next.program(AssetName::Keelson, "keelson") {
        let answer = timeout(VERSION_LIMIT, command::run(&keelson, &["--version"])).await;
        answer.unwrap_or_else(|_| Err(Error::permanent("it does not answer"))).map_err(|error| {
            error.context("the revision's keelson does not run here").fix("check assets.keelson, and its architecture")
        })?;
    }

    let impact = current.impact_of(&next)?;
    if impact.touches_etcd {
        // The revision is not at fault, so the rollout waits rather than halts.
        let waits = |error: Error| Error { fix: error.fix, ..Error::transient(error.message) };
        backup::take_before(root, current, &next, &access).await.map_err(waits)?;
    }
    Ok(impact)
}

/// Those of user-data may be gone tomorrow, and then credentials that do not work would cut the master off.
async fn try_credentials(current: &Desired, next: &Desired, sessions: &Sessions) -> Result<()> {
    let access = Access::without_fallback(next, None, sessions)?;
    if let Some(store) = &access.store {
        Pointer::read(store.as_ref()).await?;
    }
    // The store may be one that needs no Keystone.
    let before = current.sealed.as_ref().and_then(|sealed| sealed.openstack.as_ref());
    match access.cloud.filter(|cloud| Some(cloud.credentials()) != before) {
        Some(cloud) => cloud.project().await.map(drop),
        None => Ok(()),
    }
}
