//! The one master that runs the rollout: it gathers what the rules ask for, and makes the Nodes and the
//! add-ons match the board.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use keelson_gossip::Gossip;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::board::{self, Board, Command, Posted, State, Turn};
use super::findings::Findings;
use super::messages::{Account, Kind, Note, Order};
use super::retirement::{self, Means};
use super::roll::Roll;
use super::rules::{self, Seen, Situation};
use super::scope::Scope;
use super::settlement::{self, StoreCopy};
use crate::base::{Error, Result, unix_seconds};
use crate::cluster::addons::{Addons, Outcome};
use crate::cluster::etcd;
use crate::cluster::health::Surveyor;
use crate::cluster::nodes::{self, Marker, NotedNode};
use crate::model::spec::Opening;
use crate::model::state::{Entry, Pointer, Settled, Writer};
use crate::node::{Access, Desired, Known, Sessions, Trouble, settled_copy};
use crate::platform::host::Root;
use crate::platform::kube::{Kube, Lease};

const BUSY_PAUSE: Duration = Duration::from_secs(1);
const STORE_INTERVAL: Duration = Duration::from_secs(5);
const STORE_PATIENCE: Duration = Duration::from_secs(15);
/// While nothing rolls: for a node that comes back on an old revision.
const NODES_INTERVAL: Duration = Duration::from_secs(20);
/// While a gate is shut or a node soaks.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// How many nodes are drained or asked at the same moment.
const AT_ONCE: usize = 16;
const READY_LIMIT: Duration = Duration::from_secs(3);
/// An API server that restarts is no trouble of the rollout's.
const FAILURES_TO_TELL: u64 = 30;

/// A master's duty. Never fails: what goes wrong is reported and tried again.
pub async fn conduct(
    root: &Root,
    known: &Known,
    sessions: &Sessions,
    access: &Access,
    kube: &Kube,
    gossip: &Gossip,
) -> Infallible {
    let mut lease = Lease::new(kube, board::NAME, &known.identity.name);
    loop {
        lease.acquire().await;
        let (addons, wanted) = watch::channel(None);
        let conductor = Conductor {
            root,
            known,
            own: &known.desired,
            sessions,
            access,
            kube,
            gossip,
            addons,
            target: known.desired.clone(),
            settled: None,
            store_copy: StoreCopy::default(),
            store_read: None,
            nodes_read: None,
            silent_since: BTreeMap::new(),
            writer: None,
            surveyor: None,
            findings: None,
            scope: Scope::default(),
        };
        tokio::select! {
            () = lease.until_lost() => {}
            never = conductor.run() => return never,
            never = keep_addons(root, kube, wanted) => return never,
        }
    }
}

async fn keep_addons(root: &Root, kube: &Kube, mut wanted: watch::Receiver<Option<Arc<Addons>>>) -> Infallible {
    loop {
        let addons = wanted.borrow_and_update().clone();
        let keeping = async {
            match &addons {
                Some(addons) => addons.keep(root, kube).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = keeping => return never,
            Ok(()) = wanted.changed() => {}
        }
    }
}

struct Conductor<'a> {
    root: &'a Root,
    known: &'a Known,
    own: &'a Desired,
    sessions: &'a Sessions,
    access: &'a Access,
    kube: &'a Kube,
    gossip: &'a Gossip,
    addons: watch::Sender<Option<Arc<Addons>>>,
    /// The newest revision that it has seen.
    target: Desired,
    /// The settled revision, once it has been read.
    settled: Option<Desired>,
    store_copy: StoreCopy,
    store_read: Option<Instant>,
    nodes_read: Option<Instant>,
    silent_since: BTreeMap<String, Instant>,
    /// What the store has said of who published a sequence number, and when.
    writer: Option<(u64, Option<Writer>, Instant)>,
    /// Both only while turns are taken, since its connections to every node take memory.
    surveyor: Option<Surveyor>,
    findings: Option<(Instant, Findings)>,
    scope: Scope,
}

