//! An order as a command line, and that command's output as frames.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hyper::StatusCode;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::jobs;
use super::reply::{self, Refused};
use super::server::Agent;
use crate::api::http::Answer;
use crate::base::{Error, Result};
use crate::model::agent::{Caller, Frame, Order, Request, Restore, Role, Since, Source};
use crate::model::paths::{OWN_SERVICES, SERVICES};
use crate::node::Scrubber;
use crate::platform::host::{OWN_BINARY, command};

/// For each role, so that those who only read cannot keep an administrator out.
const MOST_AT_ONCE: usize = 8;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A caller who takes nothing for so long loses the order's slot.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const DEFAULT_LINES: u32 = 1000;
const KERNEL: &str = "kernel";

pub(super) type Frames = BoxStream<'static, Frame>;

pub(super) struct Slots {
    read: Arc<Semaphore>,
    admin: Arc<Semaphore>,
}

impl Slots {
    pub fn new() -> Self {
        Self { read: Semaphore::new(MOST_AT_ONCE).into(), admin: Semaphore::new(MOST_AT_ONCE).into() }
    }

    /// The caller has been found to have the role that it takes.
    pub async fn give(&self, agent: &Agent, caller: Caller, request: Request) -> Result<Answer, Refused> {
        let slot = if caller.role == Role::Read { &self.read } else { &self.admin }.clone().try_acquire_owned();
        let slot = slot.map_err(|_| {
            let error = Error::transient(format!("{MOST_AT_ONCE} orders of that role are running on this node"));
            Refused(StatusCode::TOO_MANY_REQUESTS, error.fix("end a `keelson logs --follow`, or wait"))
        })?;
        let (root, words) = (&agent.root, arguments(&request));
        tracing::info!("{caller} orders: {}", words.join(" "));
        let frames = match (&request.order, request.order.job()) {
            (Order::Acknowledge, _) => {
                jobs::acknowledge(root, request.id).await?;
                stream::iter([Frame::Exit(0)]).boxed()
            }
            (Order::Resume { job }, _) => jobs::follow(root, *job, request.id)?,
            (_, Some(job)) => jobs::start(root, job, caller, request).await?,
            (Order::Logs { unit, follow, since, lines }, _) => {
                let (scrubber, words) =
                    (Scrubber::of_node(root).await, journal(unit.as_deref(), *follow, *since, *lines).await?);
                let scrub = move |frame| match frame {
                    Frame::Stdout(line) => Frame::Stdout(scrubber.scrub(&line)),
                    frame => frame,
                };
                run("journalctl", &words)?.map(scrub).boxed()
            }
            _ => run(OWN_BINARY, &words)?,
        };
        Ok(reply::streamed(paced(frames, slot).map(|frame| Ok(frame.to_line().into()))))
    }
}

/// keelson's own. For the orders that it does not run, they only go into the log.
pub fn arguments(request: &Request) -> Vec<String> {
    let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    let with = |flag: &str, is_on: bool| Vec::from_iter(is_on.then(|| flag.to_owned()));
    let names = |names: &[String]| Vec::from_iter(names.iter().map(|name| name.trim().to_owned()));
    let mut all = match &request.order {
        Order::Status { timings } => [words("status"), with("--timings", *timings)].concat(),
        Order::Doctor { bundle } => [words("doctor"), with("--print-bundle", *bundle)].concat(),
        Order::Logs { unit, .. } => [words("logs"), names(unit.as_slice())].concat(),
        Order::Members => words("etcd members"),
        Order::Backups => words("etcd backups"),
        Order::Repair { dry_run, timeout } => {
            [words(&format!("repair --timeout={timeout}")), with("--dry-run", *dry_run)].concat()
        }
        Order::Backup => words("etcd backup"),
        Order::ProveBackup { backup } => [words("etcd prove-backup"), names(std::slice::from_ref(backup))].concat(),
        Order::DeleteBackup { backups } => [words("etcd delete-backup --yes"), names(backups)].concat(),
        Order::Restore(Restore { source, keys, may_be_older, may_be_of_other_cluster, dry_run, timeout, .. }) => [
            words(&format!("etcd restore --yes --timeout={timeout}")),
            match source {
                Source::Backup(name) => names(std::slice::from_ref(name)),
                Source::Volume => words("--from-volume"),
                Source::Upload => vec![jobs::snapshot_path(request.id)],
            },
            with(&format!("--key={}", jobs::KEY_FILE), !keys.is_empty() && !dry_run),
            with("--allow=older-data", *may_be_older),
            with("--allow=other-cluster", *may_be_of_other_cluster),
            with("--dry-run", *dry_run),
        ]
        .concat(),
        Order::Resume { job } => words(&format!("show the output of {}", job.service())),
        Order::Acknowledge => words("forget the restore that has ended"),
    };
    all.extend(with("--output=json", request.json));
    all
}

