//! What goes wrong with machines and disks, and comes right unaided.

use std::process::Command;

use keelson_tests::{Cluster, run};

use crate::{POD, cluster, deployment, wait_for_names, workloads};

/// Makes an object, and returns a check that the cluster still has that very one.
fn leave_mark(cluster: &Cluster, name: &str) -> impl Fn(&Cluster) + use<> {
    let uid = cluster.kubectl(&format!("create configmap {name} -o jsonpath={{.metadata.uid}}")).ok();
    let get = format!("get configmap {name} -o jsonpath={{.metadata.uid}}");
    move |cluster| assert_eq!(cluster.kubectl(&get).ok(), uid)
}

#[test]
fn all_returns_after_a_power_cut_of_both_machines() {
    let cluster = cluster();
    let assert_mark = leave_mark(&cluster, "before-the-cut");
    let server = workloads::server_on_master(&cluster);
    for host in cluster.hosts() {
        host.cut_power();
    }
    cluster.boot();
    assert_mark(&cluster);
    wait_for_names(&cluster);
    cluster.master.host.wait_for_pod(POD);
    workloads::wait_for_page(&cluster, || server.clone());
    workloads::assert_metadata_is_blocked(&cluster);
}

#[test]
fn etcd_waits_for_a_disk_that_is_late_after_a_reboot() {
    let cluster = cluster();
    let assert_mark = leave_mark(&cluster, "before-the-late-disk");
    let master = &cluster.master.host;
    // Nova still calls the volume attached.
    master.cut_power();
    cluster.deployment.cloud.lab().detach_disk(&cluster.volume);
    master.boot();

    assert_eq!(master.wait_for_reason(&cluster.volume)["state"], "waiting");
    master.sh("timeout 10 systemctl start etcd || true; sleep 2; ! pgrep -x etcd").ok();
    assert_eq!(master.sh("ls -A /var/lib/etcd").ok(), "");

    master.attach_disk(&cluster.volume);
    cluster.wait_until_ready();
    assert_mark(&cluster);
}

#[test]
fn a_master_with_another_name_and_address_takes_over_the_volume() {
    let mut cluster = cluster();
    let assert_mark = leave_mark(&cluster, "before-the-new-master");
    cluster.master.host.cut_power();
    cluster.deployment.cloud.delete_server(&cluster.master.server);

    cluster.master = cluster.deployment.node("successor", "masters");
    cluster.master.host.boot();
    cluster.wait_until_ready();
    assert_mark(&cluster);
    let volume = cluster.deployment.cloud.volume(&cluster.volume);
    assert_eq!(volume["attachments"][0]["server_id"], cluster.master.server.id);
    // The worker knew no other master, and has no cloud credentials.
    wait_for_names(&cluster);
    cluster.master.host.run_pod("after-the-new-master");
    cluster.kubectl("delete pod after-the-new-master --now").ok();
    workloads::wait_for_page_by_address(&cluster);
}

#[test]
fn a_volume_that_holds_something_else_is_named_and_left_unchanged() {
    let deployment = deployment();
    let volume = deployment.etcd_volume();
    let image = deployment.cloud.lab().disk_image(&volume);
    let copy = image.with_extension("before");
    run(Command::new("/sbin/mkswap").arg(&image), b"").ok();
    run(Command::new("cp").arg("--sparse=always").args([&image, &copy]), b"").ok();

    let master = deployment.node("master", "masters").host;
    let status = master.boot().wait_for_reason("swap");
    assert_eq!(status["state"], "failed");
    assert!(status["reason"].as_str().unwrap().contains(&volume), "{status}");
    master.sh("! pgrep -x etcd").ok();

    master.cut_power();
    run(Command::new("cmp").args([&image, &copy]), b"").ok();
}
