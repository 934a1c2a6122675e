//! Single stories, for what the simulation's promises do not pin down.

use std::collections::BTreeSet;

use super::*;
use crate::base::{Digest, Document};
use crate::cluster::rollout::board::{State, Step};
use crate::cluster::rollout::findings::Finding;
use crate::cluster::rollout::messages::{Kind, Order};
use crate::cluster::rollout::requests::{Job, Waivers};
use crate::model::spec::{Percent, Period, Start, Workers};

/// One master, `m`, and the workers `w0`, `w1` and so on. Nodes do nothing unless a test has them.
struct Scene {
    now: u64,
    sequence: u64,
    writer: Writer,
    updates: Updates,
    window: Option<Opening>,
    nodes: Vec<Seen>,
    unwell: Vec<Finding>,
    command: Option<Command>,
    requests: Vec<Request>,
    board: Option<Board>,
    surveys: usize,
}

impl Scene {
    fn new(workers: usize) -> Self {
        let account = Account {
            sequence: 1,
            revision: Digest([0; 32]),
            kubernetes: "1.34.3".into(),
            is_settled: true,
            turn: None,
            progress: None,
            is_soaking: false,
            boot: Some(Boot { id: 1, is_ready: true, is_ending: false, reboot_required: None }),
        };
        let node = |name: String| {
            let (is_master, account) = (name == "m", Some(account.clone()));
            Seen { group: name[..1].into(), is_master, name, account, serves: true, ..Seen::default() }
        };
        let nodes = ["m".into()].into_iter().chain((0..workers).map(|at| format!("w{at}"))).map(node).collect();
        let (updates, window, unwell, command, requests, board, surveys) = Default::default();
        let writer = Writer::Publish;
        Self { now: 0, sequence: 1, writer, updates, window, nodes, unwell, command, requests, board, surveys }
    }

    fn round(&mut self, seconds: u64) -> &Board {
        self.now += seconds;
        let [cluster, cluster_id, published, signer, signature] = [(); 5].map(|()| "x".repeat(64));
        let (sequence, revision, members) = (self.sequence, Digest([0; 32]), ["a".to_owned()]);
        let requests = std::mem::take(&mut self.requests);
        let situation = Situation {
            now: self.now,
            target: &Pointer { cluster, cluster_id, sequence, revision, published, signer, signature },
            writer: Some(self.writer),
            updates: &self.updates,
            window: self.window.as_ref(),
            kubernetes: "1.34.3",
            members: &members,
            voters: &members,
            nodes: &self.nodes,
            command: self.command.take(),
            requests: &requests,
            findings: None,
            addons: Outcome::Applied,
            settled: None,
            has_settled_spec: false,
            outgrows_settled: false,
        };
        let mut decision = advance(self.board.clone(), &situation);
        if decision.wants_findings {
            let is_well = |name: &String| self.unwell.iter().all(|finding| finding.subject != *name);
            let well = self.nodes.iter().map(|node| node.name.clone()).filter(is_well).collect();
            let findings = Findings { well, unwell: self.unwell.clone() };
            decision = advance(self.board.clone(), &Situation { findings: Some(&findings), ..situation });
            self.surveys += 1;
        }
        self.board.insert(decision.board)
    }

    fn in_turn(&mut self) -> Vec<String> {
        self.round(1).turns.keys().cloned().collect()
    }

    fn node(&mut self, name: &str) -> &mut Seen {
        self.nodes.iter_mut().find(|node| node.name == name).unwrap()
    }

    fn account(&mut self, name: &str) -> &mut Account {
        self.node(name).account.as_mut().unwrap()
    }

    fn order(&self, name: &str) -> Order {
        self.board.as_ref().unwrap().turns[name].order.clone()
    }

    fn tell(&mut self, name: &str, progress: Progress) {
        let turn = Some(self.order(name).turn);
        let account = self.account(name);
        (account.turn, account.progress) = (turn, Some(progress));
    }

    /// Takes the turns that have been given up to their beginning.
    fn begin(&mut self) -> Vec<String> {
        let names = Vec::from_iter(self.board.as_ref().unwrap().turns.keys().cloned());
        names.iter().for_each(|name| self.tell(name, Progress::Prepared { needs_drain: true }));
        self.round(1);
        self.round(1);
        assert!(names.iter().all(|name| self.order(name).may_begin));
        names
    }

    fn finish(&mut self) {
        for name in self.begin() {
            let order = self.order(&name);
            match order.kind {
                Kind::Reboot => self.account(&name).boot.as_mut().unwrap().id += 1,
                _ => self.account(&name).sequence = order.pointer.sequence,
            }
        }
        self.round(1);
    }

