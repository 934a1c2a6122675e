//! Makes a plan true, changing only what differs. This is the only code that writes a node's configuration.
//!
//! A run can be killed anywhere and the next one finishes it: every file is replaced atomically,
//! and a restart is recorded as owed before the file that calls for it changes. Whatever is written over
//! is saved first, and returns when its path leaves the plan.

mod arrivals;
mod certificates;
mod downloads;
mod files;
mod host_settings;
mod images;
mod inventory;
mod journal;
mod kernel;
mod kube_proxy;
mod originals;
mod plugins;
mod prune;
mod removals;
mod report;
mod services;
mod shims;
mod strays;
mod timings;
mod units;

use std::cell::RefCell;
use std::path::PathBuf;

use crate::base::{Error, Result};
use crate::machine::plan::Step;
use crate::model::spec::Role;
use crate::platform::fetch::{Depth, Fetcher};
use crate::platform::host::{Root, Saved, selinux};
use arrivals::Arrivals;
pub use certificates::Issuer;
pub use files::{is_program, wrong_access, wrong_mode};
pub use images::names_in_archive;
use inventory::{Inventory, Targets};
use journal::Journal;
pub use journal::Reader;
pub use prune::prune;
pub use report::{Change, Report, STRAY_FIX, StepReport};
pub use services::Health;
pub use timings::{Stopwatch, Timings};

pub struct Applier<'a> {
    pub root: &'a Root,
    pub dry_run: bool,
    pub report: &'a Report,
    arrivals: Arrivals,
    journal: RefCell<Journal>,
    inventory: RefCell<Inventory>,
    /// What the whole plan writes, once [`Applier::add_removals`] has seen it.
    plan: RefCell<Option<Targets>>,
    /// For SELinux to label.
    written: RefCell<Vec<PathBuf>>,
    /// Services whose program is damaged and could not be fetched: one that still runs might not start again.
    irreplaceable: RefCell<Vec<&'static str>>,
    host: RefCell<host_settings::Record>,
    /// For [`Applier::failed_setting`].
    put_off: RefCell<Option<Error>>,
}

impl<'a> Applier<'a> {
    pub fn new(root: &'a Root, dry_run: bool, report: &'a Report) -> Result<Self> {
        let journal = Journal::load(root)?.unwrap_or_default();
        let inventory = Inventory::read(root, &journal.files)?;
        Ok(Self {
            root,
            dry_run,
            report,
            arrivals: Arrivals::default(),
            journal: journal.into(),
            inventory: inventory.into(),
            plan: RefCell::default(),
            written: RefCell::default(),
            irreplaceable: RefCell::default(),
            host: host_settings::Record::load(root)?.unwrap_or_default().into(),
            put_off: RefCell::default(),
        })
    }

    /// The first stage: assets, side by side. Nothing that is in use changes yet.
    pub async fn download(&self, steps: &[Step], fetcher: &Fetcher, depth: Depth) -> Result<()> {
        downloads::apply(self, steps, fetcher, depth, None).await
    }

    /// Whether no plan has been applied here yet.
    pub fn is_first(&self) -> bool {
        self.inventory.borrow().paths.is_empty()
    }

