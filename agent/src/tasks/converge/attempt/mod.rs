//! One attempt to make the node, from its boot config to healthy services. It holds the lock throughout.

mod first_revision;
mod installation;
mod memory;
mod preconditions;
mod private_files;
mod renewal;
mod sources;

use std::time::Duration;

use time::OffsetDateTime;
use tokio::time::timeout;

use super::Run;
use super::announcer::Stage;
use super::health::Checks;
use crate::base::{Error, Result, Secret};
use crate::machine::apply::{Applier, Change, Issuer};
use crate::machine::identity::{self, Identity};
use crate::machine::plan::{self, Machine, Node, Step};
use crate::machine::preflight::needs;
use crate::model::boot::BootConfig;
use crate::model::state::{Logins, Pointer};
use crate::model::{Paths, paths};
use crate::node::join::{self, ControlPlane, Grant};
use crate::node::{Access, Desired, Ledger, lock};
use crate::platform::fetch::{Depth, Fetcher};
use crate::platform::host::{Capacity, Saved, own_digest, resolver, systemd};
use crate::platform::kube::Kube;
use crate::platform::pki::{Defect, Validity};

const DAEMON: &str = "keelson";
const NODE_PATIENCE: Duration = Duration::from_secs(3);

/// What an attempt has found out so far.
struct Attempt<'a> {
    run: &'a Run,
    boot: BootConfig,
    boot_text: Secret,
    ledger: Ledger,
    applier: &'a Applier<'a>,
    grant: Option<Grant>,
    /// The first error that was put off until the services have been started.
    put_off: Option<Error>,
    /// On a new master: the settled revision, by which it chose its own.
    known_settled: Option<Pointer>,
}

impl Run {
    pub async fn attempt(&self) -> Result<Pointer> {
        // A run that is refused makes no folder to lock.
        self.read_boot_config()?;
        // The daemon's look must not take a run that is under way for drift.
        let _lock =
            if self.dry_run && self.policy.is_by_hand() { None } else { Some(lock::acquire(&self.root).await?) };
        crate::node::check_saved(&self.root)?;
        if let Some(mark) = crate::cluster::retired::Mark::load(&self.root)? {
            return Err(mark.refusal());
        }
        // The run that held the lock may have brought another.
        let (boot, boot_text) = self.read_boot_config()?;
        self.announcer.status.replace_with(|status| crate::node::Status {
            cluster: Some(boot.cluster.clone()),
            group: Some(boot.group.clone()),
            role: Some(boot.role().as_str().into()),
            ..status.clone()
        });
        let attempt = Attempt {
            run: self,
            ledger: memory::ledger_for(self, &boot)?,
            applier: &Applier::new(&self.root, self.dry_run, &self.report)?,
            grant: Grant::load(&self.root)?,
            boot,
            boot_text,
            put_off: None,
            known_settled: None,
        };
        if self.policy.only_certificates { attempt.renew().await } else { attempt.make_node().await }
    }
}

