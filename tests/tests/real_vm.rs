//! What namespaces cannot show: a kernel of the node's own, cgroup v2, udev, modules, swap, an ISO config drive.

use std::time::Instant;

use keelson_tests::{Cloud, Deployment, GATEWAY, Node, Service, Source, lab_settings, merge};
use serde_json::{Value, json};

fn deployment(mut settings: Value) -> Deployment {
    let cloud = Cloud::shared(Service::OPENSTACK);
    let credentials = cloud.password();
    // Of the lab's settings only the images stay, as there is still no registry.
    let cri = json!({"io.containerd.grpc.v1.cri": {"restrict_oom_score_adj": null}});
    settings["components"] = json!({"containerd": {"config": {"plugins": cri}}, "kubelet": null, "kube-proxy": null});
    // Nothing listens there, so the identity can come only from the config drive.
    settings["openstack"] = json!({"metadata": format!("http://{GATEWAY}:9")});
    Deployment::publish(cloud, &credentials, Source::Mirror, settings)
}

#[test]
#[ignore = "long suite"]
fn a_real_vm_becomes_a_master() {
    let deployment = deployment(json!({}));
    let volume = deployment.etcd_volume();
    let Node { host, server } = deployment.node("vm", "masters");
    let vm = host.into_vm();
    // The VM has no hot-plugging.
    deployment.cloud.attach(&server, &volume);

    let start = Instant::now();
    vm.boot().wait_for_node(&vm);
    println!("Ready after {} s", start.elapsed().as_secs());
    assert_eq!(vm.sh("stat -fc %T /sys/fs/cgroup").ok(), "cgroup2fs\n");
    vm.sh(&format!("test $(findmnt -no SOURCE /var/lib/etcd) -ef /dev/disk/by-id/virtio-{volume:.20}")).ok();
}

#[test]
#[ignore = "long suite"]
fn a_real_vm_with_swap_is_a_worker_before_and_after_a_power_cut() {
    // The master is an ordinary test host, and so keeps the lab's settings.
    let mut masters = json!({"components": {}});
    merge(&mut masters["components"], lab_settings("")["components"].take());
    let deployment = deployment(json!({"groups": {"masters": masters}, "dns": false}));
    let vm = deployment.node("vm", "workers").host.into_vm();
    deployment.etcd_volume();
    let master = deployment.node("master", "masters").host;
    master.boot();

    let boot = |which: &str| {
        let start = Instant::now();
        master.wait_for_node(vm.boot());
        println!("{which} boot: Ready after {} s", start.elapsed().as_secs());
        // Starting any unit makes systemd switch on again the swap that it still wants.
        vm.sh("grep swap /etc/fstab; systemctl restart kube-proxy; test -z \"$(swapon --noheadings)\"").ok();
        vm.sh("grep br_netfilter /proc/modules; test $(sysctl -n net.ipv4.ip_forward) = 1").ok();
    };
    boot("first");
    vm.sh("journalctl -k | grep 'Adding .* swap'").ok();
    vm.cut_power();
    boot("second");
}
