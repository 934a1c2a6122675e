//! What namespaces cannot show: a kernel of the node's own, cgroup v2, udev, modules, swap, an ISO config drive.

use std::time::Instant;

use keelson_tests::{Cloud, Deployment, GATEWAY, Node, Service, Source, eventually};
use serde_json::json;

#[test]
#[ignore = "long suite"]
fn a_real_vm_becomes_a_master_and_returns_after_a_power_cut() {
    let cloud = Cloud::shared(Service::OPENSTACK);
    let credentials = cloud.password();
    // Of the lab's settings only the images stay, as there is still no registry.
    let cri = json!({"io.containerd.grpc.v1.cri": {"restrict_oom_score_adj": null}});
    let settings = json!({
        "components": {"containerd": {"config": {"plugins": cri}}, "kubelet": null, "kube-proxy": null},
        "groups": {"masters": {"taints": []}},
        // Nothing listens there, so the identity can come only from the config drive.
        "openstack": {"metadata": format!("http://{GATEWAY}:9")},
    });
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, settings);
    let volume = deployment.etcd_volume();
    let Node { host, server } = deployment.node("vm", "masters");
    let vm = host.into_vm();
    // The VM has no hot-plugging.
    deployment.cloud.attach(&server, &volume);

    let boot = |which: &str| {
        let start = Instant::now();
        vm.boot().wait_for_node(&vm);
        println!("{which} boot: Ready after {} s", start.elapsed().as_secs());
        assert_eq!(vm.sh("stat -fc %T /sys/fs/cgroup").ok(), "cgroup2fs\n");
        vm.sh("journalctl -k | grep 'Adding .* swap'; test -z \"$(swapon --noheadings)\"").ok();
        vm.sh("lsmod | grep br_netfilter; test $(sysctl -n net.ipv4.ip_forward) = 1").ok();
        vm.sh(&format!("test $(findmnt -no SOURCE /var/lib/etcd) -ef /dev/disk/by-id/virtio-{volume:.20}")).ok();
        eventually("kube-proxy to serve the API's Service", vm.patience(), || {
            vm.sh("curl -fsS -m 30 --cacert /etc/kubernetes/pki/ca.crt https://10.96.0.1/readyz").result()
        });
    };

    boot("first");
    vm.run_pod("hello");
    assert_eq!(vm.sh("keelson up --output json").json()["changed"], 0);
    vm.cut_power();
    boot("second");
    vm.wait_for_pod("hello");
}