impl Conductor<'_> {
    async fn run(mut self) -> Infallible {
        let trouble = Trouble::new(self.root, "the rollout").after(FAILURES_TO_TELL);
        let unreadable = Trouble::new(self.root, "the published revision");
        let mut roll = Roll::default();
        loop {
            let outcome = self.round(&mut roll, &unreadable).await;
            trouble.set(outcome.as_ref().err());
            sleep(outcome.unwrap_or(BUSY_PAUSE)).await;
        }
    }

    /// Returns how long to pause.
    async fn round(&mut self, roll: &mut Roll, unreadable: &Trouble) -> Result<Duration> {
        let posted = Posted::read(self.kube).await?;
        let mut unread = posted.board.as_ref().and_then(|board| board.unread.clone());
        // `rollout start` right after `publish` means that revision.
        if posted.is_asked() || self.store_read.is_none_or(|when| when.elapsed() >= STORE_INTERVAL) {
            let slow = |_| Err(Error::transient("the store does not answer"));
            let failure = timeout(STORE_PATIENCE, self.read_store()).await.unwrap_or_else(slow).err();
            self.store_read = Some(Instant::now());
            unreadable.set(failure.as_ref().filter(|error| !error.is_transient()));
            unread =
                failure.and_then(|error| if posted.command.is_some() { Some(error.on_one_line()) } else { unread });
        }
        let settled = self.believed(posted.board.as_ref())?;
        let told = posted.board.iter().map(|board| &board.target).chain(settled.iter().map(Settled::for_masters));
        if let Some(pointer) = told.max_by_key(|pointer| pointer.sequence) {
            self.catch_up_with(pointer).await?;
        }
        self.choose_addons(posted.board.as_ref(), settled.as_ref(), posted.command == Some(Command::Start)).await;
        if let Some(board) = &posted.board {
            let has_window_moved = board.window.as_ref().and_then(|it| it.until).is_some_and(|at| at <= unix_seconds());
            let is_at_rest = !board.is_busy()
                && !has_window_moved
                && board.target == self.target.pointer
                && (board.state != State::Halted || board.halt(Kind::Update).is_some())
                && board.unread == unread;
            if is_at_rest && !posted.is_asked() && self.nodes_read.is_some_and(|when| when.elapsed() < NODES_INTERVAL) {
                return Ok(STORE_INTERVAL);
            }
        }

        let going_on = posted.board.as_ref().filter(|board| board.target == self.target.pointer && !posted.is_asked());
        let ((), voters) = tokio::try_join!(roll.refresh(self.kube, going_on), etcd::voters(self.own))?;
        let seen = self.look_at(&roll.nodes, posted.board.as_ref()).await?;
        self.mark(roll, posted.board.as_ref()).await?;
        let writer = self.writer(posted.board.as_ref()).await;
        self.read_settled(settled.as_ref()).await;
        // A new target's gate learns from its first findings which nodes were well, so those must be of all nodes.
        self.findings.take_if(|(when, _)| when.elapsed() >= SURVEY_INTERVAL || going_on.is_none());
        let (spec, settled_spec) = (&self.target.revision.spec, self.settled.as_ref().map(|it| &it.revision.spec));
        let addons = self.addons.borrow().clone().filter(|addons| addons.desired.pointer == self.target.pointer);
        let now = unix_seconds();
        // Finding when it ends takes a search, so the board's answer stands until then.
        let known_window = posted.board.as_ref().filter(|board| board.target == self.target.pointer);
        let known_window = known_window.and_then(|board| board.window.clone());
        let window = known_window
            .filter(|window| window.until.map_or(window.is_open, |until| now < until))
            .or_else(|| Opening::at(now, &spec.updates.windows, spec.updates.time_zone.as_ref()));
        let situation = Situation {
            now,
            target: &self.target.pointer,
            writer,
            updates: &spec.updates,
            window: window.as_ref(),
            kubernetes: &spec.kubernetes.version,
            members: &spec.etcd.members,
            voters: &voters,
            nodes: &seen,
            command: posted.command,
            requests: &posted.requests,
            findings: self.findings.as_ref().map(|(_, findings)| findings),
            addons: addons.map_or(Outcome::Pending(String::new()), |addons| addons.outcome()),
            settled: settled.as_ref(),
            has_settled_spec: settled_spec == Some(spec),
            outgrows_settled: settled_spec.is_some_and(|settled| spec.outgrows(settled)),
        };
        let mut decision = rules::advance(posted.board.clone(), &situation);
        if decision.wants_findings {
            let surveyor = self.surveyor.take().map_or_else(|| self.new_surveyor(), Ok)?;
            let only = self.scope.next(going_on, &roll.nodes);
            let findings = Findings::gather(&surveyor, only.as_ref(), self.kube, &spec.updates.workloads).await;
            self.scope.found(&findings);
            decision = rules::advance(posted.board.clone(), &Situation { findings: Some(&findings), ..situation });
            (self.surveyor, self.findings) = (Some(surveyor), Some((Instant::now(), findings)));
        }
        let board = Board { unread, ..decision.board };
        if !roll.confirms(posted.board.as_ref(), &board) {
            return Ok(Duration::ZERO);
        }
        self.scope.follow(&board);
        self.findings.take_if(|_| decision.has_ended_turn || !board.is_busy());
        self.surveyor.take_if(|_| !board.is_busy());
        // Before the board says that it is done, since a machine may be booted the moment it does.
        if let Some(settled) = &board.settled {
            // A full disk is told of by the duty that keeps the copy, and must not stop the rollout that repairs it.
            let _ = settlement::save(self.root, &self.target, settled);
            self.store_copy.update(settled, self.own, self.access).await;
        }
        posted.replace(self.kube, &board).await?;
        tell(posted.board.as_ref(), &board);

        for node in &roll.nodes {
            let turn = board.turns.get(&node.name);
            // The masters do all of a retirement, and an older keelson would take its order for an update.
            let order = turn.map(|turn| &turn.order).filter(|order| order.kind != Kind::Retirement);
            Order::leave(order, self.kube, node).await?;
            if !turn.is_some_and(|turn| turn.is_draining) {
                nodes::end_drain(self.kube, node).await?;
            }
        }
        // Just after a start the accounts are still coming in.
        self.nodes_read = seen.iter().all(|node| node.account.is_some()).then(Instant::now);
        Ok(match board.is_busy() {
            _ if decision.has_ended_turn => Duration::ZERO,
            true => BUSY_PAUSE,
            false => STORE_INTERVAL,
        })
    }

    fn new_surveyor(&self) -> Result<Surveyor> {
        let keys = self.own.keys().ok_or_else(|| Error::permanent("only a master can conduct"))?;
        let known = Known { desired: self.own.clone(), identity: self.known.identity.clone(), grant: None };
        Surveyor::new(self.root, &Arc::new(known), keys, self.sessions)
    }

    /// The board's copy is behind this master's own after a restore.
    fn believed(&self, board: Option<&Board>) -> Result<Option<Settled>> {
        let posted = board.and_then(|board| board.settled.clone());
        let is_signed =
            |settled: &Settled| [self.own, &self.target].iter().any(|it| settlement::is_signed(settled, it));
        let own = settled_copy::load(self.root, &self.own.boot.cluster_id)?;
        Ok(Settled::latest(own.into_iter().chain(posted.filter(is_signed))))
    }

    async fn obtain(&self, pointer: &Pointer) -> Result<Desired> {
        let mut known = [self.own, &self.target].into_iter().chain(&self.settled);
        if let Some(known) = known.find(|known| known.pointer == *pointer) {
            return Ok(known.clone());
        }
        let fetching = Desired::of(self.root, &self.own.boot, pointer.clone(), self.access.store.as_slice());
        timeout(STORE_PATIENCE, fetching).await.unwrap_or_else(|_| Err(Error::transient("the store does not answer")))
    }

    async fn read_settled(&mut self, settled: Option<&Settled>) {
        let wanted = settled.map(|settled| &settled.pointer);
        if let Some(pointer) = wanted.filter(|pointer| self.settled.as_ref().is_none_or(|it| it.pointer != **pointer)) {
            self.settled = self.obtain(pointer).await.ok();
        }
    }

    /// Those of the last revision that reached the nodes. A cluster that is only starting has none but this master's.
    async fn choose_addons(&self, board: Option<&Board>, settled: Option<&Settled>, begins_anew: bool) {
        let anchor = Desired::anchor(&self.own.boot, Some(&self.target), 0);
        let on_nodes =
            board.and_then(|board| board.on_nodes.as_ref()).filter(|pointer| pointer.verify(&anchor).is_ok());
        let reached = on_nodes.into_iter().chain(settled.map(|settled| &settled.pointer));
        let pointer = reached.max_by_key(|pointer| pointer.sequence).unwrap_or(&self.own.pointer);
        if !begins_anew && self.addons.borrow().as_ref().is_some_and(|addons| addons.desired.pointer == *pointer) {
            return;
        }
        let addons = self.obtain(pointer).await.and_then(|desired| {
            Access::under(&desired, None, self.sessions).map(|access| Arc::new(Addons::new(desired, access)))
        });
        self.addons
            .send_replace(addons.inspect_err(|error| tracing::debug!("no add-on is kept: {}", error.message)).ok());
    }

    /// A worker may not label itself. A node gets the target's labels and taints once it is well on it.
    async fn mark(&self, roll: &Roll, board: Option<&Board>) -> Result<()> {
        let marker = Marker::new(self.own.keys());
        let has_target = |account: Account| account.is_settled && account.sequence == self.target.pointer.sequence;
        for node in Vec::from_iter(roll.fresh().filter(|node| Account::on(node).is_some_and(has_target))) {
            if let Some(group) = self.target.revision.spec.groups.get(&node.group) {
                let ends_turn = board.is_some_and(|board| board.turns.contains_key(&node.name));
                marker.mark(self.kube, node, group, ends_turn).await?;
            }
        }
        Ok(())
    }

    /// Asked once for each target, and again now and then if the store did not answer.
    async fn writer(&mut self, board: Option<&Board>) -> Option<Writer> {
        let pointer = &self.target.pointer;
        let posted = board.filter(|board| board.target == *pointer).and_then(|board| board.writer);
        let asked = self.writer.filter(|(sequence, writer, when)| {
            *sequence == pointer.sequence && (writer.is_some() || when.elapsed() < 3 * NODES_INTERVAL)
        });
        if posted.is_some() || asked.is_some() {
            return posted.or(asked.and_then(|(_, writer, _)| writer));
        }
        let entry = timeout(STORE_PATIENCE, Entry::of(self.access.store.as_ref()?.as_ref(), pointer)).await;
        let writer = entry.ok().and_then(Result::ok).map(|entry| entry.command().unwrap_or(Writer::Publish));
        self.writer = Some((pointer.sequence, writer, Instant::now()));
        writer
    }

    async fn read_store(&mut self) -> Result<()> {
        let Desired { boot, pointer, .. } = &self.target;
        let (anchor, stores) =
            (Desired::anchor(boot, Some(&self.target), pointer.sequence), self.access.store.as_slice());
        let (_, newest) = Desired::newest_pointer(&anchor, stores).await?;
        if newest.sequence > pointer.sequence {
            self.target = Desired::of(self.root, boot, newest, stores).await?;
        }
        Ok(())
    }

    /// Another master may have read the store when this one cannot.
    async fn catch_up_with(&mut self, told: &Pointer) -> Result<()> {
        let Desired { boot, pointer, .. } = &self.target;
        if told.sequence > pointer.sequence {
            let anchor = Desired::anchor(boot, Some(&self.target), pointer.sequence);
            told.verify(&anchor).map_err(|error| error.context(format_args!("the ConfigMap {}", board::NAME)))?;
            self.target = self.obtain(told).await?;
        }
        Ok(())
    }

    async fn look_at(&mut self, nodes: &[NotedNode], board: Option<&Board>) -> Result<Vec<Seen>> {
        let view = self.gossip.view();
        let present = view.members.iter().filter(|member| !member.state.is_gone());
        let addresses: BTreeMap<_, _> = present.map(|member| (&member.name, member.address.ip())).collect();
        let silent = nodes.iter().filter(|node| !addresses.contains_key(&node.name));
        let since = |node: &NotedNode| {
            (node.name.clone(), self.silent_since.get(&node.name).copied().unwrap_or_else(Instant::now))
        };
        self.silent_since = silent.map(since).collect();

        let (this, revision) = (&*self, &self.target.revision);
        let addresses = &addresses;
        let look = |node: &NotedNode| {
            let (node, turn) = (node.clone(), board.and_then(|board| board.turns.get(&node.name)));
            async move {
                let server = addresses.get(&node.name).filter(|_| node.is_master);
                let serves = match server.map(|address| SocketAddr::new(*address, revision.spec.ports.api)) {
                    Some(server) => {
                        this.kube.to(&format!("https://{server}")).is_ready_within(READY_LIMIT).await.is_ok()
                    }
                    None => false,
                };
                let (account, silent_for) =
                    (Account::on(&node), this.silent_since.get(&node.name).map(Instant::elapsed));
                let (undrained, obstacle) = match turn {
                    // Another machine may have the name by now.
                    Some(turn) if turn.order.kind.is_update() || turn.uid == node.uid => {
                        this.work_on(nodes, &node, turn, silent_for.is_some()).await
                    }
                    _ => (None, None),
                };
                let NotedNode { name, uid, group, zone, is_master, created, .. } = node;
                Seen { name, uid, group, zone, is_master, created, account, silent_for, serves, undrained, obstacle }
            }
        };
        let looks: Vec<_> = nodes.iter().map(look).collect();
        Ok(futures_util::stream::iter(looks).buffered(AT_ONCE).collect().await)
    }

    /// The masters' part of a turn. Returns what its drain waits for, and what keeps a retirement from going on.
    async fn work_on(
        &self,
        nodes: &[NotedNode],
        node: &NotedNode,
        turn: &Turn,
        is_silent: bool,
    ) -> (Option<String>, Option<Error>) {
        let means = Means {
            root: self.root,
            known: self.known,
            kube: self.kube,
            members: &self.target.revision.spec.etcd.members,
        };
        let obstacle = match (turn.order.kind, turn.order.may_begin) {
            (Kind::Retirement, false) => Box::pin(retirement::objection(&means, nodes, node)).await.err(),
            (Kind::Retirement, true) => Box::pin(retirement::carry_out(&means, node)).await.err(),
            _ => None,
        };
        if obstacle.is_some() || !turn.is_draining || turn.order.may_begin {
            return (None, obstacle);
        }
        let draining = nodes::drain(self.kube, node, turn.is_forcing, is_silent).await;
        (draining.unwrap_or_else(|error| Some(error.message)), None)
    }
}

fn tell(before: Option<&Board>, board: &Board) {
    let revision = board.target.revision.short();
    for (name, turn) in board.turns.iter().filter(|(name, _)| before.is_none_or(|it| !it.turns.contains_key(*name))) {
        match turn.order.kind {
            Kind::Update | Kind::Rotation => tracing::info!("rollout of {revision}: it is the turn of {name}"),
            kind => tracing::info!("it is the turn of {name} for its {}", kind.as_str()),
        }
    }
    if let Some(failure) = board.jobs.failure.as_ref().filter(|_| before.is_some_and(|it| it.jobs.failure.is_none())) {
        tracing::warn!("the queue has halted, since {}", failure.describe());
    }
    match board.state {
        _ if before.is_none_or(|before| before.state == board.state) => {}
        State::Halted => tracing::warn!("rollout of {revision}: halted, since {}", board.reason),
        State::Done => tracing::info!("rollout of {revision}: done"),
        State::Paused | State::Rolling => {}
    }
}
