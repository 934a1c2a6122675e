//! Following a rollout through the API, which is itself being updated, and so comes and goes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{self, Server};
use super::operator::Operator;
use crate::base::{Error, Result};
use crate::kube::Kube;
use crate::rollout::{Command, State, View};

const POLL: Duration = Duration::from_secs(1);
/// The conductor looks every five seconds, and another takes over from it in thirty.
const CONDUCTOR_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct WatchArgs {
    /// The API's address, instead of looking for one that answers
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How long to wait for a rollout; it goes on regardless
    #[arg(long, default_value = "2h", value_parser = super::up::parse_timeout)]
    timeout: Duration,
}

pub struct Watcher<'a> {
    /// `None` on a master, whose proxy finds the API.
    way: Option<(&'a Operator, Vec<Server>)>,
    kube: Option<Kube>,
    timeout: Duration,
}

impl<'a> Watcher<'a> {
    pub async fn of(operator: &'a Operator, args: &WatchArgs) -> Result<Self> {
        let servers = match &args.server {
            Some(server) => vec![(String::new(), api::given_server(server, operator.spec.ports.api)?)],
            None => api::candidates(operator).await?,
        };
        Ok(Self { way: Some((operator, servers)), kube: None, timeout: args.timeout })
    }

    pub fn on_master(kube: Kube, args: &WatchArgs) -> Self {
        Self { way: None, kube: Some(kube), timeout: args.timeout }
    }

    async fn kube(&mut self) -> Result<&Kube> {
        if let (None, Some((operator, servers))) = (&self.kube, &self.way) {
            self.kube = Some(api::connect(operator, servers).await?);
        }
        self.kube.as_ref().ok_or_else(|| Error::invalid("no address of the API is known"))
    }

    pub async fn give(&mut self, command: Command) -> Result<()> {
        command.give(self.kube().await?).await
    }

    async fn look(&mut self) -> Result<Option<View>> {
        let view = View::read(self.kube().await?).await;
        self.kube.take_if(|_| view.is_err() && self.way.is_some());
        view
    }

    /// As it is now.
    pub async fn view(&mut self) -> Result<View> {
        let deadline = Instant::now() + CONDUCTOR_PATIENCE.min(self.timeout);
        loop {
            match self.look().await? {
                Some(view) => return Ok(view),
                None if Instant::now() > deadline => return Err(no_conductor()),
                None => sleep(POLL).await,
            }
        }
    }

    /// Tells each change, until the rollout of `sequence` or of a later one has halted, or `is_enough`.
    pub async fn until(&mut self, sequence: u64, is_enough: impl Fn(&View) -> bool) -> Result<View> {
        let (deadline, mut told) = (Instant::now() + self.timeout, Vec::new());
        loop {
            let (lines, waits_for) = match self.look().await {
                Err(error) if !error.is_passing() => return Err(error),
                Err(error) => (None, error),
                Ok(Some(view)) if view.sequence >= sequence => {
                    let lines = lines_of(&view);
                    if is_enough(&view) || (view.state == State::Halted && !view.is_busy()) {
                        lines.iter().filter(|line| !told.contains(*line)).for_each(|line| tracing::info!("{line}"));
                        return Ok(view);
                    }
                    (Some(lines), Error::passing("the rollout goes on").fix("`keelson rollout` shows it"))
                }
                Ok(_) => (None, no_conductor()),
            };
            // What nodes were last doing is not told again after a gap.
            let lines =
                lines.unwrap_or_else(|| [told.clone(), vec![format!("waiting: {}", waits_for.message)]].concat());
            lines.iter().filter(|line| !told.contains(*line)).for_each(|line| tracing::info!("{line}"));
            told = lines;
            told.dedup();
            if Instant::now() > deadline {
                return Err(
                    waits_for.context(format_args!("gave up after {}", humantime::format_duration(self.timeout)))
                );
            }
            sleep(POLL).await;
        }
    }
}

fn no_conductor() -> Error {
    Error::passing("no master has taken it up yet")
        .fix("see `keelson status` on the masters; a keelson from before rollouts needs `keelson up`")
}

fn lines_of(view: &View) -> Vec<String> {
    let line = |subject: &str, state: &str, reason: &str| match reason {
        "" => format!("{subject}: {state}"),
        _ => format!("{subject}: {state}: {reason}"),
    };
    let nodes =
        view.nodes.iter().filter(|node| node.state != "waiting").map(|node| line(&node.name, node.state, &node.reason));
    let hindrance =
        (!view.reason.is_empty() && view.failure.is_none()).then(|| line("rollout", view.state.as_str(), &view.reason));
    nodes.chain(hindrance).collect()
}

/// What a command that has waited makes of the end.
pub fn verdict(view: &View) -> Result<()> {
    if view.state == State::Halted {
        return Err(Error::lasting(format!("the rollout has halted, since {}", view.reason))
            .fix("publish a better revision, or `keelson rollback`; `keelson rollout start` tries this one again"));
    }
    if !view.left_out.is_empty() {
        tracing::warn!("not updated, as they are silent or not ready: {}", view.left_out.join(", "));
    }
    Ok(())
}
