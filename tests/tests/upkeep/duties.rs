//! What stops one of the daemon's duties stops no other, and `status` names it.

use keelson_tests::{Host, PATIENCE, eventually};
use serde_json::json;

use crate::site::{Site, invocations, restarted_since, shared, wait_for_daemon, wait_for_output};

const GOSSIP: u16 = 7470;
const JOIN: u16 = 7471;
const METRICS: u16 = 7473;
const FILL: &str = "cat /dev/zero >>/mnt/small/filler || true";

fn problems(host: &Host) -> Vec<String> {
    serde_json::from_value(host.sh("keelson status --output json").json()["problems"].take()).unwrap()
}

#[track_caller]
fn wait_for_problem(host: &Host, topic: &str, cause: &str) {
    eventually(&format!("`status` to say {topic}: {cause}"), PATIENCE, || {
        let all = problems(host);
        if all.iter().any(|line| line.starts_with(topic) && line.contains(cause)) { Ok(()) } else { Err(json!(all)) }
    });
}

#[track_caller]
fn wait_for_recovery(host: &Host, topic: &str) {
    eventually(&format!("`status` to drop {topic}"), PATIENCE, || {
        let all = problems(host);
        if all.iter().any(|line| line.starts_with(topic)) { Err(json!(all)) } else { Ok(()) }
    });
}

/// That the master's duties do their work, but for those that need the port `taken`.
#[track_caller]
fn assert_at_work(site: &Site, taken: Option<u16>) {
    let master = site.master();
    if taken != Some(JOIN) {
        let hello = format!("curl -ksS -m 5 -o /dev/null https://{}:{JOIN}/ && echo well", master.address);
        wait_for_output(site.worker(), &hello, "well");
    }
    if taken != Some(METRICS) {
        wait_for_output(master, &format!("curl -fsS -m 5 http://127.0.0.1:{METRICS}/metrics"), "keelson_state");
    }
    if taken != Some(GOSSIP) {
        wait_for_output(site.worker(), "keelson members | grep master-a", "alive");
    }
    // The health check writes it again.
    master.sh("rm -f /run/keelson/vitals.json").ok();
    wait_for_output(master, "ls /run/keelson", "vitals.json");
    let down =
        problems(master).into_iter().filter(|line| line.contains(" is down: ") || line.contains(" has crashed: "));
    assert!(down.count() <= usize::from(taken.is_some()), "{:?}", problems(master));
}

fn with_a_taken_port(site: &Site, port: u16, duty: &str) {
    let (master, topic) = (site.master(), format!("{duty} is down"));
    let squat = format!("import socket, time; held = socket.create_server((\"\", {port})); time.sleep(3600)");
    master.sh(&format!("systemctl stop keelson; systemd-run -u squatter python3 -c '{squat}'")).ok();
    wait_for_output(master, &format!("ss -Hltnp sport = {port}"), "python3");
    master.sh("systemctl start keelson").ok();
    let before = invocations(master);

    wait_for_problem(master, &topic, "Address already in use");
    assert_at_work(site, Some(port));

    master.sh("systemctl stop squatter").ok();
    wait_for_recovery(master, &topic);
    assert_at_work(site, None);
    assert_eq!(restarted_since(master, &before), [""; 0]);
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
    let master = site.master();
    let _disk = on_a_small_disk(master, "/var/lib/keelson");
    // A master certifies its gossip key anew at each start, and the certificate tells the second.
    master.sh(&format!("systemctl stop keelson; rm /var/lib/keelson/masters.json; {FILL}; sleep 1")).ok();
    master.sh("systemctl start keelson").ok();

    assert_at_work(&site, None);
    wait_for_problem(master, "noting the masters", "No space left");
    master.sh("rm /mnt/small/filler").ok();
    wait_for_recovery(master, "noting the masters");
}

#[test]
#[ignore = "long suite"]
fn a_taken_port_stops_only_the_duty_that_listens_there() {
    let site = shared();
    for (port, duty) in [(JOIN, "the join service"), (GOSSIP, "gossip"), (METRICS, "the metrics server")] {
        with_a_taken_port(&site, port, duty);
    }
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn each_duty_that_cannot_write_or_read_is_named_and_recovers() {
    let site = shared();
    let master = site.master();
    site.apply(json!({"backups": {"interval": "10s"}}));
    let before = invocations(master);
    for (folder, topic) in [
        ("/run/keelson/names", "names for CoreDNS"),
        ("/etc/cni/net.d", "pod network"),
        ("/var/backups/keelson", "backing up etcd"),
    ] {
        master.sh(&format!("mount --mkdir -t tmpfs -o ro none {folder}")).ok();
        wait_for_problem(master, topic, "Read-only");
        assert_at_work(&site, None);
        master.sh(&format!("umount {folder}")).ok();
        wait_for_recovery(master, topic);
    }

    let pointer = site.operator.read("served/state/current");
    site.operator.write("served/state/current", "garbage");
    let readers = ["looking for a newer revision", "the published revision"];
    readers.iter().for_each(|topic| wait_for_problem(master, topic, "current"));
    assert_at_work(&site, None);
    site.operator.write("served/state/current", &pointer);
    readers.iter().for_each(|topic| wait_for_recovery(master, topic));

    assert_eq!(restarted_since(master, &before), [""; 0]);
    site.apply(json!({"backups": null}));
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
