//! Services: each is started, or restarted if that is owed, as soon as those it needs are healthy.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, join_all};

use super::{Applier, Change, images, shims};
use crate::base::{Error, Result};
use crate::machine::plan::{Service, Step};
use crate::platform::host::systemd::{self, UnitState};

pub trait Health {
    /// Returns once the running service does its job, or says why it does not.
    fn wait_for(&self, _service: &str) -> impl Future<Output = Result<()>> {
        async { Ok(()) }
    }

    /// What the service last logged, if that is known and fit to be shown.
    fn last_words(&self, _service: &str) -> impl Future<Output = Option<String>> {
        async { None }
    }

    /// Whether the API's clients could go to another master.
    fn has_other_masters(&self) -> bool {
        false
    }
}

const API_SERVER: &str = "kube-apiserver";

/// Resolves to whether the service is healthy.
type Turn<'a> = Shared<LocalBoxFuture<'a, bool>>;

pub(super) async fn apply(
    applier: &Applier<'_>,
    steps: &[Step],
    health: &impl Health,
    itself: Option<&str>,
) -> Result<()> {
    let services = steps.iter().filter_map(Step::service);
    let states = systemd::states(&services.clone().map(|service| service.name).collect::<Vec<_>>()).await?;
    let is_owed = |service: &Service| applier.journal.borrow().owed(service.name).is_some();
    if !applier.dry_run && (states.values().any(|state| state.needs_reload) || services.clone().any(is_owed)) {
        systemd::reload().await?;
    }

    let (errors, loaded) = (RefCell::new(Vec::new()), &images::Loaded::default());
    let mut turns: BTreeMap<&str, Turn<'_>> = BTreeMap::new();
    for service in services.filter(|service| Some(service.name) != itself) {
        let turns_of = |names: &[&str]| join_all(names.iter().filter_map(|name| turns.get(name).cloned()));
        let (needs, after) = (turns_of(&service.needs), turns_of(&service.after));
        let (state, errors) = (states.get(service.name).cloned().unwrap_or_default(), &errors);
        let turn = async move {
            after.await;
            if needs.await.contains(&false) || !applier.arrivals.has_all_for(service.name).await {
                return false;
            }
            let work = bring_up(applier, steps, service, &state, health, loaded);
            let outcome = applier.report.stopwatch.time(&format!("service {}", service.name), work).await;
            outcome.map_err(|error| errors.borrow_mut().push(error)).is_ok()
        };
        turns.insert(service.name, turn.boxed_local().shared());
    }
    let containerd = turns.get("containerd").cloned().zip(containerds_programs(steps));
    // Beside kubelet's start, since it collects no image that young.
    let pinning = async {
        if let Some((turn, programs)) = containerd
            && turn.await
            && let Err(error) = images::pin_only_planned(applier, &format!("{programs}/ctr"), loaded).await
        {
            errors.borrow_mut().push(error);
        }
    };
    tokio::join!(join_all(turns.into_values()), pinning);
    // The first to fail is the likeliest cause of the others.
    errors.take().into_iter().next().map_or(Ok(()), Err)
}

/// None on a kOps node, whose images and shims stay as nodeup would leave them.
fn containerds_programs(steps: &[Step]) -> Option<&String> {
    steps.iter().find_map(|step| match step {
        Step::Programs { name, into, .. } if name == "containerd" => Some(into),
        _ => None,
    })
}

async fn bring_up(
    applier: &Applier<'_>,
    steps: &[Step],
    service: &Service,
    state: &UnitState,
    health: &impl Health,
    loaded: &images::Loaded,
) -> Result<()> {
    let name = service.name;
    let containerds_programs = containerds_programs(steps).filter(|_| name == "containerd");
    let owed = applier.journal.borrow().owed(name).filter(|_| !applier.irreplaceable.borrow().contains(&name));
    let change = match (&owed, state.is_running()) {
        (_, false) => Some(Change::because("not running")),
        (Some(input), true) => Some(Change::because(format!("restart, as {input} changed"))),
        (None, true) => None,
    };
    if change.is_some() && !applier.dry_run {
        tracing::info!("{} {name}", if state.is_running() { "restarting" } else { "starting" });
        if let Some(programs) = containerds_programs {
            shims::stop_those_unknown_to(&format!("{programs}/containerd")).await?;
        }
        if let Some(input) =
            owed.as_ref().filter(|_| name == "etcd" && state.is_running() && health.has_other_masters())
        {
            stop_api_server(applier, steps, input).await?;
        }
        let started = if owed.is_some() { systemd::restart(name).await } else { systemd::start(name).await };
        if let Err(error) = started {
            let cause = health.last_words(name).await.unwrap_or(error.message);
            return Err(
                Error::transient(format!("{name} does not start: {cause}")).fix(format!("see `journalctl -u {name}`"))
            );
        }
        applier.journal.borrow_mut().settle(name);
        applier.save_journal()?;
    }
    applier.report.note("service", name, change);

    if name == "containerd" {
        for step in steps {
            if let Step::Image { archive, ctr } = step {
                applier.note(step, images::load(applier, archive, ctr, containerds_programs.map(|_| loaded)).await?);
            }
        }
    }
    if applier.dry_run { Ok(()) } else { health.wait_for(name).await }
}

/// It knows no etcd but its own, and would fail its requests while that restarts. Its own turn starts it again.
async fn stop_api_server(applier: &Applier<'_>, steps: &[Step], input: &str) -> Result<()> {
    let is_planned = steps.iter().filter_map(Step::service).any(|service| service.name == API_SERVER);
    if !is_planned || applier.irreplaceable.borrow().contains(&API_SERVER) {
        return Ok(());
    }
    applier.owe_restart(API_SERVER, input);
    applier.save_journal()?;
    tracing::info!("stopping {API_SERVER} until etcd is back");
    systemd::stop(API_SERVER).await
}

/// For services that are healthy once they have started.
impl Health for () {}
