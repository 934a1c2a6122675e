//! A lone member has nobody to be compared with but itself: a revision's hash never changes between two compactions.
//!
//! It is the only copy, so it keeps running, and the operator is told.

use serde::{Deserialize, Serialize};

use crate::base::{Document, Error, Result, timestamp};
use crate::etcd::client::{Etcd, Hash, Status};
use crate::etcd::record::Ids;
use crate::host::{Root, Saved};
use crate::plan::paths::ETCD_DATA;

/// On the node, so that it does not go back in time with the volume.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Checkpoint {
    ids: Ids,
    version: String,
    revision: u64,
    hash: Hash,
    time: String,
    /// It stands until a restore gives the member new ids.
    broken: Option<Break>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Break {
    Changed,
    Rewound,
}

impl Document for Checkpoint {
    const FORMAT: u32 = 1;
}

impl Saved for Checkpoint {
    const PATH: &str = "/var/lib/keelson/etcd-checkpoint.json";
}

impl Checkpoint {
    /// `hash` is today's, of the checkpoint's revision.
    fn judge(&self, now: &Status, hash: Option<Hash>) -> Option<Break> {
        match hash {
            _ if now.revision < self.revision => Some(Break::Rewound),
            Some(hash) if hash.compacted == self.hash.compacted && now.version == self.version => {
                (hash.value != self.hash.value).then_some(Break::Changed)
            }
            _ => None,
        }
    }

    fn verdict(&self) -> Result<()> {
        let time = &self.time;
        let (cause, backup) = match self.broken {
            None => return Ok(()),
            Some(Break::Changed) => (format!("it has changed on the disk since {time}"), "a backup from before then"),
            Some(Break::Rewound) => (
                format!("it lacks writes that it had at {time}, as after a return to an old snapshot"),
                "the newest backup",
            ),
        };
        Err(Error::lasting(format!("etcd's data in {ETCD_DATA} is damaged: {cause}")).fix(format!(
            "run `keelson etcd restore NAME` with {backup}; or, to go on from this data, `keelson etcd restore --from-volume`"
        )))
    }
}

/// Fails if the data is damaged, and else notes its hash for the next time.
pub(super) async fn verify(root: &Root, etcd: &Etcd, now: &Status) -> Result<()> {
    if let Some(mut last) = Checkpoint::peek(root).filter(|last| last.ids == now.ids) {
        if last.broken.is_none() {
            last.broken = last.judge(now, etcd.hash(last.revision).await.ok());
            // Failing to remember must not hide the damage.
            let _ = last.save(root);
        }
        last.verdict()?;
    }
    if let Ok(hash) = etcd.hash(now.revision).await {
        let (ids, version, revision) = (now.ids, now.version.clone(), now.revision);
        let _ = Checkpoint { ids, version, revision, hash, time: timestamp(), broken: None }.save(root);
    }
    Ok(())
}

/// What `verify` has found of the member with these ids.
pub(super) fn recall(root: &Root, ids: Ids) -> Result<()> {
    Checkpoint::peek(root).filter(|last| last.ids == ids).map_or(Ok(()), |last| last.verdict())
}
