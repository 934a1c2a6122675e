//! A verified revision, from the node's own copy or from a store.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::boot_copy::BootCopy;
use super::{Ledger, keyring};
use crate::base::{Digest, Document, Error, Result, Secret};
use crate::machine::plan::Impact;
use crate::model::Paths;
use crate::model::boot::{BootConfig, Privilege};
use crate::model::paths::{ETCD_DATA, STATE};
use crate::model::spec::{Arch, AssetName, ComponentName, Group};
use crate::model::state::{
    Anchor, ControlPlaneKeys, FileContents, Logins, Object, Pointer, Revision, Sealed, SealedAddon, SealedFiles,
};
use crate::platform::host::{Root, Saved, own_digest};
use crate::platform::pki::{Authority, CaName};
use crate::platform::store::Store;

#[derive(Clone)]
pub struct Desired {
    pub boot: BootConfig,
    pub pointer: Pointer,
    pub revision: Revision,
    /// On masters only.
    pub sealed: Option<Sealed>,
    /// On masters only, and those of every group.
    private_files: FileContents,
    /// As they came, since their hashes name them.
    objects: Vec<(Object, Vec<u8>)>,
}

impl Desired {
    /// What going from this revision to `new` means for this node.
    pub fn impact_of(&self, new: &Self) -> Result<Impact> {
        Impact::on_group((&self.revision, self.sealed.as_ref()), (&new.revision, new.sealed.as_ref()), &new.boot.group)
    }

    /// The revision that the node is on, if its own copy is whole.
    pub async fn saved(root: &Root, boot: &BootConfig, ledger: &Ledger) -> Option<Self> {
        let pointer = ledger.pointer.clone().filter(|pointer| pointer.cluster_id == boot.cluster_id)?;
        Self::of(root, boot, pointer, &[]).await.ok()
    }

    /// The cluster's CAs by the revision that the node is on, which supersedes the user-data that it came with.
    pub fn saved_cas(root: &Root, boot: &BootConfig) -> Option<Vec<String>> {
        if BootCopy::has_other_trust(root, boot) {
            return None;
        }
        let pointer = Ledger::peek(root)?.pointer.filter(|pointer| pointer.cluster_id == boot.cluster_id)?;
        let bytes = at_hand(root, Object::Revision(pointer.revision)).ok()??;
        Revision::from_json(&bytes, "the saved revision").ok().map(|revision| revision.cas.cluster)
    }

    /// The newest revision in the first of `stores` that answers.
    pub async fn newest(root: &Root, boot: &BootConfig, anchor: &Anchor, stores: &[Arc<dyn Store>]) -> Result<Self> {
        let (place, pointer) = Self::newest_pointer(anchor, stores).await?;
        Self::of(root, boot, pointer, &stores[place..]).await
    }

    /// With the place among `stores` of the first that answers.
    pub async fn newest_pointer(anchor: &Anchor, stores: &[Arc<dyn Store>]) -> Result<(usize, Pointer)> {
        let mut errors = Vec::new();
        for (place, store) in stores.iter().enumerate() {
            match Pointer::fetch(store.as_ref(), anchor).await {
                Ok(pointer) => return Ok((place, pointer)),
                Err(error) => errors.push(error),
            }
        }
        Err(Error::all(errors).unwrap_or_else(|| Error::invalid("the boot config names no store")))
    }

