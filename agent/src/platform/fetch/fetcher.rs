//! Gets an asset's bytes from the first source that has them.
//!
//! A transfer that breaks is resumed for as long as it gets further each time; then the next
//! source carries on from the same byte. Only a source that sent every byte itself is blamed
//! for a wrong hash.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;
use url::Url;

use super::peers::{self, Peers};
use super::progress::{Meter, Progress};
use super::spool::Spool;
use super::{Asset, Layout, batch, blocking, store_key, stored, wrong_bytes};
use crate::base::{Digest, Error, Kind, Result, Setting, text};
use crate::platform::net::{self, Backoff, Body, Http};
use crate::platform::store::Store;

/// Of programs and images. Each costs about a megabyte of buffers, and this many hide a link's delay.
const AT_ONCE: usize = 3;
/// Of one asset.
const MOST_TRIES_AT_PEERS: usize = 10;

#[derive(Clone)]
pub struct Fetcher {
    http: Http,
    stores: Vec<Arc<dyn Store>>,
    progress: Progress,
    turns: Arc<Semaphore>,
    /// Programs are written on half of the cores. On all, they would flood the disk and hold up the inflating.
    writers: Arc<Semaphore>,
    peers: Option<Arc<dyn Peers>>,
    is_shared: fn(&Asset) -> bool,
}

impl Fetcher {
    pub fn new(http: Http, stores: Vec<Arc<dyn Store>>, progress: Progress) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (turns, writers) = (Semaphore::new(AT_ONCE).into(), Semaphore::new(cores.div_ceil(2)).into());
        Self { http, stores, progress, turns, writers, peers: None, is_shared: |_| false }
    }

    /// Asks `peers` before any other source, and keeps the archive of each asset that `is_shared`.
    #[must_use]
    pub fn sharing(self, peers: Option<Arc<dyn Peers>>, is_shared: fn(&Asset) -> bool) -> Self {
        Self { peers, is_shared, ..self }
    }

    /// Makes `folder` hold the asset, and does nothing if every byte of it is there already.
    ///
    /// May run for any assets at once, and be dropped or killed at any point: the next call
    /// resumes. The error is transient if any source's was.
    pub async fn install(&self, asset: &Asset, folder: &Path) -> Result<()> {
        let stores: Vec<_> = self.stores.iter().map(Arc::as_ref).collect();
        self.install_from(&stores, asset, folder).await
    }

    /// Like [`Fetcher::install`], with `stores` in place of its own.
    pub async fn install_from(&self, stores: &[&dyn Store], asset: &Asset, folder: &Path) -> Result<()> {
        // Archives are few, and never wait: inflating the largest is what a cold start takes longest over.
        let turn = match asset.layout {
            Layout::Archive { .. } => None,
            Layout::Program | Layout::Data => self.turns.acquire().await.ok(),
        };
        let (owned, folder) = (asset.clone(), folder.to_owned());
        let Some(spool) = blocking(move || Spool::unless_installed(&owned, &folder)).await? else { return Ok(()) };
        let writers = turn.is_some().then_some(&*self.writers);
        let mut transfer =
            Transfer { http: &self.http, writers, asset, meter: self.progress.meter(&asset.name), spool };
        if let Some(peers) = self.peers.as_deref().filter(|_| !transfer.spool.is_complete()) {
            transfer = transfer.ask_peers(peers).await?;
        }
        if !transfer.spool.is_complete() {
            let stores = stores.iter().copied().map(Source::Store);
            let sources = stores.chain(asset.urls.iter().map(Source::Mirror)).collect();
            transfer = transfer.fetch(sources).await?;
        }
        // The next download need not wait for the disk.
        drop(turn);
        let Transfer { spool, meter, .. } = transfer;
        let is_shared = (self.is_shared)(asset);
        blocking(move || spool.commit(is_shared)).await?;
        meter.finish();
        Ok(())
    }

    /// Whether `url` gives these bytes to a reader without credentials. Only trouble that may pass is an error.
    pub async fn is_served(&self, url: &Url, sha256: Digest) -> Result<bool> {
        let read = || async { stored::has_digest(self.http.open(url, 0).await?, sha256).await };
        match net::retry(net::BRIEFLY, read).await {
            Err(error) if !error.is_transient() => Ok(false),
            outcome => outcome,
        }
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Store(&'a dyn Store),
    Mirror(&'a Url),
    Peer(IpAddr),
}

impl Source<'_> {
    fn describe(self) -> String {
        match self {
            Self::Store(store) => store.describe(),
            Self::Mirror(url) => net::redact(url),
            Self::Peer(address) => format!("the node {address}"),
        }
    }
}

/// Why a source did not deliver.
enum Miss {
    /// A store has no copy, which is usual.
    Absent,
    Failed(Error),
}

/// Its methods take and return it, since the spool travels to blocking threads and back. A
/// source's failure is a `Miss`; an `Err`, such as a full disk, is one that no other would repair.
struct Transfer<'a> {
    http: &'a Http,
    writers: Option<&'a Semaphore>,
    asset: &'a Asset,
    meter: Meter,
    spool: Spool,
}

