//! A master's answer to a machine that may have assets: the bytes, other workers to ask, or the word to wait.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;

use crate::api::assets::{self, Original, Uploads};
use crate::api::http::{Answer, answer};
use crate::base::{Digest, Result};
use crate::cluster::admission::Admission;
use crate::model::agent;
use crate::model::join::protocol::Referral;
use crate::model::spec::Role;
use crate::node::{Member, Members};
use crate::platform::host::{Root, Saved};

const WORKERS_NAMED: usize = 3;
const FRESHNESS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Assets {
    uploads: Arc<Uploads>,
    /// Those that are alive in gossip, and when that was read. Some may still be fetching themselves.
    workers: Mutex<(Vec<IpAddr>, Option<Instant>)>,
}

impl Assets {
    pub async fn answer(&self, admission: &Admission, source: IpAddr, sha256: Digest, offset: u64) -> Result<Answer> {
        let own = admission.revisions.own();
        let folder = assets::folder_of(&admission.root, own, sha256);
        let Some(original) = Original::open(folder.clone(), sha256).await else {
            let is_coming = admission.stock(sha256, folder)?;
            return Ok(answer(
                if is_coming { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::NOT_FOUND },
                Vec::new(),
            ));
        };
        let size = original.size;
        if let Some(sending) = original.send(&self.uploads, source, offset) {
            return Ok(sending);
        }
        let port = own.revision.spec.ports.agent;
        let workers =
            self.some_workers(&admission.root, source).into_iter().map(|worker| SocketAddr::new(worker, port));
        let ticket = own.keys().map(|keys| agent::peers_ticket(keys, source)).transpose()?;
        let referral = ticket.map(|ticket| Referral { size, workers: workers.collect(), ticket });
        Ok(answer(StatusCode::TOO_MANY_REQUESTS, serde_json::to_vec(&referral).unwrap_or_default()))
    }

    fn some_workers(&self, root: &Root, asker: IpAddr) -> Vec<IpAddr> {
        let (workers, read) = &mut *self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        if read.is_none_or(|read| read.elapsed() > FRESHNESS) {
            let members = Members::peek(root).into_iter().flat_map(|saved| saved.members);
            let serves = |member: &Member| member.is_live() && member.role == Role::Worker.as_str();
            (*workers, *read) = (members.filter(serves).map(|member| member.address).collect(), Some(Instant::now()));
        }
        let mut chosen = fastrand::choose_multiple(workers.iter().copied().filter(|it| *it != asker), WORKERS_NAMED);
        fastrand::shuffle(&mut chosen);
        chosen
    }
}
