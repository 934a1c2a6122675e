//! One attempt to make the node, from its boot config to healthy services. It holds the lock throughout.

mod memory;
mod sources;

use std::sync::Arc;

use super::health::Checks;
use super::status::Stage;
use super::volumes::Volumes;
use super::{Access, Desired, Goal, Ledger, Run, lock, preflight};
use crate::apply::{Applier, Change, Issuer};
use crate::assets::{Depth, Fetcher};
use crate::base::{Error, Result, Secret};
use crate::boot::BootConfig;
use crate::host::{Saved, own_digest, resolver, systemd};
use crate::identity::{self, Identity};
use crate::join::{ControlPlane, Grant};
use crate::plan::{self, Machine, Node, Paths, Step, paths};
use crate::state::{Logins, Pointer};
use crate::{etcd, join};

const DAEMON: &str = "keelson";

/// What an attempt has found out so far.
struct Attempt<'a> {
    run: &'a Run,
    boot: BootConfig,
    boot_text: Secret,
    ledger: Ledger,
    applier: Applier<'a>,
    /// A worker's way to the masters.
    control_plane: Option<Arc<ControlPlane>>,
    grant: Option<Grant>,
    /// The first error that was put off until the services have been started.
    put_off: Option<Error>,
}

impl Run {
    pub(super) async fn attempt(&self) -> Result<Pointer> {
        let (boot, boot_text) = self.read_boot_config()?;
        let _lock = if self.dry_run { None } else { Some(lock::acquire(&self.root).await?) };
        self.announcer.status.replace_with(|status| super::Status {
            cluster: Some(boot.cluster.clone()),
            group: Some(boot.group.clone()),
            role: Some(boot.role().as_str().into()),
            ..status.clone()
        });
        let attempt = Attempt {
            run: self,
            ledger: memory::ledger_for(self, &boot)?,
            applier: Applier::new(&self.root, self.dry_run, &self.report)?,
            control_plane: ControlPlane::new(&self.root, &boot).map(Arc::new),
            grant: Grant::load(&self.root)?,
            boot,
            boot_text,
            put_off: None,
        };
        attempt.make_node().await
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
        let identity = identity::resolve(root, spec, &self.overrides(), &access.http, access.cloud.as_ref()).await?;
        run.announcer.status.borrow_mut().node = identity.as_ref().map(|identity| identity.name.clone());
        if root.is_live() {
            let checked = preflight::check(root, spec, group, self.ledger.pointer.is_none());
            self.go_on_if_settled(checked.map(|warnings| warnings.into_iter().for_each(|text| run.report.warn(text))))?;
        }
        self.save_ledger()?;
        self.start_daemon().await?;

        run.announcer.progress(Stage::Install, "fetching assets and mounting volumes");
        let volumes = Volumes { run, desired: &desired, identity: identity.as_ref(), access: &access };
        let mounting = async { (volumes.for_etcd().await, volumes.further().await) };
        let (downloaded, (volume_member, mounted)) = tokio::join!(self.download(&desired, &access), mounting);
        self.go_on_if_settled(downloaded)?;
        let member = volume_member?.or_else(|| self.boot.etcd_member.clone());
        self.go_on_if_settled(mounted)?;
        self.adopt(&desired, identity.as_ref())?;

        if let Some(identity) = identity.as_ref().filter(|_| root.is_live()) {
            self.join(&desired, identity).await?;
            if acts && desired.keys().is_some() {
                run.announcer.progress(Stage::Etcd, "preparing the etcd member");
                let etcd = etcd::Member::new(root, &desired, identity, &access, &run.report)?;
                etcd.prepare(member.as_deref(), |error| run.setback(error)).await?;
            }
        }

        run.announcer.progress(Stage::Services, "starting the services");
        let member = member.or(etcd::Seat::load(root)?.map(|seat| seat.member));
        let steps = self.plan(&desired, identity.as_ref(), member.as_deref())?;
        self.applier.configure(&steps, &self.issuer(&desired)).await?;
        let Some(identity) = identity.as_ref() else {
            run.report.warn(format!(
                "no identity was given, so this is an image: delete {} before you share it",
                paths::BOOT_CONFIG
            ));
            run.announcer.ready();
            return Ok(desired.pointer);
        };
        let checks = Checks { run, desired: &desired, identity, access: &access, grant: self.grant.as_ref() };
        let started = self.applier.start(&steps, &checks, (run.goal == Goal::Boot).then_some(DAEMON)).await;
        self.put_off.take().map_or(started, Err)?;
        if acts {
            checks.all_running().await?;
            self.ledger.settled = true;
            self.save_ledger()?;
            if run.goal == Goal::Up && desired.keys().is_some() {
                etcd::Member::new(root, &desired, identity, &access, &run.report)?.shrink().await?;
            }
        }
        run.announcer.ready();
        if run.goal == Goal::Boot {
            self.applier.restart_itself(DAEMON).await?;
        }
        Ok(desired.pointer)
    }

