//! Add-ons: manifests that one master keeps applied, with server-side apply.
//!
//! Each add-on has a loop of its own, so one that fails or is slow to download holds up nothing else.

mod apply;
mod built_in;
mod cloud_conf;
mod manifest;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::sleep;

use crate::assets::{Asset, Fetcher, Layout, Progress};
use crate::base::{Result, text};
use crate::host::Root;
use crate::kube::{Kube, Lease};
use crate::net::Backoff;
use crate::node::{Access, Desired, Trouble};
use crate::plan::Paths;
use crate::spec::Addon;
use built_in::BuiltIn;

/// Brings back what somebody deleted or edited.
const REAPPLY: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A master's duty. Never fails: what goes wrong is reported and tried again.
pub async fn keep(root: &Root, desired: &Desired, access: &Access, kube: &Kube, master: &str) -> Infallible {
    let keeper = Keeper { root, desired, access, kube };
    let mut lease = Lease::new(kube, "keelson-addons", master, desired.pointer.sequence);
    loop {
        lease.acquire().await;
        let sources = BuiltIn::ALL.map(Source::BuiltIn).into_iter();
        let sources = sources.chain(desired.revision.spec.addons.iter().map(Source::Pinned));
        let loops: Vec<_> = sources.map(|source| keeper.keep(source)).collect();
        tokio::select! {
            () = lease.until_lost() => {}
            _ = join_all(loops) => {}
        }
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    BuiltIn(BuiltIn),
    Pinned(&'a Addon),
}

struct Keeper<'a> {
    root: &'a Root,
    desired: &'a Desired,
    access: &'a Access,
    kube: &'a Kube,
}

impl Keeper<'_> {
    async fn keep(&self, source: Source<'_>) {
        let topic = match source {
            Source::BuiltIn(addon) => format!("built-in add-on {}", addon.name()),
            Source::Pinned(addon) => format!("add-on {}", addon.name),
        };
        let trouble = Trouble::new(self.root, topic);
        loop {
            let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
            while let Err(error) = self.apply(source).await {
                trouble.set(Some(&error));
                sleep(backoff.next_delay()).await;
            }
            trouble.set(None);
            sleep(REAPPLY).await;
        }
    }

    async fn apply(&self, source: Source<'_>) -> Result<()> {
        match source {
            Source::Pinned(addon) => apply::all(self.kube, self.fetch(addon).await?).await,
            Source::BuiltIn(addon) if addon.is_wanted(&self.desired.revision.spec) => {
                apply::all(self.kube, addon.objects(self.root, self.desired, self.access)?).await
            }
            Source::BuiltIn(addon) => apply::remove(self.kube, addon.outline()?).await,
        }
    }

    async fn fetch(&self, addon: &Addon) -> Result<Vec<Value>> {
        let (sha256, urls) = (addon.download.sha256, addon.download.urls.clone());
        // Named by its hash alone, since two add-ons with the same bytes share a folder.
        let asset = Asset { name: format!("addon-{}.yaml", sha256.short()), sha256, urls, layout: Layout::Data };
        let folder = self.root.locate(Paths::new(&self.desired.boot.install_dir).package(&sha256));
        let store = self.access.store.clone().filter(|_| self.desired.revision.assets_in_store);
        Fetcher::new(self.access.http.clone(), Vec::from_iter(store), Progress::hidden())
            .install(&asset, &folder)
            .await?;

        // Megabytes of CRDs take a while, and gossip shares this thread.
        let read = move || manifest::parse(&text::read(&folder.join(&asset.name), manifest::MOST_BYTES)?);
        let stopped = |cause| Err(crate::base::Error::lasting(format!("reading it stopped short: {cause}")));
        tokio::task::spawn_blocking(read).await.unwrap_or_else(stopped)
    }
}
