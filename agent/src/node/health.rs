//! What it takes for each service to count as healthy.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Access, Desired, Run};
use crate::apply::Health;
use crate::base::{Error, Result};
use crate::etcd;
use crate::host::{kernel, systemd};
use crate::identity::Identity;
use crate::join::Grant;
use crate::kube::{self, Kube, Registration};
use crate::plan::NodeProfiles;
use crate::spec::Cni;

/// After this the attempt ends, so that the cause is shown and another run can have the lock.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(150);

pub(super) struct Checks<'a> {
    pub run: &'a Run,
    pub desired: &'a Desired,
    pub identity: &'a Identity,
    pub access: &'a Access,
    pub grant: Option<&'a Grant>,
}

impl Health for Checks<'_> {
    async fn wait_for(&self, service: &str) -> Result<()> {
        let Self { run, desired, identity, access, .. } = *self;
        match service {
            "etcd" => {
                let member = etcd::Member::new(&run.root, desired, identity, access, &run.report)?;
                patiently(service, async || member.settle().await).await?;
                member.confirm().await
            }
            "kube-apiserver" => {
                let kube = self.kube()?;
                patiently(service, async || kube.is_ready().await).await?;
                kube::grant_roles(&kube).await?;
                let (group_name, group) = (desired.boot.group.as_str(), desired.group()?);
                Registration::of(identity, group_name, group, &desired.revision.spec)
                    .apply(&kube, access.cloud.as_ref())
                    .await
            }
            "kubelet" => {
                let (kube, boot_id) = (self.kube()?, kernel::boot_id());
                let needs_network = desired.revision.spec.network.cni != Cni::External;
                patiently(service, async || kube::is_node_ready(&kube, &identity.name, &boot_id, needs_network).await)
                    .await
            }
            _ => Ok(()),
        }
    }
}

impl Checks<'_> {
    /// Catches a service that started, and has crashed while the others were awaited.
    pub async fn all_running(&self) -> Result<()> {
        let services = self.run.announcer.status.borrow().services.clone();
        let states = systemd::states(&services.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        match states.iter().find(|(_, state)| !state.is_running()) {
            Some((service, state)) => Err(unhealthy(service, Error::passing(format!("it is {}", state.active))).await),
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

async fn patiently(service: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(()) => return Ok(()),
            Err(error) if !error.is_passing() => return Err(error),
            Err(error) if Instant::now() >= deadline => return Err(unhealthy(service, error).await),
            Err(_) => sleep(POLL).await,
        }
    }
}

async fn unhealthy(service: &str, cause: Error) -> Error {
    let is_running =
        systemd::states(&[service]).await.is_ok_and(|states| states.values().all(systemd::UnitState::is_running));
    let last_words = if is_running { None } else { systemd::last_words(service).await };
    let last_words = last_words.map(|line| format!("; it last said: {line}")).unwrap_or_default();
    Error::passing(format!("{service} is not ready: {}{last_words}", cause.message))
        .fix(cause.fix.filter(|_| is_running).unwrap_or_else(|| format!("see `journalctl -u {service}`")))
}
