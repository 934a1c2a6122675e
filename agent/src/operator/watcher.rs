//! Following a rollout through the API, which is itself being updated, and so comes and goes.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::context::Operator;
use super::publishing::Answer;
use super::{addon_news, api};
use crate::base::{Code, Error, Result};
use crate::cluster::nodes::listing_pause;
use crate::cluster::rollout::{self, Command, NodeState, Request, State, View, Waivers};
use crate::model::state::Pointer;
use crate::platform::kube::Kube;

pub(super) const POLL: Duration = Duration::from_secs(1);
/// The conductor looks every five seconds, and another takes over from it in thirty.
const CONDUCTOR_PATIENCE: Duration = Duration::from_secs(90);
/// For a new machine that a finished rollout has left out, and that takes the revision by itself.
const BOOT_PATIENCE: Duration = Duration::from_mins(5);
/// Publishing must work where the API cannot be reached.
const QUESTION_LIMIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct WatchArgs {
    /// The API's address, instead of looking for one that answers
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// How long to wait for a rollout; it goes on regardless
    #[arg(long, default_value = "2h", value_parser = crate::base::parse_timeout)]
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub enum Awaited<'a> {
    /// Whichever is published.
    Newest,
    /// With `starts`, its rollout is started if it is paused, or tried again if it has halted before.
    Revision { pointer: &'a Pointer, starts: bool },
}

pub struct Watcher<'a> {
    /// `None` on a master, whose proxy finds the API.
    operator: Option<&'a Operator>,
    args: &'a WatchArgs,
    kube: Option<Kube>,
    last_view: Option<View>,
    /// For the revisions that it awaits.
    waivers: Waivers,
}

/// What one look at a rollout means to a command that waits.
#[derive(Debug, PartialEq)]
enum Verdict {
    Everywhere,
    GoesOn,
    /// It fails with this error, if it stays so for this long.
    Doubtful(Error, Duration),
}

impl<'a> Watcher<'a> {
    pub fn of(operator: &'a Operator, args: &'a WatchArgs) -> Self {
        Self { operator: Some(operator), args, kube: None, last_view: None, waivers: Waivers::default() }
    }

    pub fn on_master(kube: Kube, args: &'a WatchArgs) -> Self {
        Self { operator: None, args, kube: Some(kube), last_view: None, waivers: Waivers::default() }
    }

    #[must_use]
    pub fn waiving(self, waivers: Waivers) -> Self {
        Self { waivers, ..self }
    }

    pub(super) fn limit(&self) -> Duration {
        self.args.timeout
    }

    pub fn last_view(&self) -> Option<&View> {
        self.last_view.as_ref()
    }

    /// The addresses are sought anew each time, since masters come and go.
    pub async fn kube(&mut self) -> Result<Kube> {
        if let (None, Some(operator)) = (&self.kube, self.operator) {
            self.kube = Some(api::connect(operator, self.args.server.as_deref()).await?);
        }
        self.kube.clone().ok_or_else(|| Error::invalid("no address of the API is known"))
    }