    /// The revision that `pointer`, which is trusted, names. Only what the node lacks is fetched.
    pub async fn of(root: &Root, boot: &BootConfig, pointer: Pointer, stores: &[Arc<dyn Store>]) -> Result<Self> {
        let object = Object::Revision(pointer.revision);
        let bytes = obtain(root, object, stores).await?;
        let revision = Revision::parse(&bytes, pointer.revision)?;
        // A revision that brings another keelson may have fields for that one.
        let pinned = revision.spec.assets.get(&AssetName::Keelson).and_then(|pinned| pinned.for_arch(Arch::OWN));
        if let Err(error) = revision.check_whole_json(&bytes, format_args!("revision {}", pointer.revision.short()))
            && pinned.is_none_or(|pinned| own_digest() == Ok(pinned.sha256))
        {
            return Err(error.fix("pin the keelson that published it as assets.keelson, and publish again"));
        }
        let mut objects = vec![(object, bytes)];
        let sealed = match &boot.privilege {
            Privilege::Worker { .. } => None,
            Privilege::ControlPlane { .. } => {
                let object = Object::Sealed(revision.sealed);
                let bytes = obtain(root, object, stores).await?;
                let sealed = Sealed::unseal(&keyring::sealing_keys(root, boot), &bytes)?;
                objects.push((object, bytes));
                Some(sealed)
            }
        };
        let mut private_files = FileContents::new();
        if let Some(object) = revision.sealed_files.filter(|_| sealed.is_some()).map(Object::Files) {
            let bytes = obtain(root, object, stores).await?;
            private_files = SealedFiles::unseal(&keyring::sealing_keys(root, boot), &bytes)?.contents;
            objects.push((object, bytes));
        }
        Ok(Self { boot: boot.clone(), pointer, revision, sealed, private_files, objects })
    }

    /// Whose signature the next pointer needs: those that the last revision names, or else user-data.
    pub fn anchor(boot: &BootConfig, last: Option<&Self>, lowest_sequence: u64) -> Anchor {
        let signers = last.map_or(&boot.signers, |last| &last.revision.signers).clone();
        Anchor { cluster: boot.cluster.clone(), cluster_id: boot.cluster_id.clone(), signers, lowest_sequence }
    }

    pub fn save(&self, root: &Root) -> Result<()> {
        self.sealed.as_ref().map_or(Ok(()), |sealed| keyring::learn(root, &self.boot, sealed))?;
        self.save_without_keys(root)
    }

    /// For an image, which others may get.
    pub fn save_without_keys(&self, root: &Root) -> Result<()> {
        self.objects.iter().try_for_each(|(object, bytes)| root.write_if_different(path_of(*object), bytes, 0o600))
    }

    /// Removes every saved revision but this and `previous`, which it returns if it is whole.
    pub fn prune(&self, root: &Root, previous: Option<Digest>) -> Result<Option<Revision>> {
        let bytes = previous.and_then(|digest| at_hand(root, Object::Revision(digest)).ok()?);
        let before = bytes.and_then(|bytes| Revision::from_json(&bytes, "the previous revision").ok());
        let revisions = [Some(self.pointer.revision), previous].into_iter().flatten().map(Object::Revision);
        let sealed = before.iter().chain([&self.revision]).flat_map(|revision| {
            revision.sealed_files.map(Object::Files).into_iter().chain([Object::Sealed(revision.sealed)])
        });
        let kept: BTreeSet<_> =
            revisions.chain(sealed).filter(|object| !matches!(at_hand(root, *object), Ok(None))).map(path_of).collect();
        for folder in kept.iter().filter_map(|path| path.rsplit_once('/')).map(|(folder, _)| folder) {
            let paths = root.names_in(folder).into_iter().map(|name| format!("{folder}/{name}"));
            paths.filter(|path| !kept.contains(path)).try_for_each(|path| root.remove(path))?;
        }
        Ok(before)
    }

    pub fn revision_bytes(&self) -> &[u8] {
        self.objects.first().map_or(&[], |(_, bytes)| bytes)
    }

    pub fn keys(&self) -> Option<&ControlPlaneKeys> {
        self.sealed.as_ref().map(|sealed| &sealed.keys)
    }

    /// What a node of `group` is given. `None` on a worker.
    pub fn logins_for(&self, group: &str) -> Option<Logins> {
        Some(self.sealed.as_ref()?.logins.for_group(&self.revision.spec, group, &self.private_files))
    }

