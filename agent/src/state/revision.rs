//! Revisions and their sealed secrets: immutable objects, named by their hash.

use serde::{Deserialize, Serialize};

use super::{ControlPlaneKeys, Lineage, Logins, Rotation, sealing};
use crate::base::{Digest, Document, Error, Result, Secret};
use crate::openstack::Credentials;
use crate::pki::Cas;
use crate::spec::Cluster;
use crate::store::{S3Credentials, Store};

/// Holds no secret: workers read it too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub cluster_id: String,
    pub spec: Cluster,
    /// Who may sign the pointers after this one.
    pub signers: Vec<String>,
    pub cas: Cas<String>,
    pub gossip_authorities: Vec<String>,
    pub sealed: Digest,
    /// Whom `sealed` is encrypted to.
    pub recipients: Vec<String>,
    pub assets_in_store: bool,
    #[serde(default, skip_serializing_if = "Lineage::is_first")]
    pub lineage: Lineage,
}

impl Document for Revision {
    const FORMAT: u32 = 1;
}

impl Revision {
    /// `None` if it is missing or damaged.
    pub async fn stored(store: &dyn Store, digest: Digest) -> Result<Option<Self>> {
        let bytes = Object::Revision(digest).intact(store).await?;
        bytes.map(|bytes| Self::from_json(&bytes, format_args!("revision {}", digest.short()))).transpose()
    }
}

/// What only masters may read. It supersedes what their user-data said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sealed {
    pub keys: ControlPlaneKeys,
    pub logins: Logins,
    pub openstack: Option<Credentials>,
    pub s3: Option<S3Credentials>,
    /// Those that open this, by which a master learns of the next one.
    #[serde(default)]
    pub sealing_keys: Vec<Secret>,
    /// So that the recovery key can finish it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
}

impl Document for Sealed {
    const FORMAT: u32 = 1;
}

impl Sealed {
    pub fn seal(&self, recipients: &[String]) -> Result<Vec<u8>> {
        sealing::seal(recipients, &zeroize::Zeroizing::new(self.to_json()?))
    }

    pub fn unseal(keys: &[Secret], bytes: &[u8]) -> Result<Self> {
        Self::from_json(&sealing::unseal(keys, bytes)?, "the revision's secrets")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Object {
    Revision(Digest),
    Sealed(Digest),
}

impl Object {
    pub const SIZE_LIMIT: usize = 16 << 20;

    pub fn key(self) -> String {
        match self {
            Self::Revision(digest) => format!("revisions/{digest}.json"),
            Self::Sealed(digest) => format!("sealed/{digest}.age"),
        }
    }

    pub fn is(self, bytes: &[u8]) -> bool {
        let (Self::Revision(digest) | Self::Sealed(digest)) = self;
        Digest::of(bytes) == digest
    }

    /// `None` if it is missing or damaged, which publishing again must be able to mend.
    pub(super) async fn intact(self, store: &dyn Store) -> Result<Option<Vec<u8>>> {
        Ok(store.get(&self.key(), Self::SIZE_LIMIT).await?.filter(|bytes| self.is(bytes)))
    }

    pub async fn fetch(self, store: &dyn Store) -> Result<Vec<u8>> {
        let (key, place) = (self.key(), store.describe());
        match store.get(&key, Self::SIZE_LIMIT).await? {
            Some(bytes) if self.is(&bytes) => Ok(bytes),
            Some(_) => Err(Error::lasting(format!("{key} in {place} does not match the signed hash that names it"))
                .fix("find out who changed the store, then publish again")),
            None => Err(Error::passing(format!("{key} is missing from {place}"))
                .fix("a stale replica catches up by itself; if the object was deleted, publish again")),
        }
    }
}
