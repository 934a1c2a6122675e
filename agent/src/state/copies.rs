//! Copies of assets in the store, for clusters that can reach nothing else.

use std::collections::BTreeSet;
use std::path::Path;

use crate::assets::{self, Asset, Fetcher, Layout};
use crate::base::{Digest, IoContext, Result};
use crate::spec::{AssetName, Cluster, Download, PerArch};
use crate::store::Store;

/// Where keelson's own binary is kept, readable to all, since user-data fetches it without credentials.
pub fn agent_key(digest: &Digest) -> String {
    format!("agent/{digest}")
}

/// Copies what the store lacks, each verified first, and returns the names of those copied.
/// `own_binary` stands in for keelson where the spec has no such asset.
pub async fn copy_assets(
    store: &dyn Store,
    fetcher: &Fetcher,
    spec: &Cluster,
    own_binary: (&Path, Digest),
) -> Result<Vec<String>> {
    let named = spec.assets.iter().map(|(name, asset)| (name.as_str(), asset));
    let all = named.chain(spec.images.iter().map(|image| ("image", image)));
    let downloads = all.flat_map(|(name, asset)| asset.all().into_iter().map(move |each| (name, each)));
    let addons = spec.addons.iter().map(|addon| (addon.name.as_str(), &addon.download));
    let agents = spec.assets.get(&AssetName::Keelson).map(PerArch::all).unwrap_or_default();
    let mut seen = BTreeSet::new();
    let mut copied = Vec::new();

    for (name, download) in downloads.chain(addons) {
        let key = assets::store_key(&download.sha256);
        if !seen.insert(download.sha256) || store.size(&key).await?.is_some() {
            continue;
        }
        // One at a time, so that the scratch folder never holds more than the largest.
        let scratch = tempfile::tempdir().at("create a folder in", std::env::temp_dir())?;
        let file = fetch(fetcher, name, download, scratch.path()).await?;
        tracing::info!("copying {name} ({}) to {}", download.sha256.short(), store.describe());
        if agents.contains(&download) {
            store.put_public(&agent_key(&download.sha256), &file).await?;
        }
        store.put_file(&key, &file).await?;
        copied.push(name.to_owned());
    }
    if agents.is_empty() {
        let (path, digest) = own_binary;
        store.put_public(&agent_key(&digest), path).await?;
    }
    Ok(copied)
}

async fn fetch(fetcher: &Fetcher, name: &str, download: &Download, scratch: &Path) -> Result<std::path::PathBuf> {
    let asset = Asset { name: name.into(), sha256: download.sha256, urls: download.urls.clone(), layout: Layout::Data };
    let folder = scratch.join(download.sha256.to_string());
    fetcher.install(&asset, &folder).await?;
    Ok(folder.join(name))
}