impl Attempt<'_> {
    async fn make_node(mut self) -> Result<Pointer> {
        let (run, root) = (self.run, &self.run.root);
        let acts = root.is_live() && !run.dry_run;

        run.announcer.progress(Stage::Revision, "fetching the revision");
        let desired = self.revision().await?;
        run.announcer.status.borrow_mut().revision = Some(desired.pointer.revision);
        self.ledger.highest_sequence = self.ledger.highest_sequence.max(desired.pointer.sequence);
        let (spec, group) = (&desired.revision.spec, desired.group()?);
        let access = self.access(&desired)?;

        run.announcer.progress(Stage::Identity, "finding out which machine this is");
        let identity = match Identity::saved(root).filter(|_| run.policy.is_upkeep()) {
            None => identity::resolve(root, spec, &self.overrides(), &access.http, access.cloud.as_ref()).await?,
            saved => saved,
        };
        run.announcer.status.borrow_mut().node = identity.as_ref().map(|identity| identity.name.clone());
        if let Some(identity) =
            identity.clone().filter(|_| acts && self.ledger.role.is_none() && desired.keys().is_some())
        {
            let known = crate::node::Known { desired: desired.clone(), identity, grant: None };
            crate::node::UNSAVED.send_replace(Some(known.into()));
        }
        if root.is_live() {
            run.announcer.status.borrow_mut().volumes = desired.mount_points()?;
            self.go_on_if_settled(check_clock(&desired))?;
            let checked = match needs::check(root, spec, group, self.ledger.pointer.is_none()) {
                Err(error) if run.policy.overrides_preflight => Ok(vec![error.message]),
                checked => checked,
            };
            self.go_on_if_settled(checked.map(|warnings| warnings.into_iter().for_each(|text| run.report.warn(text))))?;
        }
        self.save_ledger()?;
        self.keep_edited_boot_config()?;
        self.start_daemon().await?;

        self.install(&desired, identity.as_ref(), &access).await?;
        Ok(desired.pointer)
    }

    fn checks<'c>(&'c self, desired: &'c Desired, identity: &'c Identity, access: &'c Access) -> Checks<'c> {
        let may_be_cut_off = self.run.policy.restores() && self.ledger.settled && desired.keys().is_none();
        Checks { run: self.run, desired, identity, access, grant: self.grant.as_ref(), may_be_cut_off }
    }

    /// On a revision that the node has been ready on, a fault beside etcd's own must not keep etcd down.
    fn go_on_if_settled(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if self.ledger.settled && self.run.policy.defers_faults => {
                self.run.remember(self.put_off.get_or_insert(error));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn boot_config_step(&self) -> Step {
        Step::secret(paths::BOOT_CONFIG, self.boot_text.expose().into())
    }

    /// A run by hand on a new machine: gossip must be up before etcd, and before a worker can find a master.
    async fn start_daemon(&self) -> Result<()> {
        let run = self.run;
        if !run.root.is_live() || run.dry_run || !run.policy.is_by_hand() {
            return Ok(());
        }
        if systemd::states(&[DAEMON]).await?.values().all(systemd::UnitState::is_running) {
            return Ok(());
        }
        self.save_ledger()?;
        let mut steps = plan::agent_steps(&Paths::new(&self.boot.install_dir), &plan::own_binary(own_digest()?));
        steps.push(self.boot_config_step());
        let fetcher =
            Fetcher::new(crate::platform::net::Http::new(&self.boot.network)?, Vec::new(), run.progress.clone());
        self.applier.download(&steps, &fetcher, Depth::EveryByte).await?;
        self.applier.configure(&steps, &Issuer::Nobody).await?;
        self.applier.start(&steps, &(), None).await
    }

    async fn join(&mut self, desired: &Desired, identity: &Identity) -> Result<()> {
        let Some(control_plane) = ControlPlane::new(&self.run.root, &self.boot) else { return Ok(()) };
        let reason = match self.run.policy.rejoins || self.has_lost_node(desired, identity).await {
            true => Some(join::Reason::NodeLost),
            false => join::reason_to_join(self.grant.as_ref(), desired, identity),
        };
        let Some(reason) =
            reason.filter(|reason| self.run.policy.renews || *reason != join::Reason::Certificate(Defect::Ageing))
        else {
            return Ok(());
        };
        if !self.run.dry_run {
            self.run.announcer.progress(Stage::Etcd, "joining the cluster");
            match control_plane.join(desired, identity, self.grant.is_none() && self.is_new()).await {
                Ok(grant) => {
                    grant.save(&self.run.root)?;
                    self.grant = Some(grant);
                }
                Err(error) if self.run.policy.needs_join => return Err(error),
                Err(error)
                    if error.is_transient() && self.grant.as_ref().is_some_and(|grant| grant.is_for(identity)) =>
                {
                    self.run.report.warn(format!("going on with the certificates at hand: {}", error.message));
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        self.run.report.note("join", &identity.name, Some(Change::because(reason.to_string())));
        Ok(())
    }

    /// Only an operator brings a deleted Node back, since an operator has deleted it.
    async fn has_lost_node(&self, desired: &Desired, identity: &Identity) -> bool {
        let asking = async { Kube::as_node(&self.run.root, &desired.revision)?.owner_of(&identity.name).await };
        self.run.policy.is_by_hand()
            && self.grant.is_some()
            && matches!(timeout(NODE_PATIENCE, asking).await, Ok(Ok(None)))
    }

    fn plan(&self, desired: &Desired, identity: Option<&Identity>, etcd_member: Option<&str>) -> Result<Vec<Step>> {
        let no_logins = Logins::default();
        let logins =
            desired.sealed.as_ref().map(|sealed| &sealed.logins).or(self.grant.as_ref().map(|grant| &grant.logins));
        let capacity = Capacity::of_this_machine()?;
        let machine = |identity| Machine {
            identity,
            resolv_conf: resolver::for_kubelet(&self.run.root),
            accepting_ra: identity::accepting_ra(&self.run.root, identity),
            capacity,
            etcd_member,
        };
        let mut steps = plan::plan(&Node {
            revision: &self.with_private_files(desired, identity.is_none())?,
            group_name: &self.boot.group,
            group: desired.group()?,
            paths: Paths::new(&self.boot.install_dir),
            own_binary: plan::own_binary(own_digest()?),
            network: &self.access(desired)?.policy,
            logins: logins.unwrap_or(&no_logins),
            keys: desired.keys(),
            machine: identity.map(machine),
        })?;
        steps.insert(0, self.boot_config_step());
        if identity.is_none() {
            // An image is shared. The node writes its boot config and its passwords when it boots.
            steps.retain(|step| !matches!(step, Step::File { mode, .. } if mode.is_private()));
        }
        self.applier.add_removals(&mut steps)?;

        let mut status = self.run.announcer.status.borrow_mut();
        status.services = steps.iter().filter_map(Step::service).map(|service| service.name.to_owned()).collect();
        status.certificates = steps.iter().filter_map(Step::certificate_file).collect();
        Ok(steps)
    }

    fn issuer<'i>(&'i self, desired: &'i Desired) -> Issuer<'i> {
        match (desired.keys(), &self.grant) {
            (Some(keys), _) => Issuer::Own {
                cas: &keys.cas,
                lifetime: desired.revision.spec.certificates.lifetime.0,
                renews: self.run.policy.renews,
            },
            (None, Some(grant)) => Issuer::Granted(&grant.certificates),
            (None, None) => Issuer::Nobody,
        }
    }
}

/// Before its CA began, nothing in the cluster can be verified.
fn check_clock(desired: &Desired) -> Result<()> {
    let validity = desired.revision.cas.cluster.first().and_then(|pem| Validity::of(pem));
    validity.map_or(Ok(()), |validity| validity.check_begun("the cluster's CA", OffsetDateTime::now_utc()))
}
