//! Lost volumes, a lost record, a full database, and an edited list of members.

use keelson_tests::{Cloud, CloudOptions, Deployment, Host, PATIENCE, Service, Source, eventually};
use serde_json::json;

use crate::fleet::{Fleet, MEMBERS, QUOTA_MIB, alone, shared};
use crate::replacement::{hold_back, release};

const RECORD: &str = "/keelson-state/test/etcd/founded.json";
const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; export ETCDCTL_CACERT=ca.crt ETCDCTL_CERT=healthcheck-client.crt \
                       ETCDCTL_KEY=healthcheck-client.key ETCDCTL_ENDPOINTS=https://127.0.0.1:2379";

fn record(fleet: &Fleet, method: &str) -> u16 {
    fleet.deployment.cloud.call(Service::Swift, method, RECORD, None).status
}

#[test]
#[ignore = "long suite"]
fn blank_masters_found_nothing_and_data_wins_over_a_missing_record() {
    let fleet = shared();
    let assert_mark = fleet.leave_mark("before-the-blank-masters");
    let [a, b, c] = [0, 1, 2].map(|member| &fleet.masters[fleet.holder_of(member)].host);
    let before = Fleet::etcd_members(c);
    assert_eq!(record(&fleet, "DELETE"), 204);

    // Nothing on these two, or in the store, now tells that there has been a cluster.
    c.cut_power();
    for host in [a, b] {
        host.sh("systemctl stop keelson; systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver etcd
                 mkdir /kept; mv /var/lib/etcd/{member,keelson*} /kept; rm /var/lib/keelson/etcd.json")
            .ok();
    }
    for host in [a, b] {
        host.sh("systemctl start keelson").ok();
    }
    for host in [a, b] {
        host.wait_for_status("that only c is silent", |status| {
            status["reason"].as_str().is_some_and(|reason| reason.ends_with("is new; there is no answer from c"))
        });
    }
    c.boot();
    for host in [a, b] {
        let status = host.wait_for_reason("has no quorum; etcd has been started on c");
        assert!(status["fix"].as_str().unwrap().contains("restore"), "{status}");
        assert_eq!(host.sh("ls -A /var/lib/etcd | grep -vx lost+found || true").ok(), "");
    }

    for host in [a, b] {
        host.sh("systemctl stop keelson; mv /kept/* /var/lib/etcd; rmdir /kept").ok();
    }
    for host in [a, b] {
        host.sh("systemctl start keelson").ok();
    }
    fleet.wait_until_whole();
    assert_mark(&fleet);
    assert!(Fleet::etcd_members(c).iter().zip(&before).all(|(now, then)| now["id"] == then["id"]));
    assert_eq!(record(&fleet, "GET"), 200);
    let logs = [a, b, c].map(|host| host.sh("journalctl -u keelson").ok()).concat();
    assert!(logs.contains("founded.json was missing from the store"), "{logs}");
}

#[test]
#[ignore = "long suite"]
fn a_blank_volume_replaces_a_member_though_its_run_is_killed_after_the_add() {
    let mut fleet = shared();
    let assert_mark = fleet.leave_mark("before-the-blank-volume");
    // The first member, which is the one that could found.
    let place = fleet.holder_of(0);
    let old_id = Fleet::etcd_members(&fleet.masters[place].host)[0]["id"].clone();
    let old = fleet.masters.remove(place);
    fleet.delete(old);
    fleet.deployment.cloud.wait_for_volume(&fleet.volumes[0], "available");
    fleet.deployment.cloud.call(Service::Cinder, "DELETE", &format!("/volumes/{}", fleet.volumes[0]), None).ok();
    fleet.volumes[0] = fleet.blank_volume("a");

    let new = fleet.new_node("masters");
    hold_back(&new.host, "etcd");
    new.host.boot();
    eventually("the learner to be added", PATIENCE, || {
        let first = Fleet::etcd_members(&fleet.masters[0].host).remove(0);
        if first["role"] == "learner" && first["state"] == "unstarted" { Ok(()) } else { Err(first) }
    });
    new.host.sh("systemctl start --no-block kube-apiserver || true; sleep 1; ! pgrep -x kube-apiserver").ok();
    release(new.host.cut_power().boot());

    fleet.masters.push(new);
    fleet.wait_until_whole();
    assert_ne!(Fleet::etcd_members(&fleet.masters[0].host)[0]["id"], old_id);
    assert_mark(&fleet);
    let own_copy = format!(
        "{ETCDCTL}; etcdctl get --consistency s --keys-only /registry/configmaps/default/before-the-blank-volume"
    );
    assert!(fleet.masters[2].host.sh(&own_copy).ok().contains("before-the-blank-volume"));
}

#[test]
#[ignore = "long suite"]
fn a_full_database_takes_writes_again_unaided() {
    let fleet = shared();
    let master = &fleet.masters[0].host;
    // One key, so that all but its last value is history.
    let fill = format!(
        "{ETCDCTL}; for _ in $(seq {}); do head -c 1048576 /dev/zero | tr '\\0' x | etcdctl --command-timeout 60s put /filler; done",
        QUOTA_MIB * 2
    );
    let refusal = master.sh(&fill).refused();
    assert!(refusal.contains("database space exceeded"), "{refusal}");

    eventually("a write", PATIENCE, || master.kubectl("create configmap after-the-alarm").result());
    fleet.wait_until_whole();
    for member in Fleet::etcd_members(master) {
        assert!(member["dbSize"].as_u64().unwrap() < (QUOTA_MIB << 20) as u64 / 2, "{member}");
    }
    let log = |host: &Host| host.sh("journalctl -u keelson -o short-unix | grep -E 'defragment(ing|ed) etcd'").ok();
    let logs: String = fleet.masters.iter().map(|master| log(&master.host)).collect();
    let mut lines: Vec<_> = logs.lines().collect();
    lines.sort_unstable();
    let overlaps = lines.windows(2).any(|pair| pair.iter().all(|line| line.contains("defragmenting")));
    assert!(!overlaps, "two members defragmented at once: {lines:#?}");
}

#[test]
#[ignore = "long suite"]
fn without_a_cloud_one_member_grows_to_three_shrinks_and_grows_again() {
    let _turn = alone();
    let cloud = Cloud::private(&[Service::Swift], CloudOptions::default());
    let hosts = MEMBERS.map(|member| cloud.lab().host(&format!("master-{member}")));
    let settings = json!({"cloud": "none", "openstack": null, "gossip": {"seeds": [hosts[0].address]}});
    let credentials = cloud.password();
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, settings);
    let [first, rest @ ..] = &hosts;
    first.user_data(&deployment.user_data("masters")).boot().wait_for_node(first);
    first.kubectl("create configmap when-alone").ok();
    let assert_three = || {
        rest.iter().for_each(|host| first.wait_for_node(host));
        Fleet::wait_for_voters(first, &MEMBERS);
        rest.iter().for_each(|host| _ = host.kubectl("get configmap when-alone").ok());
    };

    Fleet::list_members(&deployment, &MEMBERS);
    for (host, member) in rest.iter().zip(&MEMBERS[1..]) {
        host.user_data(&deployment.user_data_with("masters", &["--etcd-member", member])).boot();
    }
    assert_three();
    // Its own revision still lists it alone, and must not undo the growth.
    first.sh("keelson repair").ok();
    first.sh("keelson up").ok();
    Fleet::wait_for_voters(first, &MEMBERS);

    Fleet::list_members(&deployment, &["a"]);
    first.sh("keelson up").ok();
    Fleet::wait_for_voters(first, &["a"]);
    first.kubectl("create configmap when-alone-again").ok();
    // Nor does a former member, on the revision that still lists it, force its way back.
    rest[0].sh("systemctl restart keelson").ok();
    rest[0].wait_for_reason("b is not in etcd.members");
    Fleet::wait_for_voters(first, &["a"]);

    Fleet::list_members(&deployment, &MEMBERS);
    hosts.iter().for_each(|host| _ = host.sh("keelson up").ok());
    assert_three();
    rest[1].sh("ls /var/lib/etcd/member.before-*/wal").ok();
}
