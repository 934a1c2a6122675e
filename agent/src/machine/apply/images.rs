//! Image archives, loaded into containerd and kept there.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Applier, Change};
use crate::base::{Error, IoContext, Result};
use crate::model::paths::CONTAINERD_SOCKET;
use crate::platform::host::command;

const INDEX_LIMIT: u64 = 1 << 20;
/// kubelet never collects an image that has this label with the value `pinned`. containerd 1.6 may not tell it.
const PIN: &str = "io.cri-containerd.pinned";

async fn images(ctr: &str, words: &[&str]) -> Result<String> {
    command::run(ctr, &[&["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io", "images"], words].concat()).await
}

async fn list(ctr: &str) -> Result<BTreeSet<String>> {
    let listed = images(ctr, &["list", "--quiet"]).await.map_err(|error| Error::transient(error.message))?;
    Ok(listed.lines().map(String::from).collect())
}

/// An empty `value` removes the label.
async fn pin(ctr: &str, name: &str, value: &str) -> Result<()> {
    let labelled = images(ctr, &["label", name, &format!("{PIN}={value}")]).await;
    labelled.map(drop).map_err(|error| Error::transient(error.message))
}

/// By archive, the names of the images that this run has loaded and has yet to pin.
pub(super) type Loaded = RefCell<BTreeMap<String, Vec<String>>>;

/// Without `to_pin`, the images are left to kubelet's collector.
pub(super) async fn load(
    applier: &Applier<'_>,
    archive: &str,
    ctr: &str,
    to_pin: Option<&Loaded>,
) -> Result<Option<Change>> {
    let pinned = applier.journal.borrow().pinned.get(archive).cloned();
    let reason = if applier.journal.borrow().images.contains(archive) {
        // An image can be removed by hand, and containerd's disk can be replaced.
        let listed = match list(ctr).await {
            Err(_) if applier.dry_run => return Ok(None),
            listed => listed?,
        };
        match pinned.as_ref().map(|names| names.difference(&listed).next()) {
            Some(Some(name)) => format!("containerd no longer has {name}"),
            Some(None) => return Ok(None),
            None if to_pin.is_some() => "not pinned".into(),
            None => match names_in(archive.as_ref()).iter().find(|name| as_listed(name, &listed).is_none()) {
                Some(name) => format!("containerd no longer has {name}"),
                None => return Ok(None),
            },
        }
    } else {
        "not loaded".into()
    };
    if !applier.dry_run {
        let inflated = inflated(archive.as_ref()).at("unpack", archive)?;
        let plain = inflated.as_ref().and_then(|file| file.path().to_str()).unwrap_or(archive);
        images(ctr, &["import", plain])
            .await
            .map_err(|error| error.fix("each of `images` must be an OCI or Docker archive"))?;
        if let Some(to_pin) = to_pin {
            to_pin.borrow_mut().insert(archive.into(), names_in(plain.as_ref()));
            // If the run ends before it pins them, the next one must.
            applier.journal.borrow_mut().pinned.remove(archive);
        }
        applier.journal.borrow_mut().images.insert(archive.into());
        applier.save_journal()?;
    }
    Ok(Some(Change::because(reason)))
}

/// The image names in an archive, which may be gzipped.
pub fn names_in_archive(archive: &Path) -> Result<Vec<String>> {
    let inflated = inflated(archive).at("unpack", archive)?;
    Ok(names_in(inflated.as_ref().map_or(archive, NamedTempFile::path)))
}

/// Once every archive of the plan is loaded.
pub(super) async fn pin_only_planned(applier: &Applier<'_>, ctr: &str, loaded: &Loaded) -> Result<()> {
    let loaded = loaded.take();
    if !loaded.is_empty() {
        let listed = list(ctr).await?;
        for (archive, names) in loaded {
            let names = BTreeSet::from_iter(names.iter().filter_map(|name| as_listed(name, &listed)));
            for name in &names {
                pin(ctr, name, "pinned").await?;
            }
            applier.journal.borrow_mut().pinned.insert(archive, names);
        }
        applier.save_journal()?;
    }
    unpin_unplanned(applier, ctr).await
}

/// Lets kubelet collect the images of archives that have left the plan.
async fn unpin_unplanned(applier: &Applier<'_>, ctr: &str) -> Result<()> {
    let (planned, gone): (BTreeMap<_, _>, BTreeMap<_, _>) = {
        let journal = applier.journal.borrow();
        journal.pinned.clone().into_iter().partition(|(archive, _)| journal.images.contains(archive))
    };
    if applier.dry_run || gone.is_empty() {
        return Ok(());
    }
    let listed = list(ctr).await?;
    for name in gone.values().flatten() {
        if listed.contains(name) && !planned.values().any(|names| names.contains(name)) {
            pin(ctr, name, "").await?;
        }
    }
    applier.journal.borrow_mut().pinned = planned;
    applier.save_journal()
}

/// containerd completes the short names of a Docker archive.
fn as_listed(name: &str, listed: &BTreeSet<String>) -> Option<String> {
    let short = name.strip_prefix("docker.io/").unwrap_or(name);
    let spellings = [name.to_owned(), format!("docker.io/{short}"), format!("docker.io/library/{short}")];
    spellings.into_iter().find(|name| listed.contains(name))
}

/// A plain copy of a gzipped archive, which older releases of `ctr` cannot read.
fn inflated(archive: &Path) -> io::Result<Option<NamedTempFile>> {
    let mut source = BufReader::new(File::open(archive)?);
    if !source.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Ok(None);
    }
    let mut plain = NamedTempFile::new_in("/var/tmp")?;
    io::copy(&mut MultiGzDecoder::new(source), &mut plain)?;
    Ok(Some(plain))
}

/// The image names in an OCI or Docker archive; none if it cannot be read as one.
fn names_in(archive: &Path) -> Vec<String> {
    let Ok(mut archive) = File::open(archive).map(tar::Archive::new) else { return Vec::new() };
    let mut names = Vec::new();
    for entry in archive.entries_with_seek().into_iter().flatten().map_while(|entry| entry.ok()) {
        let path = entry.path_bytes();
        let is_index = matches!(path.strip_prefix(b"./").unwrap_or(&path), b"index.json" | b"manifest.json");
        if !is_index || entry.size() > INDEX_LIMIT {
            continue;
        }
        let index: Value = serde_json::from_reader(BufReader::new(entry)).unwrap_or_default();
        let oci = items(&index["manifests"]).map(|manifest| &manifest["annotations"]["io.containerd.image.name"]);
        let docker = items(&index).flat_map(|image| items(&image["RepoTags"]));
        names.extend(oci.chain(docker).filter_map(Value::as_str).map(str::to_owned));
    }
    names
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
