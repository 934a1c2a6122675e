//! The queue as an operator sees it.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use strum::IntoStaticStr;

use super::board::{Board, Failure, Posted, State, Step};
use super::messages::{Account, Kind, Note};
use crate::base::{Digest, Result, timestamp_of};
use crate::cluster::nodes::{ListedNode, NotedNode};
use crate::model::spec::Opening;
use crate::model::state::{Pointer, Settled};
use crate::node::Progress;
use crate::platform::kube::Kube;

const LONGEST_TEXT: usize = 2000;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub revision: Digest,
    pub sequence: u64,
    /// Of the whole queue.
    pub state: State,
    pub reason: String,
    pub failure: Option<Failure>,
    /// Of the revision's rollout alone.
    #[serde(skip)]
    pub rollout: State,
    /// Of the reboots and retirements alone, if there are any.
    #[serde(skip)]
    pub jobs: Option<State>,
    pub window: Option<Window>,
    pub left_out: Vec<String>,
    /// Masters first, and then by name.
    pub nodes: Vec<Row>,
    pub settled: Option<Digest>,
    #[serde(skip)]
    pub record: Option<Settled>,
    /// Why the masters cannot read the store.
    pub unread: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub open: bool,
    /// When it next opens or closes.
    pub until: Option<String>,
    /// Nothing will happen until it opens.
    pub awaited: bool,
    #[serde(skip)]
    pub in_words: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub group: String,
    pub revision: Option<Digest>,
    pub state: NodeState,
    pub reason: String,
    pub zone: String,
    /// The kind of the turn that it is taking.
    pub turn: Option<Kind>,
    /// Its reboot or retirement, until that is done.
    pub queued: Option<Kind>,
    #[serde(skip)]
    pub uid: String,
    #[serde(skip)]
    pub is_master: bool,
    /// `None` if its keelson knows no turn but an update.
    #[serde(skip)]
    pub boot: Option<u64>,
    /// It is well on the revision.
    #[serde(skip)]
    pub is_current: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NodeState {
    Unknown,
    Starting,
    Silent,
    Waiting,
    Preparing,
    Draining,
    Updating,
    Rebooting,
    Retiring,
    Soaking,
    Returning,
    Failed,
    Done,
}

impl NodeState {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Its programs are being stopped on purpose.
    pub fn is_changing(self) -> bool {
        matches!(self, Self::Updating | Self::Rebooting | Self::Retiring)
    }
}

impl View {
    /// `None` until the conductor has posted the board, and taken up the last command.
    pub async fn read(kube: &Kube) -> Result<Option<Self>> {
        let Some(board) = Self::board(kube).await? else { return Ok(None) };
        Ok(Some(Self::of(board, NotedNode::all(kube).await?)))
    }

    /// For a caller that reads the Nodes anyway. They are read second, so that they are never older than the board.
    pub(crate) async fn beside(
        kube: &Kube,
        nodes: impl Future<Output = Result<Vec<ListedNode>>>,
    ) -> Result<(Option<Self>, Vec<ListedNode>)> {
        let (board, nodes) = (Self::board(kube).await?, nodes.await?);
        Ok((board.map(|board| Self::of(board, nodes.iter().map(|node| node.noted.clone()).collect())), nodes))
    }

    /// Whether turns are being taken. It reads no Node.
    pub async fn is_rolling(kube: &Kube) -> Result<bool> {
        Ok(Self::board(kube).await?.is_some_and(|board| board.is_busy()))
    }

    async fn board(kube: &Kube) -> Result<Option<Board>> {
        let posted = Posted::read(kube).await?;
        Ok(posted.board.filter(|_| posted.command.is_none()))
    }

