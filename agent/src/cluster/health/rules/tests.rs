use std::net::IpAddr;

use proptest::prelude::*;

use super::*;
use crate::base::Digest;
use crate::cluster::health::census::census;
use crate::cluster::health::view::Count;
use crate::cluster::health::{Member, NodeState};
use crate::cluster::rollout::State as RolloutState;
use crate::model::spec::AssetName;
use crate::node::{self, State, Status};
use crate::platform::openstack::{Address, Server};

fn spec() -> Cluster {
    let pin = |name: AssetName| {
        format!("  {0}: {{urls: [https://a.example/{0}], sha256: {1}}}\n", name.as_str(), Digest::of(name.as_str()))
    };
    let text = format!(
        "{}assets:\n{}",
        include_str!("../../../../tests/specs/minimal.yaml"),
        AssetName::ALL.map(pin).concat()
    );
    crate::model::spec::parse(&text, ".".as_ref()).unwrap()
}

fn address(last: u8) -> IpAddr {
    [10, 0, 0, last].into()
}

fn server(name: &str, last: u8) -> Server {
    let addresses = vec![Address { network: "net".into(), ip: address(last), floating: false }];
    Server { id: format!("id-{last}"), name: name.into(), status: "ACTIVE".into(), addresses, ..Server::default() }
}

fn listed(name: &str, last: u8) -> ListedNode {
    let (server, address) = (Some(format!("id-{last}")), Some(address(last)));
    ListedNode { name: name.into(), is_master: last == 1, server, address, ..ListedNode::default() }
}

/// A master and a worker with which all is well.
fn well(spec: &Cluster) -> Facts<'_> {
    let machine = |(name, last): (&str, u8)| {
        let member = Member { name: spec.etcd.members[0].clone(), state: "healthy".into(), ..Member::default() };
        let status = Status { state: State::Ready, ..Status::default() };
        Machine {
            node: Some(listed(name, last)),
            server: Some(server(name, last)),
            is_in_gossip: true,
            report: Ok(Report {
                node: name.into(),
                status,
                member: (last == 1).then_some(member),
                ..Report::default()
            }),
            ..Machine::new(name, last == 1, Some(address(last)))
        }
    };
    let (failure, left_out, nodes, settled, record, unread, reason, jobs, window) = Default::default();
    let (revision, state) = (Digest([0; 32]), RolloutState::Done);
    let rollout = Some(View {
        revision,
        sequence: 1,
        state,
        reason,
        failure,
        left_out,
        nodes,
        settled,
        record,
        unread,
        rollout: state,
        jobs,
        window,
    });
    let dns =
        Workload { addon: "coredns".into(), name: "coredns".into(), count: Count { ready: 2, wanted: 2 }, cause: None };
    Facts {
        spec,
        own: "master",
        machines: [("master", 1), ("worker", 2)].map(machine).into(),
        kubernetes: Ok(Kubernetes {
            nodes: Vec::new(),
            rollout,
            workloads: vec![dns],
            own_addons: OwnAddons::default(),
        }),
        nova: Some(Ok(())),
        has_gossip: true,
    }
}

fn report(machine: &mut Machine) -> &mut Report {
    machine.report.as_mut().unwrap()
}

type Harm = fn(&mut Machine);

/// Each with the state that it leads to, and words of its cause.
const HARMS: [(Harm, NodeState, &str); 10] = [
    (|it| report(it).returning = Some("kubelet crashes".into()), NodeState::Degraded, "goes back: kubelet crashes"),
    (|it| it.is_in_gossip = false, NodeState::Degraded, "gossip does not pass"),
    (|it| it.is_tunnel_cut = true, NodeState::Degraded, "VXLAN"),
    (|it| it.node = None, NodeState::Degraded, "no Node"),
    (|it| it.node.as_mut().unwrap().unready = Some("no network".into()), NodeState::Degraded, "no network"),
    (
        |it| report(it).disks.push(node::Problem::new("disk", &Error::permanent("/ is full"))),
        NodeState::Degraded,
        "is full",
    ),
    (
        |it| {
            report(it).status =
                Status { state: State::Failed, reason: "kubelet keeps crashing".into(), ..Status::default() }
        },
        NodeState::Failed,
        "crashing",
    ),
    (|it| it.report = Err(Error::transient("silence")), NodeState::Unreachable, "it gossips, but"),
    (
        |it| (it.report, it.server.as_mut().unwrap().status) = (Err(Error::transient("silence")), "SHUTOFF".into()),
        NodeState::Off,
        "shut off",
    ),
    (
        |it| {
            (it.report, it.node, it.is_in_gossip) = (Err(Error::transient("silence")), None, false);
            it.console = Some(Ok("failed: the token is \x1b[2Jrefused; fix: boot it anew".into()));
        },
        NodeState::NotJoined,
        "the token is  [2Jrefused",
    ),
];

#[test]
fn each_harm_names_its_node_and_its_cause() {
    let spec = spec();
    assert!(judge(&well(&spec)).is_at_rest());
    for (harm, state, words) in HARMS {
        let mut facts = well(&spec);
        harm(&mut facts.machines[1]);
        let health = judge(&facts);
        let [problem] = health.problems.as_slice() else { panic!("{words}: {:?}", health.problems) };
        assert!(
            !health.healthy && problem.node.as_deref() == Some("worker") && problem.cause.contains(words),
            "{problem}"
        );
        assert_eq!(
            (health.nodes[0].state, health.nodes[1].state, &health.nodes[1].reason),
            (NodeState::Ready, state, &problem.cause)
        );
    }
}

