//! Assets: each checked, and fetched if it is missing or damaged, all side by side.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Applier, Change};
use crate::base::{Code, Error, Result};
use crate::machine::plan::{self, Step};
use crate::model::paths::FETCH_SCRIPT;
use crate::model::spec::Role;
use crate::platform::fetch::{self, Asset, Condition, Depth, Fetcher};
use crate::platform::host::{OWN_BINARY, command, selinux};

/// User-data's script would try for ever.
const FETCH_LIMIT: Duration = Duration::from_secs(120);

/// With `starting`, the services of that role are waiting, and the first ones are served first.
pub(super) async fn apply(
    applier: &Applier<'_>,
    steps: &[Step],
    fetcher: &Fetcher,
    depth: Depth,
    starting: Option<Role>,
) -> Result<()> {
    let downloads = steps.iter().filter_map(|step| match step {
        Step::Asset { asset, folder } => Some(async move {
            if let Some(role) = starting {
                applier.arrivals.give_way(&asset.name, role).await;
            }
            let (name, work) = (format!("asset {}", asset.name), one(applier, asset, folder, fetcher, depth));
            let outcome = applier.report.stopwatch.time(&name, work).await;
            applier.arrivals.tell(&asset.name, outcome.is_ok());
            (step, outcome)
        }),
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

/// A new label changes a file's times. Until they are recorded, each request of another node has the file hashed.
pub(super) async fn restamp_relabelled(applier: &Applier<'_>, steps: &[Step]) {
    if applier.dry_run || !selinux::is_enabled() {
        return;
    }
    for step in steps {
        if let Step::Asset { asset, folder } = step {
            // The asset is whole without it.
            let _ = aside(asset, &applier.root.locate(folder), fetch::restamp).await;
        }
    }
}

async fn one(
    applier: &Applier<'_>,
    asset: &Asset,
    folder: &str,
    fetcher: &Fetcher,
    depth: Depth,
) -> Result<Option<Change>> {
    let real = applier.root.locate(folder);
    let reason = match aside(asset, &real, move |asset, real| Ok(fetch::inspect(asset, real, depth))).await? {
        Condition::Intact if applier.dry_run => return Ok(None),
        Condition::Intact => return aside(asset, &real, fetch::restamp).await.map(|()| None),
        Condition::Missing => "missing".into(),
        Condition::Damaged(how) => {
            // Its link will not change, so nothing else would restart what runs the damaged bytes.
            if applier.root.is_live() {
                plan::services_run_from(asset).for_each(|service| applier.journal.borrow_mut().owe(service, folder));
                applier.save_journal()?;
            }
            how
        }
    };
    if !applier.dry_run {
        let installed = match asset.urls.is_empty() {
            true => own_binary(applier, asset, &real).await,
            false => fetcher.install(asset, &real).await,
        };
        if let Err(error) = installed {
            applier.irreplaceable.borrow_mut().extend(plan::services_run_from(asset));
            if applier.journal.borrow_mut().forgive(folder) {
                applier.save_journal()?;
            }
            return Err(error);
        }
        applier.written.borrow_mut().push(folder.into());
    }
    Ok(Some(Change::because(reason)))
}

/// From the bytes that are running; if those are the damaged ones, from where user-data got them.
async fn own_binary(applier: &Applier<'_>, asset: &Asset, folder: &Path) -> Result<()> {
    let copied = aside(asset, folder, |asset, folder| fetch::install_file(asset, Path::new(OWN_BINARY), folder)).await;
    let Err(error) = copied else { return Ok(()) };
    let script = applier.root.text(FETCH_SCRIPT).filter(|_| applier.root.is_live());
    if script.is_some_and(|script| script.contains(&asset.sha256.to_string())) {
        let _ = tokio::time::timeout(FETCH_LIMIT, command::run("sh", &[FETCH_SCRIPT])).await;
    }
    match fetch::inspect(asset, folder, Depth::EveryByte) {
        Condition::Intact => fetch::restamp(asset, folder),
        _ if error.code == Some(Code::BadSource) => {
            Err(Error::permanent("keelson's own binary is damaged, and could not be fetched again")
                .fix("run `repair` from a sound copy of it"))
        }
        _ => Err(error),
    }
}

/// On another thread, since this one keeps the downloads flowing.
async fn aside<T: Send + 'static>(
    asset: &Asset,
    folder: &Path,
    work: impl FnOnce(&Asset, &Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (asset, folder) = (asset.clone(), folder.to_owned());
    fetch::blocking(move || work(&asset, &folder)).await
}