/// The arguments of journalctl.
async fn journal(unit: Option<&str>, follow: bool, since: Option<Since>, lines: Option<u32>) -> Result<Vec<String>> {
    let mut words =
        Vec::from_iter(["--output=short-iso", "--utc", "--no-hostname", "--quiet", "--all"].map(String::from));
    match unit.map(str::trim) {
        None => words.extend(OWN_SERVICES.map(|unit| format!("--unit={unit}"))),
        Some(KERNEL) => words.push("--dmesg".into()),
        Some(unit) => {
            // journalctl has no entries for a misspelt name, and does not say why.
            let state = command::run("systemctl", &["show", "--value", "--property=LoadState", unit]).await?;
            if state.trim() == "not-found" && !OWN_SERVICES.contains(&unit) {
                let nearest =
                    SERVICES.into_iter().min_by_key(|known| strsim::levenshtein(known, unit)).unwrap_or_default();
                return Err(Error::invalid(format!("that node has no unit {unit}"))
                    .fix(format!("name one of its services, such as {nearest}, or `{KERNEL}`")));
            }
            words.push(format!("--unit={unit}"));
        }
    }
    words.extend(since.map(|since| match since {
        Since::Ago(seconds) => format!("--since=-{seconds}s"),
        Since::At(seconds) => format!("--since=@{seconds}"),
    }));
    let lines = lines.or(since.is_none().then_some(DEFAULT_LINES));
    words.push(lines.map_or("--no-tail".into(), |lines| format!("--lines={lines}")));
    words.extend(follow.then(|| "--follow".into()));
    Ok(words)
}

/// The program is killed when the frames are dropped.
pub(super) fn run(program: &str, arguments: &[String]) -> Result<Frames> {
    fn lines(output: Option<impl AsyncRead + Unpin>) -> impl Stream<Item = String> {
        stream::unfold(output.map(|output| BufReader::new(output).split(b'\n')), async |lines| {
            let mut lines = lines?;
            let line = String::from_utf8_lossy(&lines.next_segment().await.ok()??).into_owned();
            Some((line, Some(lines)))
        })
    }
    let mut child = command::spawn(program, arguments, Stdio::null())?;
    let output =
        stream::select(lines(child.stdout.take()).map(Frame::Stdout), lines(child.stderr.take()).map(Frame::Stderr));
    let ending = stream::once(async move {
        match child.wait().await.ok().and_then(|status| status.code()?.try_into().ok()) {
            Some(status) => stream::iter(vec![Frame::Exit(status)]),
            None => stream::iter(cut_short("it was killed")),
        }
    });
    Ok(output.chain(ending.flatten()).boxed())
}

pub(super) fn cut_short(why: &str) -> Vec<Frame> {
    vec![Frame::Stderr(format!("error: the command has not finished: {why}")), Frame::Exit(1)]
}

/// Adds heartbeats, and gives up on a caller who has gone or does not read.
fn paced(mut frames: Frames, slot: OwnedSemaphorePermit) -> impl Stream<Item = Frame> {
    let (sender, mut receiver) = mpsc::channel(16);
    tokio::spawn(async move {
        let _slot = slot;
        let passing = async {
            while let Some(frame) = timeout(HEARTBEAT, frames.next()).await.unwrap_or(Some(Frame::Alive))
                && sender.send_timeout(frame, STALL_LIMIT).await.is_ok()
            {}
        };
        tokio::select! {
            () = passing => {}
            () = sender.closed() => {}
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}
