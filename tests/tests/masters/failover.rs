//! Clients on a worker keep writing while a master goes silent. It is etcd's leader, which is the worst case.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use keelson_tests::{Host, PATIENCE, eventually, seconds};

use crate::fleet::{Fleet, hosts_file, shared};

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

    worker.write("/run/writer.pem", &survivor.sh("cat /etc/kubernetes/pki/admin-client.{crt,key}").ok());
    worker.write("/run/writer.py", include_str!("writer.py"));
    worker.sh(&format!("rm -f /run/writer.stop; systemd-run -u {name} -p StandardOutput=file:/run/{name} python3 /run/writer.py {name}")).ok();
    let longest_gap = || {
        let mut last = BTreeMap::new();
        let gaps =
            acknowledged(worker, name).into_iter().filter_map(|(client, at, _)| Some(at - last.insert(client, at)?));
        (gaps.fold(0.0, f64::max), last)
    };
    eventually("every client to write", PATIENCE, || (longest_gap().1.len() == 8).then_some(()).ok_or("not all do"));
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
    let stopped = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    worker.sh(&format!("touch /run/writer.stop; while systemctl -q is-active {name}; do sleep 0.2; done")).ok();
    let (gap, last) = longest_gap();
    let gap = last.values().map(|at| stopped - at).fold(gap, f64::max);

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

    let stored = victim.kubectl("get configmaps -o 'jsonpath={.items[*].metadata.name}'").ok();
    let (stored, writes) = (stored.split(' ').collect::<BTreeSet<_>>(), acknowledged(worker, name));
    assert!(writes.iter().all(|(.., object)| stored.contains(object.as_str())), "an acknowledged write is lost");
    eprintln!(
        "{name}: {} writes, none lost; longest wait {gap:.1} s; connections closed in {moved:.1?}; address gone in {withdrawn:.1?}",
        writes.len()
    );
    gap <= 5.0 && withdrawn <= seconds(10)
}

/// The client, the time and the object.
fn acknowledged(worker: &Host, name: &str) -> Vec<(String, f64, String)> {
    let parse = |line: &str| {
        let mut words = line.split(' ');
        Some((words.next()?.into(), words.next()?.parse().ok()?, words.next()?.into()))
    };
    worker.sh(&format!("cat /run/{name}")).stdout.lines().filter_map(parse).collect()
}
