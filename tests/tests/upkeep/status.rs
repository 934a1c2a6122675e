//! That `status` and the events say neither more nor less than is true.

use std::thread::sleep;

use keelson_tests::{Cloud, Deployment, Host, Service, Source, seconds};
use serde_json::{Value, json};

use crate::site::{Site, alone, invocations, restarted_since, shared, wait_for_daemon, wait_for_output};

fn status(host: &Host) -> Value {
    host.sh("keelson status --output json").json()
}

fn warnings(site: &Site) -> String {
    let columns = "custom-columns=:.involvedObject.name,:.reason,:.message --no-headers";
    site.master().kubectl(&format!("get events --field-selector source=keelson,type=Warning -o {columns}")).ok()
}

#[test]
#[ignore = "long suite"]
fn a_healthy_update_emits_no_warning_and_a_service_that_stays_down_does() {
    let _turn = alone();
    // Slow starts, so that the daemon is sure to look while they are down.
    let slow = |unit: &str, delay: u32| {
        let content = format!("[Service]\nExecStartPre=/bin/sh -c '! test -e /run/slow || sleep {delay}'\n");
        json!({"path": format!("/etc/systemd/system/{unit}.service.d/slow.conf"), "content": content})
    };
    let site = Site::boot(&["a"], 1, json!({"files": [slow("kube-apiserver", 25), slow("kubelet", 12)]}));
    site.hosts().for_each(|host| _ = host.sh("touch /run/slow").ok());
    let before = invocations(site.master());
    let flags = |name: &str, value: &str| json!({"flags": {name: value}});
    let components =
        json!({"etcd": flags("snapshot-count", "9000"), "kube-apiserver": flags("v", "1"), "kubelet": flags("v", "1")});
    site.publish(json!({"components": components}));
    site.operator.keelson(&["rollout", "start"]).ok();
    site.operator.keelson(&["rollout", "wait", "--timeout", "8m"]).ok();
    let restarted = restarted_since(site.master(), &before);
    assert!(["etcd", "kube-apiserver", "kubelet"].iter().all(|unit| restarted.iter().any(|name| name == unit)));
    // Longer than any warning is held back.
    sleep(seconds(100));
    assert_eq!(warnings(&site).trim(), "");
    assert_eq!(site.master().sh("journalctl -u keelson | grep -i cinder").stdout, "");

    site.worker().sh("systemctl stop kube-proxy").ok();
    let events = "kubectl --kubeconfig /etc/kubernetes/admin.conf get events --field-selector reason=KeelsonFailed";
    wait_for_output(site.master(), events, "kube-proxy is inactive");
}

