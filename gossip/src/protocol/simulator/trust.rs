//! Keys, other clusters, and members that misbehave.

use super::*;
use crate::wire::card::{Body, NodeId, Stamp, Version};
use crate::wire::message::{Message, Rumor, Turn};

/// Has `from` sign an altered card with its own key, and push it at `to` by both roads.
fn forge(sim: &mut Sim, from: usize, to: usize, alter: impl FnOnce(&mut Body)) {
    let Trust::Certified { key, .. } = sim.hosts[from].config.trust.clone() else { unreachable!() };
    let mut body = sim.node(from).own.body.clone();
    body.version.count += 1000;
    alter(&mut body);
    let signed = Card::sign("sim", body, Some(&key)).signed;
    sim.change(from, |node| node.send(address(to), Message::Rumors(vec![Rumor::Card(signed.clone())])));
    let reading = sim.now + sim.hosts[to].clock_offset;
    sim.node(to).take_turn(reading, Turn { cards: vec![signed], ..Turn::default() });
    sim.run(seconds(1));
}

#[test]
fn a_worker_with_the_gossip_key_can_publish_no_name_but_its_own() {
    for_seeds(1, |sim| {
        sim.form(6);
        let (before, master) = (sim.node(3).view(), sim.node(0).own.body.clone());
        let record = |name: &str| vec![Record { claim: Some(u64::MAX), ..Record::new(name, address(5).ip()) }];
        let subject = master.certificate.as_ref().unwrap().subject().clone();
        let self_made = Authority([9; 32]).certify(sim.node(5).own.body.certificate.as_ref().unwrap().key(), subject);
        let forgeries: [&dyn Fn(&mut Body); 8] = [
            &|body| body.records = record(API),
            &|body| body.records = record("etcd-a.internal.sim"),
            &|body| body.records = record("worker-4"),
            &|body| body.name = "worker-4".into(),
            &|body| (body.name, body.left) = ("master-0".into(), true),
            &|body| (body.name, body.certificate) = ("master-0".into(), master.certificate.clone()),
            &|body| (body.name, body.certificate) = ("master-0".into(), Some(self_made.clone())),
            &|body| (body.certificate, body.records) = (None, record(API)),
        ];
        for (forgery, count) in forgeries.into_iter().zip(1..) {
            forge(sim, 5, 3, forgery);
            assert_eq!(sim.node(3).stats.dropped.forbidden, 2 * count);
            assert_eq!(sim.node(3).view(), before);
        }
        // The same roads are open to a card that is in order.
        forge(sim, 5, 3, |body| body.records = record("worker-5"));
        assert_eq!(sim.node(3).stats.dropped.forbidden, 16);
        assert!(sim.node(3).table.get(NodeId::of("worker-5")).unwrap().card.body.version.count > 1000);
    });
}

#[test]
fn not_even_a_master_gets_a_name_through_that_would_break_a_hosts_line() {
    for_seeds(1, |sim| {
        sim.form(4);
        let before = sim.node(3).view();
        for name in ["a\nb.internal.sim", "a b.internal.sim", "a#b.internal.sim"] {
            forge(sim, 0, 3, |body| body.records = vec![Record::new(name, address(0).ip())]);
        }
        assert_eq!((sim.node(3).stats.dropped.forbidden, sim.node(3).view()), (6, before));
    });
}

#[test]
fn a_worker_cannot_talk_a_master_dead_or_use_up_its_versions() {
    for_seeds(2, |sim| {
        sim.form(8);
        sim.run_checking(seconds(10), |sim| {
            let current = sim.node(0).own.stamp().unwrap();
            let last = Stamp { version: Version { count: u64::MAX, run: u64::MAX }, ..current };
            for (to, stamp) in (0..7).flat_map(|to| [(to, current), (to, last)]) {
                sim.change(7, |node| {
                    node.send(address(to), Message::Rumors(vec![Rumor::Suspect(stamp)]));
                    node.send(address(to), Message::Challenge(stamp));
                });
            }
        });
        assert_eq!(sim.deaths(), 0);
        assert!((2..1000).contains(&sim.node(0).own.body.version.count));
    });
}

#[test]
fn two_clusters_stay_apart_when_an_address_passes_between_them_even_under_one_key() {
    for key in [KEY, Key([3; 32])] {
        for_seeds(1, |sim| {
            sim.form(5);
            sim.kill(4);
            for (name, bind) in [("other-a", address(4)), ("other-b", address(6))] {
                let mut config = Config::new("other", name, bind, vec![key.clone()], Trust::SharedKey);
                config.seeds = vec![address(0), address(4)];
                sim.add_with(config);
            }
            sim.run(seconds(20));
            for index in sim.running() {
                let names = sim.node(index).view().names;
                assert!(names.keys().all(|name| name.starts_with("other") == (index >= 5)), "{names:?}");
                assert_eq!(names.len(), if index >= 5 { 2 } else { 5 });
            }
            assert!(sim.node(0).stats.dropped.wrong_key > 0 && sim.node(5).stats.dropped.wrong_key > 0);
        });
    }
}

#[test]
fn the_key_rotates_node_by_node_without_a_lost_packet() {
    for_seeds(1, |sim| {
        sim.form(8);
        let new = Key([3; 32]);
        for ring in [vec![KEY, new.clone()], vec![new.clone(), KEY], vec![new]] {
            for index in 0..8 {
                sim.node(index).set_keys(&ring).unwrap();
                sim.run(seconds(1));
            }
        }
        assert!(sim.nodes().all(|node| node.stats.dropped.total() == 0 && node.stats.refutations == 0));
        let [with_old_key] = sim.add(1).collect::<Vec<_>>()[..] else { unreachable!() };
        sim.run(seconds(5));
        assert_eq!(sim.node(with_old_key).table.live(), 1);
    });
}

#[test]
fn a_flood_from_ever_new_strangers_takes_bounded_memory() {
    for_seeds(1, |sim| {
        sim.form(4);
        let before = scale::heap();
        for run in 0..20_000 {
            sim.change(3, |node| {
                let own = std::mem::replace(&mut node.own.body.version.run, run);
                node.send(address(0), Message::Ping(0));
                node.own.body.version.run = own;
            });
            sim.run(Duration::from_micros(50));
        }
        sim.run(seconds(1));
        assert!(sim.node(0).stats.datagrams_received > 20_000);
        assert!(scale::heap() - before < 64 << 10, "{} bytes", scale::heap() - before);
    });
}
