//! Putting reboots and retirements in the queue, and following them to their end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::watcher::{Watcher, lines_of};
use crate::base::{Code, Error, Result, text};
use crate::cluster::rollout::{Failure, Job, Kind, NodeState, Request, Row, State, View, Waivers};

/// The retirement of a dead node, or of the one that has failed, goes on in a halt, once the masters have seen that.
const RETIREMENT_PATIENCE: Duration = Duration::from_secs(90);
const MOST_NAMES: usize = 10;

#[derive(Clone, Copy)]
pub enum Choice<'a> {
    Nodes(&'a [String]),
    Groups(&'a [String]),
    All,
}

/// Jobs that the conductor has taken up, by node.
#[derive(Debug, Default)]
pub struct Asked(BTreeMap<String, Job>);

/// Nothing is queued unless every name is good.
pub async fn ask(watcher: &mut Watcher<'_>, kind: Kind, choice: Choice<'_>, waivers: Waivers) -> Result<Asked> {
    let view = watcher.view().await?;
    let chosen = choose(&view, choice)?;
    // Any master may conduct, and an older one would drop the turn in its middle.
    let needed = view.nodes.iter().filter(|node| node.is_master && node.revision.is_some());
    let needed = needed.chain(chosen.iter().copied().filter(|_| kind == Kind::Reboot));
    let unable = BTreeSet::from_iter(needed.filter(|node| node.boot.is_none()).map(|node| &node.name));
    if !unable.is_empty() {
        let message = format!("no keelson that knows of a {} has reported from {}", kind.as_str(), listed(unable));
        return Err(Error::permanent(message).fix(
            "see `keelson health`; to upgrade, pin this keelson as assets.keelson and run `keelson publish --wait`",
        ));
    }
    let masters = view.nodes.iter().filter(|node| node.is_master).count();
    if kind == Kind::Reboot && masters < 3 && chosen.iter().any(|node| node.is_master) {
        tracing::warn!("with fewer than three masters, the API is away while one of them reboots");
    }
    let jobs = BTreeMap::from_iter(chosen.into_iter().map(|node| (node.name.clone(), job(kind, node, waivers))));
    watcher.request(&Request::Queue(jobs.clone())).await?;
    Ok(Asked(jobs))
}

fn job(kind: Kind, node: &Row, waivers: Waivers) -> Job {
    Job { kind, uid: node.uid.clone(), boot: node.boot, waivers, is_automatic: false }
}

fn choose<'v>(view: &'v View, choice: Choice<'_>) -> Result<Vec<&'v Row>> {
    let (what, wanted, key): (_, _, fn(&Row) -> &String) = match choice {
        Choice::All => return Ok(view.nodes.iter().collect()),
        Choice::Nodes(names) => ("no Node is called", names, |node| &node.name),
        Choice::Groups(names) => ("no Node is in a group called", names, |node| &node.group),
    };
    let (known, wanted) = (BTreeSet::from_iter(view.nodes.iter().map(key)), BTreeSet::from_iter(wanted));
    if let Some(unknown) = wanted.difference(&known).next() {
        let nearest = known.iter().min_by_key(|known| strsim::levenshtein(known, unknown));
        let nearest = nearest.map(|known| format!(", such as {known}")).unwrap_or_default();
        return Err(Error::invalid(format!("{what} {unknown:?}"))
            .fix(format!("give a name that `keelson rollout` lists{nearest}")));
    }
    Ok(view.nodes.iter().filter(|node| wanted.contains(key(node))).collect())
}

impl Asked {
    /// Whoever has asked for them. A node that is rebooting may show its new boot already, so any boot will do.
    pub fn all_in(view: Option<&View>) -> Self {
        let queued = |node: &Row| {
            let job = job(node.queued?, node, Waivers::default());
            Some((
                node.name.clone(),
                Job { boot: job.boot.filter(|_| node.turn.is_none() && node.state == NodeState::Waiting), ..job },
            ))
        };
        Self(view.iter().flat_map(|view| &view.nodes).filter_map(queued).collect())
    }

    pub fn names(&self) -> Vec<&String> {
        self.0.keys().collect()
    }

    /// Tells each change, and succeeds only once every job is done.
    pub async fn until_done(&self, watcher: &mut Watcher<'_>) -> Result<()> {
        let (began, mut told) = (Instant::now(), BTreeSet::new());
        let mut waits_for = String::from("the API does not answer");
        while !self.0.is_empty() {
            match watcher.look().await {
                Ok(Some(view)) => {
                    let lines = lines_of(&view);
                    lines.iter().filter(|line| !told.contains(*line)).for_each(|line| tracing::info!("{line}"));
                    told = lines.into_iter().collect();
                    match self.judge(&view, began.elapsed())? {
                        Some(rest) => waits_for = rest,
                        None => break,
                    }
                }
                Err(error) if !error.is_transient() => return Err(error),
                // The master behind this address may be the one that reboots.
                _ => {}
            }
            if began.elapsed() >= watcher.limit() {
                let message = format!("gave up after {}: {waits_for}", humantime::format_duration(watcher.limit()));
                return Err(Error::transient(message)
                    .fix("the queue goes on; `keelson rollout` shows it")
                    .code(Code::Timeout));
            }
            watcher.pause().await;
        }
        Ok(())
    }

    /// What is still awaited, if anything.
    fn judge(&self, view: &View, waited: Duration) -> Result<Option<String>> {
        let (mut open, mut dropped, mut has_failed) = (Vec::new(), Vec::new(), false);
        for (name, job) in &self.0 {
            match view.row(name).filter(|node| node.uid == job.uid) {
                None if job.kind == Kind::Retirement => {}
                Some(node) if node.queued == Some(job.kind) || node.turn == Some(job.kind) => open.push(node),
                Some(node) if job.kind == Kind::Reboot && node.boot != job.boot => {
                    has_failed |= view.failure.as_ref().is_some_and(|it| it.node == *name && it.kind == Kind::Reboot);
                }
                _ => dropped.push(name),
            }
        }
        let names = || listed(open.iter().map(|node| &node.name));
        let may_go_on = |node: &&Row| {
            let is_own = |it: &Failure| it.kind == Kind::Retirement && it.node == node.name;
            let may_be_exempt = node.queued == Some(Kind::Retirement) && !view.failure.as_ref().is_some_and(is_own);
            node.turn.is_some() || (may_be_exempt && waited < RETIREMENT_PATIENCE)
        };
        if view.jobs == Some(State::Halted) && (has_failed || !open.is_empty()) && !open.iter().any(may_go_on) {
            let error = Error::permanent(format!("the queue has halted, since {}", view.reason));
            return Err(error.fix(view.fix()).code(Code::Halted));
        }
        if !open.is_empty() && view.jobs.is_none() {
            let error = Error::permanent(format!("{} cannot be reached, and has not been rebooted", names()));
            return Err(error.fix("start its server, or `keelson retire` it").code(Code::Incomplete));
        }
        if open.is_empty() && !dropped.is_empty() {
            let error = Error::permanent(format!("the turn of {} has not taken place", listed(dropped)));
            return Err(error
                .fix("it was cancelled, or the Node is gone; see `keelson rollout`")
                .code(Code::Incomplete));
        }
        let awaited =
            || format!("the queue still has {}: {}", names(), view.reason).trim_end_matches([':', ' ']).into();
        Ok((!open.is_empty()).then(awaited))
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    text::first_few(&Vec::from_iter(names.into_iter().map(String::as_str)), MOST_NAMES)
}
