//! Finds out that this member's data is damaged. What follows from that is for `rules` to say.
//!
//! Damage either crashes etcd (`crash`) or lets it serve wrong data. The second kind shows when the members' hashes are
//! compared (`comparison`), or in a lone member when its hash is compared with an earlier one (`checkpoint`).
//! etcd's own checks stay off: they stop the sound members too.

mod checkpoint;
mod comparison;
mod crash;
mod watch;

use super::client::Etcd;
use super::record::Ids;
use super::roster::Roster;
use crate::base::Error;
use crate::plan::paths::ETCD_DATA;
use comparison::Agreement;
pub(super) use watch::disarm_if_sound;
pub use watch::until_damaged;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    Database,
    Log,
    /// Its log lacks entries that it has acknowledged.
    Rewound,
    /// It serves, but a majority of the members holds other data.
    Outvoted,
}

const RESTORE: &str = "`keelson etcd restore latest`, or another backup that `keelson etcd backups` lists";

impl Damage {
    /// If etcd keeps crashing because of its data.
    pub async fn behind_crashes() -> Option<Self> {
        crash::cause(&crash::log_of_loop().await?)
    }

    pub fn describe(self) -> String {
        match self {
            Self::Database => format!("etcd's database, {ETCD_DATA}/member/snap/db, is damaged"),
            Self::Log => format!("etcd's write-ahead log, in {ETCD_DATA}/member/wal, is damaged"),
            Self::Rewound => format!(
                "etcd's data in {ETCD_DATA} is damaged: it lacks writes that it had, as after a return to an old snapshot"
            ),
            Self::Outvoted => format!("etcd's data in {ETCD_DATA} is damaged: it differs from that of most members"),
        }
    }

    /// For those who do not know how the other members are.
    pub fn explain(self) -> Error {
        Error::lasting(self.describe())
            .fix(format!("while other members have a quorum, this one rejoins them by itself; else run {RESTORE}"))
    }

    pub(super) fn explain_alone(self) -> Error {
        Error::lasting(format!("{}, and no other member has a copy", self.describe())).fix(format!("run {RESTORE}"))
    }
}

/// Whether most of the voters hold other data than the member `own`.
pub(super) async fn is_outvoted(etcd: &Etcd, own: Ids) -> bool {
    let Ok(roster) = etcd.roster(true).await else { return false };
    comparison::compare(etcd, &roster).await.outvotes(own.member)
}

/// Whether a member that joined now might copy the wrong data.
pub(super) async fn is_split(etcd: &Etcd, roster: &Roster) -> bool {
    comparison::compare(etcd, roster).await == Agreement::Split
}
