//! In the store: this cluster has had an etcd, so a blank volume must not found another.

use serde::{Deserialize, Serialize};

use super::epoch::Heard;
use crate::base::{Document, Result, timestamp};
use crate::model::state::{MacKey, unless_damaged};
use crate::node::{Access, Desired};
use crate::platform::host::Root;
use crate::platform::store::Store;

const SIZE_LIMIT: usize = 64 * 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Founded {
    cluster_id: String,
    epoch: u64,
    noted: String,
    /// A higher epoch stops every member, so the store must not be able to make one up.
    #[serde(default)]
    mac: String,
}

impl Document for Founded {}

impl Founded {
    pub const KEY: &str = "etcd/founded.json";

    /// `None` if there is no record. One that no master vouches for is of the first epoch.
    /// A later format is an `Invalid` error, so it is never overwritten.
    pub async fn epoch(store: &dyn Store, desired: &Desired) -> Result<Option<u64>> {
        let is_authentic = |found: &Self| mac_key(desired).verify(&found.epoch.to_string(), &found.mac);
        let Some(bytes) = store.get(Self::KEY, SIZE_LIMIT).await? else { return Ok(None) };
        let read = unless_damaged(Self::from_json(&bytes, format_args!("{} in {}", Self::KEY, store.describe())))?;
        Ok(Some(read.filter(is_authentic).map_or(1, |found| found.epoch)))
    }

    /// Writes it unless it is there with that epoch or a later one. Returns whether it was missing.
    pub async fn ensure(store: &dyn Store, desired: &Desired, epoch: u64) -> Result<bool> {
        if !store.is_writable() {
            return Ok(false);
        }
        let found = Self::epoch(store, desired).await?;
        if found < Some(epoch) {
            Self::write(store, desired, epoch).await?;
        }
        Ok(found.is_none())
    }

    async fn write(store: &dyn Store, desired: &Desired, epoch: u64) -> Result<()> {
        let (cluster_id, mac) = (desired.boot.cluster_id.clone(), mac_key(desired).sign(&epoch.to_string()));
        store.put(Self::KEY, Self { cluster_id, epoch, noted: timestamp(), mac }.to_json()?).await
    }

    /// For a member that has served. Returns a warning if the record was missing.
    pub async fn put_back(store: &dyn Store, desired: &Desired, epoch: u64) -> Option<String> {
        let missing = format!("{} was missing from the store, though etcd has data", Self::KEY);
        match Self::ensure(store, desired, epoch).await {
            Ok(true) => Some(format!("{missing}; it has been put back. Check that no expiry rule covers the store")),
            Err(error) if !error.is_transient() => {
                Some(format!("the founding of etcd is not on record: {}", error.message))
            }
            Ok(false) | Err(_) => None,
        }
    }
}

/// With the MAC key that is in use, so that the store's epoch outlives the retirement of the key before.
pub async fn sign_founding_again(root: &Root, desired: &Desired, access: &Access) -> Result<()> {
    let is_due = desired.keys().is_some_and(|keys| keys.mac_keys.len() + keys.retired.mac_keys.len() > 1);
    let Some(store) = access.store.as_deref().filter(|store| is_due && store.is_writable()) else { return Ok(()) };
    let signing =
        async { Founded::write(store, desired, Heard::with(root, Founded::epoch(store, desired).await?)?).await };
    signing.await.map_err(|error| error.context(format_args!("{} cannot be signed again", Founded::KEY)))
}

fn mac_key(desired: &Desired) -> MacKey {
    MacKey::of_masters(desired.keys(), "keelson etcd epoch 1")
}