    /// Like [`Applier::download`], for a machine that has nothing in use yet: the other stages may run beside it.
    pub fn download_beside<'d>(
        &'d self,
        steps: &'d [Step],
        fetcher: &'d Fetcher,
        role: Role,
    ) -> impl Future<Output = Result<()>> + 'd {
        self.arrivals.expect(steps);
        downloads::apply(self, steps, fetcher, Depth::Quick, Some(role))
    }

    /// Adds a step for each file, link or host setting that an earlier plan wrote and this one lacks.
    pub fn add_removals(&self, steps: &mut Vec<Step>) -> Result<()> {
        let plan = Targets::of(self.root, steps.iter());
        let stale = self.inventory.borrow_mut().stale(self.root, &plan)?;
        self.plan.replace(Some(plan));
        self.journal.borrow_mut().forget_unplanned_images(steps);
        steps.extend(stale.into_iter().map(|path| Step::Absent { path }));
        let undone = self.host.borrow().undo_steps(steps);
        steps.extend(undone);
        self.save_inventory()
    }

    /// The second stage: files, links, certificates and the kernel.
    pub async fn configure(&self, steps: &[Step], issuer: &Issuer<'_>) -> Result<()> {
        self.watch(steps, kube_proxy::readers(steps));
        host_settings::prepare(self, steps).await?;
        let at_hand = Vec::from_iter(steps.iter().filter(|step| !self.arrivals.holds_back(step)).cloned());
        self.write_steps(&at_hand, issuer).await
    }

    async fn write_steps(&self, steps: &[Step], issuer: &Issuer<'_>) -> Result<()> {
        let writes = async {
            for step in steps {
                self.write_step(step, issuer).await?;
            }
            Ok(())
        };
        self.configure_with(steps, writes).await
    }

    /// Learns who reads which paths, so that a change owes them a restart.
    pub fn watch(&self, steps: &[Step], others: Vec<Reader>) {
        self.journal.borrow_mut().watch(steps, others);
    }

    /// The second stage for a caller that has work of its own between the steps, and has called [`Applier::watch`].
    /// `writes` must pass each of `steps` to [`Applier::write_step`].
    pub async fn configure_with(&self, steps: &[Step], writes: impl Future<Output = Result<()>>) -> Result<()> {
        // First, since what goes may stand where something new is to be.
        let mut removals = Vec::new();
        for step in steps {
            if let Step::Absent { path } = step {
                removals.push((step, removals::absent(self, path)?));
            }
        }
        let written = async {
            self.save_originals(steps)?;
            writes.await?;
            selinux::relabel(self.root, &self.written.take()).await
        };
        let written = written.await;
        removals.into_iter().for_each(|(step, change)| self.note(step, change));
        written
    }

    /// Only within [`Applier::configure_with`], which saves the originals first.
    pub async fn write_step(&self, step: &Step, issuer: &Issuer<'_>) -> Result<()> {
        let change = match step {
            Step::Programs { from, into, .. } => files::programs(self, from, into)?,
            Step::Plugins { asset, from, into, replaceable } => plugins::apply(self, asset, from, into, *replaceable)?,
            Step::Directory { path, mode } => files::directory(self, path, *mode)?,
            Step::File { path, mode, contents } => files::file(self, path, *mode, contents)?,
            Step::Link { path, target } => files::link(self, path, target.as_ref())?,
            Step::Certificate { stem, profile } => certificates::apply(self, stem, profile, issuer)?,
            Step::Module { name, required } if self.root.is_live() => kernel::module(self, name, *required).await?,
            Step::Sysctl { key, value, required } if self.root.is_live() => {
                kernel::sysctl(self, key, value, *required)?
            }
            Step::Host(setting) if self.root.is_live() => host_settings::apply(self, setting).await,
            _ => return Ok(()),
        };
        self.note(step, change);
        Ok(())
    }

    fn save_originals(&self, steps: &[Step]) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        if let Some(plan) = &*self.plan.borrow() {
            removals::empty_folders(self, |folder| plan.needs_folder(folder))?;
            let mut inventory = self.inventory.borrow_mut();
            inventory.enter(self.root, &Targets::of(self.root, steps))?;
            inventory.complete(plan);
        } else {
            // These steps start keelson itself. A later plan that lacks one of their files must not remove it.
            let programs = steps.iter().filter(|step| matches!(step, Step::Programs { .. }));
            self.inventory.borrow_mut().enter(self.root, &Targets::of(self.root, programs))?;
        }
        self.save_inventory()
    }

    /// The third stage: services and images. `itself` is a unit that is running this code:
    /// its restart is left to [`Applier::restart_itself`].
    pub async fn start(&self, steps: &[Step], health: &impl Health, itself: Option<&str>) -> Result<()> {
        if !self.root.is_live() {
            return Ok(());
        }
        let linking = async {
            arrivals::install(self, steps).await?;
            downloads::restamp_relabelled(self, steps).await;
            Ok::<(), Error>(())
        };
        let (linked, services) = tokio::join!(linking, services::apply(self, steps, health, itself));
        linked?;
        if self.arrivals.has_lost_one() {
            return services;
        }
        // Even after a failure, since a service may be waiting for one of them.
        if let Err(error) = units::apply(self, steps).await {
            self.put_off.replace(Some(error));
        }
        services.and(kube_proxy::remove(self, steps).await)
    }

    /// A failure of one of the operator's units, sysctls or modules, which has stopped nothing else.
    pub fn failed_setting(&self) -> Option<Error> {
        self.put_off.take()
    }

    /// Warns of what others have put where it overrides the plan. It is never removed.
    pub fn report_strays(&self, steps: &[Step]) {
        strays::find(self.root, steps).into_iter().for_each(|stray| self.report.stray(stray));
    }

    /// The changed input for which `service` is owed a restart.
    pub fn owed_restart(&self, service: &str) -> Option<String> {
        self.journal.borrow().owed(service)
    }

    pub fn settle_restart(&self, service: &str) -> Result<()> {
        self.journal.borrow_mut().settle(service);
        self.save_journal()
    }

    /// For a file that the service itself writes, and only when it starts.
    pub fn owe_restart(&self, service: &str, path: &str) {
        self.journal.borrow_mut().owe(service, path);
    }

    pub async fn restart_itself(&self, unit: &str) -> Result<()> {
        if self.journal.borrow_mut().settle(unit) {
            self.save_journal()?;
            crate::platform::host::systemd::restart_later(unit).await?;
        }
        Ok(())
    }

    /// Records the restarts that a change of `path` calls for, and then makes it.
    pub fn change(&self, path: &str, write: impl FnOnce(&Root) -> Result<()>) -> Result<()> {
        self.owe_restarts(path, false)?;
        self.write(path, write)
    }

    /// Like [`Applier::change`], for a certificate whose predecessor is still good.
    fn renew(&self, path: &str, certificate: &str) -> Result<()> {
        self.owe_restarts(path, true)?;
        self.write(path, |root| root.write(path, certificate.as_bytes(), 0o644))
    }

    /// Makes a change that calls for no restart, unless this is a dry run.
    pub fn write(&self, path: &str, write: impl FnOnce(&Root) -> Result<()>) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        write(self.root)?;
        self.written.borrow_mut().push(path.into());
        Ok(())
    }

    fn owe_restarts(&self, path: &str, is_renewal: bool) -> Result<()> {
        if self.root.is_live() {
            self.journal.borrow_mut().owe_for(path, is_renewal);
        }
        self.save_journal()
    }

    fn save_journal(&self) -> Result<()> {
        if self.dry_run { Ok(()) } else { self.journal.borrow().save(self.root) }
    }

    fn save_inventory(&self) -> Result<()> {
        if !self.dry_run {
            self.inventory.borrow().save(self.root)?;
        }
        self.journal.borrow_mut().files = self.inventory.borrow().created_files();
        self.save_journal()
    }

    fn note(&self, step: &Step, change: Option<Change>) {
        let (kind, name) = step.label();
        self.report.note(kind, name, change);
    }
}
