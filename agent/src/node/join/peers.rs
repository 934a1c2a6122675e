//! A worker's side of sharing assets: it asks the masters, and the workers that a busy master names.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client::refusal;
use super::{ControlPlane, Masters};
use crate::base::{Digest, Error, Result};
use crate::machine::identity::Identity;
use crate::model::join::protocol::{self, MESSAGE_LIMIT, Referral};
use crate::node::{Desired, Ledger};
use crate::platform::fetch::Peers;
use crate::platform::host::{Root, Saved};
use crate::platform::net::{Backoff, Body, range_from};
use crate::platform::pki::tls;

/// For the head of an answer. A master may have to ask its store and Nova first.
const MASTER_LIMIT: Duration = Duration::from_secs(15);
const WORKER_LIMIT: Duration = Duration::from_secs(1);
/// After so many silent workers in a row, their port is taken to be closed.
const MOST_SILENT: u32 = 3;
/// A master gets a second chance with each asset, since it alone can name workers.
const CHANCES_OF_A_MASTER: usize = 2;
/// For busy masters. A node that has been ready may be holding up a rollout or a repair.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_WHEN_NEW: Duration = Duration::from_mins(15);
/// A master on the same link answers a new worker's call within this time.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

/// For one round of downloads.
pub struct PeerSearch {
    masters: ControlPlane,
    identity: Identity,
    cas: Vec<String>,
    is_new: bool,
    began: Instant,
    /// One asset asks at a time, so that each waiting worker costs a master one request.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those that last served this node, and so hold a place for it.
    master: Option<IpAddr>,
    worker: Option<SocketAddr>,
    silent_workers: u32,
    backoff: Option<Backoff>,
    /// What every further asset is told, once no master will serve this node.
    verdict: Option<Result<()>>,
}

#[derive(Clone, Copy)]
struct Wanted<'a> {
    sha256: Digest,
    offset: u64,
    failed: &'a [IpAddr],
}

enum Reply {
    Served(IpAddr, Body),
    Busy(Option<Referral>),
    Lacking,
}

#[async_trait]
impl Peers for PeerSearch {
    async fn open(&self, sha256: Digest, offset: u64, failed: &[IpAddr]) -> Result<Option<(IpAddr, Body)>> {
        let patience = if self.is_new { PATIENCE_WHEN_NEW } else { PATIENCE };
        if self.is_new {
            _ = timeout_at(self.began + FIRST_CONTACT, self.masters.until_one_is_known()).await;
        }
        loop {
            let mut state = self.state.lock().await;
            if let Some(verdict) = &state.verdict {
                return verdict.clone().map(|()| None);
            }
            match self.round(&mut state, Wanted { sha256, offset, failed }).await {
                Ok(Reply::Served(peer, body)) => {
                    state.backoff = None;
                    return Ok(Some((peer, body)));
                }
                Ok(Reply::Busy(_)) if self.began.elapsed() < patience => {
                    let first = || Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
                    sleep(state.backoff.get_or_insert_with(first).next_delay()).await;
                }
                Ok(Reply::Busy(_) | Reply::Lacking) => return Ok(None),
                Err(errors) => state.verdict = Some(self.verdict(errors)),
            }
        }
    }
}

impl PeerSearch {
    /// `None` on a master, and under a root that knows no master.
    pub fn new(root: &Root, desired: &Desired, identity: &Identity) -> Option<Self> {
        let masters = ControlPlane::new(root, &desired.boot)?;
        (root.is_live() || !Masters::known(root).is_empty()).then(|| Self {
            masters,
            identity: identity.clone(),
            cas: desired.revision.cas.cluster.clone(),
            is_new: Ledger::peek(root).unwrap_or_default().is_new(),
            began: Instant::now(),
            state: Mutex::default(),
        })
    }

    /// A new worker waits for a master, without which it cannot get ready. Else all that boot before their masters
    /// would go to the mirror. A master that refuses is of the first release, or will say why when the worker joins.
    fn verdict(&self, errors: Vec<Error>) -> Result<()> {
        let waits = self.is_new && errors.iter().all(Error::is_transient);
        let error = self.masters.failure(errors);
        if waits {
            return Err(error);
        }
        tracing::info!("no master serves assets: {}", error.message);
        Ok(())
    }

