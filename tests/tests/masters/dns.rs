//! Cluster DNS outlives any one machine, and a rotation of the CA.

use std::collections::BTreeSet;

use keelson_tests::{COREDNS, Cloud, Deployment, Host, PATIENCE, Service, Source, eventually};
use serde_json::{Value, json};

use crate::fleet::{Fleet, MEMBERS, alone};

/// Asks the Service `kube-dns` COUNT times, a second apart. Prints `+` for an address, and `-` for none.
const ASK: &str = r#"
import socket, sys, time
server, name, count = sys.argv[1:]
labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
for _ in range(int(count)):
    began, client = time.monotonic(), socket.socket(type=socket.SOCK_DGRAM)
    client.settimeout(1)
    try:
        client.sendto(bytes.fromhex("000101000001000000000000") + labels + bytes.fromhex("0000010001"), (server, 53))
        print("+" if client.recv(512)[7] else "-", end="")
    except OSError:
        print("-", end="")
    time.sleep(max(0, began + 1 - time.monotonic()))
"#;

fn ask(host: &Host, server: &str, service: &str, count: usize) -> String {
    host.sh_with_input(&format!("python3 - {server} {service}.default.svc.cluster.local {count}"), ASK).ok()
}

fn deployment(settings: Value) -> Deployment {
    let cloud = Cloud::shared(Service::OPENSTACK);
    let credentials = cloud.password();
    Deployment::publish(cloud, &credentials, Source::Mirror, settings)
}

/// Until CoreDNS has this many pods, all Ready and each on a node of its own. Returns the Service's address.
#[track_caller]
fn wait_for_coredns(master: &Host, count: usize) -> String {
    eventually(&format!("CoreDNS on {count} nodes"), PATIENCE, || {
        let columns = "custom-columns=:.spec.nodeName,:.status.containerStatuses[0].ready --no-headers";
        let pods = master.kubectl(&format!("-n kube-system get pods -l k8s-app=kube-dns -o {columns}"));
        let ready: BTreeSet<_> = pods.stdout.lines().filter(|line| line.ends_with("true")).collect();
        if (pods.stdout.lines().count(), ready.len()) == (count, count) { Ok(()) } else { Err(pods) }
    });
    master.kubectl("-n kube-system get service kube-dns -o jsonpath={.spec.clusterIP}").ok()
}

#[test]
#[ignore = "long suite"]
fn after_three_masters_have_joined_one_by_one_dns_outlives_each_of_them() {
    let _turn = alone();
    let fleet = Fleet::create(deployment(json!({"dns": {"image": COREDNS}, "etcd": {"members": MEMBERS}})), 0);
    let hosts: Vec<_> = fleet.hosts().collect();
    // etcd is founded by several masters, so only their kubelets are held back.
    let hold =
        "[Service]\nTimeoutStartSec=infinity\nExecStartPre=/bin/sh -c 'until test -e /root/join; do sleep 1; done'\n";
    hosts.iter().for_each(|host| _ = host.put("/etc/systemd/system/kubelet.service.d/hold.conf", hold, 0o644).boot());
    for host in &hosts {
        host.sh("touch /root/join").ok();
        hosts[0].wait_for_node(host);
        let available = "-n kube-system get deployment coredns -o jsonpath={.status.readyReplicas} | grep .";
        eventually("CoreDNS to run", PATIENCE, || hosts[0].kubectl(available).result());
    }

    for (place, lost) in hosts.iter().enumerate() {
        let survivor = hosts[(place + 1) % hosts.len()];
        fleet.wait_until_whole();
        let server = wait_for_coredns(survivor, 2);
        lost.cut_power();
        // Until Kubernetes gives the node up, each question goes to either pod by chance.
        // The first loss is watched until after that.
        let answers = ask(survivor, &server, "kubernetes", if place == 0 { 80 } else { 25 });
        eprintln!("without {}: {answers}", lost.name);
        assert!(!answers.contains(&"-".repeat(20)), "{answers}");
        lost.boot();
    }
}

#[test]
#[ignore = "long suite"]
fn coredns_follows_a_rotation_of_the_ca_with_no_hand() {
    let _turn = alone();
    let deployment = deployment(json!({"dns": {"image": COREDNS}, "updates": {"timeout": "15m"}}));
    deployment.etcd_volume();
    let node = deployment.node("master", "masters");
    let master = node.host.boot();
    master.wait_for_node(master);
    // A lone node has one pod, and none that is Pending.
    let server = wait_for_coredns(master, 1);

    for _stage in ["added", "used", "retired"] {
        deployment.operator.keelson(&["rotate", "ca", "--timeout", "15m"]).ok();
    }

    master.kubectl("create service clusterip later --tcp 80").ok();
    eventually("CoreDNS to know a new Service", PATIENCE, || {
        let answers = ask(master, &server, "later", 3);
        if answers.contains('-') { Err(answers) } else { Ok(()) }
    });
    wait_for_coredns(master, 1);
}
