//! Nine nodes, their operator and their conductor. A node's name is its place in [`GROUPS`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use crate::base::Digest;
use crate::cluster::addons::Outcome;
use crate::cluster::rollout::board::{Board, Command, State};
use crate::cluster::rollout::findings::{Finding, Findings};
use crate::cluster::rollout::messages::{Account, Boot, Kind, Order};
use crate::cluster::rollout::requests::{Job, Request, Waivers};
use crate::cluster::rollout::rules::{self, Seen, Situation};
use crate::model::spec::{Opening, Percent, Period, Start, Updates, Workers};
use crate::model::state::{Pointer, Writer};
use crate::node::Progress;

pub const GROUPS: [&str; 9] = ["masters", "masters", "masters", "a", "a", "a", "a", "b", "b"];
pub const ZONES: [&str; 9] = ["x", "y", "z", "x", "x", "y", "y", "x", "y"];
/// In seconds, as all times here.
const TICK: u64 = 5;
const LEASE: u64 = 30;

#[derive(Clone, Copy)]
pub struct Revision {
    pub minor: u32,
    pub kills: Option<&'static str>,
    pub needs_drain: bool,
    pub has_bad_addon: bool,
    pub writer: Writer,
}

#[derive(Clone, Default)]
pub struct Node {
    pub sequence: usize,
    /// Its turn, the sequence that it leads to, and how far it got.
    pub turn: Option<(String, usize, Progress)>,
    pub off_since: Option<u64>,
    /// It is retired, until a new server takes its name.
    pub is_gone: bool,
    pub is_drained: bool,
    /// When it was last let begin.
    pub let_begin_at: u64,
    pub posted: Option<Account>,
    uid: u32,
    boot: u64,
    is_starting: bool,
    is_rebooting: bool,
    is_soaking: bool,
    boots_at: Option<u64>,
    /// It will not come back from its next reboot.
    stays_down: bool,
    wants_reboot: bool,
    has_budget: bool,
    is_cordoned: bool,
    /// As it is on its Node.
    order: Option<Order>,
}

/// A rule is broken by bending what it is shown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    FailureIsForgotten,
    DrainSeemsDone,
    VersionIsUnseen,
    TurnsAreForgotten,
    AddonsSeemApplied,
    WindowSeemsOpen,
    MastersSeemWell,
    ZonesAreUnseen,
    CordonStays,
    LimitSeemsHigher,
    ReasonIsLost,
}

#[derive(Default)]
pub struct World {
    pub now: u64,
    pub updates: Updates,
    pub revisions: Vec<Revision>,
    pub nodes: Vec<Node>,
    pub board: Option<Board>,
    pub command: Option<Command>,
    /// By turn, how many nodes a bad revision has reached.
    pub victims: BTreeMap<String, u32>,
    /// One that is off cannot be asked to go first.
    pub was_worker_off: bool,
    /// For how many rounds nothing has happened and no reason been given.
    pub mute_rounds: u32,
    pub seen: BTreeSet<&'static str>,
    random: Rng,
    flaw: Option<Flaw>,
    requests: Vec<Request>,
    has_windows: bool,
    /// It knows of no silence from before then.
    conductor_since: u64,
    /// It dies in its next round, between writing the board and writing the Nodes.
    is_conductor_doomed: bool,
}

impl Node {
    fn is_updating(&self) -> bool {
        matches!(self.turn, Some((.., Progress::Applying | Progress::Returning { .. })))
    }

    pub fn is_changing(&self) -> bool {
        !self.is_gone && (self.is_updating() || self.is_rebooting)
    }

