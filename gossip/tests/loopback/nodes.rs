use std::fs;

use keelson_gossip::{Authority, NodeKey, Problem, Record, State, Subject};
use tokio::net::UdpSocket;

use super::*;

async fn names_spread_and_leave_over(bind: &str) {
    let (key, folder) = (Key::generate(), tempfile::tempdir().unwrap());
    let hosts = folder.path().join("hosts");
    let on_bind = |mut config: Config| {
        config.bind = SocketAddr::new(ip(bind), 0);
        config
    };
    let mut first = on_bind(config("a", &key, &[]));
    first.hosts_file = Some(hosts.clone());
    let a = start(first).await;
    let b = start(on_bind(config("B", &key, &[&a]))).await;
    b.publish(vec![Record::new("db", ip("192.0.2.7")), Record::new("db", ip("2001:db8::7"))]).unwrap();

    let both = format!("# BEGIN keelson\n{bind} a\n{bind} b\n192.0.2.7 db\n2001:db8::7 db\n# END keelson\n");
    until("both in the file", || fs::read_to_string(&hosts).unwrap() == both).await;
    b.leave().await;
    let alone = format!("# BEGIN keelson\n{bind} a\n# END keelson\n");
    until("b gone from the file", || fs::read_to_string(&hosts).unwrap() == alone).await;
    assert_eq!(a.view().members[1].state, State::Left);
}

#[tokio::test]
async fn names_spread_and_leave_over_ipv4() {
    names_spread_and_leave_over("127.0.0.1").await;
}

#[tokio::test]
async fn names_spread_and_leave_over_ipv6() {
    names_spread_and_leave_over("::1").await;
}

#[tokio::test]
async fn roles_come_from_certificates_and_an_observer_follows_unseen() {
    let (key, authority) = (Key::generate(), Authority::generate());
    let certified = |name: &str, role: &str, may_publish: &[&str], seeds: &[&Gossip]| {
        let (node_key, mut config) = (NodeKey::generate(), config(name, &key, seeds));
        let may_publish = may_publish.iter().map(ToString::to_string).collect();
        let subject = Subject { name: name.into(), role: role.into(), may_publish, generation: 1 };
        let certificate = authority.certify(&node_key.public(), subject);
        config.trust = Trust::Certified { authorities: vec![authority.public()], key: node_key, certificate };
        config
    };
    let master = start(certified("m", "control-plane", &["*.internal.test"], &[])).await;
    let worker = start(certified("w", "worker", &[], &[&master])).await;
    let mut observing = config("bastion", &key, &[&worker]);
    observing.trust = Trust::Observer { authorities: vec![authority.public()] };
    let bastion = start(observing).await;

    for address in [ip("192.0.2.1"), ip("192.0.2.2")] {
        let api = vec![Record::new("api.internal.test", address)];
        assert!(worker.publish(api.clone()).unwrap_err().to_string().contains("w may not publish api.internal.test"));
        master.publish(api).unwrap();
        until("all resolve it", || {
            [&worker, &bastion].iter().all(|node| resolves(node, "api.internal.test") == [address])
        })
        .await;
    }
    let roles: Vec<_> = worker.view().members.iter().map(|member| format!("{} {}", member.name, member.role)).collect();
    assert_eq!(roles, ["m control-plane", "w worker"]);
}

#[tokio::test]
async fn a_restart_needs_no_seed_and_restores_the_block_before_any_peer_answers() {
    let (key, folder) = (Key::generate(), tempfile::tempdir().unwrap());
    let hosts = folder.path().join("hosts");
    // An address of its own, so that no other test takes the port while it is free.
    let mut first = config("a", &key, &[]);
    first.bind.set_ip(ip("127.0.74.1"));
    first.records = vec![Record::new("api", ip("192.0.2.1"))];
    let a = start(first.clone()).await;
    let mut second = config("b", &key, &[&a]);
    (second.hosts_file, second.state_dir) = (Some(hosts.clone()), Some(folder.path().join("state")));
    let b = start(second.clone()).await;
    until("b knows the name", || !resolves(&b, "api").is_empty()).await;
    b.stop().await;
    a.stop().await;

    fs::write(&hosts, "127.0.0.1 localhost\n").unwrap();
    second.seeds.clear();
    let b = start(second).await;
    assert!(fs::read_to_string(&hosts).unwrap().contains("\n192.0.2.1 api\n"));
    assert_eq!(b.view().members[0].state, State::Remembered);

    first.bind = a.address();
    let a = start(first).await;
    until("a hears from b", || !resolves(&a, "b").is_empty()).await;
}

#[tokio::test]
async fn damaged_state_does_not_stop_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path().join("gossip.state");
    fs::write(&state, b"keelson-gossip state 1\n\xff\xff").unwrap();
    let mut config = config("a", &Key::generate(), &[]);
    config.state_dir = Some(folder.path().to_owned());
    assert_eq!(start(config).await.stats().problems, []);
    assert_eq!(fs::read(&state).unwrap(), b"keelson-gossip state 1\n\x01\0\0\0");
}

#[tokio::test]
async fn the_block_returns_when_removed_and_is_otherwise_written_only_on_a_change() {
    let folder = tempfile::tempdir().unwrap();
    let hosts = folder.path().join("hosts");
    let mut config = config("a", &Key::generate(), &[]);
    config.hosts_file = Some(hosts.clone());
    let a = start(config).await;

    fs::write(&hosts, "127.0.0.1 localhost\n127.0.1.1 a\n").unwrap();
    let repaired = "127.0.0.1 localhost\n127.0.1.1 a\n# BEGIN keelson\n127.0.0.1 a\n# END keelson\n";
    until("the block is back", || fs::read_to_string(&hosts).unwrap() == repaired).await;
    let conflict = [Problem::DefinedOutside { name: "a".into(), address: ip("127.0.1.1") }];
    until("the other line is reported", || a.stats().problems == conflict).await;

    let modified = hosts.metadata().unwrap().modified().unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(hosts.metadata().unwrap().modified().unwrap(), modified);

    let before = a.stats().hosts_writes;
    for last in 1..=200u8 {
        a.publish(vec![Record::new("burst", [192, 0, 2, last].into())]).unwrap();
        tokio::task::yield_now().await;
    }
    until("the last one is written", || fs::read_to_string(&hosts).unwrap().contains("192.0.2.200 burst")).await;
    assert!(a.stats().hosts_writes - before < 50, "{:?}", a.stats());
}

#[tokio::test]
async fn another_protocol_can_share_the_port() {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let mut config = config("a", &Key::generate(), &[]);
    config.foreign = Some((b"KLSH", sender));
    let a = start(config).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.send_to(b"KLSH hint", a.address()).await.unwrap();
    assert_eq!(receiver.recv().await.unwrap(), (socket.local_addr().unwrap(), b"KLSH hint".to_vec()));
    assert_eq!(a.stats().dropped.total(), 0);
}
