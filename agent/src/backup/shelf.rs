//! Where backups are kept. A file is a backup only once its record is beside it, and a master vouches for that:
//! anybody can seal a file to the cluster's keys.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Backup, LastBackup, Spool, retention, snapshot};
use crate::base::{Document, Error, Kind, Result, timestamp_of};
use crate::host::{Root, Saved};
use crate::net::Body;
use crate::node::{Access, Desired};
use crate::pki::CaName;
use crate::plan::paths::OWN_BACKUPS;
use crate::spec::Backups;
use crate::state::Voucher;
use crate::store::{self, Store, StoreUrl};

const RECORD_LIMIT: usize = 64 * 1024;
/// A file with no record may be another master's upload, but not after so long.
const ABANDONED: std::time::Duration = std::time::Duration::from_hours(24);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Kept as it is written, so that the MAC also covers the fields of later releases.
    backup: Value,
    mac: String,
}

impl Document for Record {
    const FORMAT: u32 = 1;
}

/// What to do about a record that a later keelson wrote.
#[derive(Clone, Copy)]
enum LaterFormat {
    /// Backups must go on.
    Skip,
    /// A restore must not take an older backup in its place.
    Refuse,
}

pub struct Shelf {
    store: Arc<dyn Store>,
    prefix: &'static str,
    voucher: Voucher,
    pub is_on_own_disk: bool,
}

impl Shelf {
    pub fn open(root: &Root, desired: &Desired, access: &Access) -> Result<Self> {
        if desired.keys().is_none() {
            return Err(Error::invalid("only a master can reach etcd's backups").fix("run this on one"));
        }
        let (store, prefix, is_on_own_disk) = match (&desired.revision.spec.backups.store, &access.store) {
            (Some(url), _) => {
                let fix = "run `keelson rotate cloud-credentials` with the credentials for backups.store";
                (access.open(url).map_err(|error| error.fix(fix))?, "", false)
            }
            (None, Some(state)) if state.is_writable() => (state.clone(), "backups/", false),
            (None, _) => (access.open(&StoreUrl::File(root.follow(OWN_BACKUPS)))?, "", true),
        };
        let voucher = Voucher::new(desired.authorities(CaName::Etcd), "keelson etcd backup 1");
        Ok(Self { store, prefix, voucher, is_on_own_disk })
    }

    pub fn describe(&self) -> String {
        format!("{}/{}", self.store.describe(), self.prefix).trim_end_matches('/').into()
    }

    /// The newest first.
    pub async fn list(&self) -> Result<Vec<Backup>> {
        let mut backups = Vec::new();
        for name in names(&self.files().await?, ".json") {
            backups.extend(self.record(name, LaterFormat::Skip).await?);
        }
        Ok(backups)
    }

    /// Of those that this keelson can read.
    pub async fn newest(&self) -> Result<Option<Backup>> {
        self.latest(LaterFormat::Skip).await
    }

    async fn latest(&self, later: LaterFormat) -> Result<Option<Backup>> {
        for name in names(&self.files().await?, ".json") {
            match self.record(name, later).await? {
                Some(backup) if backup.is_from_the_future() => {
                    tracing::warn!(
                        "the backup {name} is from the future, and is passed over; check the masters' clocks"
                    );
                }
                Some(backup) => return Ok(Some(backup)),
                None => {}
            }
        }
        Ok(None)
    }

    /// By its name, or `latest`.
    pub async fn find(&self, name: &str) -> Result<Backup> {
        let found = match name.trim().trim_end_matches(".age") {
            name if name.eq_ignore_ascii_case("latest") => self.latest(LaterFormat::Refuse).await?,
            name => match names(&self.files().await?, ".json").find(|listed| listed.eq_ignore_ascii_case(name)) {
                Some(listed) => self.record(listed, LaterFormat::Refuse).await?,
                None => None,
            },
        };
        found.ok_or_else(|| {
            Error::invalid(format!("{} has no backup {name:.80?}", self.describe()))
                .fix("give a name that `keelson etcd backups` lists, or a file's path with a slash in it")
        })
    }

    pub async fn read(&self, backup: &Backup) -> Result<Body> {
        let body = self.store.open(&self.key(&backup.name, "age"), 0).await?;
        body.ok_or_else(|| Error::lasting(format!("{}.age is missing from {}", backup.name, self.describe())))
    }