    pub fn is_up(&self) -> bool {
        self.off_since.is_none()
    }
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut random = Rng::with_seed(seed);
        let updates = Updates {
            start: if random.u32(..4) == 0 { Start::Manual } else { Start::Automatic },
            workers: if random.u32(..4) == 0 { Workers::Share(Percent(50)) } else { Workers::Count(random.u16(1..4)) },
            drain_timeout: Some(Period(Duration::from_secs(100))),
            soak: (random.u32(..3) == 0).then_some(Period(Duration::from_secs(30))),
            reboots: random.bool().then_some(Start::Automatic),
            ..Updates::default()
        };
        let (minor, writer) = (random.u32(33..35), Writer::Publish);
        let revisions = vec![Revision { minor, kills: None, needs_drain: false, has_bad_addon: false, writer }];
        let (nodes, has_windows) = (vec![Node::default(); GROUPS.len()], random.u32(..3) == 0);
        let mut world = Self { random, flaw, updates, revisions, nodes, has_windows, ..Self::default() };
        (0..GROUPS.len()).for_each(|at| world.post(at));
        world
    }

    pub fn run(&mut self) -> Result<(), String> {
        let calm = [4, 12][self.random.usize(..2)];
        for _ in 0..200 {
            if self.random.u32(..calm) == 0 {
                self.fault();
            }
            self.tick()?;
        }
        for node in &mut self.nodes {
            (node.stays_down, node.has_budget) = (false, false);
        }
        if self.random.u32(..4) == 0 {
            self.roll_out(true)?;
        }
        self.roll_out(false)
    }

    /// A revision that kills no node. What the faults have left behind may still halt the queue a few times.
    fn roll_out(&mut self, has_bad_addon: bool) -> Result<(), String> {
        self.revisions.push(Revision { kills: None, has_bad_addon, ..self.revisions[self.revisions.len() - 1] });
        self.start(Waivers::default());
        let mut starts = 0;
        for _ in 0..3000 {
            (0..GROUPS.len()).for_each(|at| self.power_on(at));
            self.tick()?;
            let Some(board) = self.board.as_ref().filter(|_| self.command.is_none()) else { continue };
            let has_failed = board.failure.is_some() || board.jobs.failure.is_some();
            let is_tidy = board.turns.is_empty() && self.nodes.iter().all(|node| !node.is_cordoned);
            let has_ended = match has_bad_addon {
                true => board.state == State::Halted,
                false => board.state == State::Done && board.jobs.queued.is_empty() && is_tidy,
            };
            if has_failed && starts < 8 {
                starts += 1;
                self.start(Waivers::default());
            } else if has_ended && !has_failed && self.is_whole() {
                return Ok(());
            }
        }
        Err(format!("it never finished: {:#?}", self.board))
    }

    fn is_whole(&self) -> bool {
        self.nodes.iter().all(|node| node.sequence == self.revisions.len() - 1 && !node.is_changing() && node.is_up())
    }

    pub fn is_window_open(&self) -> bool {
        !self.has_windows || self.now % 450 >= 150
    }

    fn start(&mut self, waivers: Waivers) {
        self.requests.push(Request::Resume(waivers));
        self.command = Some(Command::Start);
    }

    fn ask(&mut self, kind: Kind, places: &[usize], waivers: Waivers) {
        let job = |at: &usize| {
            let node = &self.nodes[*at];
            let boot = node.posted.as_ref().and_then(|account| Some(account.boot.as_ref()?.id));
            (at.to_string(), Job { kind, uid: node.uid.to_string(), boot, waivers, is_automatic: false })
        };
        let jobs = places.iter().map(job).collect();
        self.requests.push(Request::Queue(jobs));
    }

    fn fault(&mut self) {
        let at = self.random.usize(..GROUPS.len());
        let waivers = Waivers { now: self.random.u32(..4) == 0, force: self.random.u32(..4) == 0, skip_gates: false };
        match self.random.u32(..26) {
            0..3 => self.power_off(at, None),
            3..7 => (0..GROUPS.len()).for_each(|at| self.power_on(at)),
            7 => self.command = Some(Command::Pause),
            8..11 => self.start(waivers),
            11..13 => self.ask(Kind::Reboot, &Vec::from_iter(0..GROUPS.len()), waivers),
            13 => self.ask(Kind::Reboot, &[at], waivers),
            14 => self.ask(Kind::Retirement, &[[2, 6, 8][at % 3]], waivers),
            15 => self.requests.push(Request::Cancel),
            16 => self.nodes[at].wants_reboot = true,
            17 => self.nodes[at].stays_down = true,
            18..20 => self.nodes[at].has_budget = true,
            20..22 => self.is_conductor_doomed = true,
            _ => {
                let last = self.revisions[self.revisions.len() - 1].minor;
                let minor = if self.is_whole() { self.random.u32(33..35) } else { last };
                let kills = self.random.bool().then_some(GROUPS[at]);
                let (needs_drain, has_bad_addon) = (self.random.bool(), self.random.u32(..4) == 0);
                let writer =
                    [Writer::Publish, Writer::Publish, Writer::Rotate, Writer::Rollback][self.random.usize(..4)];
                self.revisions.push(Revision { minor, kills, needs_drain, has_bad_addon, writer });
            }
        }
    }

    fn power_off(&mut self, at: usize, boots_at: Option<u64>) {
        let node = &mut self.nodes[at];
        (node.off_since, node.boots_at) = (node.off_since.or(Some(self.now)), boots_at);
        self.was_worker_off |= at >= 3 && boots_at.is_none();
    }

    /// The daemon gives account as soon as it runs. A boot takes longer than a new conductor needs to clear an order.
    fn power_on(&mut self, at: usize) {
        let of_masters = self.nodes[..3].iter().map(|master| master.sequence).max().unwrap_or_default();
        let node = &mut self.nodes[at];
        if node.is_up() {
            return;
        }
        if node.is_gone {
            let sequence = if at < 3 { of_masters } else { node.sequence };
            *node = Node { sequence, uid: node.uid + 1, boot: node.boot, ..Node::default() };
        }
        (node.off_since, node.boots_at, node.boot) = (None, None, node.boot + 1);
        (node.is_starting, node.is_soaking, node.wants_reboot) = (true, false, false);
        node.order.take_if(|_| self.board.as_ref().is_none_or(|board| !board.turns.contains_key(&at.to_string())));
        self.post(at);
    }

    fn post(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        let (turn, progress) = node.turn.clone().map(|(turn, _, progress)| (turn, progress)).unzip();
        let minor = if self.flaw == Some(Flaw::VersionIsUnseen) { 33 } else { self.revisions[node.sequence].minor };
        let reboot_required = node.wants_reboot.then(String::new);
        node.posted = Some(Account {
            sequence: node.sequence as u64,
            revision: Digest([0; 32]),
            kubernetes: format!("1.{minor}.0"),
            is_settled: !node.is_updating(),
            turn,
            progress,
            is_soaking: node.is_soaking,
            boot: Some(Boot { id: node.boot, is_ready: !node.is_starting, is_ending: false, reboot_required }),
        });
    }

    pub fn tick(&mut self) -> Result<(), String> {
        self.now += TICK;
        for at in 0..GROUPS.len() {
            if self.nodes[at].boots_at.is_some_and(|time| time <= self.now) {
                self.power_on(at);
            }
            if self.nodes[at].is_up() && self.random.u32(..4) > 0 {
                self.step(at)?;
            }
            if self.nodes[at].is_up() && self.random.bool() {
                self.post(at);
            }
        }
        if self.now >= self.conductor_since { self.conduct() } else { Ok(()) }
    }

    fn step(&mut self, at: usize) -> Result<(), String> {
        let node = &mut self.nodes[at];
        if node.is_starting {
            (node.is_starting, node.is_rebooting) = (false, false);
            return Ok(());
        }
        // Changing takes longer than passing notes.
        if node.is_updating() && self.random.u32(..3) > 0 {
            return Ok(());
        }
        let order = node.order.clone().filter(|order| order.kind.is_update() || order.boot == Some(node.boot));
        let progress = match (node.turn.clone(), order) {
            (Some((_, _, Progress::Applying)), Some(Order { soak: Some(_), .. })) if !node.is_soaking => {
                node.is_soaking = true;
                self.seen.insert("a soak");
                return Ok(());
            }
            (Some((turn, to, Progress::Applying)), order) => {
                node.is_soaking = false;
                if self.revisions[to].kills == Some(GROUPS[at]) || order.is_some_and(|order| order.recall.is_some()) {
                    (turn, to, Progress::Returning { reason: "killed".into() })
                } else {
                    node.sequence = to;
                    (turn, to, Progress::Done)
                }
            }
            (Some((turn, to, Progress::Returning { reason })), _) => (turn, to, Progress::Failed { reason }),
            (Some((turn, to, Progress::Prepared { .. })), Some(order)) if order.turn == turn && order.may_begin => {
                self.check_beginning(at, &order)?;
                if order.kind == Kind::Reboot {
                    let boots_at = (!self.nodes[at].stays_down).then(|| self.now + self.random.u64(5..60));
                    self.power_off(at, boots_at);
                    let node = &mut self.nodes[at];
                    (node.turn, node.is_rebooting, node.stays_down) = (None, true, false);
                    return Ok(());
                }
                (turn, to, Progress::Applying)
            }
            (last, Some(order)) if last.as_ref().is_none_or(|(turn, ..)| *turn != order.turn) => {
                let to = order.pointer.sequence as usize;
                let needs_drain = order.kind == Kind::Reboot || self.revisions[to].needs_drain;
                (order.turn, to, Progress::Prepared { needs_drain })
            }
            _ => return Ok(()),
        };
        self.nodes[at].turn = Some(progress);
        Ok(())
    }

    /// Does the masters' part of the node's turn, and tells what they see.
    fn look_at(&mut self, at: usize) -> Option<Seen> {
        let turn = self.board.as_ref().and_then(|board| board.turns.get(&at.to_string()));
        let node = Some(&mut self.nodes[at]).filter(|node| !node.is_gone)?;
        let turn = turn.filter(|turn| turn.order.kind.is_update() || turn.uid == node.uid.to_string());
        let draining = turn.filter(|turn| turn.is_draining && !turn.order.may_begin);
        if let Some(turn) = draining {
            node.is_cordoned = true;
            node.is_drained |= !node.is_up() || ((turn.is_forcing || !node.has_budget) && self.random.bool());
        }
        let seems_well = at < 3 && self.flaw == Some(Flaw::MastersSeemWell);
        let silent_since = node.off_since.filter(|_| !seems_well).map(|since| since.max(self.conductor_since));
        let is_undrained = draining.is_some() && !node.is_drained && self.flaw != Some(Flaw::DrainSeemsDone);
        let seen = Seen {
            name: at.to_string(),
            uid: node.uid.to_string(),
            group: GROUPS[at].into(),
            zone: if self.flaw == Some(Flaw::ZonesAreUnseen) { String::new() } else { ZONES[at].into() },
            is_master: at < 3,
            created: Some(at as u64),
            account: node.posted.clone(),
            silent_for: silent_since.map(|since| Duration::from_secs(self.now - since)),
            serves: seems_well || (node.is_up() && !node.is_starting),
            undrained: is_undrained.then(|| "a pod stays".into()),
            obstacle: None,
        };
        if turn.is_some_and(|turn| turn.order.kind == Kind::Retirement && turn.order.may_begin) {
            node.is_gone = true;
            self.power_off(at, None);
        }
        Some(seen)
    }

    fn conduct(&mut self) -> Result<(), String> {
        let mut nodes = Vec::from_iter((0..GROUPS.len()).filter_map(|at| self.look_at(at)));
        self.random.shuffle(&mut nodes);
        let (sequence, members) = (self.revisions.len() - 1, ["a", "b", "c"].map(String::from));
        let [cluster, cluster_id, published, signer, signature] = Default::default();
        let (revision, target) = (Digest([0; 32]), self.revisions[sequence]);
        let (old, requests) = (self.board.take(), std::mem::take(&mut self.requests));
        let settled = old.as_ref().and_then(|board| board.settled.clone());
        let is_open = self.is_window_open() || self.flaw == Some(Flaw::WindowSeemsOpen);
        let window = Opening { is_open, until: None, local: String::new() };
        let mut updates = self.updates.clone();
        if self.flaw == Some(Flaw::LimitSeemsHigher) {
            updates.workers = Workers::Share(Percent(100));
        }
        let situation = Situation {
            now: self.now,
            target: &Pointer { cluster, cluster_id, sequence: sequence as u64, revision, published, signer, signature },
            writer: Some(target.writer),
            updates: &updates,
            window: Some(&window),
            kubernetes: &format!("1.{}.0", target.minor),
            members: &members,
            voters: &members,
            nodes: &nodes,
            command: self.command.take(),
            requests: &requests,
            findings: None,
            addons: match target.has_bad_addon && self.flaw != Some(Flaw::AddonsSeemApplied) {
                true => Outcome::Refused("it is refused".into()),
                false => Outcome::Applied,
            },
            settled: settled.as_ref(),
            has_settled_spec: false,
            outgrows_settled: settled
                .as_ref()
                .is_some_and(|settled| target.minor > self.revisions[settled.pointer.sequence as usize].minor),
        };
        let mut shown = old.clone();
        match (&mut shown, self.flaw) {
            (Some(board), Some(Flaw::TurnsAreForgotten)) if self.random.u32(..10) == 0 => board.turns.clear(),
            (Some(board), Some(Flaw::FailureIsForgotten)) => board.failure = None,
            _ => {}
        }
        let mut decision = rules::advance(shown.clone(), &situation);
        if decision.wants_findings {
            decision = rules::advance(shown, &Situation { findings: Some(&findings(&nodes)), ..situation });
        }
        let mut board = decision.board;
        if self.flaw == Some(Flaw::ReasonIsLost) {
            board.reason.clear();
        }
        self.check_round(old.as_ref(), &board)?;

        if std::mem::take(&mut self.is_conductor_doomed) {
            self.conductor_since = self.now + LEASE;
            self.seen.insert("a new conductor");
        } else {
            for (at, node) in self.nodes.iter_mut().enumerate() {
                let turn = board.turns.get(&at.to_string());
                node.order = turn.map(|turn| turn.order.clone()).filter(|order| order.kind != Kind::Retirement);
                if !turn.is_some_and(|turn| turn.is_draining) && self.flaw != Some(Flaw::CordonStays) {
                    (node.is_cordoned, node.is_drained) = (false, false);
                }
            }
        }
        self.board = Some(board);
        Ok(())
    }
}

fn findings(nodes: &[Seen]) -> Findings {
    let (well, unwell): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.serves);
    let finding = |node: &Seen| Finding { subject: node.name.clone(), cause: "it is off".into(), is_named: false };
    Findings {
        well: well.iter().map(|node| node.name.clone()).collect(),
        unwell: unwell.into_iter().map(finding).collect(),
    }
}
