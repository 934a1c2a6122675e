//! A first boot on which one asset does not come.

use std::fs;
use std::os::unix::fs::symlink;

use keelson_tests::{Host, Lab};
use serde_json::json;

use crate::site::{Site, alone, changes, invocations, restarted_since, wait_for_daemon};

/// Boots the masters without kubelet's program. The function that it returns puts that on the mirror.
fn boot_without_kubelet(members: &[&str]) -> (Site, impl FnOnce()) {
    let site = Site::switched_off(members, 0, json!({}));
    let (real, late) = (Lab::assets().join("kubelet"), site.operator.dir().join("served/kubelet"));
    let sha256 = fs::read_to_string(real.with_extension("sha256")).unwrap()[..64].to_owned();
    symlink(&real, &late).unwrap();
    site.publish(json!({"assets": {"kubelet": {"urls": [format!("{}/kubelet", site.served)], "sha256": sha256}}}));
    fs::remove_file(&late).unwrap();
    for (member, master) in members.iter().zip(&site.masters) {
        site.power_on(master, &["--group", "masters", "--etcd-member", member]);
    }
    site.masters.iter().for_each(|master| _ = master.wait_for_reason("cannot fetch kubelet"));
    (site, move || symlink(real, late).unwrap())
}

fn running(host: &Host) -> Vec<&'static str> {
    let services = ["containerd", "etcd", "kube-apiserver", "kube-scheduler", "kubelet"];
    services.into_iter().filter(|name| host.sh(&format!("systemctl is-active {name}")).code == Some(0)).collect()
}

#[test]
#[ignore = "long suite"]
fn a_lone_master_starts_what_it_has_and_the_rest_when_that_arrives() {
    let _turn = alone();
    let (site, deliver) = boot_without_kubelet(&["a"]);
    let master = site.master();
    assert_eq!(running(master), ["containerd", "etcd", "kube-apiserver", "kube-scheduler"]);
    assert_ne!(master.sh("keelson status --output json").json()["state"], "ready");

    let before = invocations(master);
    deliver();
    site.wait_until_ready();
    wait_for_daemon(master);
    assert_eq!(restarted_since(master, &before), ["kubelet"]);
    assert_eq!(changes(master, "keelson repair"), [""; 0]);
}

#[test]
#[ignore = "long suite"]
fn masters_with_peers_start_nothing_until_they_have_everything() {
    let _turn = alone();
    let (site, deliver) = boot_without_kubelet(&["a", "b", "c"]);
    for master in &site.masters {
        assert_eq!(running(master), [""; 0]);
        master.sh("test ! -e /var/lib/etcd/member").ok();
    }
    deliver();
    site.wait_until_ready();
}
