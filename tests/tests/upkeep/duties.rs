//! What stops one of the daemon's duties stops no other, and `status` names it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use keelson_tests::{Cloud, CloudOptions, Deployment, Host, PATIENCE, Service, Source, eventually, repository};
use serde_json::{Value, json};

use crate::site::{Site, alone, invocations, restarted_since, shared, wait_for_daemon, wait_for_output};

const AGENT: u16 = 3991;
const GOSSIP: u16 = 7470;
const JOIN: u16 = 7471;
const METRICS: u16 = 7473;
const FILL: &str = "cat /dev/zero >>/mnt/small/filler || true";

/// A duty, the topic under which `status` names it, and some words of the cause.
#[derive(Clone, Copy)]
pub struct Failure(&'static str, &'static str, &'static str);

const TAKEN_PORTS: [(u16, Failure); 4] = [
    (AGENT, Failure("the agent's API", "the agent's API is down", "in use")),
    (JOIN, Failure("the join service", "the join service is down", "in use")),
    (GOSSIP, Failure("gossip", "gossip is down", "in use")),
    (METRICS, Failure("the metrics server", "the metrics server is down", "in use")),
];
const TAKEN_BEFORE_JOINING: Failure = Failure("the search for masters", "the search for masters is down", "in use");
/// Each with the options by which something is mounted over that path. A mount point cannot be replaced.
const UNWRITABLE: [(&str, &str, Failure); 7] = [
    (BLANK, RETIRED, Failure("the list of retired machines", "keeping the list of retired machines", "busy")),
    (BLANK, "/run/keelson/members.json", Failure("the list of members", "noting the masters", "busy")),
    (BLANK, SETTLED, Failure("the copy of the settled revision", "keeping the settled revision", "busy")),
    (EMPTY, "/run/keelson/names", Failure("the list of names", "names for CoreDNS", "Read-only")),
    (EMPTY, "/etc/cni/net.d", Failure("the pod network", "pod network", "Read-only")),
    (EMPTY, "/var/backups/keelson", Failure("the backup schedule", "backing up etcd", "Read-only")),
    (
        "--bind -o ro /var/lib/etcd",
        "/var/lib/etcd",
        Failure("the volumes' heartbeat", "the heartbeat on /var/lib/etcd", "Read-only"),
    ),
];
const BLANK: &str = "--bind /run/blank";
const EMPTY: &str = "--mkdir -t tmpfs -o ro none";
const RETIRED: &str = "/var/lib/keelson/retired-machines.json";
const SETTLED: &str = "/var/lib/keelson/settled.json";
const DAMAGED_POINTER: [Failure; 2] = [
    Failure("the look for revisions", "looking for a newer revision", "is damaged"),
    Failure("the rollout's conductor", "the published revision", "is damaged"),
];
const DAMAGED_KEY: [Failure; 3] = [
    Failure("the rollout's follower", "following rollouts", "not PEM"),
    Failure("the watch of the node's name", "reading this machine's Node", "not PEM"),
    Failure("the sender of events", "sending events", "not PEM"),
];
const LOST_WRITES: Failure = Failure("the check of etcd's data", "checking etcd's data", "lacks writes");
const MISSING_PROGRAM: Failure = Failure("the look for drift", "looking for drift", "is not installed");
const NO_API: [Failure; 3] = [
    Failure("the health check", "the API", "no master answers"),
    Failure("the network policies", "watching networkpolicies", "stay as they are"),
    Failure("the renewal of certificates", "renewing certificates", "the Lease"),
];
const NO_NOVA: [Failure; 3] = [
    Failure("the search for servers", "looking for new servers", ":8774"),
    Failure("the watch for stopped servers", "freeing the pods of stopped and deleted servers", ":8774"),
    Failure("the public record", "the record api.example.test", ":8774"),
];
const NO_FLOATING_IP: Failure =
    Failure("the floating IP's keeper", "the floating IP 203.0.113.250 stays where it is", "has no floating IP");
const DAMAGED_LEDGER: Failure = Failure("the healer", "healing", "is damaged");
const NO_SWIFT: Failure = Failure("the watch for restores", "watching for restores", ":8080");
const FULL_QUOTA: Failure = Failure("etcd's upkeep", "etcd's upkeep", "fills the quota");
pub const REVOKED: Failure = Failure("the check of credentials", "the published credentials", "Keystone refused");
/// Their failure is the node's own state, so they have its reason and no topic.
const NOT_READY: [(&str, &str); 2] =
    [("the node's upkeep", "is not installed"), ("the starter of duties", "has format")];
/// They work only during a rotation. tests/tests/masters/rotation/old_backups.rs makes them fail.
const IN_A_ROTATION: [&str; 2] = ["the chores of a rotation", "the renewal of pods' tokens"];
/// They fail only on keys or settings that no run accepts. The supervisor's own test shows how they would be named.
const NO_OUTSIDE_CAUSE: [&str; 2] = ["the master's access", "the publisher of names"];

fn problems(host: &Host) -> Vec<String> {
    serde_json::from_value(host.sh("keelson status --output json").json()["problems"].take()).unwrap()
}

/// The duties that have a problem, each with its topic.
fn troubled(host: &Host) -> BTreeSet<(String, String)> {
    let stored = host.sh("cat /run/keelson/troubles.json").ok_json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let problems = stored["problems"].as_array().unwrap().iter();
    problems.map(|problem| (text(&problem["duty"]), text(&problem["topic"]))).collect()
}

impl Failure {
    fn is_named(self, host: &Host) -> Result<(), Value> {
        let (Self(duty, topic, cause), all) = (self, problems(host));
        let is_shown = all.iter().any(|line| line.starts_with(&format!("{topic}: ")) && line.contains(cause));
        if is_shown && troubled(host).contains(&(duty.into(), topic.into())) { Ok(()) } else { Err(json!(all)) }
    }
}

#[track_caller]
pub fn wait_until_named(host: &Host, failures: &[Failure]) {
    for failure @ Failure(duty, topic, cause) in failures {
        eventually(&format!("`status` to say of {duty}, {topic}: {cause}"), PATIENCE, || failure.is_named(host));
    }
}

#[track_caller]
fn wait_for_recovery(host: &Host, failures: &[Failure]) {
    for Failure(_, topic, _) in failures {
        eventually(&format!("`status` to drop {topic}"), PATIENCE, || {
            let all = problems(host);
            if all.iter().any(|line| line.starts_with(&format!("{topic}: "))) { Err(json!(all)) } else { Ok(()) }
        });
    }
}

/// That the master's duties do their work, as far as `peer` can see, but for those that need the port `taken`.
#[track_caller]
fn assert_at_work(master: &Host, peer: &Host, taken: Option<u16>) {
    if taken != Some(JOIN) {
        let hello = format!("curl -ksS -m 5 -o /dev/null https://{}:{JOIN}/ && echo well", master.address);
        wait_for_output(peer, &hello, "well");
    }
    if taken != Some(AGENT) {
        wait_for_output(master, &format!("keelson logs {} --lines 100", master.name), "keelson[");
    }
    if taken != Some(METRICS) {
        wait_for_output(master, &format!("curl -fsS -m 5 http://127.0.0.1:{METRICS}/metrics"), "keelson_state");
    }
    if taken != Some(GOSSIP) {
        wait_for_output(peer, &format!("keelson members | grep {}", master.name), "alive");
    }
    // The health check writes it again.
    master.sh("rm -f /run/keelson/vitals.json").ok();
    wait_for_output(master, "ls /run/keelson", "vitals.json");
    let down =
        problems(master).into_iter().filter(|line| line.contains(" is down: ") || line.contains(" has crashed: "));
    assert!(down.count() <= usize::from(taken.is_some()), "{:?}", problems(master));
}

/// These duties of the master fail, and no other, until `repair` is called. Nothing restarts.
#[track_caller]
fn assert_only(site: &Site, failures: &[Failure], repair: impl FnOnce()) {
    let master = site.master();
    let before = invocations(master);
    wait_until_named(master, failures);
    assert_at_work(master, site.worker(), None);
    eventually("the other duties to have no problem", PATIENCE, || {
        let mut others = troubled(master);
        others.retain(|(duty, _)| failures.iter().all(|failure| failure.0 != duty));
        if others.is_empty() { Ok(()) } else { Err(json!(problems(master))) }
    });
    repair();
    wait_for_recovery(master, failures);
    assert_eq!(restarted_since(master, &before), [""; 0]);
}

/// Stops the daemon, and has the unit `squatter` hold a socket that `python` makes.
fn squat(host: &Host, port: u16, python: &str) {
    let squat = format!("import socket, time; {python}; time.sleep(3600)");
    host.sh(&format!("systemctl stop keelson; systemd-run -u squatter python3 -c '{squat}'")).ok();
    wait_for_output(host, &format!("ss -Hltunp sport = {port}"), "python3");
}

/// While the result lives these folders share a small filesystem, as they share the root disk of a real machine.
fn on_a_small_disk<'a>(host: &'a Host, folders: &'a str) -> impl Drop + 'a {
    struct Small<'a>(&'a Host, &'a str);
    impl Drop for Small<'_> {
        fn drop(&mut self) {
            let back = "umount -l $it; find $it -mindepth 1 -delete; cp -a /mnt/small$it/. $it";
            if !std::thread::panicking() {
                let all = format!("for it in {}; do {back}; done; umount -l /mnt/small", self.1);
                self.0.sh(&format!("systemctl stop keelson; {all}; systemctl start keelson")).ok();
            }
        }
    }
    let there = "mkdir -p /mnt/small$it; cp -a $it/. /mnt/small$it; mount --bind /mnt/small$it $it";
    let all = format!("mount --mkdir -t tmpfs -o size=48m small /mnt/small; for it in {folders}; do {there}; done");
    host.sh(&format!("systemctl stop keelson; {all}; systemctl start keelson")).ok();
    wait_for_daemon(host);
    Small(host, folders)
}