    /// On a revision that the node has been ready on, a fault beside etcd's own must not keep etcd down.
    fn go_on_if_settled(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if self.ledger.settled && self.run.goal != Goal::Up => {
                self.put_off.get_or_insert(error);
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
        if !run.root.is_live() || run.dry_run || run.goal == Goal::Boot {
            return Ok(());
        }
        if systemd::states(&[DAEMON]).await?.values().all(systemd::UnitState::is_running) {
            return Ok(());
        }
        self.save_ledger()?;
        let mut steps = plan::agent_steps(&Paths::new(&self.boot.install_dir), &plan::own_binary(own_digest()?));
        steps.push(self.boot_config_step());
        let fetcher = Fetcher::new(crate::net::Http::new(&self.boot.network)?, Vec::new(), run.progress.clone());
        self.applier.download(&steps, &fetcher, Depth::EveryByte).await?;
        self.applier.configure(&steps, &Issuer::Nobody).await?;
        self.applier.start(&steps, &(), None).await
    }

    async fn download(&self, desired: &Desired, access: &Access) -> Result<()> {
        let paths = Paths::new(&self.boot.install_dir);
        let steps =
            plan::asset_steps(&desired.revision.spec, self.boot.role(), &paths, &plan::own_binary(own_digest()?))?;
        let stores = if desired.revision.assets_in_store { self.stores(access) } else { Vec::new() };
        let fetcher = Fetcher::new(access.http.clone(), stores, self.run.progress.clone());
        let depth = if self.run.goal == Goal::Repair { Depth::EveryByte } else { Depth::Quick };
        self.applier.download(&steps, &fetcher, depth).await
    }

    async fn join(&mut self, desired: &Desired, identity: &Identity) -> Result<()> {
        let Some(control_plane) = &self.control_plane else { return Ok(()) };
        let Some(reason) = join::reason_to_join(self.grant.as_ref(), desired, identity) else { return Ok(()) };
        if !self.run.dry_run {
            self.run.announcer.progress(Stage::Etcd, "joining the cluster");
            match control_plane.join(desired, identity, self.grant.is_none()).await {
                Ok(grant) => {
                    grant.save(&self.run.root)?;
                    self.grant = Some(grant);
                }
                Err(error) if error.is_passing() && self.grant.as_ref().is_some_and(|grant| grant.is_for(identity)) => {
                    self.run.report.warn(format!("going on with the certificates at hand: {}", error.message));
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        self.run.report.note("join", &identity.name, Some(Change::because(reason)));
        Ok(())
    }

    fn plan(&self, desired: &Desired, identity: Option<&Identity>, etcd_member: Option<&str>) -> Result<Vec<Step>> {
        let no_logins = Logins::default();
        let logins =
            desired.sealed.as_ref().map(|sealed| &sealed.logins).or(self.grant.as_ref().map(|grant| &grant.logins));
        let machine = |identity| Machine { identity, resolv_conf: resolver::for_kubelet(&self.run.root), etcd_member };
        let mut steps = plan::plan(&Node {
            revision: &desired.revision,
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
        self.applier.add_removals(&mut steps)?;

        let service = |step: &Step| matches!(step, Step::Service(_)).then(|| step.label().1.to_owned());
        self.run.announcer.status.borrow_mut().services = steps.iter().filter_map(service).collect();
        Ok(steps)
    }

    fn issuer<'i>(&'i self, desired: &'i Desired) -> Issuer<'i> {
        match (desired.keys(), &self.grant) {
            (Some(keys), _) => Issuer::Own(&keys.cas),
            (None, Some(grant)) => Issuer::Granted(&grant.certificates),
            (None, None) => Issuer::Nobody,
        }
    }
}
