//! Nodes come, go, restart and are replaced.

use super::*;
use crate::{Problem, State};

const ETCD: &str = "etcd-a.internal.sim";

#[test]
fn a_leaving_node_is_dropped_at_once_and_may_return_without_its_state() {
    for_seeds(3, |sim| {
        sim.form(20);
        sim.change(0, Node::leave);
        sim.run(Duration::from_millis(250));
        sim.hosts[0].node = None;
        assert!(sim.agrees());
        assert_eq!(sim.node(9).view().members[0].state, State::Left);
        assert_eq!(sim.resolves(9, API), [address(1).ip(), address(2).ip()]);
        sim.start(0);
        sim.converge(seconds(3));
    });
}

#[test]
fn a_quick_restart_goes_unnoticed_with_or_without_state_or_seeds() {
    for_seeds(3, |sim| {
        sim.form(10);
        sim.hosts[5].config.seeds.clear();
        for (index, keeps_state) in [(5, true), (6, false)] {
            sim.kill(index);
            if !keeps_state {
                sim.hosts[index].disk = Memory::default();
            }
            sim.run(seconds(2));
            sim.start(index);
            sim.run(seconds(10));
        }
        assert!(sim.agrees());
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
fn a_rollout_that_restarts_every_worker_costs_the_seeds_no_more_than_their_share() {
    for_seeds(1, |sim| {
        sim.form(60);
        sim.network.turn_bytes.clear();
        for index in MASTERS..60 {
            sim.kill(index);
            sim.start(index);
            sim.converge(seconds(5));
        }
        let sent = |hosts: Range<usize>| hosts.filter_map(|host| sim.network.turn_bytes.get(&host)).sum::<usize>();
        let (by_seeds, by_all) = (sent(0..MASTERS), sent(0..60));
        assert!(by_seeds * 6 < by_all, "three of 60 nodes sent {by_seeds} of {by_all} bytes");
    });
}

#[test]
fn a_whole_cluster_returns_from_a_power_cut_without_seeds() {
    for_seeds(3, |sim| {
        sim.form(10);
        (0..10).for_each(|index| sim.kill(index));
        for index in (0..10).rev() {
            sim.hosts[index].config.seeds.clear();
            sim.start(index);
            assert_eq!(sim.resolves(index, API).len(), MASTERS);
            sim.run(seconds(5));
        }
        sim.converge(seconds(20));
    });
}

#[test]
fn a_replaced_masters_old_address_never_comes_back_with_an_absent_peer() {
    // The absent peer was off, paused or cut off; the others still hold the tombstone, or have forgotten it.
    for (absence, tombstones) in [(0, 3600), (0, 10), (1, 3600), (1, 10), (2, 3600), (2, 10)] {
        for_seeds(2, |sim| {
            sim.retention.tombstones = seconds(tombstones);
            sim.form(8);
            // Only the peer that goes away hears the old master's last versions.
            sim.network.split(|index| index == 0 || index == 7);
            for claim in 0..20 {
                let record = Record { claim: Some(claim), ..Record::new(ETCD, address(0).ip()) };
                sim.change(0, |node| node.publish(vec![record]).unwrap());
            }
            sim.change(7, |node| node.sync_soon(address(0)));
            sim.run_until(seconds(2), |sim| !sim.resolves(7, ETCD).is_empty());
            sim.kill(0);
            sim.network.split(|index| index == 7);
            match absence {
                0 => sim.kill(7),
                1 => sim.pause(7, seconds(90)),
                _ => {}
            }
            sim.run(seconds(60));
            let config = sim.config("master-0");
            let new = sim.add_with(config);
            sim.run(seconds(25));
            sim.network.heal();
            if absence == 0 {
                sim.start(7);
            }
            sim.run_checking(seconds(25), |sim| {
                for index in 1..7 {
                    assert_eq!(sim.resolves(index, "master-0"), [address(new).ip()]);
                    assert!(!sim.resolves(index, API).contains(&address(0).ip()));
                }
            });
            assert!(sim.agrees());
            assert_eq!(sim.resolves(7, "master-0"), [address(new).ip()]);
        });
    }
}

#[test]
fn the_highest_claim_wins_a_name() {
    for_seeds(1, |sim| {
        sim.form(5);
        for (index, claim, winner) in [(0, None, 0), (1, Some(7), 1), (2, Some(6), 1), (0, Some(8), 0)] {
            let record = Record { claim, ..Record::new(ETCD, address(index).ip()) };
            sim.change(index, |node| node.publish(vec![record]).unwrap());
            sim.converge(seconds(1));
            assert_eq!(sim.resolves(4, ETCD), [address(winner).ip()]);
        }
    });
}

#[test]
fn of_two_running_nodes_with_one_name_the_later_certificate_wins_and_the_other_says_so() {
    for_seeds(3, |sim| {
        sim.form(6);
        let config = sim.config("worker-4");
        let new = sim.add_with(config);
        sim.run(seconds(60));
        sim.run_checking(seconds(100), |sim| assert_eq!(sim.resolves(0, "worker-4"), [address(new).ip()]));
        assert_eq!(sim.node(4).stats().problems, [Problem::NameInUse { name: "worker-4".into(), by: address(new) }]);
        sim.kill(new);
        sim.converge(seconds(40));
    });
}

#[test]
fn a_sync_costs_what_the_difference_does_and_agreement_costs_nothing() {
    let cost_of_one_missed_card = |nodes| {
        let mut sim = Sim::new(0);
        sim.form(nodes);
        sim.run(seconds(2));
        sim.network.sync_bytes = 0;
        sim.run(seconds(5));
        assert_eq!(sim.network.sync_bytes, 0);
        sim.node(0).publish(Vec::new()).unwrap();
        let card = sim.node(0).own.stamp().and_then(|own| sim.node(0).table.get(own.node)).unwrap().card.clone();
        (2..nodes).for_each(|index| drop(sim.node(index).learn(&card.signed)));
        sim.node(0).rumors = Default::default();
        sim.converge(seconds(5));
        sim.run(seconds(1));
        sim.network.sync_bytes
    };
    let (small, large) = (cost_of_one_missed_card(20), cost_of_one_missed_card(200));
    assert!(small > 0 && large < 3 * small && large < 6000, "{small} and {large} bytes");
}

/// Replaces `batch` workers at each `pace`, and returns with all in agreement.
fn turn_over(sim: &mut Sim, batch: usize, pace: Duration, rounds: usize) {
    let size = sim.running().len();
    for _ in 0..rounds {
        for (count, index) in sim.running().into_iter().skip(MASTERS).take(batch).enumerate() {
            if count % 2 == 0 {
                sim.change(index, Node::leave);
                sim.run(Duration::from_millis(10));
            }
            sim.hosts[index].node = None;
        }
        sim.add(batch);
        sim.run(pace);
        assert!(sim.nodes().all(|node| node.table.iter().count() < 3 * size + 256 + 4 * batch));
    }
    sim.converge(seconds(30));
}

fn churn_leaves_no_trace(sim: &mut Sim, size: usize, batch: usize, pace: Duration, rounds: usize) {
    sim.retention = Retention { tombstones: seconds(40), addresses: seconds(20) };
    sim.form(size - batch);
    sim.add(batch);
    sim.converge(seconds(10));
    let (began, bytes) = (sim.now, sim.network.bytes);
    turn_over(sim, batch, pace, rounds);
    let rate = (sim.network.bytes - bytes) / size / (sim.now - began).as_secs() as usize;
    assert!(rate < 150_000, "{rate} B/s a node");
    sim.run(seconds(70));
    (sim.network.undeliverable, sim.network.bytes) = (0, 0);
    sim.run(seconds(10));
    assert_eq!(sim.network.undeliverable, 0, "the long gone are still dialled");
    assert!(sim.nodes().all(|node| node.table.iter().count() == size));
    assert!(sim.network.bytes / size / 10 < 500);
}

#[test]
fn after_a_turnover_the_gone_are_forgotten_and_no_longer_dialled() {
    for_seeds(1, |sim| churn_leaves_no_trace(sim, 50, 10, seconds(2), 10));
}

#[test]
fn three_hundred_nodes_take_sixty_at_once() {
    for_seeds(1, |sim| {
        sim.form(240);
        sim.add(60);
        sim.converge(seconds(10));
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
#[ignore = "long suite"]
fn three_hundred_nodes_stay_bounded_through_a_turnover_of_thousands() {
    for_seeds(1, |sim| churn_leaves_no_trace(sim, 300, 60, seconds(10), 35));
}