    fn of(board: Board, mut nodes: Vec<NotedNode>) -> Self {
        nodes.sort_by(|a, b| (!a.is_master, &a.name).cmp(&(!b.is_master, &b.name)));
        let left_out = HashSet::from_iter(board.left_out.iter().map(String::as_str));
        let nodes = nodes.into_iter().map(|node| row(&board, &left_out, node)).collect();
        let urgency =
            |state| [State::Done, State::Paused, State::Rolling, State::Halted].iter().position(|it| *it == state);
        let (state, reason) = match board.jobs.state.filter(|jobs| urgency(*jobs) > urgency(board.state)) {
            Some(state) => (state, &board.jobs.reason),
            None => (board.state, &board.reason),
        };
        let window = |opening: &Opening| Window {
            open: opening.is_open,
            until: opening.until.and_then(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at))).map(timestamp_of),
            awaited: board.awaits_window,
            in_words: plain(&opening.describe()),
        };
        let failure = board.failure.or(board.jobs.failure);
        Self {
            nodes,
            revision: board.target.revision,
            sequence: board.target.sequence,
            state,
            reason: plain(reason),
            failure: failure.map(|failure| Failure { reason: plain(&failure.reason), ..failure }),
            rollout: board.state,
            jobs: board.jobs.state,
            window: board.window.as_ref().map(window),
            left_out: board.left_out,
            settled: board.settled.as_ref().map(|settled| settled.pointer.revision),
            record: board.settled,
            unread: board.unread.as_deref().map(plain),
        }
    }

    pub fn row(&self, name: &str) -> Option<&Row> {
        let place =
            |is_worker| self.nodes.binary_search_by_key(&(is_worker, name), |row| (!row.is_master, row.name.as_str()));
        self.nodes.get(place(true).or_else(|_| place(false)).ok()?)
    }

    /// What to do about a halt.
    pub fn fix(&self) -> &'static str {
        let usual = "publish a better revision, or `keelson rollback`; `keelson rollout start` tries this one again";
        self.failure.as_ref().map_or(usual, Failure::fix)
    }

    pub fn is_of(&self, pointer: &Pointer) -> bool {
        self.revision == pointer.revision && self.sequence >= pointer.sequence
    }

    pub fn has_reached(&self, node: &Row) -> bool {
        node.is_current && node.revision == Some(self.revision)
    }

    pub fn is_everywhere(&self) -> bool {
        self.rollout == State::Done && self.nodes.iter().all(|node| self.has_reached(node))
    }

    /// Whether a node is still on its way there or back.
    pub fn is_busy(&self) -> bool {
        self.nodes.iter().any(|row| row.state.is_changing() || (row.state == NodeState::Returning))
    }
}

fn row(board: &Board, left_out: &HashSet<&str>, node: NotedNode) -> Row {
    let (account, turn) = (Account::on(&node), board.turns.get(&node.name));
    let progress = account.as_ref().zip(turn).and_then(|(account, turn)| account.progress_in(&turn.order.turn));
    let mut failures = board.failure.iter().chain(&board.jobs.failure);
    let failure = failures.find(|failure| failure.node == node.name && failure.step != Step::Gate);
    let has_target = account.as_ref().is_some_and(|account| account.sequence >= board.target.sequence);
    let (kind, queued) = (turn.map(|turn| turn.order.kind), board.jobs.queued.get(&node.name).map(|job| job.kind));
    let is_updating = kind.is_some_and(Kind::is_update);
    let (state, reason) = match (turn, progress, failure) {
        (_, Some(Progress::Returning { reason }), _) => (NodeState::Returning, reason.as_str()),
        (Some(_), _, Some(failure)) if is_updating && failure.kind.is_update() => {
            (NodeState::Returning, failure.reason.as_str())
        }
        (None, _, Some(failure)) => (NodeState::Failed, failure.reason.as_str()),
        (_, Some(Progress::Preparing { waits_for }), _) => {
            (NodeState::Preparing, waits_for.as_deref().unwrap_or_default())
        }
        (Some(turn), ..) if turn.is_soaking => (NodeState::Soaking, ""),
        (Some(turn), ..) if turn.order.may_begin => match turn.order.kind {
            Kind::Update | Kind::Rotation => (NodeState::Updating, ""),
            Kind::Reboot => (NodeState::Rebooting, ""),
            Kind::Retirement => (NodeState::Retiring, ""),
        },
        (Some(turn), ..) if turn.is_draining => (NodeState::Draining, ""),
        (Some(_), ..) => (NodeState::Preparing, ""),
        _ if queued == Some(Kind::Retirement) => (NodeState::Waiting, "its retirement is queued"),
        _ => match &account {
            None => (NodeState::Unknown, "it has given no account of itself; see `keelson status` there"),
            Some(account) if !account.is_settled => {
                (NodeState::Starting, "`keelson status` there tells what it waits for")
            }
            Some(_) if left_out.contains(node.name.as_str()) && !has_target => {
                (NodeState::Silent, "it gets its turn when it is back")
            }
            // With nothing left to do, the jobs that remain are those of nodes that are off.
            Some(_) if queued.is_some() && board.jobs.state.is_none() => {
                (NodeState::Silent, "its reboot is queued, and is done if it boots")
            }
            Some(_) if queued.is_some() => (NodeState::Waiting, "its reboot is queued"),
            Some(_) if has_target => (NodeState::Done, ""),
            Some(_) => (NodeState::Waiting, ""),
        },
    };
    let has_failed = failure.is_some_and(|failure| failure.kind.is_update());
    let NotedNode { name, uid, group, zone, is_master, .. } = node;
    Row {
        revision: account.as_ref().map(|account| account.revision),
        state,
        reason: plain(reason),
        zone: plain(&zone),
        turn: kind,
        queued,
        boot: account.as_ref().and_then(|account| Some(account.boot.as_ref()?.id)),
        is_current: has_target && account.as_ref().is_some_and(|it| it.is_settled) && !is_updating && !has_failed,
        name,
        group,
        uid,
        is_master,
    }
}

/// A node wrote it, and it goes to a terminal.
fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_TEXT).collect()
}
