//! The member's folder: what it holds, and the files that let etcd and the API server start.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use super::record::{NodeRecord, Phase, VolumeRecord};
use super::rules::{Holding, Start};
use crate::base::{IoContext, Result, random_bytes, unix_seconds};
use crate::machine::volume;
use crate::model::paths::{ETCD_CLEARED, ETCD_DATA, ETCD_ENV, ETCD_VOTER, STATE};
use crate::model::ports::PEER_PORT;
use crate::model::spec::Cluster;
use crate::platform::host::{Root, Saved, systemd};

pub(super) const DATABASE: &str = "/var/lib/etcd/member/snap/db";
/// The time follows it.
pub(super) const SET_ASIDE: &str = "member.before-";
/// etcd allocates two files of 64 MB when it starts.
const ROOM_FOR_LOGS: u64 = 160 << 20;

#[derive(Clone, Copy)]
pub(super) struct Folder<'a> {
    pub root: &'a Root,
    pub spec: &'a Cluster,
}

impl Folder<'_> {
    pub fn holding(self, node_record: &NodeRecord) -> Result<Holding> {
        let record = VolumeRecord::load(self.root)?;
        // A database without its log, such as one copied in by hand, is somebody's data too.
        let has_stray_database = record.is_none() && self.root.follow(DATABASE).exists();
        let phase = record.as_ref().map(|record| record.phase);
        let is_removed = phase == Some(Phase::Removed);
        Ok(Holding {
            phase,
            epoch: record.as_ref().map_or(1, |record| record.epoch),
            ids: record.and_then(|record| record.ids),
            has_data: self.has_data()? || has_stray_database,
            has_served: node_record.has_served,
            lacks_disk: self.lacks_disk(node_record),
            is_cramped: is_removed && self.is_cramped(),
            recent_copies: if is_removed { self.recent_copies() } else { 0 },
        })
    }

    fn is_cramped(self) -> bool {
        let database = std::fs::metadata(self.root.follow(DATABASE)).map_or(0, |found| found.len());
        self.root.free_space(ETCD_DATA) < database + ROOM_FOR_LOGS
    }

    fn recent_copies(self) -> usize {
        let names = self.root.names_in(ETCD_DATA);
        let times = names.iter().filter_map(|name| name.strip_prefix(SET_ASIDE)?.parse::<u64>().ok());
        times.filter(|time| unix_seconds().abs_diff(*time) < 24 * 60 * 60).count()
    }

    /// etcd's own test is for a write-ahead log. A failure to look is never taken for a no.
    pub fn has_data(self) -> Result<bool> {
        let path = self.root.follow(format!("{ETCD_DATA}/member/wal"));
        match std::fs::read_dir(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            listing => listing.map(|mut entries| entries.next().is_some()).at("list", path),
        }
    }

    pub fn lacks_disk(self, node_record: &NodeRecord) -> bool {
        (self.spec.has_etcd_volume() || node_record.has_own_disk) && !self.is_on_own_disk()
    }

    /// An operator may also have linked the folder into another filesystem.
    pub fn is_on_own_disk(self) -> bool {
        let device = |path| std::fs::metadata(self.root.follow(path)).ok().map(|found| found.dev());
        volume::is_mounted(self.root, ETCD_DATA) || device(ETCD_DATA).is_some_and(|own| Some(own) != device(STATE))
    }

    pub fn allow(self, record: &VolumeRecord, start: &Start) -> Result<()> {
        let (name, own_url) = (&record.member, peer_url(self.spec, &record.member));
        let (cluster, state) = match start {
            // The token makes the cluster's id: members of two foundings must never take each other for peers.
            Start::Found => {
                let token = hex::encode(random_bytes::<16>()?);
                (format!("{name}={own_url}"), format!("new\nETCD_INITIAL_CLUSTER_TOKEN={token}"))
            }
            Start::Learn(roster) => {
                let peers = roster.entries.iter().map(|entry| format!("{}={}", entry.name, entry.peer_url));
                (peers.collect::<Vec<_>>().join(","), "existing".into())
            }
            // With `existing` and no peer, an etcd that finds no data fails, rather than founding again.
            Start::Resume => (format!("{name}={own_url}"), "existing".into()),
        };
        let environment = format!(
            "ETCD_NAME={name}\nETCD_INITIAL_ADVERTISE_PEER_URLS={own_url}\nETCD_INITIAL_CLUSTER={cluster}\n\
             ETCD_INITIAL_CLUSTER_STATE={state}\n"
        );
        self.root.write_if_different(ETCD_ENV, environment.as_bytes(), 0o600)?;
        self.root.write_if_different(ETCD_CLEARED, b"No restore is known to be later than this data.\n", 0o644)
    }

    pub fn open_api(self) -> Result<()> {
        self.root.write_if_different(ETCD_VOTER, b"This member votes, so kube-apiserver may start.\n", 0o600)
    }

    pub async fn halt(self) -> Result<()> {
        self.root.remove(ETCD_VOTER)?;
        self.root.remove(ETCD_ENV)?;
        // In this order: neither stops promptly if etcd goes while the API server uses it.
        for service in ["kube-apiserver", "etcd"] {
            if systemd::states(&[service]).await?.values().any(|state| state.active != "inactive") {
                systemd::stop(service).await?;
            }
        }
        Ok(())
    }

    /// Returns where it went, if there was anything. Even with no log, an old database would mislead etcd.
    pub fn set_aside(self) -> Result<Option<String>> {
        let (from, to) = (format!("{ETCD_DATA}/member"), format!("{ETCD_DATA}/{SET_ASIDE}{}", unix_seconds()));
        match std::fs::rename(self.root.locate(&from), self.root.locate(&to)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(|()| Some(to)).at("rename", from),
        }
    }
}

pub(super) fn peer_url(spec: &Cluster, member: &str) -> String {
    format!("https://{}:{PEER_PORT}", spec.etcd_name(member))
}

/// The member whose name gossip should give to this node: for as long as it holds the volume.
pub fn published_node_record(root: &Root, spec: &Cluster) -> Option<NodeRecord> {
    let is_removed = || VolumeRecord::peek(root).is_some_and(|record| record.phase == Phase::Removed);
    NodeRecord::peek(root).filter(|node_record| !Folder { root, spec }.lacks_disk(node_record) && !is_removed())
}

/// Whether etcd's folder holds anything that keelson did not put there for this cluster.
pub fn holds_others_data(root: &Root, cluster_id: &str) -> Result<bool> {
    Ok(match VolumeRecord::load(root)? {
        Some(record) => record.cluster_id != cluster_id,
        None => !is_blank(root),
    })
}

/// Whether etcd has never run on this folder.
pub fn is_blank(root: &Root) -> bool {
    root.names_in(ETCD_DATA).iter().all(|name| name == "lost+found" || name.starts_with("keelson."))
}
