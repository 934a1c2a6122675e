//! A lone master's data is damaged or lost. Nothing can heal it, so the master says what is wrong and how to restore.

use keelson_tests::{Host, PATIENCE, eventually, flip_bits_in_etcd};
use serde_json::json;

use crate::site::{Site, alone, wait_for_daemon, wait_for_output};

const CANARY: &str = "a-value-that-must-not-change";
const CHECKPOINT: &str = "/var/lib/keelson/etcd-checkpoint.json";

/// `status` and `doctor` both say `what`, and the restore that they name brings the data back.
fn is_told_and_restored(master: &Host, what: &str, backup: &str) {
    wait_for_output(master, "runuser -u nobody -- keelson status", what);
    for command in ["status", "doctor"] {
        let said = master.sh(&format!("keelson {command}")).stdout;
        eprintln!("{said}");
        assert!(said.contains(what) && said.contains("keelson etcd restore"), "{said}");
        // A warning tells of a controller that this test's own restart of etcd has ended.
        let problems = said.split("\nwarning").next().unwrap();
        assert!(!problems.contains("keelson repair") && !problems.contains(".go:"), "{said}");
    }
    master.sh(&format!("keelson etcd restore {backup} --yes; rm -r /var/lib/etcd/member.before-*")).ok();
    assert_eq!(master.kubectl("get configmap canary -o jsonpath={.data.key}").ok(), CANARY);
    wait_for_daemon(master);
    wait_for_output(master, "keelson status | grep -c damaged || true", "0");
}

fn wait_for_new_checkpoint(master: &Host) {
    master.sh(&format!("rm -f {CHECKPOINT}; systemctl restart etcd")).ok();
    wait_for_output(master, &format!("cat {CHECKPOINT}"), "hash");
}

#[test]
#[ignore = "long suite"]
fn a_lone_master_says_what_is_damaged_and_founds_nothing_over_its_backups() {
    let _turn = alone();
    let site = Site::boot(&["a"], 0, json!({}));
    let master = site.master();
    master.kubectl(&format!("create configmap canary --from-literal key={CANARY}")).ok();
    let backup = master.sh("keelson etcd backup").ok().trim().to_owned();
    wait_for_daemon(master);

    master.sh("truncate --size 20K /var/lib/etcd/member/snap/db").ok();
    is_told_and_restored(master, "/var/lib/etcd/member/snap/db, is damaged", "latest");

    wait_for_new_checkpoint(master);
    flip_bits_in_etcd(master, CANARY);
    master.sh("systemctl restart etcd").ok();
    wait_for_output(master, "keelson status", "it has changed on the disk");
    let refusal = master.sh("keelson etcd backup").refused();
    assert!(refusal.contains("no backup is taken") && refusal.contains("has changed on the disk"), "{refusal}");
    is_told_and_restored(master, "it has changed on the disk", &backup);

    master.sh("systemctl stop etcd; cp -a --sparse=always /var/lib/etcd/member /snapshot; systemctl start etcd").ok();
    let write = "create configmap after-the-snapshot -o jsonpath={.metadata.resourceVersion}";
    let written: u64 = master.kubectl(write).ok().parse().unwrap();
    // A checkpoint that was on its way to the disk may be from before the write.
    eventually("a checkpoint that has the write", PATIENCE, || {
        wait_for_new_checkpoint(master);
        let checkpoint = master.sh(&format!("cat {CHECKPOINT}")).json();
        if checkpoint["revision"].as_u64() >= Some(written) { Ok(()) } else { Err(checkpoint) }
    });
    master
        .sh("systemctl stop etcd; rm -r /var/lib/etcd/member; mv /snapshot /var/lib/etcd/member; systemctl start etcd")
        .ok();
    is_told_and_restored(master, "etcd's data in /var/lib/etcd is damaged", &backup);

    another_clusters_file_is_refused(master);

    // The store is read-only, so only the backups on this disk tell that there has been a cluster.
    master
        .sh("systemctl stop keelson; systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver etcd
               rm -rf /var/lib/etcd/{member,keelson*} /var/lib/keelson/{etcd,epoch}.json; systemctl start keelson")
        .ok();
    let status = master.wait_for_reason("has had an etcd, as the backup");
    assert!(status["fix"].as_str().unwrap().contains("keelson etcd restore latest"), "{status}");
    master.sh("test ! -e /var/lib/etcd/member; keelson etcd restore latest --yes").ok();
    master.kubectl("get configmap canary").ok();
}

#[test]
#[ignore = "long suite"]
fn a_lone_master_goes_on_from_its_database_when_its_log_is_cut_and_founds_nothing_beside_a_worker() {
    let _turn = alone();
    let site = Site::boot(&["a"], 1, json!({}));
    let master = site.master();
    master.kubectl(&format!("create configmap canary --from-literal key={CANARY}")).ok();
    wait_for_daemon(master);

    // With the first, etcd serves reads and drops writes. With the second, it never answers.
    for size in ["4K", "128"] {
        wait_for_new_checkpoint(master);
        let cut = format!("truncate --size {size} /var/lib/etcd/member/wal/*.wal");
        master.sh(&format!("systemctl stop etcd; {cut}; systemctl start etcd")).ok();
        let status = master.wait_for_reason("it has been cut short");
        assert!(status["fix"].as_str().unwrap().contains("restore --from-volume"), "{status}");
        is_told_and_restored(master, "it has been cut short", "--from-volume");
    }

    let backup = master.sh("keelson etcd backup").ok().trim().to_owned();
    wait_for_output(master, "keelson members | grep worker-1", "alive");
    master
        .sh("systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver etcd; mv /var/backups/keelson /root/kept
             rm -rf /var/lib/keelson/{etcd,epoch}.json /var/lib/etcd/{member,keelson*}")
        .ok();
    let refusal = master.sh("keelson repair").refused();
    assert!(refusal.contains("has had an etcd, which the worker worker-1 has joined"), "{refusal}");
    master.sh(&format!("test ! -e /var/lib/etcd/member; keelson etcd restore /root/kept/{backup}.age --yes")).ok();
    master.kubectl("get configmap canary").ok();
}

fn another_clusters_file_is_refused(master: &Host) {
    master
        .sh("cd /root; systemd-run -u other $(readlink -f /proc/$(pgrep -x etcd)/exe) --data-dir /root/other \
               --listen-peer-urls http://127.0.0.1:3380 \
               --listen-client-urls http://127.0.0.1:3379 --advertise-client-urls http://127.0.0.1:3379
             export ETCDCTL_ENDPOINTS=http://127.0.0.1:3379
             etcdctl --dial-timeout 60s --command-timeout 60s put /registry/theirs value
             etcdctl snapshot save other.db; systemctl stop other")
        .ok();
    let refusal = master.sh("keelson etcd restore /root/other.db --yes").refused();
    assert!(
        refusal.contains("the file is not of upkeep.k8s.local") && refusal.contains("nothing was changed"),
        "{refusal}"
    );
    master.kubectl("get configmap canary").ok();
}
