//! Damage, kills, failing disks and drift, on a master and on a worker.

use keelson_tests::{PATIENCE, eventually};
use serde_json::json;

use crate::site::{changes, invocations, restarted_since, shared, wait_for_daemon, wait_for_output};

#[test]
#[ignore = "long suite"]
fn one_repair_fixes_five_faults_with_the_store_and_the_master_out_of_reach() {
    let site = shared();
    let (_away, pki) = (site.without_store(), "/etc/kubernetes/pki");
    site.lab.partition(site.master(), site.worker());
    for host in site.hosts() {
        host.sh(&format!(
            "rm $(realpath /opt/keelson/bin/kubelet); : >{pki}/kubelet.crt; cp {pki}/kubelet.key {pki}/kube-proxy-client.key
             sed -i s/RestartSec=1/RestartSec=9/ /etc/systemd/system/containerd.service; systemctl disable --now kube-proxy"
        ))
        .ok();
        let listed = host.sh("keelson repair").ok();
        for (name, why) in [
            ("kubelet", "is missing"),
            ("pki/kubelet", ""),
            ("pki/kube-proxy-client", ""),
            ("containerd.service", "contents differ"),
            ("wants/kube-proxy.service", "missing"),
            ("kube-proxy", "not running"),
        ] {
            assert!(
                listed.lines().any(|line| line.contains(&format!("{name}: ")) && line.contains(why)),
                "{name}: {listed}"
            );
        }
        let before = invocations(host);
        assert_eq!(changes(host, "keelson repair"), [""; 0]);
        assert_eq!(restarted_since(host, &before), [""; 0]);
    }
    site.lab.heal();
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn a_run_killed_between_a_write_and_its_restart_is_finished_by_the_next() {
    let site = shared();
    for host in site.hosts() {
        // Each write has an fsync before its rename and one after.
        let mut owed = 0;
        for number in 1.. {
            let level = (number % 2 + 1).to_string();
            site.publish(json!({"components": {"kube-proxy": {"flags": {"v": level}}}}));
            let before = invocations(host);
            let strace = format!("strace -o /dev/null -e inject=fsync:signal=KILL:when={number} keelson up");
            if host.sh(&strace).code == Some(0) {
                break;
            }
            let is_written = host.read("/etc/systemd/system/kube-proxy.service").contains(&format!("--v={level}"));
            owed += usize::from(is_written && restarted_since(host, &before).is_empty());
            host.sh("keelson up").ok();
            host.sh(&format!("grep -qz -e --v={level} /proc/$(systemctl show --value -p MainPID kube-proxy)/cmdline"))
                .ok();
            assert_eq!(restarted_since(host, &before), ["kube-proxy"], "killed at fsync {number}");
            assert_eq!(changes(host, "keelson repair"), [""; 0]);
        }
        assert!(owed > 0, "no kill fell between the write and the restart");
        site.apply(json!({"components": {"kube-proxy": {"flags": null}}}));
    }
}

#[test]
#[ignore = "long suite"]
fn a_full_or_read_only_disk_is_named_and_the_next_run_finishes() {
    let site = shared();
    let own_disk = "cp -a /etc/kubernetes /tmp/copy; mount -t tmpfs -o size=1m,mode=755 small /etc/kubernetes
        cp -a /tmp/copy/. /etc/kubernetes; rm -r /tmp/copy";
    let faults = [
        ("cat /dev/zero >/etc/kubernetes/filler || true", "free some space", "it is full", "rm /etc/kubernetes/filler"),
        ("mount -o remount,ro /etc/kubernetes", "read-write", "is read-only", "mount -o remount,rw /etc/kubernetes"),
    ];
    for host in site.hosts() {
        host.sh(own_disk).ok();
        for (fault, fix, finding, cure) in faults {
            let before = invocations(host);
            host.sh(&format!("echo >>/etc/kubernetes/kube-proxy.yaml; {fault}")).ok();
            let said = host.sh("keelson repair").refused();
            assert!(said.contains("kube-proxy.yaml") && said.contains(fix), "{said}");
            assert!(host.sh("keelson status").ok().contains(fix));
            assert!(host.sh("keelson doctor").stdout.contains(finding));

            host.sh(&format!("{cure}; keelson repair")).ok();
            wait_for_daemon(host);
            assert_eq!(changes(host, "keelson repair"), [""; 0]);
            assert_eq!(restarted_since(host, &before), ["kube-proxy"]);
            assert_eq!(host.sh("find /etc/kubernetes -name '*keelson-new'").ok(), "");
        }
        host.sh("umount --lazy /etc/kubernetes").ok();
    }
}

#[test]
#[ignore = "long suite"]
fn each_damaged_file_of_keelsons_own_state_is_rebuilt() {
    let site = shared();
    for host in site.hosts() {
        // Only this tells which files keelson created, and later tests rely on that.
        let applied = host.read("/var/lib/keelson/applied.json");
        for file in host.sh("find /var/lib/keelson -type f").ok().lines() {
            host.sh(&format!("echo '{{\"torn' >{file}; keelson repair")).ok();
            let is_among = |names: &[&str]| names.iter().any(|name| file.contains(name));
            let is_rebuilt = || host.sh(&format!("! grep -s torn {file}")).result();
            if is_among(&["retired-machines", "settled", "etcd-checkpoint"]) {
                // The daemon keeps these, each at its own pace.
                eventually(&format!("{file} to be rebuilt"), PATIENCE, is_rebuilt);
            } else {
                let is_written_at_news = is_among(&["/gossip", "masters", "last-backup", "update", "epoch"]);
                assert!(is_written_at_news || is_rebuilt().is_ok(), "{file}");
            }
        }
        host.write("/var/lib/keelson/applied.json", &applied);
        host.sh("systemctl restart keelson").ok();
        wait_for_daemon(host);
        wait_for_output(host, "keelson members | grep -c alive", "2");
        assert_eq!(changes(host, "keelson repair"), [""; 0]);
    }
}

#[test]
#[ignore = "long suite"]
fn a_stray_drop_in_and_static_pod_are_reported_and_left() {
    let site = shared();
    let strays =
        ["/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", "/etc/kubernetes/manifests/kube-apiserver.yaml.bak"];
    for host in site.hosts() {
        assert_eq!(host.sh("ls -A /etc/kubernetes/manifests").ok(), "");
        strays.iter().for_each(|stray| host.write(stray, "# left behind\n"));
        let result = host.sh("keelson repair --output json").json();
        let status = host.sh("keelson status").ok();
        for stray in strays {
            assert!(result["strays"].to_string().contains(stray) && status.contains(stray), "{result}{status}");
            host.sh(&format!("rm {stray}")).ok();
        }
        host.sh("keelson repair").ok();
        assert!(!host.sh("keelson status").ok().contains("stray"));
        // The tests share this host, and `reset` spares a folder that keelson did not make.
        host.sh("rmdir /etc/systemd/system/kubelet.service.d").ok();
    }
}

#[test]
#[ignore = "long suite"]
fn the_daemon_reports_drift_everywhere_and_repairs_it_once_told_to() {
    let site = shared();
    let file = "/etc/kubernetes/kube-proxy.yaml";
    site.hosts().for_each(|host| _ = host.sh(&format!("echo '# edited' >>{file}")).ok());
    for host in site.hosts() {
        for script in ["keelson status", "systemctl status keelson --lines 0", "cat /dev/console"] {
            wait_for_output(host, script, &format!("drift: file {file}"));
        }
        let events = format!("get events --field-selector reason=KeelsonProblem,involvedObject.name={}", host.name);
        wait_for_output(site.master(), &format!("kubectl --kubeconfig /etc/kubernetes/admin.conf {events}"), "drift: ");
        assert_eq!(changes(host, "keelson repair --dry-run"), [file, "kube-proxy"]);
        assert!(host.read(file).contains("# edited"));
    }

    site.apply(json!({"drift": {"action": "mend"}}));
    for host in site.hosts() {
        let before = invocations(host);
        host.sh(&format!("rm {file}")).ok();
        wait_for_output(host, "journalctl -u keelson", &format!("repaired file {file}"));
        assert_eq!(restarted_since(host, &before), ["kube-proxy"]);
    }
    site.apply(json!({"drift": {"action": "report"}}));
}

#[test]
#[ignore = "long suite"]
fn after_a_reboot_a_node_stays_on_its_revision_and_tells_of_the_newer_one() {
    let site = shared();
    site.apply(json!({}));
    let applied = site.publish(json!({}));
    let newer = site.publish(json!({"components": {"kubelet": {"config": {"maxPods": 61}}}}));
    let away = site.without_store();
    site.hosts().for_each(|host| _ = host.cut_power());
    site.hosts().for_each(|host| _ = host.boot());
    site.wait_until_ready();
    wait_for_output(site.master(), "keelson status", "looking for a newer revision: nothing is published");

    drop(away);
    for host in site.hosts() {
        let status = host.wait_for_status("that a revision is waiting", |status| status["newerRevision"] == newer);
        assert_eq!((&status["state"], &status["revision"]), (&json!("ready"), &applied));
        assert!(host.sh("keelson status").ok().contains("is waiting for its rollout"));
        assert!(!host.read("/var/lib/kubelet/config.yaml").contains("61"));
        host.sh("keelson up").ok();
        assert_eq!(host.sh("keelson status --output json").json()["newerRevision"], json!(null));
    }
}

#[test]
#[ignore = "long suite"]
fn etcd_runs_on_while_its_damaged_program_cannot_be_fetched() {
    let site = shared();
    let (master, before) = (site.master(), invocations(site.master()));
    site.lab.cut_off(master);
    master.sh("rm $(realpath /opt/keelson/bin/etcd)").ok();
    master.sh("systemctl restart keelson").ok();
    master.wait_for_reason("cannot fetch etcd");
    assert_eq!(restarted_since(master, &before), ["keelson"]);

    site.lab.heal();
    wait_for_daemon(master);
    assert_eq!(restarted_since(master, &before), ["etcd", "keelson"]);
}
