//! Loss, pauses, clocks and partitions.

use super::network::Transport;
use super::*;
use crate::{Problem, State};

fn masters() -> Vec<IpAddr> {
    (0..MASTERS).map(|index| address(index).ip()).collect()
}

#[test]
fn one_seed_gives_one_history() {
    let history = |seed| {
        let mut sim = Sim::new(seed);
        sim.network.loss = 0.1;
        sim.form(10);
        sim.kill(4);
        (sim.converge(seconds(20)), sim.network.bytes)
    };
    assert_eq!(history(7), history(7));
    assert_ne!(history(7), history(8));
}

#[test]
fn a_killed_node_is_dropped_by_all_within_seconds() {
    for_seeds(5, |sim| {
        sim.form(20);
        sim.kill(7);
        sim.converge(seconds(6));
        assert_eq!(sim.deaths(), 19);
        assert!(sim.resolves(3, "worker-7").is_empty());
    });
}

#[test]
fn loss_duplication_and_reordering_kill_nobody() {
    for_seeds(1, |sim| {
        (sim.network.loss, sim.network.duplication, sim.network.delay) = (0.15, 0.05, Duration::from_millis(60));
        sim.form(20);
        sim.run(seconds(300));
        assert_eq!(sim.deaths(), 0);
        assert!(sim.nodes().any(|node| node.stats.refutations > 0 && node.stats.dropped.replayed > 0));
    });
}

