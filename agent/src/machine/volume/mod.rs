//! A node's volumes: found, attached, formatted if blank, checked, mounted and grown.
//!
//! An etcd volume may be the only copy of a cluster, so a disk is written to in two cases only:
//! it was read and found blank, or it carries this cluster's own filesystem. Anything else is
//! refused unmounted, since even a read-only mount can replay a journal.

mod choice;
mod claim;
mod device;
mod ext4;
mod filesystem;
mod probe;
mod record;
mod writers;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::{Error, IoContext, Result};
use crate::machine::identity::Identity;
use crate::model::spec::Cluster;
use crate::platform::host::mounts::{self, Mount};
use crate::platform::host::{Root, selinux};
use crate::platform::openstack::{Session, VOLUME_TAG};
use choice::Seeker;
pub use claim::how_to_delete_attachment;
pub use ext4::{Brand, hyphenated};
use filesystem::Filesystem;
pub use probe::{Content, Disk};
use record::{Memory, Record};
pub use writers::heartbeat;

/// What [`provide`] runs, for a preflight to look for.
pub const PROGRAMS: [&str; 3] = ["mkfs.ext4", "e2fsck", "resize2fs"];

const DEVICE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    /// Marks the filesystem, so that a new cluster of the same name does not take it for its own.
    pub cluster_id: String,
    pub purpose: Purpose,
    pub mount_point: String,
    /// Names the disk outright, so that no cloud is asked.
    pub device: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purpose {
    /// The volume of any one of these members; the earlier is preferred.
    Etcd {
        members: Vec<String>,
    },
    Extra {
        name: String,
        group: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mounted {
    /// `None` for a disk that `Want::device` names.
    pub volume_id: Option<String>,
    /// From the volume's tag, so only for an etcd volume in Cinder.
    pub member: Option<String>,
    pub device: PathBuf,
    /// What this call did: attached, formatted, checked, mounted, grown.
    pub changes: Vec<String>,
}

/// Whether anything is mounted right there.
pub fn is_mounted(root: &Root, mount_point: &str) -> bool {
    root.is_live() && matches!(mount_at(&root.follow(mount_point)), Ok(Some(_)))
}

/// One attempt, which may be cut off anywhere and made again. A transient error says what it waits for.
pub async fn provide(
    root: &Root,
    cluster: &Cluster,
    identity: &Identity,
    want: &Want,
    cloud: Option<&Session>,
) -> Result<Mounted> {
    if !root.is_live() {
        return Err(Error::invalid("volumes are mounted on a running system only, not under --root"));
    }
    let brand = Brand::new(&want.cluster_id, &want.purpose);
    let point = root.follow(&want.mount_point);
    let in_place = usable_mount(&point, &brand).await?;

    let mut found = match &want.device {
        Some(path) => Mounted { device: device::named(path, DEVICE_PATIENCE).await?, ..Mounted::default() },
        None => find(root, cluster, identity, want, cloud, &brand).await?,
    };
    let name = match &found.volume_id {
        Some(id) => format!("volume {id} ({})", found.device.display()),
        None => format!("the disk {}", found.device.display()),
    };
    if let Some(other) = in_place.as_ref().filter(|mount| Some(mount.device) != device::number(&found.device)) {
        return Err(occupied(other, &name));
    }

    device::refresh_size(&found.device);
    let filesystem = Filesystem::open(&found.device, &brand, &name)?;
    let content = filesystem.inspect().await?;
    if content == Content::Blank && want.device.is_some() {
        refuse_if_elsewhere(&brand, &name).await?;
    }
    let memory = Memory { root, instance_id: &identity.instance_id, purpose: &want.purpose };
    if in_place.is_none() {
        if let Content::Ours(own) = &content {
            // First, since even a check writes.
            if own.needs_recovery && !memory.mounted_last(own) {
                writers::refuse_if_written(&filesystem, &name).await?;
            }
            if filesystem.check(own).await? {
                found.changes.push(format!("checked {name}"));
            }
        }
        if filesystem.prepare(&content).await? {
            found.changes.push(format!("formatted {name}"));
        }
        if !point.is_dir() {
            root.make_folder(&point, 0o755)?;
        }
        filesystem.mount(&point).await?;
        found.changes.push(format!("mounted {name} on {}", want.mount_point));
        selinux::relabel(root, std::slice::from_ref(&point)).await?;
    }
    // Without the record a boot after a crash is only slower, so a full disk must not keep etcd down.
    if let Some(Err(error)) = filesystem.superblock().map(|own| memory.remember_mount(&own)) {
        tracing::warn!("{}", error.message);
    }
    let is_private = point.metadata().at("inspect", &point)?.permissions().mode() & 0o077 == 0;
    if matches!(want.purpose, Purpose::Etcd { .. }) && !is_private {
        root.make_folder(&point, 0o700)?;
    }
    found.changes.extend(filesystem.grow().await.map(|size| format!("grown {name} to {size}")));
    Ok(found)
}

/// By the server's own tag, else by what this node remembers, else by asking Cinder.
async fn find(
    root: &Root,
    cluster: &Cluster,
    identity: &Identity,
    want: &Want,
    cloud: Option<&Session>,
    brand: &Brand,
) -> Result<Mounted> {
    if let Some(id) = assigned_volume(identity, &want.purpose)? {
        let device = device::wait_for(&id, DEVICE_PATIENCE).await?;
        return Ok(Mounted { volume_id: Some(id), device, ..Mounted::default() });
    }
    let memory = Memory { root, instance_id: &identity.instance_id, purpose: &want.purpose };
    let record = memory.recall();
    let mut absence = None;
    if let Some(Record { volume_id, member, .. }) = record.clone() {
        // With a cloud to ask, a late disk is waited for below, once Cinder has confirmed it.
        match device::wait_for(&volume_id, if cloud.is_some() { Duration::ZERO } else { DEVICE_PATIENCE }).await {
            Ok(device) if filesystem::is_branded(&device, brand).await => {
                return Ok(Mounted { volume_id: Some(volume_id), member, device, changes: Vec::new() });
            }
            outcome => absence = outcome.err(),
        }
    }
    let Some(session) = cloud else { return Err(absence.unwrap_or_else(|| unassigned(want))) };
    let seeker = Seeker {
        cluster: &cluster.name,
        purpose: &want.purpose,
        server_id: &identity.instance_id,
        zone: identity.zone.as_deref(),
        remembered: record.as_ref().map(|record| record.volume_id.as_str()),
    };
    let (volume, is_new) = claim::claim(session, &seeker, &memory).await.map_err(|cause| match absence {
        // The disk may yet appear, whatever is wrong with the cloud.
        Some(absence) => {
            Error { message: format!("{}; and {}", absence.message, cause.message), fix: cause.fix, ..absence }
        }
        None => cause,
    })?;
    let member = seeker.member_of(&volume);
    memory.remember(&volume.id, member.clone())?;
    let changes = is_new.then(|| format!("attached {}", claim::title(&volume))).into_iter().collect();
    let device = device::wait_for(&volume.id, DEVICE_PATIENCE).await?;
    Ok(Mounted { volume_id: Some(volume.id), member, device, changes })
}

fn assigned_volume(identity: &Identity, purpose: &Purpose) -> Result<Option<String>> {
    let Purpose::Extra { name, .. } = purpose else { return Ok(None) };
    let tag = format!("{VOLUME_TAG}-{name}");
    let Some(id) = identity.tags.get(&tag).map(|id| id.trim().to_ascii_lowercase()) else { return Ok(None) };
    // Anything shorter could be the end of another disk's serial.
    if id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        return Ok(Some(id));
    }
    Err(Error::permanent(format!("the server's metadata {tag} is {id:?}, which is not a volume's id"))
        .fix("set it to the id, not the name, of a volume attached to this server"))
}

fn unassigned(want: &Want) -> Error {
    let fix = match &want.purpose {
        Purpose::Etcd { .. } => "set etcd.device, or give masters the cloud's credentials".into(),
        Purpose::Extra { name, .. } => {
            format!("create the server with the metadata {VOLUME_TAG}-{name}=VOLUME_ID, or set the volume's `device`")
        }
    };
    Error::permanent(format!(
        "nothing says which disk belongs on {}, and this node cannot ask Cinder",
        want.mount_point
    ))
    .fix(fix)
}

/// Our own filesystem if it is there already, or `None` if the place is free to mount on.
async fn usable_mount(point: &Path, brand: &Brand) -> Result<Option<Mount>> {
    let place = point.display();
    match mount_at(point)? {
        Some(mount) if !filesystem::is_branded(Path::new(&mount.source), brand).await => {
            Err(occupied(&mount, "this cluster's volume"))
        }
        Some(mount) if mount.read_only => {
            Err(Error::permanent(format!("{} is mounted read-only on {place}", mount.source)).fix(
                "see `dmesg` for a disk fault; then reboot, and keelson checks the filesystem before it mounts it",
            ))
        }
        None if point.exists() => match filesystem::first_file_in(point).at("look into", point)? {
            Some(file) => {
                Err(Error::permanent(format!("{place} holds data that a volume would hide, such as {file:?}"))
                    .fix("move that data away; to keep using it, copy it back once the volume is mounted"))
            }
            None => Ok(None),
        },
        mount => Ok(mount),
    }
}

fn mount_at(point: &Path) -> Result<Option<Mount>> {
    Ok(mounts::holding(&mounts::all()?, point).filter(|mount| mount.point == point).cloned())
}

fn occupied(mount: &Mount, wanted: &str) -> Error {
    Error::permanent(format!("{} is mounted on {}, where {wanted} belongs", mount.source, mount.point.display()))
        .fix("unmount it, and take it out of /etc/fstab")
}

/// Kernel names can swap at a reboot, and a new filesystem would then take the place of the data.
async fn refuse_if_elsewhere(brand: &Brand, name: &str) -> Result<()> {
    for other in device::hardware() {
        if filesystem::is_branded(&other, brand).await {
            return Err(Error::permanent(format!("{name} is blank, but its filesystem is on {}", other.display()))
                .fix("name the right disk by its link in /dev/disk/by-id, or detach the old one to start afresh"));
        }
    }
    Ok(())
}

/// A read hangs for as long as the storage behind it does, and the run's deadline and status must not.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
