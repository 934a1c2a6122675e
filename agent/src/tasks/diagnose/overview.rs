//! How the node is right now: its last run's word, checked against systemd, and what the daemon has noted.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use time::OffsetDateTime;

use crate::base::{Digest, Error, Result, timestamp_of};
use crate::cluster::backup::LastBackup;
use crate::cluster::etcd::{DATA_CHECK, Damage};
use crate::cluster::health::GossipSummary;
use crate::machine::volume;
use crate::model::paths::{BOOT_CONFIG, CA};
use crate::node::{Drift, EtcdMember, Outage, Problem, Scrubber, State, Status, Troubles, Vitals, check_saved};
use crate::platform::host::systemd::{self, UnitState};
use crate::platform::host::{Root, Saved};
use crate::platform::pki::Validity;
use crate::tasks::update::updater;

const REPAIR: &str = "run `keelson repair`";
/// They fail with etcd's data, and a repair then fixes none of them.
const FAIL_WITH_ETCD: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// A service that has stayed up for so long is no longer crashing.
const STEADY: Duration = Duration::from_secs(20);
const CRASHES_IN_A_LOOP: u64 = 3;
/// systemd gives a service 90 s to stop, and as long to start.
const LONGEST_RESTART: Duration = Duration::from_secs(180);
/// Nothing renews a CA, so its end is told well ahead.
const CA_NOTICE: time::Duration = time::Duration::days(90);
pub(super) const CA_TOPIC: &str = "the cluster's CA";

pub struct Overview {
    pub status: Status,
    pub services: BTreeMap<String, UnitState>,
    /// Whether each is mounted.
    pub volumes: BTreeMap<String, bool>,
    pub certificates: BTreeMap<String, Validity>,
    pub etcd: Vec<EtcdMember>,
    pub gossip: Option<GossipSummary>,
    pub newer_revision: Option<Digest>,
    pub last_backup: Option<LastBackup>,
    pub drift: Drift,
    /// What is wrong with the data of this master's etcd member.
    pub damage: Option<Error>,
    /// What is wrong, though the node may be ready.
    pub problems: Vec<Problem>,
    /// The service that keeps a node from being ready although its last run succeeded.
    pub service_down: Option<Outage>,
}

impl Overview {
    /// Reads only this machine, and needs no privilege.
    pub async fn gather(root: &Root) -> Result<Self> {
        let mut overview = Self::gather_again(root, &mut systemd::Memo::default()).await?;
        if let Err(error) = check_saved(root) {
            let status = &mut overview.status;
            status.since.take_if(|_| status.reason != error.message);
            (status.state, status.reason, status.fix) = (State::Failed, error.message, error.fix);
        }
        Ok(overview)
    }

    /// For the daemon, which looks often, and records by itself that a saved document is refused.
    pub async fn gather_again(root: &Root, memo: &mut systemd::Memo) -> Result<Self> {
        let status = Status::peek(root).unwrap_or_else(|| untold(root));
        let mut services = BTreeMap::new();
        if root.is_live() && !status.services.is_empty() {
            services = memo.states(&status.services, STEADY).await?;
        }
        let vitals = Vitals::peek(root).unwrap_or_default();
        let validity = |file: &str| Some((file.to_owned(), Validity::of(&root.text(file)?)?));
        let newer = vitals.own_and_newest.filter(|(own, newest)| Some(*own) == status.revision && own != newest);
        let mut overview = Self {
            volumes: status.volumes.iter().map(|path| (path.clone(), volume::is_mounted(root, path))).collect(),
            certificates: status.certificates.iter().map(String::as_str).chain([CA]).filter_map(validity).collect(),
            etcd: vitals.etcd,
            gossip: GossipSummary::of(root),
            newer_revision: newer.map(|(_, newest)| newest),
            last_backup: LastBackup::peek(root),
            drift: Drift::peek(root).unwrap_or_default(),
            damage: None,
            problems: Vec::new(),
            service_down: None,
            services,
            status,
        };
        let troubles = Troubles::peek(root).unwrap_or_default().problems();
        overview.damage = overview.find_damage(&troubles).await;
        overview.problems = overview.list_problems(troubles);
        // What was ready when the last run ended need not be now.
        if overview.status.state == State::Ready {
            overview.service_down = overview.first_service_down(vitals.service_down);
            if let Some((error, since)) = overview.breakdown(root, vitals.no_quorum).await {
                let status = &mut overview.status;
                status.state = if error.is_transient() { State::Waiting } else { State::Failed };
                (status.reason, status.fix, status.since) = (error.message, error.fix, since);
            }
        }
        Ok(overview)
    }

    pub fn earliest_expiry(&self) -> Option<(&str, SystemTime)> {
        self.certificates
            .iter()
            .map(|(file, validity)| (file.as_str(), validity.end.into()))
            .min_by_key(|(_, end)| *end)
    }

    /// How many nodes gossip has in each state.
    pub fn peers(&self) -> BTreeMap<&str, usize> {
        self.gossip.iter().flat_map(|gossip| &gossip.peers).map(|(state, count)| (state.as_str(), *count)).collect()
    }

    pub fn headline(&self) -> String {
        let problems = self.problems.iter().filter(|_| self.status.state == State::Ready);
        problems.fold(self.status.headline(), |line, problem| format!("{line}; but {problem}"))
    }

    /// The damage that explains why `service` fails, if there is any.
    pub(super) fn damage_behind(&self, service: &str) -> Option<&Error> {
        self.damage.as_ref().filter(|_| FAIL_WITH_ETCD.contains(&service))
    }

