//! Publishing: the immutable objects first, the pointer last.
//!
//! Swift has no compare-and-swap, so two publishers cannot be kept apart, only found out:
//! each claims a sequence number in history/, and looks there again before and after it moves the pointer.

use keelson_gossip::Authority;

use super::history::{self, claims};
use super::{Anchor, ClusterSecrets, Object, POINTER_KEY, Pointer, Revision, Sealed, succession};
use crate::base::{Digest, Document, Error, Result};
use crate::openstack::Credentials;
use crate::spec::Cluster;
use crate::store::{self, S3Credentials, Store};

pub struct Draft<'a> {
    pub spec: &'a Cluster,
    pub secrets: &'a ClusterSecrets,
    /// Where these are `None`, the last revision's are kept.
    pub openstack: Option<Credentials>,
    pub s3: Option<S3Credentials>,
    pub assets_in_store: bool,
    /// A number that nodes have seen, where the store has lost its own record of it.
    pub sequence_above: u64,
    pub checks_versions: bool,
}

pub struct Published {
    pub pointer: Pointer,
    /// False if the store already held just this.
    pub changed: bool,
    pub revision: Revision,
    pub sealed: Sealed,
    pub previous: Option<Revision>,
    /// `None` also if it cannot be read.
    pub previous_sealed: Option<Sealed>,
}

impl Draft<'_> {
    /// The store's pointer and revision, if it has them. A store that this may not follow in is refused.
    pub async fn check_store(&self, store: &dyn Store) -> Result<(Option<Pointer>, Option<Revision>)> {
        if !store.is_writable() {
            return Err(Error::invalid(format!("{} is read-only", store.describe()))
                .fix("publish to the file:// folder that it serves"));
        }
        let pointer = match Pointer::read(store).await {
            Err(error) if store::is_not_created(&error) => store.create().await.map(|()| None)?,
            pointer => pointer?,
        };
        let Some(pointer) = pointer else { return Ok((None, None)) };
        let (verified, revision) =
            (pointer.verify(&Anchor::of(self.secrets)), Revision::stored(store, pointer.revision).await);
        // First, since stale secrets may not even know the signer.
        if let Ok(Some(revision)) = &revision
            && revision.cluster_id == self.secrets.id
        {
            succession::check_secrets(revision, self.secrets)?;
        }
        verified.map_err(|error| error.context(store.describe()))?;
        let revision = revision?;
        if let Some(revision) = &revision {
            succession::check_signer(revision, self.secrets)?;
            if self.checks_versions {
                succession::check_versions(&revision.spec, self.spec)?;
            }
        }
        Ok((Some(pointer), revision))
    }
}

pub async fn publish(store: &dyn Store, draft: Draft<'_>) -> Result<Published> {
    let (before, previous) = draft.check_store(store).await?;
    let secrets = draft.secrets;
    let previous_sealed = match &previous {
        Some(revision) => Object::Sealed(revision.sealed).intact(store).await?,
        None => None,
    };
    let previous_sealed = previous_sealed.and_then(|bytes| Sealed::unseal(&secrets.sealing_keys, &bytes).ok());

    let sealed = Sealed {
        keys: secrets.control_plane.clone(),
        logins: secrets.logins(),
        openstack: draft.openstack.or_else(|| previous_sealed.as_ref()?.openstack.clone()),
        s3: draft.s3.or_else(|| previous_sealed.as_ref()?.s3.clone()),
        sealing_keys: secrets.sealing_keys.clone(),
        rotation: secrets.unfinished_rotation(),
    };
    let recipients = secrets.recipients()?;
    // Sealing is randomised: only by keeping the old object does an unchanged cluster keep its revision.
    let reusable =
        previous.as_ref().filter(|old| old.recipients == recipients && previous_sealed.as_ref() == Some(&sealed));
    let sealed_digest = match reusable {
        Some(old) => old.sealed,
        None => put(store, sealed.seal(&recipients)?, Object::Sealed).await?,
    };

    let revision = Revision {
        cluster_id: secrets.id.clone(),
        spec: draft.spec.clone(),
        signers: secrets.signer_keys(),
        cas: secrets.control_plane.cas.certificates(),
        gossip_authorities: gossip_authorities(secrets)?,
        sealed: sealed_digest,
        recipients,
        // Copies made once go on serving every asset that stays the same.
        assets_in_store: draft.assets_in_store || previous.as_ref().is_some_and(|old| old.assets_in_store),
        lineage: secrets.lineage.clone(),
    };
    let last_claim = claims(store).await?.into_iter().map(|(sequence, _)| sequence).max().unwrap_or(0);
    let (pointer, changed) = match before {
        Some(pointer)
            if previous.as_ref() == Some(&revision)
                && pointer.sequence >= last_claim
                && pointer.sequence > draft.sequence_above =>
        {
            (pointer, false)
        }
        before => {
            let digest = put(store, revision.to_json()?, Object::Revision).await?;
            let sequence = before
                .as_ref()
                .map_or(0, |pointer| pointer.sequence)
                .max(last_claim)
                .max(draft.sequence_above)
                .saturating_add(1);
            let pointer = Pointer::sign(secrets, sequence, digest)?;
            move_pointer(store, before.as_ref(), &pointer).await?;
            (pointer, true)
        }
    };
    Ok(Published { pointer, changed, revision, sealed, previous, previous_sealed })
}

async fn move_pointer(store: &dyn Store, before: Option<&Pointer>, pointer: &Pointer) -> Result<()> {
    let claim = history::key_of(pointer);
    let is_alone = async || -> Result<bool> {
        Ok(claims(store).await?.iter().all(|(sequence, key)| *sequence < pointer.sequence || *key == claim))
    };
    let collision = |outcome: &str| {
        Error::lasting(format!("somebody else is publishing to {} at the same time; {outcome}", store.describe()))
            .fix("agree on one cluster.yaml, then publish again")
    };

    store.put(&claim, pointer.to_json()?).await?;
    if !is_alone().await? || Pointer::read(store).await?.as_ref() != before {
        return Err(collision("this revision was not published"));
    }
    store.put(POINTER_KEY, pointer.to_json()?).await?;
    if !is_alone().await? {
        return Err(collision("either revision may now be the current one"));
    }
    Ok(())
}

async fn put(store: &dyn Store, bytes: Vec<u8>, kind: fn(Digest) -> Object) -> Result<Digest> {
    let digest = Digest::of(&bytes);
    store.put(&kind(digest).key(), bytes).await?;
    Ok(digest)
}

fn gossip_authorities(secrets: &ClusterSecrets) -> Result<Vec<String>> {
    let public = |key: &crate::base::Secret| match Authority::from_base64(key.expose()) {
        Ok(authority) => Ok(authority.public().to_base64()),
        Err(_) => {
            Err(Error::invalid("a gossip authority in cluster.secrets is damaged").fix("restore cluster.secrets"))
        }
    };
    secrets.control_plane.gossip_authorities.iter().map(public).collect()
}