#[test]
#[ignore = "long suite"]
fn a_master_without_a_quorum_is_not_ready_and_restarts_nothing() {
    let _turn = alone();
    let site = Site::boot(&["a", "b"], 0, json!({}));
    site.hosts().for_each(wait_for_daemon);
    let (master, other) = (&site.masters[0], &site.masters[1]);
    wait_for_output(master, "keelson status", "b healthy");
    assert_eq!(status(master)["state"], "ready");
    let before = invocations(master);

    other.sh("systemctl stop keelson; systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver etcd").ok();
    wait_for_output(master, "keelson status", "member b is unreachable");
    sleep(seconds(15));
    let first = status(master);
    assert_eq!(first["state"], "waiting", "{first}");
    assert!(first["reason"].as_str().unwrap().starts_with("etcd has no quorum"), "{first}");
    // Longer than the daemon lets a node wait before it takes over.
    sleep(seconds(65));
    let later = status(master);
    assert_eq!((&later["state"], &later["since"]), (&first["state"], &first["since"]), "{later}");
    assert!(master.sh("curl -fsS http://127.0.0.1:7473/metrics").ok().contains("keelson_state{state=\"ready\"} 0"));
    master.sh("! journalctl -u keelson | grep 'taking over'").ok();
    // These two end by themselves when they lose their leases.
    let mut restarted = restarted_since(master, &before);
    restarted.retain(|name| name != "kube-controller-manager" && name != "kube-scheduler");
    assert_eq!(restarted, [""; 0]);

    other.sh("systemctl start keelson").ok();
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn since_stays_while_a_crashing_service_logs_new_lines() {
    let site = shared();
    let (worker, folder) = (site.worker(), "/run/systemd/system/kube-proxy.service.d");
    worker.sh(&format!("mkdir {folder}")).ok();
    let crash = "[Service]\nExecStart=\nExecStart=/bin/sh -c 'cat /proc/uptime; sleep 0.2; exit 1'\n";
    worker.write(&format!("{folder}/crash.conf"), crash);
    let assert_since_stays = |words: &str, settling| {
        worker.wait_for_reason(words);
        sleep(seconds(settling));
        let first = worker.wait_for_reason(words);
        sleep(seconds(3));
        let later = worker.wait_for_status("another line", |status| {
            status["reason"] != first["reason"] && status["reason"].as_str().unwrap().contains(words)
        });
        assert!(first["since"].is_string() && first["since"] == later["since"], "{first}\n{later}");
    };

    worker.sh("systemctl daemon-reload; systemctl restart kube-proxy").ok();
    // The daemon notes the first crash at its next look.
    assert_since_stays("kube-proxy keeps crashing; it last said", 16);
    // As at a boot, its own attempts tell of it.
    worker.sh("systemctl restart keelson").ok();
    assert_since_stays("kube-proxy is not ready: it is crashing; it last said", 0);

    worker.sh(&format!("rm -r {folder}; systemctl daemon-reload; systemctl restart kube-proxy")).ok();
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn what_a_later_keelson_wrote_stops_the_daemon_a_reset_and_a_restore_and_is_kept() {
    let site = shared();
    let (master, before) = (site.master(), invocations(site.master()));
    let (path, later) = ("/var/lib/keelson/masters.json", r#"{"format": 2}"#);
    let words = format!("{path} has format 2");
    let own = master.read(path);
    master.write(path, later);
    assert!(master.sh("keelson doctor").stdout.contains(&words));
    wait_for_output(master, "runuser -u nobody -- keelson status", &words);
    for command in ["reset --yes", "etcd restore --from-volume --yes", "repair"] {
        assert!(master.sh(&format!("keelson {command}")).refused().contains(&words), "{command}");
    }
    master.sh("systemctl restart keelson; sleep 5").ok();
    assert_eq!(master.read(path), later);
    assert_eq!(restarted_since(master, &before), ["keelson"]);
    master.write(path, &own);
    site.wait_until_ready();

    // An older backup must not pass for the latest.
    master.sh("keelson etcd backup; sleep 1").ok();
    let name = master.sh("keelson etcd backup").ok().trim().to_owned();
    master.write(&format!("/var/backups/keelson/{name}.json"), later);
    let refusal = master.sh("keelson etcd restore latest --yes").refused();
    assert!(refusal.contains(&format!("the backup {name} has format 2")), "{refusal}");
    master
        .sh(&format!("keelson etcd backup && rm /var/backups/keelson/{name}.age /var/backups/keelson/{name}.json"))
        .ok();
}

#[test]
#[ignore = "long suite"]
fn a_founding_record_of_a_later_format_stops_a_restore_and_is_kept() {
    let _turn = alone();
    let cloud = Cloud::shared(Service::OPENSTACK);
    let credentials = cloud.password();
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, json!({}));
    deployment.etcd_volume();
    let node = deployment.node("master", "masters");
    let master = node.host.boot();
    master.wait_for_node(master);
    deployment.operator.write("later.json", r#"{"format": 2}"#);
    deployment.upload("later.json", "etcd/founded.json");

    let refusal = master.sh("keelson etcd restore --from-volume --yes").refused();
    assert!(refusal.contains("etcd/founded.json in swift://") && refusal.contains("has format 2"), "{refusal}");
    assert!(master.sh("keelson repair").stderr.contains("has format 2"));
    deployment.download("etcd/founded.json", "after.json");
    assert_eq!(deployment.operator.read("after.json"), deployment.operator.read("later.json"));
}