#[test]
fn the_limits_that_a_growing_cluster_meets_are_named() {
    let spec = spec();
    for (others, is_full) in [(255, false), (256, true)] {
        let mut facts = well(&spec);
        let with_range = ListedNode { pod_range: "10.244.0.0/24".parse().ok(), ..listed("master", 1) };
        facts.kubernetes.as_mut().unwrap().nodes = vec![with_range.clone(); others];
        facts.machines[0].node = Some(with_range);
        facts.machines[1].node.as_mut().unwrap().unready = Some("no network".into());
        let health = judge(&facts);
        assert_eq!(health.nodes[0].state, NodeState::Ready);
        assert_eq!(health.nodes[1].reason.contains("256 Nodes have all of network.pods"), is_full);
    }
    assert_eq!([900, 1000].map(|machines| lack_of_neighbours(machines, "", 1024).is_some()), [false, true]);
}

#[test]
fn a_lone_masters_turn_is_no_fault_and_the_same_outage_without_one_is() {
    let spec = spec();
    for is_updating in [true, false] {
        let mut facts = well(&spec);
        facts.kubernetes = Err(Error::transient("refused"));
        let master = report(&mut facts.machines[0]);
        (master.is_updating, master.member.as_mut().unwrap().state) = (is_updating, "unreachable".into());
        let health = judge(&facts);
        assert_eq!((health.healthy, health.is_at_rest()), (is_updating, false));
        assert_eq!(health.problems.iter().any(|problem| problem.cause == "etcd has no quorum"), !is_updating);
    }
}

#[test]
fn a_transient_trouble_after_a_turn_is_a_warning_until_it_has_had_time_to_pass() {
    let spec = spec();
    for (seconds, is_healthy) in [(5, true), (DUTIES_SETTLING, false)] {
        let mut facts = well(&spec);
        report(&mut facts.machines[0]).seconds_since_turn = Some(seconds);
        report(&mut facts.machines[1])
            .problems
            .push(node::Problem::new("the API", &Error::transient("no master answers")));
        let health = judge(&facts);
        assert_eq!((health.healthy, health.warnings.len()), (is_healthy, usize::from(is_healthy)));
        assert!(!health.is_at_rest());
    }
}

#[test]
fn a_workers_turn_excuses_no_outage_of_dns() {
    let spec = spec();
    let mut facts = well(&spec);
    report(&mut facts.machines[1]).is_updating = true;
    facts.kubernetes.as_mut().unwrap().workloads[0].count.ready = 0;
    let health = judge(&facts);
    assert!(!health.healthy && health.problems[0].cause.starts_with("cluster DNS has 0 of 2"), "{health:?}");
}

#[test]
fn advice_is_worded_for_the_operators_machine() {
    assert_eq!(
        for_operator("see `journalctl -u kubelet`, run `keelson repair`, and see `keelson status` on the masters", "w"),
        "see `keelson logs w kubelet`, run `keelson repair --node w`, and see `keelson status --node NAME` on the masters"
    );
}

proptest! {
    #[test]
    fn every_server_and_every_node_is_counted_once(kinds in prop::collection::vec(any::<[bool; 3]>(), 0..8)) {
        let having = |source: usize| (2..).zip(&kinds).filter(move |(_, kind)| kind[source]).map(|(last, _)| (format!("n{last}"), last));
        let nodes = Vec::from_iter(having(0).map(|(name, last)| listed(&name, last)));
        let servers = Vec::from_iter(having(1).map(|(name, last)| server(&format!("{}.example.org", name.to_uppercase()), last)));
        let member = |(name, last)| node::Member { name, address: address(last), role: "worker".into(), state: "alive".into() };
        let machines = census(&spec(), None, &Vec::from_iter(having(2).map(member)), Some(&nodes), &servers);

        let found = machines.iter().map(|it| (it.name.clone(), [it.node.is_some(), it.server.is_some(), it.is_in_gossip]));
        let wanted = (2..).zip(&kinds).filter(|(_, kind)| kind.contains(&true)).map(|(last, kind)| (format!("n{last}"), *kind));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted));
    }
}

#[test]
fn a_version_that_has_ended_is_a_warning_from_the_day_after() {
    let mut spec = spec();
    spec.kubernetes.version = "1.34.3".into();
    for (now, warnings) in [("2026-10-27T12:00:00Z", 0), ("2026-10-28T12:00:00Z", 1)] {
        let mut health = judge(&well(&spec));
        health.warn_of_ends(&spec, crate::base::seconds_of(now).unwrap());
        assert_eq!((health.healthy, health.settling, health.warnings.len()), (true, false, warnings));
        assert!(health.warnings.iter().all(|warning| warning.cause.contains("Kubernetes 1.34 (ended by 2026-10-27)")));
    }
}

#[test]
fn an_own_addon_is_waited_for_while_a_pod_is_missing_and_is_a_problem_with_none() {
    let mut spec = spec();
    let addon = serde_json::json!({"name": "shop", "urls": ["https://a.example/shop"], "sha256": Digest::of("shop")});
    spec.addons.push(serde_json::from_value(addon).unwrap());
    let with = |are_down: &[bool]| {
        let mut facts = well(&spec);
        let shortfall =
            |is_down: &bool| super::super::workloads::Shortfall { cause: "it lacks pods".into(), is_down: *is_down };
        let workloads = &mut facts.kubernetes.as_mut().unwrap().own_addons.workloads;
        workloads.insert("shop".into(), are_down.iter().map(shortfall).collect());
        let health = judge(&facts);
        (health.addons[1].state.clone(), health.healthy, health.is_at_rest())
    };
    assert_eq!(with(&[]), ("ready".into(), true, true));
    assert_eq!(with(&[false]), ("unready".into(), true, false));
    assert_eq!(with(&[true]), ("unready".into(), false, false));
}
