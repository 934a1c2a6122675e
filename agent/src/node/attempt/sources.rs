//! Which revision an attempt works towards, and where it and the assets come from.

use std::sync::Arc;

use super::Attempt;
use crate::base::{Error, Result};
use crate::node::{Access, Desired, Goal};
use crate::spec::Role;
use crate::store::Store;

impl Attempt<'_> {
    pub(super) async fn revision(&self) -> Result<Desired> {
        let (root, boot, ledger) = (&self.run.root, &self.boot, &self.ledger);
        let saved = Desired::saved(root, boot, ledger).await;
        let stays = self.run.goal.restores() || (self.run.goal == Goal::Boot && ledger.settled);
        let at_boot = || Access::at_boot(boot, &self.run.sessions).map(|access| self.stores(&access));
        match (saved, &ledger.pointer) {
            (Some(saved), _) if stays => Ok(saved),
            (None, Some(pointer)) if stays => Desired::of(root, boot, pointer.clone(), &at_boot()?).await,
            (None, _) => {
                let anchor = Desired::anchor(boot, None, ledger.highest_sequence);
                let newest = Desired::newest(root, boot, &anchor, &at_boot()?).await;
                // Only the daemon can hear of a master.
                if boot.role() == Role::Worker && newest.as_ref().is_err_and(Error::is_passing) {
                    self.start_daemon().await?;
                }
                newest
            }
            (Some(saved), _) => {
                let anchor = Desired::anchor(boot, Some(&saved), ledger.highest_sequence);
                let mut newest = Desired::newest(root, boot, &anchor, &self.stores(&self.access(&saved)?)).await;
                // The revision's password may be the one that was changed, and the boot config's the new one.
                if newest.as_ref().is_err_and(|error| !error.is_passing()) {
                    newest = Desired::newest(root, boot, &anchor, &at_boot()?).await.or(newest);
                }
                match newest {
                    Err(error) if self.run.goal == Goal::Boot => {
                        self.run.report.warn(format!("going on with the revision at hand: {}", error.message));
                        Ok(saved)
                    }
                    newest => newest,
                }
            }
        }
    }

    pub(super) fn access(&self, desired: &Desired) -> Result<Access> {
        Access::under(desired, self.grant.as_ref().map(|grant| &grant.logins), &self.run.sessions)
    }

    pub(super) fn stores(&self, access: &Access) -> Vec<Arc<dyn Store>> {
        access.stores(&self.run.root, &self.boot)
    }
}
