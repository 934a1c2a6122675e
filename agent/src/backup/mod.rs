//! Backups of etcd: streamed, verified, sealed and thinned out.
//!
//! ```text
//! etcd --snapshot--> checked and sealed --spool--> shelf (NAME.age, read back, then NAME.json)
//! ```

mod retention;
pub mod schedule;
mod shelf;
mod snapshot;
mod spool;

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Document, Error, Result, random_bytes, timestamp, unix_seconds};
use crate::etcd::{Etcd, Seat};
use crate::host::{Root, Saved};
use crate::node::{Access, Desired};
pub use shelf::Shelf;
pub use snapshot::unseal;
pub use spool::Spool;

/// Masters are updated within this time of each other, and share one backup.
const FRESH_SECONDS: u64 = 3600;
const CLOCKS_APART_SECONDS: u64 = 300;

/// Fields may be added, with defaults; none may go or change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    pub name: String,
    pub taken: String,
    pub reason: String,
    /// That of the master which took it.
    pub member: String,
    pub etcd_revision: u64,
    pub etcd_version: String,
    pub kubernetes_version: String,
    /// These two are of the sealed file.
    pub size: u64,
    pub sha256: Digest,
}

impl Backup {
    /// Since 1970.
    pub fn seconds(&self) -> u64 {
        let taken = humantime::parse_rfc3339(&self.taken).ok();
        taken.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).map_or(0, |since| since.as_secs())
    }

    /// In seconds.
    pub fn age(&self) -> u64 {
        unix_seconds().saturating_sub(self.seconds())
    }

    /// Some master's clock is wrong. Such a backup must not pass for the newest for ever, nor push others out.
    fn is_from_the_future(&self) -> bool {
        self.seconds() > unix_seconds() + CLOCKS_APART_SECONDS
    }
}

/// The newest backup that this master knows of, for `status` while the store is down.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastBackup {
    #[serde(flatten)]
    pub backup: Backup,
    pub store: String,
    pub is_on_own_disk: bool,
}

impl Document for LastBackup {
    const FORMAT: u32 = 1;
}

impl Saved for LastBackup {
    const PATH: &str = "/var/lib/keelson/last-backup.json";
}

pub(crate) async fn take(root: &Root, desired: &Desired, etcd: &Etcd, shelf: &Shelf, reason: &str) -> Result<Backup> {
    let status =
        etcd.status().await.map_err(|error| error.context("etcd does not answer").fix("see `keelson status`"))?;
    let spool = Spool::new(root, status.size.saturating_mul(if shelf.is_on_own_disk { 2 } else { 1 }))?;
    let (taken, member) = (timestamp(), Seat::load(root)?.unwrap_or_default().member);
    let (size, sha256) = snapshot::seal(etcd.snapshot().await?, &desired.revision.recipients, &spool).await?;

    let backup = Backup {
        name: format!("{}-{member}-{}", shelf::stamp(&taken), hex::encode(random_bytes::<2>()?)),
        taken,
        reason: reason.into(),
        member,
        etcd_revision: status.revision,
        etcd_version: status.version,
        kubernetes_version: desired.revision.spec.kubernetes.version.clone(),
        size,
        sha256,
    };
    shelf.put(&backup, &spool).await?;
    shelf.remember(root, &backup);
    tracing::info!("backed etcd up as {} in {}", backup.name, shelf.describe());
    if shelf.is_on_own_disk {
        tracing::warn!("that is this master's own disk, since the state store is read-only; set backups.store");
    }
    if let Err(error) = shelf.thin_out(&desired.revision.spec.backups).await {
        tracing::warn!("old backups stay: {}", error.message);
    }
    Ok(backup)
}

/// Before this master goes from `current` to `next`, whose store and credentials may be what mends backups.
pub async fn take_before(root: &Root, current: &Desired, next: &Desired, access: &Access) -> Result<()> {
    if !next.revision.spec.backups.enabled {
        return Ok(());
    }
    let taking = async {
        let (shelf, reason) =
            (Shelf::open(root, next, access)?, format!("before revision {}", next.pointer.revision.short()));
        if !shelf.list().await?.iter().any(|backup| backup.reason == reason && backup.age() < FRESH_SECONDS) {
            take(root, current, &Etcd::with_quorum(root, current).await?, &shelf, &reason).await?;
        }
        Ok(())
    };
    taking.await.map_err(|error: Error| error.context("etcd cannot be backed up first"))
}