    /// Asks each master once, and each worker that one names. Fails if every master does.
    async fn round(&self, state: &mut State, wanted: Wanted<'_>) -> Result<Reply, Vec<Error>> {
        let mut masters = self.masters.candidates();
        masters.sort_by_key(|master| Some(*master) != state.master);
        let (mut errors, mut reply) = (Vec::new(), None);
        for master in masters {
            let served = match self.ask_master(master, wanted).await {
                Ok(Reply::Served(_, body)) => Some((master, body)),
                Ok(Reply::Busy(referral)) => {
                    reply = Some(Reply::Busy(None));
                    let Some(referral) = referral else { continue };
                    self.ask_workers(state, &referral, wanted).await
                }
                Ok(Reply::Lacking) => {
                    reply.get_or_insert(Reply::Lacking);
                    None
                }
                Err(error) => {
                    errors.push(error);
                    None
                }
            };
            if let Some((peer, body)) = served {
                state.master = Some(master);
                return Ok(Reply::Served(peer, body));
            }
        }
        reply.ok_or(errors)
    }

    async fn ask_master(&self, master: IpAddr, wanted: Wanted<'_>) -> Result<Reply> {
        if wanted.failures_of(master) >= CHANCES_OF_A_MASTER {
            return Ok(Reply::Lacking);
        }
        let Identity { name, instance_id, addresses, .. } = &self.identity;
        let asking = async {
            let request = self.masters.request(master, addresses, Method::GET, &wanted.path())?;
            let request = request.header(protocol::MACHINE_HEADER, format!("{name} {instance_id}"));
            let request = request.headers(range_from(wanted.offset));
            let response = request.send().await.map_err(|cause| self.masters.greeter.explain(master, &cause))?;
            match response.status() {
                StatusCode::NOT_FOUND => Ok(Reply::Lacking),
                StatusCode::TOO_MANY_REQUESTS => {
                    let bytes = Body::from_response(response).read_all(MESSAGE_LIMIT, "a master's answer").await?;
                    Ok(Reply::Busy(serde_json::from_slice(&bytes).ok()))
                }
                _ if is_a_copy(&response) => Ok(Reply::Served(master, Body::from_response(response))),
                _ => Err(refusal(response).await.context(format_args!("the master {master}"))),
            }
        };
        let silent = |_| Err(Error::transient(format!("the master {master} is silent")));
        timeout(MASTER_LIMIT, asking).await.unwrap_or_else(silent)
    }

    async fn ask_workers(&self, state: &mut State, referral: &Referral, wanted: Wanted<'_>) -> Option<(IpAddr, Body)> {
        let builder = tls::client_builder(&self.cas, Some(&referral.ticket)).ok()?;
        let client = tls::finish(builder.local_address(self.identity.address())).ok()?;
        for worker in state.worker.take().into_iter().chain(referral.workers.iter().copied()) {
            if state.silent_workers >= MOST_SILENT || wanted.failures_of(worker.ip()) > 0 {
                continue;
            }
            let request = client.get(format!("https://{worker}{}", wanted.path())).headers(range_from(wanted.offset));
            let answer = timeout(WORKER_LIMIT, request.send()).await;
            state.silent_workers = if answer.is_ok() { 0 } else { state.silent_workers + 1 };
            let body = answer.ok().and_then(Result::ok).filter(is_a_copy).map(Body::from_response);
            // The master's word on the size keeps a liar from filling the disk.
            if let Some(body) = body.filter(|body| body.total == Some(referral.size)) {
                state.worker = Some(worker);
                return Some((worker.ip(), body));
            }
        }
        None
    }
}

impl Wanted<'_> {
    fn path(&self) -> String {
        format!("{}{}", protocol::ASSETS, self.sha256)
    }

    fn failures_of(&self, peer: IpAddr) -> usize {
        self.failed.iter().filter(|failed| **failed == peer).count()
    }
}

fn is_a_copy(response: &Response) -> bool {
    matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT)
}