/// The first string in each call that starts a duty.
fn duties_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| duties_in(&entry.unwrap().path())).collect();
    }
    let source = if path.ends_with("supervisor.rs") { String::new() } else { fs::read_to_string(path).unwrap() };
    // rustfmt may break a call before its dot.
    let source = String::from_iter(source.lines().map(str::trim));
    let calls = source.split("duties.add(").skip(1).chain(source.split("supervise(").skip(1));
    calls.map(|call| call.split('"').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn every_duty_is_made_to_fail_by_some_test() {
    let failures = [
        &TAKEN_PORTS.map(|(_, failure)| failure)[..],
        &UNWRITABLE.map(|(_, _, failure)| failure),
        &DAMAGED_POINTER,
        &DAMAGED_KEY,
        &NO_API,
        &NO_NOVA,
        &[TAKEN_BEFORE_JOINING, LOST_WRITES, MISSING_PROGRAM, NO_SWIFT, FULL_QUOTA, REVOKED],
        &[NO_FLOATING_IP, DAMAGED_LEDGER],
    ]
    .concat();
    let tested = failures.iter().map(|failure| failure.0).chain(NOT_READY.map(|(duty, _)| duty));
    let listed: BTreeSet<_> = tested.chain(IN_A_ROTATION).chain(NO_OUTSIDE_CAUSE).map(String::from).collect();
    assert_eq!(listed, BTreeSet::from_iter(duties_in(&repository("agent/src/daemon"))));
}

#[test]
fn the_daemon_and_the_proxy_are_spared_by_the_oom_killer() {
    // The lab's hosts may not lower a score, so this shows only what systemd was told.
    for unit in ["keelson", "keelson-api-proxy"] {
        assert_eq!(shared().worker().sh(&format!("systemctl show -P OOMScoreAdjust {unit}")).ok(), "-999\n");
    }
}

#[test]
fn a_full_disk_stops_only_the_duties_that_write_to_it() {
    let site = shared();
    let (master, full) = (site.master(), [Failure("the list of members", "noting the masters", "No space left")]);
    let _disk = on_a_small_disk(master, "/var/lib/keelson");
    // A master certifies its gossip key anew at each start, and the certificate tells the second.
    master.sh(&format!("systemctl stop keelson; rm /var/lib/keelson/masters.json; {FILL}; sleep 1")).ok();
    master.sh("systemctl start keelson").ok();

    assert_at_work(master, site.worker(), None);
    wait_until_named(master, &full);
    master.sh("rm /mnt/small/filler").ok();
    wait_for_recovery(master, &full);
}

#[test]
#[ignore = "long suite"]
fn a_taken_port_stops_only_the_duty_that_listens_there() {
    let site = shared();
    let (master, worker) = (site.master(), site.worker());
    for (port, failure) in TAKEN_PORTS {
        squat(master, port, &format!("held = socket.create_server((\"\", {port}))"));
        master.sh("systemctl start keelson").ok();
        let before = invocations(master);

        wait_until_named(master, &[failure]);
        assert_at_work(master, worker, Some(port));

        master.sh("systemctl stop squatter").ok();
        wait_for_recovery(master, &[failure]);
        assert_at_work(master, worker, None);
        assert_eq!(restarted_since(master, &before), [""; 0]);
    }

    // With no grant, and no master to give it one, the worker is one that has yet to join.
    master.sh("systemctl stop keelson").ok();
    squat(worker, GOSSIP, &format!("held = socket.socket(type=socket.SOCK_DGRAM); held.bind((\"\", {GOSSIP}))"));
    let grants = worker.sh("find /var/lib/keelson -name grant.json | xargs").ok();
    let restart_with = |moving: &str| {
        let all = format!("for it in {}; do mv {moving}; done", grants.trim());
        worker.sh(&format!("systemctl stop keelson; {all}; systemctl start keelson")).ok();
    };
    restart_with("$it $it.away");
    wait_until_named(worker, &[TAKEN_BEFORE_JOINING]);
    worker.sh("systemctl stop squatter").ok();
    wait_for_recovery(worker, &[TAKEN_BEFORE_JOINING]);
    restart_with("$it.away $it");
    master.sh("systemctl start keelson").ok();
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn each_duty_that_cannot_write_is_named_and_recovers() {
    let site = shared();
    let master = site.master();
    site.apply(json!({"backups": {"interval": "10s"}}));
    eventually("a revision to have settled", PATIENCE, || master.sh(&format!("test -s {SETTLED}")).result());
    for (options, path, failure) in UNWRITABLE {
        master.sh(&format!(": >/run/blank; mount {options} {path}")).ok();
        assert_only(&site, &[failure], || _ = master.sh(&format!("umount -l {path}")).ok());
    }
    site.apply(json!({"backups": null}));
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn each_duty_that_reads_something_damaged_is_named_and_recovers() {
    let site = shared();
    let (master, worker) = (site.master(), site.worker());
    // An update that failed in an earlier test is a problem until a later revision.
    site.apply(json!({}));

    let pointer = site.operator.read("served/state/current");
    site.operator.write("served/state/current", "garbage");
    assert_only(&site, &DAMAGED_POINTER, || site.operator.write("served/state/current", &pointer));

    // The node remembers writes that etcd lacks, as after a return to an old snapshot of the volume.
    let path = "/var/lib/keelson/etcd-checkpoint.json";
    eventually("a checkpoint", PATIENCE, || master.sh(&format!("test -s {path}")).result());
    let mut checkpoint = master.sh(&format!("cat {path}")).ok_json();
    checkpoint.as_object_mut().unwrap().remove("checksum");
    checkpoint["revision"] = json!(1_000_000_000);
    master.write(path, &checkpoint.to_string());
    assert_only(&site, &[LOST_WRITES], || _ = master.sh(&format!("rm {path}")).ok());

    let (key, before) = ("/etc/kubernetes/pki/kubelet-client.key", invocations(worker));
    worker.sh(&format!(": >/run/blank; mount {BLANK} {key}")).ok();
    // The follower reads the key when its Node changes.
    master.kubectl(&format!("annotate --overwrite node {} touched=$RANDOM", worker.name)).ok();
    wait_until_named(worker, &DAMAGED_KEY);
    wait_for_output(worker, &format!("curl -fsS -m 5 http://127.0.0.1:{METRICS}/metrics"), "keelson_state");
    wait_for_output(master, &format!("keelson members | grep {}", worker.name), "alive");
    worker.sh(&format!("umount -l {key}")).ok();
    wait_for_recovery(worker, &DAMAGED_KEY);
    assert_eq!(restarted_since(worker, &before), [""; 0]);
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn duties_go_on_while_the_node_cannot_be_made_but_none_starts_on_a_later_keelsons_file() {
    let site = shared();
    let (master, worker, [(_, unmade), (_, unstarted)]) = (site.master(), site.worker(), NOT_READY);
    site.apply(json!({}));
    let program = master.sh("command -v mkfs.ext4").ok();
    let [hide, put_back] = ["mv IT IT.away", "mv IT.away IT"].map(|script| script.replace("IT", program.trim()));

    master.sh(&hide).ok();
    assert_only(&site, &[MISSING_PROGRAM], || _ = master.sh(&put_back).ok());

    master.sh(&format!("{hide}; systemctl restart keelson")).ok();
    master.wait_for_reason(unmade);
    assert_at_work(master, worker, None);
    master.sh(&put_back).ok();

    master.write("/var/lib/keelson/later.json", r#"{"format": 2}"#);
    master.sh("systemctl restart keelson").ok();
    master.wait_for_reason(unstarted);
    master.sh(&format!("sleep 2; curl -fsS -m 5 http://127.0.0.1:{METRICS}/metrics")).refused();
    master.sh("rm /var/lib/keelson/later.json").ok();
    assert_at_work(master, worker, None);
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn each_duty_that_needs_the_api_is_named_and_recovers() {
    let _turn = alone();
    let site = Site::boot(&["a"], 0, json!({"certificates": {"lifetime": "4m"}}));
    let master = site.master();
    wait_for_daemon(master);

    master.sh("systemctl stop kube-apiserver").ok();
    wait_until_named(master, &NO_API[..2]);
    assert_at_work(master, master, None);
    // Soon afterwards it renews without the Lease.
    wait_until_named(master, &NO_API[2..]);
    master.sh("systemctl start kube-apiserver").ok();
    wait_for_recovery(master, &NO_API);
}

#[test]
#[ignore = "long suite"]
fn each_duty_that_needs_the_cloud_or_room_in_etcd_is_named_and_recovers() {
    let _turn = alone();
    let cloud = Cloud::private(&[Service::OPENSTACK, &[Service::Designate]].concat(), CloudOptions::default());
    let zone = json!({"name": "example.test.", "email": "admin@example.test"});
    cloud.call(Service::Designate, "POST", "/zones", Some(zone)).ok();
    let etcd = json!({"flags": {"quota-backend-bytes": (16 << 20).to_string()}});
    let healing = json!({"enabled": true});
    let settings = json!({"api": {"designate": "api.example.test"}, "components": {"etcd": etcd}, "healing": healing});
    let credentials = cloud.password();
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, settings);
    deployment.etcd_volume();
    let (cloud, node) = (&deployment.cloud, deployment.node("master", "masters"));
    let master = node.host.boot();
    master.wait_for_node(master);
    let daemon = invocations(master).remove("keelson");

    cloud.stop(Service::Nova);
    // Nova is asked only about a Node that is not Ready.
    let gone = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "gone", "labels": {"node-restriction.kubernetes.io/keelson-group": "workers"}},
        "spec": {"providerID": "openstack:///0b9f6a52-7c1e-4d3a-9e58-2f4c6d8a1b37"},
    });
    master.write("/root/gone.json", &gone.to_string());
    master.kubectl("create -f /root/gone.json").ok();
    wait_until_named(master, &NO_NOVA);
    assert_at_work(master, master, None);
    master.kubectl("get node gone").ok();
    cloud.start(Service::Nova);
    wait_for_recovery(master, &NO_NOVA);
    eventually("the Node to be removed", PATIENCE, || {
        master.kubectl("get node gone --ignore-not-found").ok().is_empty().then_some(()).ok_or("it is there")
    });

    master.kubectl("-n kube-system create configmap keelson-healing --from-literal healing.json=garbage").ok();
    wait_until_named(master, &[DAMAGED_LEDGER]);
    master.kubectl("-n kube-system delete configmap keelson-healing").ok();
    wait_for_recovery(master, &[DAMAGED_LEDGER]);

    cloud.stop(Service::Swift);
    wait_until_named(master, &[NO_SWIFT]);
    assert_at_work(master, master, None);
    cloud.start(Service::Swift);
    wait_for_recovery(master, &[NO_SWIFT]);

    master.write("/root/filler", &"x".repeat(500_000));
    master.kubectl("create namespace filler").ok();
    // The upkeep may win some room back at first.
    eventually("etcd's quota to be full", PATIENCE, || {
        let create = "-n filler create configmap c$(date +%s%N) --from-file /root/filler";
        assert!((0..100).any(|_| master.kubectl(create).result().is_err()), "etcd has no quota");
        FULL_QUOTA.is_named(master)
    });
    assert_at_work(master, master, None);
    master.kubectl("-n filler delete configmaps --all --wait=false").ok();
    wait_for_recovery(master, &[FULL_QUOTA]);
    eventually("etcd to take writes", PATIENCE, || master.kubectl("create namespace afterwards").result());
    assert_eq!(invocations(master).remove("keelson"), daemon);

    deployment.operator.edit("cluster.yaml", json!({"api": {"floatingIP": "203.0.113.250"}}));
    deployment.operator.keelson(&["publish"]).ok();
    master.sh("keelson up").ok();
    wait_until_named(master, &[NO_FLOATING_IP]);
}

#[test]
#[ignore = "long suite"]
fn an_update_goes_back_on_a_disk_that_its_revision_keeps_filling() {
    let site = shared();
    let (worker, folder) = (site.worker(), "/run/systemd/system/kubelet.service.d");
    let (revision, disk) = (worker.revision(), on_a_small_disk(worker, "/var/lib/keelson /etc/systemd/system"));
    // As a service does that logs its failure without end.
    let fill = format!("! grep -q no-such-flag /etc/systemd/system/kubelet.service || {FILL}");
    worker.write(&format!("{folder}/fill.conf"), &format!("[Service]\nExecStartPre=/bin/sh -c '{fill}'\n"));
    let kubelet = json!({"kubelet": {"flags": {"no-such-flag": "1"}}});
    site.publish(json!({"groups": {"workers": {"components": kubelet}}}));
    site.operator.keelson(&["rollout", "start"]).ok();

    let refusal = site.operator.keelson(&["rollout", "wait", "--timeout", "5m"]).refused();
    assert!(refusal.contains("worker-1 failed") && refusal.contains("it is back on revision"), "{refusal}");
    worker.sh("test -s /mnt/small/filler; test ! -e /var/lib/keelson/update-reserve").ok();
    site.wait_until_ready();
    assert_eq!(worker.revision(), revision);

    worker.sh(&format!("rm -r {folder} /mnt/small/filler; systemctl daemon-reload")).ok();
    drop(disk);
    site.publish(json!({"groups": {"workers": {"components": null}}}));
    site.operator.keelson(&["rollout", "start"]).ok();
    site.operator.keelson(&["rollout", "wait", "--timeout", "5m"]).ok();
}
