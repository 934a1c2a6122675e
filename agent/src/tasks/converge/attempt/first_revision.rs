//! The revision that a new machine boots on: the settled one, so that it meets nothing that is still being tried.
//!
//! A cluster that has never settled takes the newest, so that publishing a fix heals a first boot.

use futures_util::future::join_all;
use tokio::time::timeout;

use super::Attempt;
use crate::base::{Error, Result};
use crate::machine::identity;
use crate::model::spec::{Cloud, Start};
use crate::model::state::{Anchor, Pointer, RolloutState, Settled};
use crate::node::join::{self, ControlPlane, Greeter, Masters};
use crate::node::{Access, Desired, settled_copy};

impl Attempt<'_> {
    pub(super) fn is_new(&self) -> bool {
        self.run.root.is_live() && !self.run.policy.restores() && self.ledger.is_new()
    }

    pub(super) async fn first_revision(&mut self, saved: Option<Desired>) -> Result<Desired> {
        match ControlPlane::new(&self.run.root, &self.boot) {
            Some(masters) => self.for_worker(&masters, saved).await,
            None => self.for_master(saved).await,
        }
    }

    /// Until it has heard of a master it can only fetch the newest ahead. No master admits it on the wrong one.
    async fn for_worker(&self, masters: &ControlPlane, saved: Option<Desired>) -> Result<Desired> {
        let Some(settled) = masters.settled().await else { return self.newest(saved).await };
        settled.pointer.verify(&self.anchor_of(saved.as_ref()))?;
        let desired = self.obtain(settled.pointer.clone(), saved.as_ref()).await?;
        match desired.group() {
            Ok(_) => Ok(desired),
            Err(misfit) => newest_instead(self.newest(saved).await?, &settled, misfit),
        }
    }

    async fn for_master(&mut self, saved: Option<Desired>) -> Result<Desired> {
        let newest = self.newest(saved).await?;
        self.ledger.highest_sequence = self.ledger.highest_sequence.max(newest.pointer.sequence);
        let Some(settled) = self.find_settled(&newest).await? else { return Ok(newest) };
        if !self.run.dry_run {
            settled_copy::save(&self.run.root, &settled, false)?;
        }
        self.known_settled = Some(settled.for_masters().clone());
        if settled.for_masters().sequence == newest.pointer.sequence {
            return Ok(newest);
        }
        let desired = self.obtain(settled.for_masters().clone(), Some(&newest)).await;
        let is_outgrown = desired.as_ref().is_ok_and(|desired| newest.revision.spec.outgrows(&desired.revision.spec));
        if self.needs_the_fix(&settled, &newest) && !is_outgrown {
            return Ok(newest);
        }
        let desired = desired.map_err(|error| error.context("the settled revision"))?;
        match desired.group() {
            Ok(_) => Ok(desired),
            Err(misfit) => newest_instead(newest, &settled, misfit),
        }
    }

    /// A master that cannot get ready holds up the very rollout that may cure it, so in time it takes that revision.
    fn needs_the_fix(&self, settled: &Settled, newest: &Desired) -> bool {
        let spec = &newest.revision.spec;
        let is_under_way = match settled.newest < newest.pointer.sequence {
            true => spec.updates.start == Start::Automatic,
            false => settled.rollout == RolloutState::Rolling,
        };
        is_under_way && self.run.stuck_since.get().elapsed() > spec.updates.timeout.0
    }

    async fn find_settled(&self, newest: &Desired) -> Result<Option<Settled>> {
        // User-data's way first: the newest revision may be the one that broke the proxy or the credentials.
        let ways = [Access::at_boot(&self.boot, &self.run.sessions)?, self.access(newest)?];
        let mut copies = Vec::from_iter(settled_copy::load(&self.run.root, &self.boot.cluster_id)?);
        let (spec, mut access, mut read) = (&newest.revision.spec, &ways[0], Ok(None));
        for way in &ways {
            let store = way.store.as_ref().filter(|store| store.is_writable());
            let Some((store, keys)) = store.zip(newest.keys()) else { break };
            (access, read) = (way, Settled::read(store.as_ref(), keys).await);
            if read.is_ok() {
                break;
            }
        }
        match read {
            // At a later attempt the store may be away, and what the first one found is at hand.
            Err(error) if error.is_transient() && self.ledger.pointer.is_some() => {}
            read => copies.extend(read?),
        }
        // The others are asked again before any service starts. Here it only spares fetching the wrong revision.
        if newest.pointer.sequence > 1 && copies.iter().all(|copy| copy.newest < newest.pointer.sequence) {
            let mut masters = [Masters::known(&self.run.root), spec.gossip.seeds.clone()].concat();
            if let Some(cloud) = access.cloud.as_ref().filter(|_| spec.cloud == Cloud::OpenStack) {
                let listed = timeout(join::BRIEF_LIMIT, identity::masters_in_nova(cloud, spec)).await;
                masters.extend(listed.into_iter().flatten().flatten());
            }
            copies.extend(ask(newest, masters).await);
        }
        let anchor = self.anchor_of(Some(newest));
        Ok(Settled::latest(copies.into_iter().filter(|copy| copy.for_masters().verify(&anchor).is_ok())))
    }

    /// For a new master, once it has its volume, and again once it has found the others: they may know better than
    /// the store did. Then the attempt ends, and the next one begins with that.
    pub(super) async fn confirm_first_revision(&self, desired: &Desired, asks_others: bool) -> Result<()> {
        let root = &self.run.root;
        if !self.is_new() || self.run.dry_run || desired.keys().is_none() {
            return Ok(());
        }
        let told = if asks_others { ask(desired, Masters::known(root)).await } else { Vec::new() };
        let copies = settled_copy::load(root, &self.boot.cluster_id)?.into_iter().chain(told);
        let anchor = self.anchor_of(Some(desired));
        let latest = Settled::latest(copies.filter(|copy| copy.for_masters().verify(&anchor).is_ok()));
        let known = self.known_settled.as_ref().map_or(0, |pointer| pointer.sequence);
        match latest {
            Some(latest) if latest.for_masters().sequence > known && *latest.for_masters() != desired.pointer => {
                settled_copy::save(root, &latest, false)?;
                let revision = latest.for_masters().revision.short();
                Err(Error::transient(format!(
                    "beginning again with revision {revision}, which the cluster has settled on"
                )))
            }
            _ => Ok(()),
        }
    }

    fn anchor_of(&self, last: Option<&Desired>) -> Anchor {
        let mut anchor = Desired::anchor(&self.boot, last, 0);
        anchor.signers.extend(self.boot.signers.clone());
        anchor
    }

    async fn obtain(&self, pointer: Pointer, other: Option<&Desired>) -> Result<Desired> {
        let (root, boot) = (&self.run.root, &self.boot);
        let mut stores = self.stores_at_boot()?;
        // The other revision may hold newer credentials than user-data, or be the one whose proxy is broken.
        stores.extend(other.map(|other| self.access(other)).transpose()?.iter().flat_map(|access| self.stores(access)));
        Desired::of(root, boot, pointer, &stores).await
    }
}

/// For a group or an etcd member that only the newest revision has.
fn newest_instead(newest: Desired, settled: &Settled, misfit: Error) -> Result<Desired> {
    if !settled.has_halted(&newest.pointer) {
        return Ok(newest);
    }
    let message =
        format!("{}; and the rollout of revision {} has halted", misfit.message, newest.pointer.revision.short());
    Err(Error::transient(message).fix("see `keelson rollout`, and publish a better revision"))
}

async fn ask(desired: &Desired, masters: Vec<std::net::IpAddr>) -> Vec<Settled> {
    let (revision, spec) = (&desired.revision, &desired.revision.spec);
    let greeter = Greeter::new(&spec.name, spec.ports.join, &revision.cas.cluster);
    join_all(masters.into_iter().map(|master| greeter.settled(master))).await.into_iter().flatten().flatten().collect()
}