    fn ask(&mut self, kind: Kind, names: &[&str], waivers: Waivers) {
        let job = Job { kind, uid: String::new(), boot: Some(1), waivers, is_automatic: false };
        self.requests.push(Request::Queue(names.iter().map(|name| ((*name).into(), job.clone())).collect()));
    }

    fn harm(&mut self, subject: &str, is_named: bool) {
        self.unwell.push(Finding { subject: subject.into(), cause: format!("{subject} is unwell"), is_named });
    }

    fn start(&mut self, waivers: Waivers) {
        self.requests.push(Request::Resume(waivers));
        self.command = Some(Command::Start);
    }
}

const NONE: Waivers = Waivers { now: false, skip_gates: false, force: false };
const NOBODY: [&str; 0] = [];

#[test]
fn a_node_that_a_rollout_has_made_unwell_shuts_the_gate_and_then_halts_the_queue() {
    let mut scene = Scene::new(2);
    // What was never well holds nothing up.
    scene.harm("the add-on coredns", false);
    scene.sequence = 2;
    assert_eq!(scene.in_turn(), ["m"]);
    scene.finish();
    scene.harm("m", false);
    assert_eq!(scene.round(1).reason, "a gate is shut: m is unwell");
    assert_eq!(scene.round(299).state, State::Rolling);
    let board = scene.round(1);
    assert_eq!((board.state, board.reason.as_str()), (State::Halted, "a gate failed: m is unwell"));
    assert_eq!(scene.round(1).state, State::Halted);

    scene.start(NONE);
    assert_eq!(scene.in_turn(), NOBODY);
    // The next revision may be the cure.
    scene.sequence = 3;
    assert_eq!(scene.in_turn(), ["m"]);
}

#[test]
fn the_gate_knows_which_nodes_were_well_without_naming_them_all() {
    let mut scene = Scene::new(500);
    scene.nodes.iter_mut().zip(0..).for_each(|(node, created)| node.created = Some(created));
    scene.harm("w7", false);
    scene.sequence = 2;
    let mut gate = scene.round(1).gate.clone();
    assert_eq!(Vec::from_iter(gate.sound.iter().chain(&gate.unsound)), ["w499", "w7"]);
    let asked = [("w6", 7), ("w7", 8), ("w499", 500), ("late", 500), ("later", 501)];
    assert_eq!(asked.map(|(name, at)| gate.is_sound(name, Some(at))), [true, false, true, false, false]);
    gate.take_in(&["w7".into(), "later".into()], &asked.into());
    assert_eq!(asked.map(|(name, at)| gate.is_sound(name, Some(at))), [true, true, true, false, true]);
}

#[test]
fn a_named_workload_holds_even_the_first_turn_but_no_rollback_and_no_rotation() {
    for (writer, skip_gates, goes) in [
        (Writer::Publish, false, false),
        (Writer::Publish, true, true),
        (Writer::Rollback, false, true),
        (Writer::Rotate, false, true),
    ] {
        let mut scene = Scene::new(1);
        scene.harm("Deployment shop/web", true);
        (scene.sequence, scene.writer) = (2, writer);
        scene.requests.push(Request::Waive { sequence: 2, waivers: Waivers { skip_gates, ..NONE } });
        assert_eq!(scene.in_turn().len(), usize::from(goes), "{writer:?}");
    }
}

#[test]
fn a_node_that_is_unwell_in_its_soak_is_recalled() {
    let mut scene = Scene::new(1);
    (scene.sequence, scene.updates.soak) = (2, Some(Period(Duration::from_mins(1))));
    scene.round(1);
    scene.begin();
    scene.tell("m", Progress::Applying);
    (scene.account("m").is_settled, scene.account("m").is_soaking) = (false, true);
    assert!(!scene.round(1).turns["m"].is_draining);
    scene.harm("m", false);
    scene.round(30);
    assert_eq!(scene.order("m").recall, None);
    scene.round(10);
    assert_eq!(scene.order("m").recall.as_deref(), Some("m is unwell"));
}

#[test]
fn a_window_is_overruled_for_one_rollout_and_a_dead_node_is_retired_regardless() {
    let mut scene = Scene::new(1);
    scene.window = Some(Opening { is_open: false, until: Some(86_400), local: "Friday".into() });
    scene.sequence = 2;
    let board = scene.round(1);
    assert_eq!(board.reason, "the next maintenance window opens on Friday (1970-01-02T00:00:00Z)");
    assert!(board.awaits_window && !board.is_busy());
    scene.start(Waivers { now: true, ..NONE });
    for name in ["m", "w0"] {
        assert_eq!(scene.in_turn(), [name]);
        scene.finish();
    }
    scene.sequence = 3;
    scene.ask(Kind::Retirement, &["w0"], NONE);
    assert_eq!(scene.in_turn(), NOBODY);
    scene.node("w0").silent_for = Some(Duration::from_secs(31));
    assert_eq!(scene.in_turn(), ["w0"]);
}