    fn forget_if_failed<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.kube.take_if(|_| outcome.is_err() && self.operator.is_some());
        outcome
    }

    pub async fn give(&mut self, command: Command) -> Result<()> {
        let outcome = command.give(&self.kube().await?).await;
        self.forget_if_failed(outcome)
    }

    /// Does not wait for a conductor, which may be too old to know of requests. Returns whether there is a board.
    pub async fn post(&mut self, request: &Request) -> Result<bool> {
        let outcome = request.post(&self.kube().await?).await;
        Ok(self.forget_if_failed(outcome)?.is_some())
    }

    /// Returns once the board shows its effect.
    pub async fn request(&mut self, request: &Request) -> Result<()> {
        let receipt = request.post(&self.kube().await?).await?.ok_or_else(no_conductor)?;
        let deadline = Instant::now() + CONDUCTOR_PATIENCE;
        loop {
            let is_taken_up = async { receipt.is_taken_up(&self.kube().await?).await }.await;
            match self.forget_if_failed(is_taken_up) {
                Ok(true) => return Ok(()),
                _ if Instant::now() < deadline => sleep(POLL).await,
                _ => return Err(no_conductor().context("the request stays posted").code(Code::Timeout)),
            }
        }
    }

    /// Gives this watcher's waivers to the rollout of a revision.
    pub async fn waive(&mut self, pointer: &Pointer) -> Result<()> {
        // With no board there is no running cluster, and so nothing to wait for.
        if !self.waivers.is_empty() {
            let posted = self.post(&Request::Waive { sequence: pointer.sequence, waivers: self.waivers }).await;
            posted.map_err(|error| {
                let error =
                    error.context("the revision is published, but the masters have not been told what to overrule");
                error.fix("give the same options to `keelson rollout start`")
            })?;
        }
        Ok(())
    }

    pub(super) async fn look(&mut self) -> Result<Option<View>> {
        let view = View::read(&self.kube().await?).await;
        self.last_view = view.clone().unwrap_or_default().or(self.last_view.take());
        self.forget_if_failed(view)
    }

    /// Until the next look. A large cluster gets fewer, but one as soon as no more turns are taken.
    pub(super) async fn pause(&self) {
        let next = Instant::now() + listing_pause(self.last_view.as_ref().map_or(0, |view| view.nodes.len()));
        sleep(POLL).await;
        while let Some(kube) = self.kube.as_ref().filter(|_| Instant::now() < next)
            && View::is_rolling(kube).await == Ok(true)
        {
            sleep(POLL).await;
        }
    }

    /// Asks briefly which revision has settled.
    pub async fn ask(&mut self) -> Result<Answer> {
        match timeout(QUESTION_LIMIT, async { rollout::settled_on_board(&self.kube().await?).await }).await {
            Ok(Ok(settled)) => Ok(Answer::Told(settled.map(Box::new))),
            Ok(Err(error)) if error.code == Some(Code::NoAddress) => Ok(Answer::Unasked),
            Ok(Err(error)) if !error.is_transient() => Err(error),
            _ => Ok(Answer::Silence),
        }
    }

    /// As it is now.
    pub async fn view(&mut self) -> Result<View> {
        let deadline = Instant::now() + CONDUCTOR_PATIENCE.min(self.args.timeout);
        loop {
            match self.look().await? {
                Some(view) => return Ok(view),
                None if Instant::now() > deadline => return Err(no_conductor().code(Code::Timeout)),
                None => sleep(POLL).await,
            }
        }
    }

    /// Tells each change, and succeeds only once every node is on the awaited revision.
    pub async fn until_everywhere(&mut self, awaited: Awaited<'_>) -> Result<()> {
        if let Awaited::Revision { pointer, .. } = awaited {
            self.waive(pointer).await?;
        }
        let mut waits_for = no_conductor();
        let (limit, began) = (self.args.timeout, Instant::now());
        let outcome = timeout(limit.max(POLL), self.follow(awaited, &mut waits_for)).await;
        outcome.unwrap_or_else(|_| {
            Err(waits_for
                .context(format_args!("gave up after {}", humantime::format_duration(limit)))
                .code(Code::Timeout))
        })?;
        if let Some(kube) = &self.kube {
            addon_news::tell_readiness(kube, limit.saturating_sub(began.elapsed())).await;
        }
        Ok(())
    }

    async fn follow(&mut self, awaited: Awaited<'_>, waits_for: &mut Error) -> Result<()> {
        let (mut told, mut doubted_since) = (Vec::new(), None::<(Option<Code>, Instant)>);
        let mut command = match awaited {
            // That has the conductor read the store at once, so that what was just published is meant.
            Awaited::Newest => Some(Command::Look),
            Awaited::Revision { starts, .. } => starts.then_some(Command::Start),
        };
        loop {
            let (lines, verdict) = match self.look_after(&mut command, awaited).await {
                Err(error) if !error.is_transient() => return Err(error),
                Ok(Some(view)) => (Some(lines_of(&view)), judge(&view, awaited)),
                unseen => {
                    *waits_for = unseen.err().unwrap_or_else(no_conductor);
                    (None, Verdict::GoesOn)
                }
            };
            if lines.is_some() {
                let reason = self.last_view.as_ref().map(|view| format!("{}: {}", view.state.as_str(), view.reason));
                let message = format!("the rollout is {}", reason.unwrap_or_default().trim_end_matches([':', ' ']));
                *waits_for = Error::transient(message).fix("`keelson rollout` shows it");
            }
            // What nodes were last doing is not told again after a gap.
            let lines =
                lines.unwrap_or_else(|| [told.clone(), vec![format!("waiting: {}", waits_for.message)]].concat());
            let old = BTreeSet::from_iter(&told);
            lines.iter().filter(|line| !old.contains(line)).for_each(|line| tracing::info!("{line}"));
            told = lines;
            told.dedup();
            match verdict {
                Verdict::Everywhere => return Ok(()),
                Verdict::GoesOn => doubted_since = None,
                Verdict::Doubtful(error, patience) => {
                    doubted_since.take_if(|(code, _)| *code != error.code);
                    if doubted_since.get_or_insert((error.code, Instant::now())).1.elapsed() >= patience {
                        return Err(error);
                    }
                    *waits_for = error;
                }
            }
            self.pause().await;
        }
    }

    /// Gives the command first. A start waits for the awaited revision, since it must start no other.
    async fn look_after(&mut self, command: &mut Option<Command>, awaited: Awaited<'_>) -> Result<Option<View>> {
        if let (Some(_), Awaited::Revision { pointer, .. }) = (&command, awaited) {
            match self.look().await? {
                Some(view) if view.is_of(pointer) && matches!(view.rollout, State::Paused | State::Halted) => {}
                view => {
                    command.take_if(|_| view.as_ref().is_some_and(|view| view.is_of(pointer)));
                    return Ok(view);
                }
            }
        }
        if let Some(given) = *command {
            self.give(given).await?;
            *command = None;
        }
        self.look().await
    }
}

