//! Puts programs and images on a node, each in a folder named by its hash.
//!
//! That folder is the cache, and other nodes are served from it. Bytes are hashed, inflated and written
//! as they arrive, in a staging folder beside it, and nothing leaves the staging folder
//! before the hash matches the pin. A manifest, written last, lets [`inspect`] tell an intact
//! asset by `stat` alone.

mod batch;
mod fetcher;
mod manifest;
mod originals;
mod peers;
mod progress;
mod spool;
mod staging;
mod stored;
mod unpack;
mod writer;

use std::path::Path;

use serde::Serialize;
use url::Url;

use crate::base::{Code, Digest, Error, Result, Setting};
pub use fetcher::Fetcher;
pub use manifest::{Condition, Depth, Member, inspect, keeping_stamps, members, restamp};
pub use originals::original;
pub use peers::Peers;
pub use progress::Progress;
use spool::Spool;
pub use stored::has_sound_copy;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Asset {
    pub name: String,
    pub sha256: Digest,
    /// Mirrors, tried in order after the stores.
    pub urls: Vec<Url>,
    pub layout: Layout,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Layout {
    /// Becomes `<folder>/<name>`, with mode 0755.
    Program,
    /// A .tar.gz, unpacked into the folder without its first `strip` levels. `must_hold` names
    /// files by where they are then.
    Archive { strip: usize, must_hold: Vec<String> },
    /// Becomes `<folder>/<name>`, with mode 0644.
    Data,
}

impl Layout {
    /// The mode of the one file, unless it is an archive.
    fn file_mode(&self) -> Option<u32> {
        match self {
            Self::Program => Some(0o755),
            Self::Data => Some(0o644),
            Self::Archive { .. } => None,
        }
    }

    /// The limit on a download, so that a mirror which never stops cannot fill the disk.
    fn most_bytes(&self) -> u64 {
        if *self == Self::Data { 5 << 30 } else { 1 << 30 }
    }
}

/// Where a store keeps its copy of an asset.
pub fn store_key(sha256: &Digest) -> String {
    format!("assets/{sha256}")
}

/// Installs an asset from a local file, such as the running binary. Blocks.
pub fn install_file(asset: &Asset, source: &Path, folder: &Path) -> Result<()> {
    let Some(mut spool) = Spool::unless_installed(asset, folder)? else { return Ok(()) };
    if !spool.is_complete() {
        spool.replace_with(source)?;
    }
    if !spool.is_complete() {
        let error = wrong_bytes(&source.display().to_string(), &spool.digest(), asset);
        spool.restart()?;
        spool.abandon();
        return Err(error.code(Code::BadSource));
    }
    spool.commit(false)
}

fn wrong_bytes(source: &str, found: &Digest, asset: &Asset) -> Error {
    let Asset { name, sha256, .. } = asset;
    Error::permanent(format!("{source} has SHA-256 {found}, but the pinned hash is {sha256}")).fix_in(
        Setting::Cluster,
        format!("correct the sha256 of {name} in cluster.yaml, or use a mirror that has that release"),
    )
}

/// Runs the work on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let stopped = |cause| Err(Error::permanent(format!("installing an asset stopped short: {cause}")));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(stopped)
}