#[test]
fn a_blocked_drain_halts_at_its_deadline_and_is_forced_only_on_request() {
    let mut scene = Scene::new(2);
    scene.ask(Kind::Reboot, &["w0"], NONE);
    let block = |scene: &mut Scene| {
        scene.node("w0").undrained = None;
        scene.round(1);
        scene.tell("w0", Progress::Prepared { needs_drain: true });
        scene.round(1);
        scene.node("w0").undrained = Some("the pod shop/web stays".into());
    };
    block(&mut scene);
    assert!(!scene.round(599).turns["w0"].is_forcing);
    let board = scene.round(1);
    assert_eq!(board.jobs.reason, "the drain of w0 missed its deadline: the pod shop/web stays");
    assert!(board.turns.is_empty() && board.jobs.state == Some(State::Halted));

    scene.start(Waivers { force: true, ..NONE });
    block(&mut scene);
    assert!(scene.round(1).turns["w0"].is_forcing);
}

#[test]
fn a_node_that_does_not_come_back_halts_the_reboots_even_across_a_new_revision() {
    let mut scene = Scene::new(2);
    scene.ask(Kind::Reboot, &["w0", "w1"], NONE);
    assert_eq!(scene.in_turn(), ["w0"]);
    scene.begin();
    scene.node("w0").silent_for = Some(Duration::from_mins(5));
    assert_eq!(scene.round(300).jobs.reason, "the reboot of w0 failed: it has not come back after 5m");

    (scene.sequence, scene.command) = (2, Some(Command::Start));
    for name in ["m", "w1"] {
        assert_eq!(scene.in_turn(), [name]);
        assert_eq!(scene.order(name).kind, Kind::Update);
        scene.finish();
    }
    assert_eq!(scene.in_turn(), NOBODY);

    scene.node("w0").silent_for = None;
    (scene.account("w0").boot.as_mut().unwrap().id, scene.account("w0").sequence) = (2, 2);
    assert_eq!(scene.in_turn(), ["w1"]);
}

#[test]
fn a_host_gets_its_reboot_only_with_the_setting_and_only_once() {
    let mut scene = Scene::new(1);
    scene.account("w0").boot.as_mut().unwrap().reboot_required = Some("new kernel".into());
    assert_eq!(scene.in_turn(), NOBODY);
    scene.updates.reboots = Some(Start::Automatic);
    assert_eq!(scene.in_turn(), ["w0"]);
    scene.finish();
    let board = scene.round(1);
    assert!(board.turns.is_empty() && board.jobs.reason.ends_with("asks for a reboot again: new kernel"), "{board:?}");
}

#[test]
fn five_hundred_workers_go_by_their_share_and_zone_with_one_survey_for_each_batch() {
    let mut scene = Scene::new(500);
    scene.nodes.iter_mut().enumerate().for_each(|(at, node)| node.zone = (at % 2).to_string());
    (scene.sequence, scene.updates.workers) = (2, Workers::Share(Percent(20)));
    let names = Vec::from_iter(scene.nodes.iter().map(|node| node.name.clone()));
    scene.ask(Kind::Reboot, &Vec::from_iter(names.iter().map(String::as_str)), NONE);
    let mut batches = Vec::new();
    while scene.round(1).state != State::Done {
        let board = scene.board.clone().unwrap();
        // A ConfigMap holds 1 MiB.
        assert!(board.to_json().unwrap().len() < 512 << 10);
        let zones = BTreeSet::from_iter(board.turns.keys().map(|name| scene.node(name).zone.clone()));
        batches.push((board.turns.len(), String::from_iter(zones)));
        // Otherwise the reboots would fill the room that the last updates leave.
        scene.requests.push(Request::Cancel);
        scene.finish();
    }
    let expected = [(1, "0"), (1, "0"), (100, "0"), (100, "0"), (49, "0"), (100, "1"), (100, "1"), (50, "1")];
    assert_eq!(batches, expected.map(|(count, zone)| (count, zone.to_owned())));
    assert_eq!(scene.surveys, batches.len());
}

#[test]
fn the_board_and_the_notes_of_the_first_release_open() {
    let stored = |name: &str| {
        std::fs::read(format!("{}/tests/formats/first-release/rollout/{name}.json", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let rolling = Board::from_json(&stored("rolling"), "it").unwrap();
    assert!(!rolling.turns.is_empty() && rolling.turns.values().all(|turn| turn.order.kind == Kind::Update));
    let failure = Board::from_json(&stored("halted"), "it").unwrap().failure.unwrap();
    assert_eq!((failure.kind, failure.step), (Kind::Update, Step::Change));
    assert_eq!(Order::from_json(&stored("order"), "it").unwrap().kind, Kind::Update);
    assert_eq!(Account::from_json(&stored("account"), "it").unwrap().boot, None);
}