#[test]
fn pauses_of_two_seconds_kill_nobody_even_under_loss() {
    for_seeds(2, |sim| {
        sim.form(20);
        sim.network.loss = 0.05;
        for index in 0..20 {
            sim.pause(index, seconds(2));
            sim.run(Duration::from_millis(3100));
        }
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
fn a_node_that_stood_still_for_long_returns_and_blames_nobody() {
    for_seeds(3, |sim| {
        sim.form(10);
        for pause in [10, 100] {
            sim.pause(5, seconds(pause));
            sim.run(seconds(pause));
            sim.converge(seconds(10));
        }
        sim.run(seconds(20));
        assert_eq!((sim.node(5).stats.deaths, sim.deaths()), (0, 2 * 9));
    });
}

#[test]
fn a_clock_that_jumps_either_way_costs_no_name() {
    for_seeds(3, |sim| {
        sim.form(10);
        for index in 0..10 {
            let (offset, jump) = (&mut sim.hosts[index].clock_offset, seconds(10u64.pow(index as u32 / 2 + 1)));
            *offset = if index % 2 == 0 { *offset + jump } else { *offset - jump };
            sim.run_checking(seconds(3), |sim| assert_eq!(sim.node(index).view().names.len(), 11));
        }
        sim.converge(seconds(5));
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
fn a_deaf_or_mute_node_takes_no_other_name_away() {
    for_seeds(3, |sim| {
        sim.form(12);
        for is_deaf in [true, false] {
            sim.network.blocks = Box::new(move |from, to, _| if is_deaf { to == 5 } else { from == 5 });
            sim.run(seconds(30));
            assert!(sim.resolves(0, "worker-5").is_empty());
            sim.network.heal();
            sim.converge(seconds(15));
        }
        for index in (0..12).filter(|index| *index != 5) {
            assert_eq!(sim.node(index).stats.deaths, 2);
        }
    });
}

#[test]
fn one_broken_path_kills_nobody() {
    for_seeds(3, |sim| {
        sim.form(8);
        sim.network.blocks = Box::new(|from, to, _| (from, to) == (4, 5));
        sim.run(seconds(30));
        sim.pause(4, seconds(1));
        sim.run(seconds(30));
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
fn a_partition_heals_without_either_side_losing_its_own() {
    for_seeds(3, |sim| {
        sim.form(40);
        sim.network.split(|index| index % 2 == 0);
        sim.run(seconds(30));
        assert_eq!(sim.deaths(), 40 * 20);
        sim.network.heal();
        sim.converge(seconds(20));
        sim.run(seconds(10));
        assert_eq!(sim.deaths(), 40 * 20);
    });
}

#[test]
fn sides_that_have_forgotten_each_other_merge_even_without_seeds() {
    for_seeds(3, |sim| {
        sim.retention.tombstones = seconds(20);
        sim.form(13);
        for index in 0..MASTERS {
            sim.change(index, Node::leave);
            sim.run(seconds(1));
            sim.kill(index);
        }
        sim.network.split(|index| index < 8);
        sim.run(seconds(60));
        assert!(sim.nodes().all(|node| node.table.iter().count() == 5));
        sim.network.heal();
        sim.converge(seconds(20));
    });
}

#[test]
fn a_node_cut_off_alone_keeps_every_api_address_and_comes_back() {
    for_seeds(3, |sim| {
        sim.retention = Retention { tombstones: seconds(20), addresses: seconds(20) };
        sim.form(10);
        sim.network.split(|index| index == 9);
        sim.run_checking(seconds(20), |sim| assert!(!sim.resolves(9, API).is_empty()));
        sim.run(seconds(60));
        assert_eq!(sim.node(9).view().members.len(), 1);
        assert_eq!(sim.resolves(9, API), masters());
        sim.kill(9);
        sim.hosts[9].config.seeds.clear();
        sim.start(9);
        assert_eq!(sim.resolves(9, API), masters());
        sim.network.heal();
        sim.converge(seconds(10));
    });
}

#[test]
fn a_record_set_larger_than_a_datagram_crosses_a_narrow_path() {
    for_seeds(3, |sim| {
        (sim.network.mtu, sim.network.loss) = (1280, 0.02);
        sim.form(20);
        let records = (0..500).map(|index| Record::new(format!("n{index}.internal.sim"), address(index).ip()));
        sim.change(0, |node| node.publish(records.collect()).unwrap());
        sim.converge(seconds(5));
        assert_eq!(sim.resolves(19, "n499.internal.sim"), [address(499).ip()]);
        sim.pause(0, seconds(1));
        sim.run(seconds(10));
        assert_eq!(sim.deaths(), 0);
    });
}

#[test]
fn a_blocked_port_is_named_with_its_protocol() {
    for (blocked, text) in [(Transport::Udp, "UDP port 7470"), (Transport::Tcp, "TCP port 7470")] {
        for_seeds(1, |sim| {
            sim.form(4);
            assert!(sim.nodes().all(|node| node.stats().problems.is_empty()));
            sim.network.blocks = Box::new(move |from, to, transport| transport == blocked && (from == 4 || to == 4));
            sim.add(1);
            sim.run(seconds(20));
            let problems: Vec<String> = sim.node(4).stats().problems.iter().map(Problem::to_string).collect();
            assert!(problems[0].starts_with(&format!("no peer answers on {text}")), "{problems:?}");
            sim.network.heal();
            sim.converge(seconds(15));
            sim.run(seconds(5));
            assert!(sim.nodes().all(|node| node.stats().problems.is_empty()));
        });
    }
}

#[test]
fn blocked_tcp_is_no_longer_named_once_it_is_open_though_the_nodes_agree_already() {
    for_seeds(4, |sim| {
        sim.form(4);
        sim.network.blocks = Box::new(|_, _, transport| transport == Transport::Tcp);
        for _ in 0..3 {
            sim.change(3, |node| node.sync_soon(address(0)));
            sim.run(seconds(15));
        }
        assert_eq!(sim.node(3).stats().problems, [Problem::NoTcpAnswer { port: 7470 }]);
        sim.network.heal();
        sim.run(seconds(20));
        assert!(sim.nodes().all(|node| node.stats().problems.is_empty()));
    });
}

#[test]
fn in_a_large_cluster_a_late_member_is_not_suspected_and_a_publisher_is_dropped_no_later() {
    for_seeds(1, |sim| {
        sim.form(310);
        let changes = sim.node(0).changes();
        (100..120).for_each(|index| sim.pause(index, seconds(3)));
        sim.run(seconds(10));
        assert_eq!(sim.node(0).changes(), changes);

        let dropped = |sim: &mut Sim, index| {
            sim.kill(index);
            sim.converge(seconds(30))
        };
        let (publisher, other) = (dropped(sim, 0), dropped(sim, 299));
        assert!(publisher < seconds(6) && seconds(6) < other && other < seconds(12), "{publisher:?}, {other:?}");
    });
}

#[test]
fn after_any_mix_of_faults_all_agree_again() {
    for_seeds(8, |sim| {
        const NODES: usize = 15;
        sim.retention.tombstones = seconds(sim.rng.random_range(10..200));
        sim.form(NODES);
        for _ in 0..40 {
            let (index, mask) = (sim.rng.random_range(0..NODES), sim.rng.random::<u16>());
            let is_in = move |index: usize| mask >> index & 1 == 1;
            let time = Duration::from_millis(1 << sim.rng.random_range(6..17));
            match sim.rng.random_range(0..11) {
                _ if sim.hosts[index].node.is_none() => sim.start(index),
                0 => sim.network.split(is_in),
                1 => sim.network.blocks = Box::new(move |from, to, _| is_in(from) && !is_in(to)),
                2 => sim.network.heal(),
                3 => (sim.network.loss, sim.network.duplication) = (sim.rng.random_range(0.0..0.4), 0.1),
                4 => sim.network.delay = time / 100,
                5 => sim.pause(index, time),
                6 => sim.hosts[index].clock_offset += time * 10,
                7 => sim.hosts[index].clock_offset -= time * 10,
                8 => sim.kill(index),
                9 => {
                    sim.change(index, Node::leave);
                    sim.run(Duration::from_millis(250));
                    sim.kill(index);
                }
                _ => {
                    sim.kill(index);
                    sim.hosts[index].disk = Memory::default();
                    sim.start(index);
                }
            }
            let wait = sim.rng.random_range(0..4000);
            sim.run(Duration::from_millis(wait));
        }
        sim.network.heal();
        (sim.network.loss, sim.network.delay) = (0.0, Duration::from_millis(2));
        if sim.hosts[0].node.is_none() {
            sim.start(0);
        }
        sim.run(seconds(66));
        sim.converge(seconds(60));
        sim.run(seconds(10));
        for index in sim.running() {
            let present = sim.node(index).view().members.into_iter().filter(|member| !member.state.is_gone());
            assert_eq!(present.map(|member| member.state).collect::<Vec<_>>(), vec![State::Alive; sim.running().len()]);
        }
    });
}
