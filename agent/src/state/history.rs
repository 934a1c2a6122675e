//! Every pointer that has been published, which is also how a publisher claims its number.

use super::{Anchor, ClusterSecrets, Object, Pointer, Revision, Rotatable, pointer};
use crate::base::{Digest, Document, Error, Result};
use crate::spec::Cluster;
use crate::store::Store;

const PREFIX: &str = "history/";

pub struct Entry {
    pub pointer: Pointer,
    /// Or why it cannot be published again.
    pub spec: Result<Cluster>,
}

pub(super) fn key_of(pointer: &Pointer) -> String {
    format!("{PREFIX}{:010}-{}.json", pointer.sequence, pointer.revision)
}

/// The sequence numbers and their keys, the oldest first.
pub(super) async fn claims(store: &dyn Store) -> Result<Vec<(u64, String)>> {
    let sequence_of = |key: &str| key.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok();
    Ok(store.list(PREFIX).await?.into_iter().filter_map(|key| Some((sequence_of(&key)?, key))).collect())
}

/// Reads the history backwards, and no further than it is asked.
pub struct History<'a> {
    store: &'a dyn Store,
    secrets: &'a ClusterSecrets,
    unread: Vec<(u64, String)>,
}

impl<'a> History<'a> {
    pub async fn open(store: &'a dyn Store, secrets: &'a ClusterSecrets) -> Result<Self> {
        Ok(Self { store, secrets, unread: claims(store).await? })
    }

    pub fn highest_sequence(&self) -> u64 {
        self.unread.iter().map(|(sequence, _)| *sequence).max().unwrap_or(0)
    }

    /// Keeps those with that sequence number, or else those whose hash starts so.
    pub fn narrow(&mut self, name: &str) -> Result<()> {
        let name = name.trim().to_lowercase();
        let number = name.parse::<u64>().ok().filter(|name| self.unread.iter().any(|(sequence, _)| sequence == name));
        let hash_of = |key: &str| key.split_once('-').map(|(_, hash)| hash.to_owned()).unwrap_or_default();
        self.unread.retain(|(sequence, key)| match number {
            Some(number) => *sequence == number,
            None => name.len() >= 6 && hash_of(key).starts_with(&name),
        });
        let refuse = |what: &str| {
            Err(Error::invalid(format!("{what} is called {name:.70?}"))
                .fix("give a number or a hash that `keelson revisions` lists"))
        };
        match self.unread.first() {
            None => refuse("no revision"),
            Some((_, first)) if self.unread.iter().any(|(_, key)| hash_of(key) != hash_of(first)) => {
                refuse("more than one revision")
            }
            Some(_) => Ok(()),
        }
    }

    pub async fn earlier(&mut self) -> Result<Option<Entry>> {
        while let Some((_, key)) = self.unread.pop() {
            let bytes = self.store.get(&key, pointer::SIZE_LIMIT).await?.unwrap_or_default();
            let Some(pointer) = Pointer::from_json(&bytes, &key).ok().filter(|pointer| key_of(pointer) == key) else {
                tracing::warn!("{key} in {} is damaged", self.store.describe());
                continue;
            };
            let spec = match self.verify(&pointer) {
                Ok(()) => self.spec(pointer.revision).await?,
                Err(error) => Err(error),
            };
            return Ok(Some(Entry { pointer, spec }));
        }
        Ok(None)
    }

    /// Whoever has a retired key may have written anything here.
    fn verify(&self, pointer: &Pointer) -> Result<()> {
        let refuse = |cause: &str| Error::invalid(cause).fix("publish that cluster.yaml from your own copy");
        if self.secrets.lineage.retired.contains(&Rotatable::Signer.fingerprint(&pointer.signer)) {
            return Err(refuse("its signer has been retired"));
        }
        pointer.verify(&Anchor::of(self.secrets)).map_err(|_| refuse("it is not signed by this cluster's signers"))
    }

    async fn spec(&self, digest: Digest) -> Result<Result<Cluster>> {
        let missing = || Error::lasting("it is missing from the store, or damaged");
        let bytes = Object::Revision(digest).intact(self.store).await?;
        Ok(bytes.ok_or_else(missing).and_then(|bytes| Revision::from_json(&bytes, "it")).map(|revision| revision.spec))
    }
}

/// A retired sealing key would still open these, and they hold keys that are still in use.
pub async fn delete_sealed_but(store: &dyn Store, kept: Digest) -> Result<()> {
    for key in store.list("sealed/").await?.into_iter().filter(|key| *key != Object::Sealed(kept).key()) {
        store.delete(&key).await?;
    }
    Ok(())
}