    /// Each with its topic. Beside damaged data a repair would fail, so none is advised.
    pub(super) fn problems_of(&self, drift: &Drift) -> Vec<(&'static str, Error)> {
        let advise = |(topic, error): (&'static str, Error)| match topic == "drift" && self.damage.is_some() {
            true => (topic, error.fix("see to etcd's data first; the run that brings it back fixes this too")),
            false => (topic, error),
        };
        drift.problems().into_iter().map(advise).collect()
    }

    /// What the last run or the daemon has found comes first: etcd's log shows a crash only between two starts.
    async fn find_damage(&self, troubles: &[Problem]) -> Option<Error> {
        if self.status.etcd_damaged {
            return Some(Error { fix: self.status.fix.clone(), ..Error::permanent(&self.status.reason) });
        }
        if let Some(found) = troubles.iter().find(|trouble| trouble.topic == DATA_CHECK && !trouble.is_transient) {
            return Some(found.error());
        }
        self.services.get("etcd").filter(|etcd| etcd.has_crashed_within(STEADY))?;
        Damage::behind_crashes().await.map(Damage::explain)
    }

    fn list_problems(&self, troubles: Vec<Problem>) -> Vec<Problem> {
        let gossip = self.gossip.iter().flat_map(|gossip| &gossip.problems);
        let gossip = gossip.map(|line| Problem::new("gossip", &Error::transient(line)));
        let drift = self.problems_of(&self.drift).into_iter().map(|(topic, error)| Problem::new(topic, &error));
        let ending = self.certificates.get(CA).filter(|ca| ca.end - OffsetDateTime::now_utc() < CA_NOTICE).map(|ca| {
            let error = Error::permanent(format!("it ends at {}", timestamp_of(ca.end.into())));
            Problem::new(CA_TOPIC, &error.fix("replace it with `keelson rotate ca`"))
        });
        gossip.chain(troubles).chain(drift).chain(ending).collect()
    }

    /// In the plan's order, in which what others need comes first. `noted` is what the daemon found last.
    fn first_service_down(&self, noted: Option<Outage>) -> Option<Outage> {
        let mut states = self.status.services.iter().filter_map(|name| Some((name, self.services.get(name)?)));
        let (name, state) = states.find(|(_, state)| is_down(state))?;
        let stopped = SystemTime::now().checked_sub(state.stopped.unwrap_or_default())?;
        let found = || Outage { what: name.clone(), since: timestamp_of(stopped) };
        Some(noted.filter(|noted| noted.what == *name).unwrap_or_else(found))
    }

    /// The likeliest cause first, and since when.
    async fn breakdown(&self, root: &Root, no_quorum: Option<Outage>) -> Option<(Error, Option<String>)> {
        if let Some((path, _)) = self.volumes.iter().find(|(_, is_mounted)| !**is_mounted) {
            return Some((Error::permanent(format!("no volume is mounted on {path}")).fix(REPAIR), None));
        }
        if let Some((file, end)) = self.earliest_expiry().filter(|(_, end)| *end < SystemTime::now()) {
            let error = Error::permanent(format!("{file} has expired")).fix(format!("check the clock, and {REPAIR}"));
            return Some((error, Some(timestamp_of(end))));
        }
        // Without a quorum the controllers crash, and the cause must not be laid on them.
        let is_etcd_down = self.services.get("etcd").is_some_and(is_down);
        if let Some(Outage { what, since }) = no_quorum.filter(|_| !is_etcd_down) {
            let fix = "see `keelson etcd members`, and bring the other masters back or open TCP port 2380 between them";
            return Some((self.damage.clone().unwrap_or_else(|| Error::transient(what).fix(fix)), Some(since)));
        }
        let Outage { what: name, since } = self.service_down.as_ref()?;
        let cause = match self.damage_behind(name) {
            Some(damage) => damage.clone(),
            None => why_down(root, name, self.services.get(name)?).await,
        };
        Some((cause, Some(since.clone())))
    }
}

/// A restart is no failure, whoever asked for it. The update itself judges a service that crashes during one.
async fn why_down(root: &Root, name: &str, state: &UnitState) -> Error {
    let see = format!("see `journalctl -u {name}`");
    let is_restarting = matches!(state.active.as_str(), "activating" | "deactivating" | "reloading")
        && state.restarts < CRASHES_IN_A_LOOP
        && state.stopped.is_some_and(|ago| ago < LONGEST_RESTART);
    if is_restarting || updater::is_running().await {
        return Error::transient(format!("{name} is restarting")).fix(format!("if this lasts, {see}"));
    }
    let mut message = format!("{name} is {}", state.active);
    if state.has_crashed_within(STEADY) {
        message = format!("{name} keeps crashing");
        message.extend(Scrubber::last_words(root, name).await.map(|line| format!("; it last said: {line}")));
    }
    Error::permanent(message).fix(format!("{see}, and {REPAIR}"))
}

pub(super) fn is_down(state: &UnitState) -> bool {
    !state.is_running() || (state.restarts >= CRASHES_IN_A_LOOP && state.has_crashed_within(STEADY))
}

fn untold(root: &Root) -> Status {
    let (state, reason, fix) = if root.follow(BOOT_CONFIG).exists() {
        (
            State::Waiting,
            "keelson has not run since the machine started",
            "see `systemctl status keelson keelson-fetch`",
        )
    } else {
        (State::Failed, "this machine is no keelson node: it has no boot config", "run `keelson up --conf FILE`")
    };
    Status { state, reason: reason.into(), fix: Some(fix.into()), ..Status::default() }
}
