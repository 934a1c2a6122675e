//! The one master that runs the rollout: it gathers what the rules ask for, and makes the Nodes match the board.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use keelson_gossip::Gossip;
use tokio::time::{Instant, sleep, timeout};

use super::board::{self, Board, Posted, State};
use super::messages::{Account, Note, Order};
use super::rules::{self, Seen, Situation};
use crate::base::{Error, Result};
use crate::etcd;
use crate::host::Root;
use crate::kube::{self, Kube, Lease, NotedNode};
use crate::node::{Access, Desired, Known, Trouble};
use crate::pki::tls;

const BUSY_PAUSE: Duration = Duration::from_secs(1);
const STORE_INTERVAL: Duration = Duration::from_secs(5);
const STORE_PATIENCE: Duration = Duration::from_secs(15);
/// While nothing rolls: for a node that comes back on an old revision.
const NODES_INTERVAL: Duration = Duration::from_secs(20);
const READY_LIMIT: Duration = Duration::from_secs(3);
/// An API server that restarts is no trouble of the rollout's.
const FAILURES_TO_TELL: u32 = 30;

/// A master's duty. Never fails: what goes wrong is reported and tried again.
pub async fn conduct(root: &Root, known: &Known, access: &Access, kube: &Kube, gossip: &Gossip) -> Infallible {
    let mut lease = Lease::new(kube, board::NAME, &known.identity.name, 0);
    loop {
        lease.acquire().await;
        let (target, silent_since) = (known.desired.clone(), BTreeMap::new());
        let conductor =
            Conductor { root, access, kube, gossip, target, store_read: None, nodes_read: None, silent_since };
        tokio::select! {
            () = lease.until_lost() => {}
            never = conductor.run() => return never,
        }
    }
}

struct Conductor<'a> {
    root: &'a Root,
    access: &'a Access,
    kube: &'a Kube,
    gossip: &'a Gossip,
    /// The newest revision that it has seen.
    target: Desired,
    store_read: Option<Instant>,
    nodes_read: Option<Instant>,
    silent_since: BTreeMap<String, Instant>,
}

impl Conductor<'_> {
    async fn run(mut self) -> Infallible {
        let (trouble, mut failures) = (Trouble::new(self.root, "the rollout"), 0);
        let unreadable = Trouble::new(self.root, "the published revision");
        loop {
            let outcome = self.round(&unreadable).await;
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            trouble.set(outcome.as_ref().err().filter(|_| failures >= FAILURES_TO_TELL));
            sleep(if outcome == Ok(false) { STORE_INTERVAL } else { BUSY_PAUSE }).await;
        }
    }

    /// Returns whether it is rolling.
    async fn round(&mut self, unreadable: &Trouble) -> Result<bool> {
        let posted = Posted::read(self.kube).await?;
        // `rollout start` right after `publish` means that revision.
        if posted.command.is_some() || self.store_read.is_none_or(|when| when.elapsed() >= STORE_INTERVAL) {
            let outcome = timeout(STORE_PATIENCE, self.read_store()).await.unwrap_or(Ok(()));
            self.store_read = Some(Instant::now());
            unreadable.set(outcome.err().filter(|error| !error.is_passing()).as_ref());
        }
        if let Some(board) = &posted.board {
            self.catch_up_with(board).await?;
            let is_at_rest =
                board.state != State::Rolling && board.turns.is_empty() && board.target == self.target.pointer;
            if is_at_rest
                && posted.command.is_none()
                && self.nodes_read.is_some_and(|when| when.elapsed() < NODES_INTERVAL)
            {
                return Ok(false);
            }
        }

        let (nodes, voters) = tokio::try_join!(NotedNode::all(self.kube), etcd::voters(&self.target))?;
        let seen = self.look_at(&nodes, posted.board.as_ref()).await?;
        let spec = &self.target.revision.spec;
        let situation = Situation {
            target: &self.target.pointer,
            updates: &spec.updates,
            kubernetes: &spec.kubernetes.version,
            members: &spec.etcd.members,
            voters: &voters,
            nodes: &seen,
            command: posted.command,
        };
        let board = rules::advance(posted.board.clone(), &situation);
        posted.replace(self.kube, &board).await?;
        tell(posted.board.as_ref(), &board);

        for node in &nodes {
            let turn = board.turns.get(&node.name);
            // A worker may not label itself, and joins again only for new secrets.
            if turn.is_some_and(|turn| turn.order.may_begin && Order::on(node).as_ref() != Some(&turn.order))
                && let Some(group) = self.target.revision.spec.groups.get(&node.group)
            {
                node.label(self.kube, &group.labels).await?;
            }
            Order::leave(turn.map(|turn| &turn.order), self.kube, node).await?;
            if !turn.is_some_and(|turn| turn.is_draining) {
                kube::end_drain(self.kube, node).await?;
            }
        }
        // Just after a start the accounts are still coming in.
        self.nodes_read = seen.iter().all(|node| node.account.is_some()).then(Instant::now);
        Ok(board.state == State::Rolling || !board.turns.is_empty())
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
    async fn catch_up_with(&mut self, board: &Board) -> Result<()> {
        let Desired { boot, pointer, .. } = &self.target;
        if board.target.sequence > pointer.sequence {
            let anchor = Desired::anchor(boot, Some(&self.target), pointer.sequence);
            let distrust = |error: Error| {
                error.fix(format!("`kubectl -n kube-system delete configmap {}` begins it anew", board::NAME))
            };
            board.target.verify(&anchor).map_err(distrust)?;
            self.target = Desired::of(self.root, boot, board.target.clone(), self.access.store.as_slice()).await?;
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
        let (client, addresses) = (&tls::client(&revision.cas.cluster, None)?, &addresses);
        let look = |node: &NotedNode| {
            let (node, turn) = (node.clone(), board.and_then(|board| board.turns.get(&node.name)));
            async move {
                let server = addresses.get(&node.name).filter(|_| node.is_master);
                let serves = match server.map(|address| SocketAddr::new(*address, revision.spec.ports.api)) {
                    Some(server) => kube::readiness(client, &format!("https://{server}"), READY_LIMIT).await.is_ok(),
                    None => false,
                };
                let undrained = match turn.is_some_and(|turn| turn.is_draining && !turn.order.may_begin) {
                    true => kube::drain(this.kube, &node).await.unwrap_or_else(|error| Some(error.message)),
                    false => None,
                };
                let (account, silent_for) =
                    (Account::on(&node), this.silent_since.get(&node.name).map(Instant::elapsed));
                Seen {
                    name: node.name,
                    group: node.group,
                    is_master: node.is_master,
                    account,
                    silent_for,
                    serves,
                    undrained,
                }
            }
        };
        let looks: Vec<_> = nodes.iter().map(look).collect();
        Ok(join_all(looks).await)
    }
}

fn tell(before: Option<&Board>, board: &Board) {
    let revision = board.target.revision.short();
    for name in board.turns.keys().filter(|name| before.is_none_or(|before| !before.turns.contains_key(*name))) {
        tracing::info!("rollout of {revision}: it is the turn of {name}");
    }
    match board.state {
        _ if before.is_none_or(|before| before.state == board.state) => {}
        State::Halted => tracing::warn!("rollout of {revision}: halted, since {}", board.reason),
        State::Done => tracing::info!("rollout of {revision}: done"),
        State::Paused | State::Rolling => {}
    }
}
