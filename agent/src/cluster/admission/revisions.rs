//! The revisions that a master answers workers from: the newest, the settled one, and whichever a worker is on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::base::{Digest, Error, Result};
use crate::model::state::{Pointer, Settled};
use crate::node::{Access, Desired, Sessions, settled_copy};
use crate::platform::host::Root;

/// However many workers ask, the store is asked for its pointer at most this often.
const FRESHNESS: Duration = Duration::from_secs(1);
const STORE_PATIENCE: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 3;

pub(crate) struct Revisions {
    root: Root,
    sessions: Sessions,
    own: Arc<Desired>,
    /// The newest seen, and when the store was last asked.
    newest: Mutex<(Arc<Desired>, Option<Instant>)>,
    others: Mutex<VecDeque<Arc<Desired>>>,
}

impl Revisions {
    pub fn new(root: &Root, own: Desired, sessions: &Sessions) -> Self {
        let own = Arc::new(own);
        let newest = Mutex::new((own.clone(), None));
        Self { root: root.clone(), sessions: sessions.clone(), own, newest, others: Mutex::default() }
    }

    pub fn own(&self) -> &Desired {
        &self.own
    }

    /// This master's own way to the cloud and the store: that of a revision still on trial may be broken.
    pub fn access(&self) -> Result<Access> {
        Access::under(&self.own, None, &self.sessions)
    }

    pub fn settled(&self) -> Result<Option<Settled>> {
        settled_copy::load(&self.root, &self.own.boot.cluster_id)
    }

    /// While the store is down, the last one seen.
    pub async fn newest(&self) -> Arc<Desired> {
        let mut newest = self.newest.lock().await;
        if newest.1.is_none_or(|asked| asked.elapsed() > FRESHNESS) {
            match timeout(STORE_PATIENCE, self.fetch_after(&newest.0)).await {
                Ok(Ok(desired)) => newest.0 = Arc::new(desired),
                Ok(Err(error)) => tracing::debug!("workers get the revision at hand: {}", error.message),
                Err(_) => tracing::debug!("workers get the revision at hand: the store is slow"),
            }
            newest.1 = Some(Instant::now());
        }
        newest.0.clone()
    }

    async fn fetch_after(&self, last: &Desired) -> Result<Desired> {
        let anchor = Desired::anchor(&last.boot, Some(last), last.pointer.sequence);
        Desired::newest(&self.root, &last.boot, &anchor, self.access()?.store.as_slice()).await
    }

    /// What a new machine of `group` boots on: the settled revision, or the newest for a group that only it has.
    pub async fn first_for(&self, group: &str, newest: &Arc<Desired>, has_joined: bool) -> Result<Arc<Desired>> {
        let Some(settled) = self.settled()? else { return Ok(newest.clone()) };
        let desired = match self.of(&settled.pointer, newest).await {
            // Only a new machine has to wait for it.
            Err(_) if has_joined => self.own.clone(),
            found => found?,
        };
        Ok(if desired.revision.spec.groups.contains_key(group) { desired } else { newest.clone() })
    }

    /// The revision that a worker says it is on. One that names only a number gets it if it is at hand.
    pub async fn named(
        &self,
        pointer: Option<&Pointer>,
        sequence: u64,
        newest: &Arc<Desired>,
    ) -> Result<Option<Arc<Desired>>> {
        let is_signed = |pointer: &&Pointer| {
            [&self.own, newest]
                .iter()
                .any(|known| pointer.verify(&Desired::anchor(&known.boot, Some(known), 0)).is_ok())
        };
        match pointer.filter(is_signed) {
            Some(pointer) => self.of(pointer, newest).await.map(Some),
            None => Ok([&self.own, newest].into_iter().find(|known| known.pointer.sequence == sequence).cloned()),
        }
    }

    /// So that a new worker gets its revision while the store is down.
    pub async fn at_hand(&self, revision: Digest) -> Option<Arc<Desired>> {
        let (newest, others) = (self.newest.lock().await.0.clone(), self.others.lock().await);
        [&self.own, &newest].into_iter().chain(&*others).find(|known| known.pointer.revision == revision).cloned()
    }

    /// `pointer` is trusted.
    async fn of(&self, pointer: &Pointer, newest: &Arc<Desired>) -> Result<Arc<Desired>> {
        let mut others = self.others.lock().await;
        if let Some(known) = [&self.own, newest].into_iter().chain(&*others).find(|known| known.pointer == *pointer) {
            return Ok(known.clone());
        }
        let stores = self.access()?.store;
        let fetching = Desired::of(&self.root, &self.own.boot, pointer.clone(), stores.as_slice());
        let fetched =
            timeout(STORE_PATIENCE, fetching).await.unwrap_or_else(|_| Err(Error::transient("the store is slow")));
        let unread = |error: Error| {
            Error::transient(format!("it cannot read revision {}: {}", pointer.revision.short(), error.message))
        };
        let desired = Arc::new(fetched.map_err(unread)?);
        others.push_front(desired.clone());
        others.truncate(MOST_KEPT);
        Ok(desired)
    }
}
