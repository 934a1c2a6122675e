//! Assets: each checked, and fetched if it is missing or damaged, all side by side.

use std::path::Path;

use futures_util::future::join_all;

use super::{Applier, Change};
use crate::assets::{self, Asset, Condition, Depth, Fetcher};
use crate::base::{Error, Result};
use crate::plan::Step;

pub(super) async fn apply(applier: &Applier<'_>, steps: &[Step], fetcher: &Fetcher, depth: Depth) -> Result<()> {
    let downloads = steps.iter().filter_map(|step| match step {
        Step::Asset { asset, folder } => Some(async move { (step, one(applier, asset, folder, fetcher, depth).await) }),
        _ => None,
    });
    // Every one runs to its end: what has arrived need not come again in the next attempt.
    let mut errors = Vec::new();
    for (step, outcome) in join_all(downloads).await {
        match outcome {
            Ok(change) => applier.note(step, change),
            Err(error) => errors.push(error),
        }
    }
    Error::worst(errors).map_or(Ok(()), Err)
}

async fn one(
    applier: &Applier<'_>,
    asset: &Asset,
    folder: &str,
    fetcher: &Fetcher,
    depth: Depth,
) -> Result<Option<Change>> {
    let real = applier.root.locate(folder);
    let (owned_asset, owned_folder) = (asset.clone(), real.clone());
    let condition = tokio::task::spawn_blocking(move || assets::inspect(&owned_asset, &owned_folder, depth)).await;
    let reason = match condition.map_err(|cause| Error::lasting(format!("cannot check {folder}: {cause}")))? {
        Condition::Intact if applier.dry_run => return Ok(None),
        Condition::Intact => return assets::restamp(asset, &real).map(|()| None),
        Condition::Missing => "missing".into(),
        Condition::Damaged(how) => {
            // Its link will not change, so nothing else would restart what runs the damaged bytes.
            if applier.root.is_live() {
                applier.journal.borrow_mut().owe(&asset.name, folder);
                applier.save_journal()?;
            }
            how
        }
    };
    if !applier.dry_run {
        if asset.urls.is_empty() {
            assets::install_file(asset, Path::new(crate::host::OWN_BINARY), &real)?;
        } else {
            fetcher.install(asset, &real).await?;
        }
        applier.written.borrow_mut().push(folder.into());
    }
    Ok(Some(Change::because(reason)))
}
