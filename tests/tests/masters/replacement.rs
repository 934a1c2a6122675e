//! The cluster outlives every one of its machines.

use std::time::Instant;

use keelson_tests::{CLUSTER, GATEWAY, Host, Lab, PATIENCE, eventually};

use crate::fleet::{Fleet, addresses_of, alone, shared};

/// Keeps a service from running until [`release`].
pub fn hold_back(host: &Host, service: &str) {
    let waiting =
        "[Service]\nTimeoutStartSec=infinity\nExecStartPre=/bin/sh -c 'until [ -e /released ]; do sleep 0.5; done'\n";
    host.put(&format!("/etc/systemd/system/{service}.service.d/hold.conf"), waiting, 0o644);
}

pub fn release(host: &Host) {
    host.sh("touch /released").ok();
}

fn replace_each_machine(fleet: &mut Fleet, check: impl Fn(&Fleet)) {
    let ids = |fleet: &Fleet| -> Vec<_> {
        Fleet::etcd_members(&fleet.masters[0].host).iter().map(|member| member["id"].clone()).collect()
    };
    let (assert_mark, before) = (fleet.leave_mark("before-each-machine"), ids(fleet));
    for group in ["masters", "masters", "masters", "workers", "workers"] {
        let (start, new) = (Instant::now(), fleet.new_node(group));
        let nodes = if group == "masters" { &mut fleet.masters } else { &mut fleet.workers };
        let old = nodes.remove(0);
        nodes.push(new);
        fleet.delete(old);
        let new = if group == "masters" { &fleet.masters[2] } else { &fleet.workers[1] };
        new.host.boot();
        fleet.wait_until_whole();
        eprintln!("{} took over in {:.0?}", new.host.name, start.elapsed());
        assert_mark(fleet);
        check(fleet);
    }
    assert_eq!(ids(fleet), before, "a member is its volume");
}

#[test]
#[ignore = "long suite"]
fn every_machine_is_replaced_in_turn() {
    replace_each_machine(&mut shared(), |_| ());
}

#[test]
#[ignore = "long suite"]
fn with_a_load_balancer_every_machine_is_replaced_in_turn() {
    let _turn = alone();
    let mut fleet = Fleet::boot(Some(GATEWAY.to_string()));
    let lab = fleet.deployment.cloud.lab().clone();
    // The pool holds every address that the lab will give to this test's machines.
    let [a, b, c, _] = GATEWAY.octets();
    let pool: String = (11..=20).map(|d| format!("  server s{d} {a}.{b}.{c}.{d}:6443\n")).collect();
    let config = lab.dir().join("haproxy.cfg");
    let settings = format!(
        "global\n  maxconn 200\nlisten api\n  bind {GATEWAY}:6443\n  timeout connect 2s\n  timeout client 1h\n  timeout server 1h\n  \
         option httpchk GET /readyz\n  default-server check check-ssl verify none inter 2s\n{pool}"
    );
    std::fs::write(&config, settings).unwrap();
    let unpacked = Lab::assets().with_file_name("haproxy");
    let mut haproxy = lab.command(unpacked.join("usr/sbin/haproxy"));
    lab.spawn(haproxy.env("LD_LIBRARY_PATH", unpacked.join("usr/lib/x86_64-linux-gnu")).arg("-f").arg(config), 6443);

    replace_each_machine(&mut fleet, |fleet| {
        let ask =
            format!("curl -fsS -m 5 --cacert /etc/kubernetes/pki/ca.crt https://api.internal.{CLUSTER}:6443/readyz");
        eventually("the API behind the load balancer", PATIENCE, || fleet.workers[1].host.sh(&ask).result());
    });
}

#[test]
#[ignore = "long suite"]
fn all_masters_are_deleted_at_once_while_a_worker_is_off() {
    let mut fleet = shared();
    let assert_mark = fleet.leave_mark("before-all-masters");
    fleet.workers[0].host.cut_power();
    let running = fleet.workers.remove(1);
    fleet.delete(running);
    fleet.masters.iter().for_each(|master| _ = master.host.cut_power());
    for master in std::mem::take(&mut fleet.masters) {
        fleet.delete(master);
    }

    fleet.masters = [(); 3].map(|()| fleet.new_node("masters")).into();
    let new_worker = fleet.new_node("workers");
    fleet.workers.push(new_worker);
    let start = Instant::now();
    fleet.hosts().for_each(|host| _ = host.boot());
    fleet.wait_until_whole();
    eprintln!("three new masters, the old worker and a new one were Ready after {:.0?}", start.elapsed());
    assert_mark(&fleet);
}

#[test]
#[ignore = "long suite"]
fn a_new_master_gets_no_clients_until_its_api_server_is_ready() {
    let mut fleet = shared();
    let (old, new) = (fleet.masters.remove(2), fleet.new_node("masters"));
    fleet.delete(old);
    hold_back(&new.host, "kube-apiserver");
    new.host.boot();

    Fleet::wait_for_voters(&fleet.masters[0].host, &crate::fleet::MEMBERS);
    let worker = &fleet.workers[0].host;
    eventually("the worker to know the new master", PATIENCE, || {
        addresses_of(worker, &new.host.name).pop().ok_or("its hosts file lacks it")
    });
    fleet.wait_for_api_addresses(fleet.masters.iter().map(|master| master.host.address.to_string()).collect());
    let ask = "curl -fsS -m 10 --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:7472/version";
    worker.sh(&format!("for _ in $(seq 20); do {ask}; done")).ok();

    release(&new.host);
    fleet.masters.push(new);
    fleet.wait_until_whole();
}
