//! What an attempt takes from the node's ledger, and when it writes to it.

use super::Attempt;
use crate::base::{Error, Result};
use crate::machine::apply;
use crate::machine::identity::{Identity, Overrides};
use crate::model::Paths;
use crate::model::boot::BootConfig;
use crate::model::paths::BOOT_CONFIG;
use crate::node::boot_copy::BootCopy;
use crate::node::private_files::PrivateFiles;
use crate::node::{Desired, Ledger};
use crate::platform::host::{Saved, own_digest};
use crate::tasks::converge::Run;

impl Attempt<'_> {
    /// What this run was told, over what earlier ones were.
    pub(super) fn overrides(&self) -> Overrides {
        let (told, saved) = (self.run.overrides.clone(), self.ledger.overrides.clone());
        Overrides {
            metadata: told.metadata.or(saved.metadata),
            node_name: told.node_name.or(saved.node_name),
            addresses: if told.addresses.is_empty() { saved.addresses } else { told.addresses },
        }
    }

    pub(super) fn save_ledger(&self) -> Result<()> {
        if self.run.dry_run {
            return Ok(());
        }
        // Under --root the saved identity is enough, and a later run must contact nothing unasked.
        let overrides = if self.run.root.is_live() { self.overrides() } else { Overrides::default() };
        Ledger { overrides, ..self.ledger.clone() }.save(&self.run.root)
    }

    /// The node moves to the revision, so that any later run finishes this one.
    pub(super) fn adopt(&mut self, desired: &Desired, identity: Option<&Identity>) -> Result<()> {
        if self.run.dry_run {
            return Ok(());
        }
        if let Some(identity) = identity {
            desired.save(&self.run.root)?;
            identity.save(&self.run.root)?;
            BootCopy { text: self.boot_text.clone() }.save(&self.run.root)?;
        } else {
            desired.save_without_keys(&self.run.root)?;
        }
        let old = self.ledger.pointer.as_ref().map(|old| old.revision);
        if old != Some(desired.pointer.revision) {
            // A tree is never ready, so there every revision counts.
            let has_served = std::mem::take(&mut self.ledger.settled) || !self.run.root.is_live();
            self.ledger.previous = old.filter(|_| has_served).or(self.ledger.previous);
        }
        // What an image was baked with has served nobody.
        self.ledger.previous.take_if(|_| self.run.root.is_live() && self.ledger.role.is_none());
        self.ledger.role = identity.map(|_| self.boot.role());
        self.ledger.pointer = Some(desired.pointer.clone());
        self.save_ledger()
    }

    /// A repair puts the boot config back, but what somebody wrote there may be the only copy of a new password.
    pub(super) fn keep_edited_boot_config(&self) -> Result<()> {
        let Run { root, policy, dry_run, report, .. } = self.run;
        if !policy.restores() || *dry_run {
            return Ok(());
        }
        match BootConfig::load_with_text(&root.follow(BOOT_CONFIG)) {
            Ok((edited, text)) if edited != self.boot => {
                let aside = format!("{BOOT_CONFIG}.edited");
                report.warn(format!("{BOOT_CONFIG} had been edited; if that was meant, `keelson up --conf {aside}`"));
                root.write(aside, text.expose().as_bytes(), 0o600)
            }
            _ => Ok(()),
        }
    }

    /// Keeps the programs and records of this revision and of the one before, so that a way back needs no download.
    pub(super) fn prune(&self, desired: &Desired) -> Result<()> {
        let (root, paths) = (&self.run.root, Paths::new(&self.boot.install_dir));
        let previous = desired.prune(root, self.ledger.previous)?;
        PrivateFiles::prune(root, &Vec::from_iter(previous.iter().chain([&desired.revision])))?;
        let downloads = previous.iter().chain([&desired.revision]).flat_map(|revision| revision.spec.downloads());
        let kept = downloads.map(|download| download.sha256).chain([own_digest()?]).collect();
        for folder in apply::prune(root, &paths, &kept)? {
            tracing::info!("removed {folder}, which neither this revision nor the one before needs");
        }
        Ok(())
    }
}

/// An image baked for one cluster may serve another; a node may not, nor change its role.
pub(super) fn ledger_for(run: &Run, boot: &BootConfig) -> Result<Ledger> {
    let ledger = Ledger::load(&run.root)?.unwrap_or_default();
    match &ledger.pointer {
        Some(pointer) if pointer.cluster_id != boot.cluster_id && Identity::saved(&run.root).is_some() => {
            Err(Error::invalid(format!(
                "this machine is a node of another cluster ({}, id {}) than the one in {}",
                pointer.cluster,
                pointer.cluster_id,
                run.boot_config_path().display()
            ))
            .fix("use that cluster's boot config, or a fresh machine"))
        }
        Some(pointer) if pointer.cluster_id != boot.cluster_id => Ok(Ledger::default()),
        _ => match ledger.role.filter(|role| *role != boot.role()) {
            Some(role) => Err(Error::invalid(format!(
                "this node's role is {}, and {} is for the role {}",
                role.as_str(),
                run.boot_config_path().display(),
                boot.role().as_str()
            ))
            .fix("use a boot config of its own role, or a fresh machine")),
            None => Ok(ledger),
        },
    }
}
