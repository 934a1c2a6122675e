//! What is written down about a member: on its volume, on its node, and in the store.

use serde::{Deserialize, Serialize};

use crate::base::Document;
use crate::host::Saved;

/// On the volume, beside etcd's data. Not in Cinder's metadata, which Terraform owns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VolumeRecord {
    pub cluster: String,
    pub cluster_id: String,
    pub member: String,
    pub phase: Phase,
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
    /// It has served. From now on, missing data is lost data.
    Member,
}

impl Document for VolumeRecord {
    const FORMAT: u32 = 1;
}

impl Saved for VolumeRecord {
    const PATH: &str = "/var/lib/etcd/keelson.json";
}

/// On the node: which member it runs, for gossip to publish.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub member: String,
    pub claim: u64,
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
}

impl Document for Founded {
    const FORMAT: u32 = 1;
}
