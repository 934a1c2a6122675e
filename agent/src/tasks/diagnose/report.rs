//! This node's part of the cluster's health: its overview, its disks, and on a master its own etcd and API server.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Overview;
use super::doctor::{Level, disks};
use super::overview::CA_TOPIC;
use crate::base::{Error, Result, timestamp_of};
use crate::cluster::backup::LastProven;
use crate::cluster::etcd::{NodeRecord, upkeep};
use crate::cluster::health::{Expiry, Member, Report};
use crate::node::{Drift, Known, Problem, Progress, Turn, Update, Vitals};
use crate::platform::etcd::Etcd;
use crate::platform::host::{Root, Saved, systemd};
use crate::platform::kube::Kube;
use crate::tasks::update::reboot;

/// Less than the master that asks will wait.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Reporter {
    root: Root,
    known: Arc<Known>,
    /// Kept, since a handshake costs more than a question.
    of_master: Option<(Etcd, Kube)>,
    services: Mutex<systemd::Memo>,
}

impl Reporter {
    pub fn new(root: &Root, known: &Arc<Known>) -> Result<Self> {
        let desired = &known.desired;
        let clients = |keys| Ok::<_, Error>((Etcd::local(desired)?, Kube::as_master(&desired.revision, keys)?));
        let of_master = desired.keys().map(clients).transpose()?;
        Ok(Self { root: root.clone(), known: known.clone(), of_master, services: Mutex::default() })
    }

    pub async fn report(&self) -> Result<Report> {
        let (root, Known { desired, identity, .. }) = (&self.root, &*self.known);
        // Before and after the look, so that a turn which begins or ends during it is not taken for a fault.
        let was_updating = Turn::is_under_way(root);
        let gathering = async { Overview::gather_again(root, &mut *self.services.lock().await).await };
        let (overview, member, api_failure) = tokio::join!(gathering, self.member(), self.api_failure());
        let overview = overview?;

        // A master's etcd and API server have just been asked, so the daemon's older word on them is left out.
        let is_older = |problem: &Problem| {
            self.of_master.is_some() && [Vitals::API, Vitals::ETCD].contains(&problem.topic.as_str())
        };
        let current = overview.problems.iter().filter(|problem| !is_older(problem)).cloned();
        let (mut warnings, problems): (Vec<_>, _) =
            current.partition(|problem| [Drift::STRAY, CA_TOPIC].contains(&problem.topic.as_str()));
        let mut full = Vec::new();
        for finding in disks(root, &desired.boot.install_dir) {
            let problem = Problem::new(finding.check, &Error { fix: finding.fix, ..Error::permanent(finding.message) });
            match finding.level {
                Level::Problem => full.push(problem),
                Level::Warning => warnings.push(problem),
                Level::Ok => {}
            }
        }
        let expiry =
            |(file, end): (&str, _)| Expiry { at: timestamp_of(end), node: identity.name.clone(), file: file.into() };
        Ok(Report {
            node: identity.name.clone(),
            disks: full,
            problems,
            warnings,
            keelson: env!("CARGO_PKG_VERSION").into(),
            kubernetes: desired.revision.spec.kubernetes.version.clone(),
            is_updating: was_updating || Turn::is_under_way(root),
            returning: match Update::peek(root).map(|update| update.progress) {
                Some(Progress::Returning { reason }) => Some(reason),
                _ => None,
            },
            seconds_since_turn: Turn::seconds_since(root),
            reboot_required: reboot::required(root),
            next_expiry: overview.earliest_expiry().map(expiry),
            member,
            api_failure,
            last_proven: LastProven::peek(root),
            last_backup: overview.last_backup,
            status: overview.status,
            restore: None,
        })
    }

    async fn api_failure(&self) -> Option<String> {
        let (_, kube) = self.of_master.as_ref()?;
        kube.is_ready_within(PATIENCE).await.err().map(|error| error.message)
    }

    async fn member(&self) -> Option<Member> {
        let ((etcd, _), name) = (self.of_master.as_ref()?, NodeRecord::peek(&self.root)?.member);
        let (status, read) = tokio::join!(timeout(PATIENCE, etcd.status()), timeout(PATIENCE, etcd.read()));
        let status = status.ok().and_then(Result::ok);
        Some(Member {
            name,
            node: Some(self.known.identity.name.clone()),
            state: crate::cluster::etcd::state_of(status.as_ref(), matches!(read, Ok(Ok(())))).into(),
            leader: status.as_ref().is_some_and(|status| status.leader == status.ids.member),
            db_size: status.as_ref().map(|status| status.size),
            quota: Some(upkeep::quota(&self.known.desired)),
            version: status.map(|status| status.version),
        })
    }
}
