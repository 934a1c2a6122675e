//! Whether the cluster may go on from one volume, which overrules all other data. No I/O.

use crate::base::Error;
use crate::cluster::etcd::record::Phase;
use crate::cluster::etcd::rules::{Holding, Survey};

/// An epoch's revisions begin at its number times this, which is more than etcd writes in a second.
pub(in crate::cluster::etcd) const REVISIONS_PER_EPOCH: u64 = 100_000;

/// Whether a revision was written before the restore that began `epoch`. The first epoch began with none.
pub(in crate::cluster::etcd) fn is_from_before(epoch: u64, revision: u64) -> bool {
    epoch > 1 && revision < epoch.saturating_mul(REVISIONS_PER_EPOCH)
}

pub(in crate::cluster::etcd) struct Evidence<'a> {
    pub holding: Holding,
    /// That of the volume's data. Revisions rise across restores too, so they order all data of one founding.
    pub revision: u64,
    /// The newest that this master has heard of.
    pub epoch: u64,
    pub survey: &'a Survey,
    /// The names and revisions of the backups.
    pub backups: &'a [(String, u64)],
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cluster::etcd) enum Objection {
    /// These members have one.
    Quorum(Vec<String>),
    /// The master with this name has newer data.
    Peer(String),
    Backup(String),
    Restored,
    Removed,
}

pub(in crate::cluster::etcd) fn objection(evidence: &Evidence<'_>) -> Option<Objection> {
    let Evidence { holding, revision, epoch, survey, backups } = *evidence;
    if let Some(roster) = &survey.roster {
        let is_own = |id| holding.ids.is_some_and(|ids| (ids.cluster, ids.member) == (roster.cluster, id));
        if !roster.voters().all(|voter| is_own(voter.id)) {
            let live = roster.voters().filter(|voter| voter.is_live);
            return Some(Objection::Quorum(live.map(|voter| voter.name.clone()).collect()));
        }
    }
    let peers = survey.peers.iter().map(|peer| (peer.revision, Objection::Peer(peer.node.clone())));
    let backups = backups.iter().map(|(name, revision)| (*revision, Objection::Backup(name.clone())));
    let newest = backups.chain(peers).max_by_key(|(revision, _)| *revision);
    match newest {
        Some((theirs, objection)) if theirs > revision => Some(objection),
        _ if is_from_before(epoch, revision) => Some(Objection::Restored),
        _ => (holding.phase == Some(Phase::Removed) && holding.ids.is_some()).then_some(Objection::Removed),
    }
}

impl Objection {
    /// Newer data may itself be lost or unwanted, which only the operator knows. A quorum is never overruled.
    pub fn may_be_overruled(&self) -> bool {
        !matches!(self, Self::Quorum(_))
    }

    /// `data` says how old the volume's is.
    pub fn explain(self, data: &str) -> Error {
        let (cause, better) = match self {
            Self::Quorum(members) => {
                return Error::permanent(format!(
                    "etcd has a quorum ({}), which this volume must not overrule; nothing was changed",
                    members.join(", ")
                ))
                .fix("a member that is behind or damaged rejoins by itself; to go back in time, restore a backup");
            }
            Self::Peer(node) => (format!("the master {node} has newer data"), format!("run this on {node}")),
            Self::Backup(name) => (format!("the backup {name} is newer"), format!("run `keelson etcd restore {name}`")),
            Self::Restored => {
                ("etcd has been restored since".into(), "use a volume or a backup from after that".into())
            }
            Self::Removed => {
                ("its member has left etcd, which went on".into(), "use another volume, or a backup".into())
            }
        };
        Error::permanent(format!("{data}, but {cause}; nothing was changed"))
            .fix(format!("{better}; to lose the newer data on purpose, add `--allow older-data`"))
    }
}
