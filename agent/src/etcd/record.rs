//! What is written down about a member: on its volume, on its node, and in the store.

use serde::{Deserialize, Serialize};

use crate::base::{Document, Result, timestamp};
use crate::host::{Care, Saved};
use crate::store::Store;

/// On the volume, beside etcd's data. Not in Cinder's metadata, which Terraform owns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VolumeRecord {
    pub cluster: String,
    pub cluster_id: String,
    pub member: String,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ids: Option<Ids>,
    /// Raised by a restore, so that a volume from before it can be told.
    pub epoch: u64,
    /// Raised each time another machine takes the volume. Of two claims to a name in gossip, the higher wins.
    pub claim: u64,
    /// The instance that made that claim.
    pub holder: String,
    /// No machine with this volume believes a pointer with a lower number.
    pub highest_sequence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Phase {
    /// It has decided to found the cluster, and etcd may or may not have started.
    Founding,
    /// It has decided to join as a learner, and has not yet been seen to vote.
    Joining,
    /// It has served. From now on, missing data is lost data.
    Member,
    /// A quorum has said that it is no member any more, so etcd cannot start from this data.
    Removed,
}

/// As etcd gave them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ids {
    pub cluster: u64,
    pub member: u64,
}

impl Document for VolumeRecord {
    const FORMAT: u32 = 1;
}

impl Saved for VolumeRecord {
    const PATH: &str = "/var/lib/etcd/keelson.json";
    const CARE: Care = Care::Plain;
}

/// On the node: which member it holds, and what an empty folder would mean here.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seat {
    pub member: String,
    /// 0 while the volume is blank.
    pub claim: u64,
    pub has_served: bool,
    /// The folder has been on a disk of its own.
    pub has_own_disk: bool,
}

impl Document for Seat {
    const FORMAT: u32 = 1;
}

impl Saved for Seat {
    const PATH: &str = "/var/lib/keelson/etcd.json";
}

/// In the store: this cluster has had an etcd, so a blank volume must not found another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Founded {
    pub cluster_id: String,
    pub epoch: u64,
    pub noted: String,
}

impl Founded {
    pub const KEY: &str = "etcd/founded.json";

    /// Writes it unless it is there. Returns whether it was missing.
    pub async fn ensure(store: &dyn Store, record: &VolumeRecord) -> Result<bool> {
        if !store.is_writable() || store.size(Self::KEY).await?.is_some() {
            return Ok(false);
        }
        let founded = Self { cluster_id: record.cluster_id.clone(), epoch: record.epoch, noted: timestamp() };
        store.put(Self::KEY, founded.to_json()?).await.map(|()| true)
    }

    /// For a member that has served. Returns a warning if the record was missing.
    pub async fn put_back(store: &dyn Store, record: &VolumeRecord) -> Option<String> {
        let missing = format!("{} was missing from the store, though etcd has data", Self::KEY);
        match Self::ensure(store, record).await {
            Ok(true) => Some(format!("{missing}; it has been put back. Check that no expiry rule covers the store")),
            Err(error) if !error.is_passing() => {
                Some(format!("the founding of etcd is not on record: {}", error.message))
            }
            Ok(false) | Err(_) => None,
        }
    }
}

impl Document for Founded {
    const FORMAT: u32 = 1;
}
