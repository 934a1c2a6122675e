//! What an attempt takes from the node's ledger, and when it writes to it.

use super::Attempt;
use crate::base::{Error, Result};
use crate::boot::BootConfig;
use crate::host::Saved;
use crate::identity::{Identity, Overrides};
use crate::node::{Desired, Ledger, Run};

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

    /// With every asset at hand the node moves to the revision, so that any later run finishes this one.
    pub(super) fn adopt(&mut self, desired: &Desired, identity: Option<&Identity>) -> Result<()> {
        if self.run.dry_run {
            return Ok(());
        }
        desired.save(&self.run.root)?;
        identity.map_or(Ok(()), |identity| identity.save(&self.run.root))?;
        self.ledger.settled &= self.ledger.pointer.as_ref().is_some_and(|old| old.revision == desired.pointer.revision);
        self.ledger.role = identity.map(|_| self.boot.role());
        self.ledger.pointer = Some(desired.pointer.clone());
        self.save_ledger()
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
                run.boot_config.display()
            ))
            .fix("use that cluster's boot config, or a fresh machine"))
        }
        Some(pointer) if pointer.cluster_id != boot.cluster_id => Ok(Ledger::default()),
        _ => match ledger.role.filter(|role| *role != boot.role()) {
            Some(role) => Err(Error::invalid(format!(
                "this node's role is {}, and {} is for the role {}",
                role.as_str(),
                run.boot_config.display(),
                boot.role().as_str()
            ))
            .fix("use a boot config of its own role, or a fresh machine")),
            None => Ok(ledger),
        },
    }
}
