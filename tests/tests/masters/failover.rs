//! Clients on a worker keep writing while a master goes silent. It is etcd's leader, which is the worst case.

use std::thread::sleep;
use std::time::{Duration, Instant};

use keelson_tests::{Host, PATIENCE, eventually, seconds};

use crate::fleet::{Fleet, hosts_file, shared};
use crate::traffic::Traffic;

#[test]
#[ignore = "long suite"]
fn clients_write_on_while_a_master_loses_power() {
    let was_in_time = outage(&shared(), "cut", |victim| _ = victim.cut_power(), |victim| _ = victim.boot());
    assert!(was_in_time);
}

#[test]
#[ignore = "long suite"]
fn clients_write_on_while_a_master_is_partitioned() {
    // All at once, and without closing any connection.
    let isolate = "nft 'add table inet silence; add chain inet silence in { type filter hook input priority -500; }; \
                   add chain inet silence out { type filter hook output priority -500; }; \
                   add rule inet silence in iif != lo drop; add rule inet silence out oif != lo drop'";
    let rejoin = "nft delete table inet silence";
    let was_in_time =
        outage(&shared(), "apart", |victim| _ = victim.sh(isolate).ok(), |victim| _ = victim.sh(rejoin).ok());
    assert!(was_in_time);
}

/// Returns whether clients were served within 5 s, and the address was withdrawn within 10 s.
fn outage(fleet: &Fleet, name: &str, begin: impl Fn(&Host), end: impl Fn(&Host)) -> bool {
    let members = Fleet::etcd_members(&fleet.masters[0].host);
    let leader = &members.iter().find(|member| member["role"] == "leader").unwrap()["address"];
    let victim = fleet.hosts().find(|host| *leader == host.address.to_string()).unwrap();
    let others: Vec<_> = fleet.hosts().filter(|host| host.name != victim.name).collect();
    let (survivor, worker, address) = (others[0], &fleet.workers[0].host, victim.address.to_string());
    let ready = |host: &Host, field: &str| {
        let path = format!("{{.status.conditions[?(@.type==\"Ready\")].{field}}}");
        eventually("the Node", PATIENCE, || {
            survivor.kubectl(&format!("get node {} -o 'jsonpath={path}'", host.name)).result()
        })
    };
    let transitions = || others.iter().map(|host| ready(host, "lastTransitionTime")).collect::<Vec<_>>();
    let before = transitions();

    let writers = Traffic::writers(name, 8, worker, survivor);
    let connections = format!("ss -Htn state established dst {address}:6443 | wc -l");
    assert!(worker.sh(&connections).ok().trim().parse::<u32>().unwrap() > 0);

    begin(victim);
    let start = Instant::now();
    let (withdrawn, moved) = std::thread::scope(|scope| {
        let moved = scope.spawn(|| {
            worker
                .sh(&format!("for _ in $(seq 600); do [[ $({connections}) == 0 ]] && exit; sleep 0.1; done; false"))
                .ok();
            start.elapsed()
        });
        let is_listed = |host: &&Host| hosts_file(host).split_whitespace().any(|word| word == address);
        while others.iter().any(is_listed) && start.elapsed() < seconds(60) {
            sleep(Duration::from_millis(50));
        }
        (start.elapsed(), moved.join().unwrap())
    });
    sleep(seconds(10));
    let gap = writers.stop();

    eventually("the master to be NotReady", PATIENCE, || {
        (ready(victim, "status") == "Unknown").then_some(()).ok_or("it is Ready")
    });
    assert_eq!(transitions(), before, "another Node's readiness changed");
    end(victim);
    fleet.wait_until_whole();
    // TCP has backed off on the links between etcd's followers, and until it tries again they could elect no leader.
    let stalled = "ss -Htni state established '( sport = :2380 or dport = :2380 )' | grep -c backoff: || true";
    for master in &fleet.masters {
        eventually("etcd's links to recover", PATIENCE, || {
            let count = master.host.sh(stalled).ok();
            if count == "0\n" { Ok(()) } else { Err(count) }
        });
    }

    let writes = writers.assert_no_write_is_lost(victim);
    eprintln!(
        "{name}: {writes} writes, none lost; longest wait {gap:.1} s; connections closed in {moved:.1?}; address gone in {withdrawn:.1?}"
    );
    gap <= 5.0 && withdrawn <= seconds(10)
}
