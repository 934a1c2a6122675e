//! What it takes for each service to count as healthy.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::Run;
use crate::base::{Code, Error, Result};
use crate::cluster::etcd;
use crate::cluster::nodes::{self, Marker, Registration};
use crate::cluster::retired;
use crate::machine::apply::Health;
use crate::machine::identity::Identity;
use crate::machine::plan::NodeProfiles;
use crate::model::spec::Cni;
use crate::node::join::Grant;
use crate::node::{Access, Desired, Scrubber};
use crate::platform::host::{Root, kernel, systemd};
use crate::platform::kube::Kube;

/// After this the attempt ends, so that the cause is shown and another run can have the lock.
const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for the proxy to start, and for a kubelet that cannot run to crash.
const API_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(2);

pub(super) struct Checks<'a> {
    pub run: &'a Run,
    pub desired: &'a Desired,
    pub identity: &'a Identity,
    pub access: &'a Access,
    pub grant: Option<&'a Grant>,
    /// A worker that has been ready is repaired even if no master can confirm it.
    pub may_be_cut_off: bool,
}

impl Health for Checks<'_> {
    async fn last_words(&self, service: &str) -> Option<String> {
        Scrubber::last_words(&self.run.root, service).await
    }

    fn has_other_masters(&self) -> bool {
        self.desired.revision.spec.etcd.members.len() > 1
    }

    async fn wait_for(&self, service: &str) -> Result<()> {
        let Self { run, desired, identity, access, .. } = *self;
        match service {
            "etcd" => {
                let member = etcd::Member::new(&run.root, desired, identity, access, &run.report)?;
                patiently(&run.root, service, async || member.settle().await).await?;
                member.confirm().await
            }
            "kube-apiserver" => {
                let kube = self.kube()?;
                patiently(&run.root, service, async || kube.is_ready().await).await?;
                if let Some(keys) = desired.keys() {
                    let retired = retired::List::current(&run.root, &kube, keys).await;
                    retired.check(&identity.name, &identity.instance_id, &identity.addresses)?;
                }
                nodes::grant_roles(&kube, &desired.revision.lineage).await?;
                let (group_name, group) = (desired.boot.group.as_str(), desired.group()?);
                Registration::of(identity, group_name, group, &desired.revision.spec)
                    .apply(&kube, access.cloud.as_ref(), &Marker::new(desired.keys()))
                    .await
            }
            "kubelet" => {
                let (kube, boot_id) = (self.kube()?, kernel::boot_id());
                if self.may_be_cut_off
                    && let Err(error) = within(API_PATIENCE, async || kube.is_ready().await).await
                {
                    run.report
                        .warn(format!("the API is out of reach, so the Node cannot be seen Ready: {}", error.message));
                    return Ok(());
                }
                let needs_network = desired.revision.spec.network.cni != Cni::External;
                let running_for = systemd::states(&[service]).await?.into_values().find_map(|state| state.started);
                let start =
                    running_for.and_then(|time| SystemTime::now().checked_sub(time)).unwrap_or(SystemTime::UNIX_EPOCH);
                let check = async || {
                    nodes::is_node_ready(&kube, &identity.name, &boot_id, needs_network).await?;
                    nodes::has_reported_since(&kube, &identity.name, start).await
                };
                patiently(&run.root, service, check).await
            }
            _ => Ok(()),
        }
    }
}

impl Checks<'_> {
    /// Catches a service that started, and has crashed while the others were awaited.
    pub async fn all_running(&self) -> Result<()> {
        let services = self.run.announcer.status.borrow().services.clone();
        let waiting = || self.run.announcer.stopwatch.stage("seeing that the services stay up");
        match systemd::first_unsteady(&services, waiting).await? {
            Some((service, state)) => {
                let how = if state.restarts > 0 { "crashing" } else { &state.active };
                Err(unhealthy(&self.run.root, &service, Error::transient(format!("it is {how}"))).await)
            }
            None => Ok(()),
        }
    }

    fn kube(&self) -> Result<Kube> {
        let revision = &self.desired.revision;
        if let Some(keys) = self.desired.keys() {
            return Kube::as_master(revision, keys);
        }
        let profile = NodeProfiles::new(&self.identity.name, &self.identity.addresses).kubelet_client;
        let own = self.grant.and_then(|grant| grant.certificates.iter().find(|(granted, _)| *granted == profile));
        Kube::new(revision.spec.ports.api_proxy, &revision.cas.cluster, own.map(|(_, issued)| issued))
    }
}

async fn patiently(root: &Root, service: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    match within(PATIENCE, check).await {
        Err(error) if error.is_transient() => Err(unhealthy(root, service, error).await),
        outcome => outcome,
    }
}

async fn within(limit: Duration, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let (deadline, mut took) = (Instant::now() + limit, Duration::ZERO);
    loop {
        let asked = Instant::now();
        match check().await {
            // Questions slow a service down that is starting on a weak machine, so two slow answers earn it a rest.
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                let before = std::mem::replace(&mut took, asked.elapsed());
                sleep(took.min(before).clamp(POLL, LONGEST_POLL)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn unhealthy(root: &Root, service: &str, cause: Error) -> Error {
    if cause.code == Some(Code::EtcdDamaged) {
        return cause.context(format_args!("{service} is not ready"));
    }
    let is_running =
        systemd::states(&[service]).await.is_ok_and(|states| states.values().all(systemd::UnitState::is_steady));
    let last_words = if is_running { None } else { Scrubber::last_words(root, service).await };
    let last_words = last_words.map(|line| format!("; it last said: {line}")).unwrap_or_default();
    Error::transient(format!("{service} is not ready: {}{last_words}", cause.message))
        .fix(cause.fix.filter(|_| is_running).unwrap_or_else(|| format!("see `journalctl -u {service}`")))
}