    /// On a master. It is unsealed at each use, so that its text does not stay in memory.
    pub fn sealed_addon(&self, root: &Root, mac: Digest) -> Result<SealedAddon> {
        let lacking = || Error::permanent("the revision's sealed files lack it").fix("publish again");
        let (_, bytes) = self.objects.iter().find(|(it, _)| matches!(it, Object::Files(_))).ok_or_else(lacking)?;
        let mut files = SealedFiles::unseal(&keyring::sealing_keys(root, &self.boot), bytes)?;
        files.addons.remove(&mac.to_string()).ok_or_else(lacking)
    }

    /// On a master: those of this revision and of the one before, which a log may still hold.
    pub fn saved_private_texts(&self, root: &Root) -> Vec<Secret> {
        let (folder, keys) = (format!("{STATE}/{}", SealedFiles::PREFIX), keyring::sealing_keys(root, &self.boot));
        let open = |name: String| SealedFiles::unseal(&keys, &root.read(format!("{folder}{name}")).ok()??).ok();
        root.names_in(&folder).into_iter().filter_map(open).flat_map(SealedFiles::into_texts).collect()
    }

    /// With their keys, so none on a worker.
    pub fn authorities(&self, name: CaName) -> &[Authority] {
        self.keys().map_or(&[], |keys| keys.cas.get(name))
    }

    /// Where a file of one of its assets is, whether or not that is in use yet.
    pub fn program(&self, asset: AssetName, file: &str) -> Option<String> {
        let download = self.revision.spec.assets.get(&asset)?.for_arch(Arch::OWN)?;
        Some(format!("{}/{file}", Paths::new(&self.boot.install_dir).package(&download.sha256)))
    }

    /// The value that cluster.yaml gives a flag of a program on this node.
    pub fn flag(&self, component: ComponentName, name: &str) -> Option<&str> {
        self.revision.spec.flag(self.group().ok(), component, name)
    }

    /// Where keelson mounts this node's volumes.
    pub fn mount_points(&self) -> Result<Vec<String>> {
        let etcd = (self.keys().is_some() && self.revision.spec.has_etcd_volume()).then(|| ETCD_DATA.to_owned());
        Ok(etcd.into_iter().chain(self.group()?.volumes.iter().map(|extra| extra.path.clone())).collect())
    }

    /// This node's group, provided that the revision still fits its user-data.
    pub fn group(&self) -> Result<&Group> {
        let (boot, spec) = (&self.boot, &self.revision.spec);
        let mismatch = |what: String| {
            Error::invalid(format!(
                "revision {} does not fit this node's user-data: {what}",
                self.pointer.revision.short()
            ))
            .fix("publish a cluster.yaml that does, or boot the node anew with fresh user-data")
        };
        let group = spec.groups.get(&boot.group).ok_or_else(|| mismatch(format!("it has no group {}", boot.group)))?;
        if group.role != boot.role() {
            return Err(mismatch(format!("groups.{}.role is {}", boot.group, group.role.as_str())));
        }
        if spec.host.install_dir != boot.install_dir {
            return Err(mismatch(format!("host.installDir is {}, not {}", spec.host.install_dir, boot.install_dir)));
        }
        match &boot.etcd_member {
            Some(member) if !spec.etcd.members.contains(member) => {
                Err(mismatch(format!("etcd.members lacks {member}")))
            }
            _ => Ok(group),
        }
    }
}

fn at_hand(root: &Root, object: Object) -> Result<Option<Vec<u8>>> {
    Ok(root.read(path_of(object))?.filter(|bytes| object.is(bytes)))
}

async fn obtain(root: &Root, object: Object, stores: &[Arc<dyn Store>]) -> Result<Vec<u8>> {
    if let Some(bytes) = at_hand(root, object)? {
        return Ok(bytes);
    }
    let mut errors = Vec::new();
    for store in stores {
        match object.fetch(store.as_ref()).await {
            Ok(bytes) => return Ok(bytes),
            Err(error) => errors.push(error),
        }
    }
    Err(Error::all(errors).unwrap_or_else(|| Error::transient(format!("{} is missing or damaged", path_of(object)))))
}

fn path_of(object: Object) -> String {
    format!("{STATE}/{}", object.key())
}
