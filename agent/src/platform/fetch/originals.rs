//! The pinned bytes of an installed asset, for other nodes. A program or an image is its own original, and an
//! archive is kept beside what was unpacked from it.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use super::manifest::{self, Condition, Depth, PREFIX};
use super::{Asset, Layout};
use crate::base::Digest;

/// A link, so it costs no write. It is not synced either, so its name has its size: a power cut may shorten it.
pub(super) fn keep(download: &Path, size: u64, folder: &Path) {
    let kept = folder.join(kept_name(size));
    let _ = fs::remove_file(&kept);
    // The asset is whole without it.
    let _ = fs::hard_link(download, kept);
}

/// The file in an asset's folder that has the pinned bytes, and its size. Blocks.
pub fn original(folder: &Path, sha256: Digest) -> Option<(PathBuf, u64)> {
    let candidate = |entry: DirEntry| {
        let (name, found) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        if found.is_file() && name == kept_name(found.len()) {
            return Some((entry.path(), found.len()));
        }
        let name = name.strip_prefix(PREFIX)?.strip_prefix("file-")?;
        let is_intact = |layout| {
            let asset = Asset { name: name.into(), sha256, urls: Vec::new(), layout };
            manifest::inspect(&asset, folder, Depth::Quick) == Condition::Intact
        };
        let path = [Layout::Program, Layout::Data].into_iter().any(is_intact).then(|| folder.join(name))?;
        fs::metadata(&path).ok().map(|found| (path, found.len()))
    };
    fs::read_dir(folder).ok()?.flatten().find_map(candidate)
}

fn kept_name(size: u64) -> String {
    format!("{PREFIX}original-{size}")
}
