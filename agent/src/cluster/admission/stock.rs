//! A master fetches, once, a pinned asset that workers ask for and it lacks: one for another architecture, or an
//! archive that the first release did not keep. It lies with the master's own assets, and is pruned with them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Admission;
use crate::base::{Digest, Result};
use crate::model::Paths;
use crate::model::spec::PerArch;
use crate::node::Ledger;
use crate::platform::fetch::{Asset, Layout, Progress};
use crate::platform::host::Saved;

/// After a failure, workers are left to their own sources for this long.
const PAUSE: Duration = Duration::from_mins(1);
/// The disk may be etcd's too. These leave a gigabyte beside the largest program or image that a node accepts.
const ROOM_FOR_A_PROGRAM: u64 = 2 << 30;
const ROOM_FOR_AN_IMAGE: u64 = 6 << 30;

enum Download {
    Running,
    Failed(Instant),
}

#[derive(Clone, Default)]
pub(super) struct Stock(Arc<Mutex<HashMap<Digest, Download>>>);

impl Stock {
    fn downloads(&self) -> MutexGuard<'_, HashMap<Digest, Download>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Admission {
    /// Whether the asset is on its way into `folder`. Only one that this master's own revision pins is fetched.
    pub(crate) fn stock(&self, sha256: Digest, folder: PathBuf) -> Result<bool> {
        let (own, stock) = (self.revisions.own(), self.stock.clone());
        let spec = &own.revision.spec;
        let programs = spec.assets.values().flat_map(PerArch::all).map(|pin| (pin, ROOM_FOR_A_PROGRAM));
        let images = spec.images.iter().flat_map(PerArch::all).map(|pin| (pin, ROOM_FOR_AN_IMAGE));
        let Some((pin, room)) = programs.chain(images).find(|(pin, _)| pin.sha256 == sha256) else { return Ok(false) };
        // A new master answers while its own downloads still run.
        if Ledger::peek(&self.root).is_some_and(|ledger| ledger.is_new()) {
            return Ok(true);
        }
        let mut downloads = self.stock.downloads();
        match downloads.get(&sha256) {
            Some(Download::Running) => return Ok(true),
            Some(Download::Failed(when)) if when.elapsed() < PAUSE => return Ok(false),
            _ => {}
        }
        let free = self.root.free_space(Paths::new(&own.boot.install_dir).packages());
        if free < room {
            return Ok(false);
        }
        // Those that run may yet take that much each.
        let running = downloads.values().filter(|it| matches!(it, Download::Running)).count() as u64;
        if free < room + running * ROOM_FOR_AN_IMAGE {
            return Ok(true);
        }
        let fetcher = self.revisions.access()?.fetcher(&self.root, own, None, Progress::hidden());
        let asset = Asset { name: "original".into(), sha256, urls: pin.urls.clone(), layout: Layout::Data };
        downloads.insert(sha256, Download::Running);
        tokio::spawn(async move {
            match fetcher.install(&asset, &folder).await {
                Ok(()) => {
                    tracing::info!("fetched the asset {} for workers", sha256.short());
                    stock.downloads().remove(&sha256)
                }
                Err(error) => {
                    tracing::warn!("workers must fetch the asset {} themselves: {}", sha256.short(), error.message);
                    stock.downloads().insert(sha256, Download::Failed(Instant::now()))
                }
            };
        });
        Ok(true)
    }
}