    pub(super) async fn put(&self, backup: &Backup, spool: &Spool) -> Result<()> {
        let file = self.key(&backup.name, "age");
        self.store.put_file(&file, &spool.path()).await?;
        let read_back = snapshot::hash(self.read(backup).await?).await;
        if !read_back.is_ok_and(|hash| hash == backup.sha256) {
            self.store.delete(&file).await?;
            return Err(Error::passing(format!("{} does not give back the backup that it was given", self.describe())));
        }
        let backup_json = json!(backup);
        let record = Record { mac: self.voucher.sign(&backup_json.to_string()), backup: backup_json };
        self.store.put(&self.key(&backup.name, "json"), record.to_json()?).await
    }

    /// Only after a backup has landed. It deletes nothing that another cluster or a person has put here.
    pub(super) async fn thin_out(&self, rule: &Backups) -> Result<()> {
        let mut backups = self.list().await?;
        backups.retain(|backup| !backup.is_from_the_future());
        let stays = retention::stays(&Vec::from_iter(backups.iter().map(Backup::seconds)), rule.keep, rule.keep_days);
        for (backup, _) in backups.iter().zip(stays).filter(|(_, stays)| !stays) {
            self.store.delete(&self.key(&backup.name, "json")).await?;
            self.store.delete(&self.key(&backup.name, "age")).await?;
        }
        let (files, long_ago) = (self.files().await?, stamp(&timestamp_of(std::time::SystemTime::now() - ABANDONED)));
        for name in names(&files, ".age") {
            // A listing may lag, so the record is asked for too.
            let is_alone = *name < *long_ago && !files.contains(&format!("{name}.json"));
            if is_alone && self.store.size(&self.key(name, "json")).await?.is_none() {
                self.store.delete(&self.key(name, "age")).await?;
            }
        }
        Ok(())
    }

    pub(super) fn remember(&self, root: &Root, backup: &Backup) {
        // Failing to tell must not fail the backup.
        let _ = LastBackup { backup: backup.clone(), store: self.describe(), is_on_own_disk: self.is_on_own_disk }
            .save(root);
    }

    async fn files(&self) -> Result<Vec<String>> {
        let keys = match self.store.list(self.prefix).await {
            Err(error) if store::is_not_created(&error) => Vec::new(),
            keys => keys?,
        };
        Ok(keys
            .iter()
            .filter_map(|key| key.strip_prefix(self.prefix))
            .filter(|file| is_our_kind(file))
            .map(Into::into)
            .collect())
    }

    async fn record(&self, name: &str, later: LaterFormat) -> Result<Option<Backup>> {
        let bytes = self.store.get(&self.key(name, "json"), RECORD_LIMIT).await?.unwrap_or_default();
        let record = match (Record::from_json(&bytes, format_args!("the backup {name}")), later) {
            (Err(error), LaterFormat::Refuse) if error.kind == Kind::Invalid => return Err(error),
            (Err(error), LaterFormat::Skip) if error.kind == Kind::Invalid => {
                tracing::warn!("{}, so it is left as it is", error.message);
                None
            }
            (read, _) => read.ok(),
        };
        let vouched = record.filter(|record| self.voucher.verify(&record.backup.to_string(), &record.mac));
        Ok(vouched
            .and_then(|record| serde_json::from_value::<Backup>(record.backup).ok())
            .filter(|backup| backup.name == name))
    }

    fn key(&self, name: &str, ending: &str) -> String {
        format!("{}{name}.{ending}", self.prefix)
    }
}

/// How a backup's name begins, as in 20261225T211500Z, so that names sort by time.
pub(super) fn stamp(time: &str) -> String {
    time.replace(['-', ':'], "")
}

fn is_our_kind(name: &str) -> bool {
    let shape = name.chars().take(17).map(|c| if c.is_ascii_digit() { '0' } else { c });
    shape.eq("00000000T000000Z-".chars()) && !name.contains('/')
}

/// The newest first.
fn names<'f>(files: &'f [String], ending: &'static str) -> impl Iterator<Item = &'f str> {
    files.iter().rev().filter_map(move |file| file.strip_suffix(ending))
}