fn no_conductor() -> Error {
    Error::transient("no master has taken it up yet").fix("see `keelson status` on the masters")
}

fn judge(view: &View, awaited: Awaited<'_>) -> Verdict {
    let at_once = |error: Error, code| Verdict::Doubtful(error.code(code), Duration::ZERO);
    let (theirs, unread) = (view.revision.short(), view.unread.as_deref());
    match awaited {
        Awaited::Revision { pointer, .. } if view.sequence < pointer.sequence => {
            let cause = unread.map(|cause| format!(": {cause}")).unwrap_or_default();
            let error =
                Error::permanent(format!("the masters have not seen revision {}{cause}", pointer.revision.short()))
                    .fix("check that --state is the store that the masters read, and see `keelson status` on them");
            return Verdict::Doubtful(error.code(Code::Timeout), CONDUCTOR_PATIENCE);
        }
        Awaited::Revision { pointer, .. } if view.revision != pointer.revision => {
            let message = format!(
                "the cluster is rolling out revision {theirs} (sequence {}), and not {}",
                view.sequence,
                pointer.revision.short()
            );
            let fix = "if `keelson revisions` lists it, `keelson rollout wait` follows it; if not, --state is \
                       another store than the one that the masters read";
            return at_once(Error::permanent(message).fix(fix), Code::Superseded);
        }
        Awaited::Newest if let (Some(cause), State::Done) = (unread, view.rollout) => {
            let error =
                Error::permanent(format!("the masters cannot tell whether {theirs} is the newest revision: {cause}"));
            return Verdict::Doubtful(
                error.fix("see `keelson status` on them").code(Code::Timeout),
                CONDUCTOR_PATIENCE,
            );
        }
        _ => {}
    }
    match view.rollout {
        State::Halted if !view.is_busy() => at_once(
            Error::permanent(format!("the rollout has halted, since {}", view.reason)).fix(view.fix()),
            Code::Halted,
        ),
        State::Done if view.is_everywhere() => Verdict::Everywhere,
        State::Done => {
            let behind: Vec<_> = view.nodes.iter().filter(|node| !view.has_reached(node)).collect();
            let names: Vec<_> = behind.iter().map(|node| format!("{} ({})", node.name, node.state.as_str())).collect();
            let error = Error::permanent(format!("revision {theirs} has not reached {}", names.join(", "))).fix(
                "bring each up, and it takes its turn; if one is gone for good, `kubectl delete node` it. \
                 Then run this again",
            );
            let is_off = behind.iter().all(|node| node.state == NodeState::Silent);
            Verdict::Doubtful(error.code(Code::Incomplete), if is_off { Duration::ZERO } else { BOOT_PATIENCE })
        }
        _ => Verdict::GoesOn,
    }
}

pub(super) fn lines_of(view: &View) -> Vec<String> {
    let line = |subject: &str, state: &str, reason: &str| match reason {
        "" => format!("{subject}: {state}"),
        _ => format!("{subject}: {state}: {reason}"),
    };
    let nodes = view.nodes.iter().filter(|node| node.state != NodeState::Waiting);
    let hindrance =
        (!view.reason.is_empty() && view.failure.is_none()).then(|| line("rollout", view.state.as_str(), &view.reason));
    nodes.map(|node| line(&node.name, node.state.as_str(), &node.reason)).chain(hindrance).collect()
}