impl Transfer<'_> {
    /// Unless that completes the asset, no byte of a peer's is left for the next source to build on.
    async fn ask_peers(mut self, peers: &dyn Peers) -> Result<Self> {
        let (mut failed, mut is_tainted, mut verdict) = (Vec::new(), false, Ok(()));
        for _ in 0..MOST_TRIES_AT_PEERS {
            let offset = self.spool.length();
            let opened = peers.open(self.asset.sha256, offset, &failed).await;
            let Some((peer, body)) = opened.map_err(|error| verdict = Err(error)).ok().flatten() else { break };
            let Some(body) = peers::guarded(body, offset, self.asset.layout.most_bytes()) else {
                failed.push(peer);
                continue;
            };
            let offset = body.offset;
            if offset == 0 {
                self = self.on_disk(Spool::restart).await?;
            }
            let broke;
            (self, broke) = self.pull(Source::Peer(peer), body).await?;
            if self.spool.is_complete() {
                return Ok(self);
            }
            is_tainted |= self.spool.length() > offset;
            if broke.is_none() {
                self = self.on_disk(Spool::restart).await?;
            }
            // The wrong bytes may have been an earlier source's.
            if broke.is_some() || offset == 0 {
                let cause = broke.map_or("its copy is damaged".into(), |error| error.message);
                tracing::warn!("the node {peer} did not deliver {}: {cause}", self.asset.name);
                failed.push(peer);
            }
        }
        if is_tainted {
            self = self.on_disk(Spool::restart).await?;
        }
        verdict.map(|()| self)
    }

    /// Goes round the sources, and briefly round again for those whose trouble may pass.
    async fn fetch(mut self, sources: Vec<Source<'_>>) -> Result<Self> {
        let mut misses: Vec<Option<Miss>> = sources.iter().map(|_| None).collect();
        let may_pass = |miss: &Option<Miss>| matches!(miss, Some(Miss::Failed(error)) if error.is_transient());
        let net::Limit { attempts, within } = net::BRIEFLY;
        let (started, mut backoff) = (tokio::time::Instant::now(), Backoff::new(within / 25, within));
        for round in 1..=attempts {
            for (index, source) in sources.iter().enumerate() {
                if round == 1 || may_pass(&misses[index]) {
                    (self, misses[index]) = self.exhaust(*source).await?;
                }
                if self.spool.is_complete() {
                    for error in misses.iter().flatten().filter_map(Miss::error) {
                        self.meter.passed_over(error);
                    }
                    return Ok(self);
                }
            }
            if round == attempts || started.elapsed() >= within || !misses.iter().any(may_pass) {
                break;
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        let (error, spool) = (failure(self.asset, &sources, misses.into_iter().flatten().collect()), self.spool);
        blocking(move || {
            spool.abandon();
            Err(error)
        })
        .await
    }

    /// Takes from one source until the asset is complete, or trying at once again is no use.
    async fn exhaust(mut self, source: Source<'_>) -> Result<(Self, Option<Miss>)> {
        let mut is_all_its_own = self.spool.length() == 0;
        let mut furthest = self.spool.length();
        let mut doubted: Option<Digest> = None;
        loop {
            let body = match self.open(source).await {
                Ok(body) => body,
                Err(miss) => return Ok((self, Some(miss))),
            };
            if body.offset == 0 {
                is_all_its_own = true;
                self = self.on_disk(Spool::restart).await?;
            }
            let total = body.total;
            let broke;
            (self, broke) = self.pull(source, body).await?;
            if self.spool.is_complete() {
                return Ok((self, None));
            }
            let (length, digest) = (self.spool.length(), self.spool.digest());
            let got_further = length > furthest;
            furthest = furthest.max(length);
            let error = match broke {
                Some(error) if error.is_transient() && got_further => continue,
                Some(error) if length <= self.asset.layout.most_bytes() => {
                    return Ok((self, Some(Miss::Failed(error))));
                }
                Some(too_large) => too_large,
                // With no length stated, a cut looks like the end. Wrong bytes come the same way twice.
                None if total.is_none() && doubted != Some(digest) => {
                    if doubted.replace(digest).is_none() || got_further {
                        continue;
                    }
                    let cut = Error::transient(format!("{} stops at another byte each time", source.describe()));
                    return Ok((self, Some(Miss::Failed(cut))));
                }
                None if !is_all_its_own => {
                    (is_all_its_own, furthest) = (true, 0);
                    self = self.on_disk(Spool::restart).await?;
                    continue;
                }
                None => self.wrong_bytes(source, &digest),
            };
            return Ok((self.on_disk(Spool::restart).await?, Some(Miss::Failed(error))));
        }
    }

    /// The body starts where the spool ends, or else at 0.
    async fn open(&self, source: Source<'_>) -> Result<Body, Miss> {
        let offset = self.spool.length();
        let body = match source {
            Source::Store(store) => store.open(&store_key(&self.asset.sha256), offset).await,
            Source::Mirror(url) => self.http.open(url, offset).await.map(Some),
            // Only `ask_peers` opens these.
            Source::Peer(_) => Ok(None),
        };
        match body.map_err(Miss::Failed)?.ok_or(Miss::Absent)? {
            body if ![0, offset].contains(&body.offset) => Err(Miss::Failed(Error::transient(format!(
                "{} sent a range that was not asked for",
                source.describe()
            )))),
            body if body.total > Some(self.asset.layout.most_bytes()) => Err(Miss::Failed(self.too_large(source))),
            body => Ok(body),
        }
    }

    /// Spools a body, and tells why it broke off if it did. One batch at a time is in memory;
    /// while it is written, the kernel goes on receiving.
    async fn pull(mut self, source: Source<'_>, mut body: Body) -> Result<(Self, Option<Error>)> {
        let total = body.total;
        self.meter.connected(source.describe(), body.offset, total);
        self.meter.reached(self.spool.length());
        self = self.on_disk(move |spool| spool.reserve(total)).await?;
        let broke = loop {
            let (bytes, end) = batch::next(&mut body.stream).await;
            let writer = OptionFuture::from(self.writers.map(Semaphore::acquire)).await;
            self = self.on_disk(move |spool| spool.append(&bytes)).await?;
            drop(writer);
            let length = self.spool.length();
            self.meter.reached(length);
            let ended =
                |total| Error::transient(format!("{} ended after {length} of {total} bytes", source.describe()));
            match end {
                _ if length > self.asset.layout.most_bytes() => break Some(self.too_large(source)),
                Some(Ok(())) => break total.filter(|total| length < *total).map(ended),
                Some(Err(error)) => break Some(error),
                None => {}
            }
        };
        if broke.is_some() {
            self = self.on_disk(|spool| spool.release()).await?;
        }
        Ok((self, broke))
    }

    async fn on_disk(self, work: impl FnOnce(&mut Spool) -> Result<()> + Send + 'static) -> Result<Self> {
        let mut spool = self.spool;
        Ok(Self { spool: blocking(move || work(&mut spool).map(|()| spool)).await?, ..self })
    }

    fn wrong_bytes(&self, source: Source<'_>, found: &Digest) -> Error {
        match source {
            Source::Store(store) => self.damaged_copy(store, &format!("it has SHA-256 {found}")),
            _ => wrong_bytes(&source.describe(), found, self.asset),
        }
    }

    fn too_large(&self, source: Source<'_>) -> Error {
        let excess = format!("is larger than the limit of {}", text::size(self.asset.layout.most_bytes()));
        match source {
            Source::Store(store) => self.damaged_copy(store, &format!("it {excess}")),
            _ => Error::permanent(format!("{} {excess}", source.describe()))
                .fix("check that the address is that of the right file"),
        }
    }

    /// A copy had the pinned hash when it was made, so the pin is not at fault.
    fn damaged_copy(&self, store: &dyn Store, how: &str) -> Error {
        let key = store_key(&self.asset.sha256);
        Error::permanent(format!("the copy {key} from {} is damaged: {how}", store.describe()))
            .fix_in(Setting::Cluster, "run `keelson publish --with-assets`, which replaces damaged copies in the store")
    }
}

impl Miss {
    fn error(&self) -> Option<&Error> {
        match self {
            Self::Absent => None,
            Self::Failed(error) => Some(error),
        }
    }
}

/// Gives each source's own reason, and each distinct fix.
fn failure(asset: &Asset, sources: &[Source], misses: Vec<Miss>) -> Error {
    let is_transient = misses.iter().filter_map(Miss::error).any(Error::is_transient);
    let mut setting = misses.iter().filter_map(|miss| miss.error()?.setting).min();
    let mut reasons = Vec::new();
    let mut fixes = Vec::new();
    for (source, miss) in sources.iter().zip(misses) {
        match miss {
            Miss::Absent => reasons.push(format!("{} has no copy", source.describe())),
            Miss::Failed(Error { message, fix, .. }) => {
                reasons.push(message);
                fixes.extend(fix.filter(|fix| !fixes.contains(fix)));
            }
        }
    }
    let reasons = match &reasons[..] {
        [] => " it has no address".to_owned(),
        [only] => format!(" {only}"),
        several => several.iter().map(|reason| format!("\n  - {reason}")).collect(),
    };
    if fixes.is_empty() {
        fixes.push("add a mirror to its `urls`, or copy it into the store with `keelson publish --with-assets`".into());
        setting = Some(Setting::Cluster);
    }
    let kind = if is_transient { Kind::Transient } else { Kind::Permanent };
    Error { setting, ..Error::new(kind, format!("cannot fetch {}:{reasons}", asset.name)).fix(fixes.join("; or ")) }
}
