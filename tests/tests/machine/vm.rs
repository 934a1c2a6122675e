//! What a test host cannot show, in the real VM: udev, firmware, modules, and a kernel that
//! lets a mounted filesystem grow.

use std::fs;

use keelson_tests::{Host, Lab};
use serde_json::{Value, json};

use crate::driver::{DRIVER, LIBRARIES, Machine, request, with};

const ID: &str = "6f1c2a9e-52b7-4c0d-9a31-7be04d5f8c12";

/// The decoy is /dev/vdc, after the root disk and the swap.
fn boot_vm(lab: &Lab) -> Host {
    let vm = lab.host("vm").into_vm();
    for disk in ["decoy", ID] {
        lab.create_disk(disk, "1G");
        vm.attach_disk(disk);
    }
    vm.boot().sh("swapoff -a").ok();
    let libraries = ["ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];
    let files = libraries.map(|name| (format!("{LIBRARIES}/{name}"), format!("lib/{name}")));
    for (source, target) in files.into_iter().chain([(DRIVER.into(), "run".into())]) {
        vm.sh_with_input(&format!("install -D /dev/stdin /driver/{target}"), fs::read(source).unwrap()).ok();
    }
    vm
}

#[test]
#[ignore = "long suite"]
fn a_real_kernel_gives_the_identity_the_disks_and_the_modules() {
    let vm = boot_vm(&Lab::start());
    let sh = |script: &str| vm.sh(script).ok();
    let uuid = sh("cat /sys/class/dmi/id/product_uuid").trim().to_owned();

    // A seed folder that came with the image is another server's; the CD is this one's.
    let describe = |folder: &str, server: Value| {
        sh(&format!("install -D /dev/stdin {folder}/openstack/latest/meta_data.json <<<'{server}'"));
    };
    describe("/var/lib/cloud/seed/config_drive", json!({"uuid": ID, "hostname": "baked"}));
    let identity = vm.done(&request("identity", json!({})));
    assert_eq!(
        [&identity["name"], &identity["instanceId"], &identity["addresses"][0]],
        ["vm", &uuid, &vm.address.to_string()]
    );

    let modules = json!({"modules": ["overlay", "br_netfilter", "nf_conntrack"]});
    vm.done(&with(&modules, json!({"step": "preflight"})));
    let kernel = with(&modules, json!({"step": "kernel", "sysctls": [["net.bridge.bridge-nf-call-iptables", "0"]]}));
    vm.done(&kernel);
    sh("grep -q ^br_netfilter /proc/modules; grep -q 0 /proc/sys/net/bridge/bridge-nf-call-iptables");

    // udev's link is stale, and leads to the other disk.
    sh(&format!("ln -sf ../../vdc /dev/disk/by-id/virtio-{ID:.20}"));
    describe("/drive", json!({"uuid": uuid, "meta": {"keelson-volume-images": ID}}));
    let volume = request("volume", json!({}));
    let images = vm.done(&with(&volume, json!({"extra": "images", "overrides": {"metadata": "/drive"}})));
    assert_eq!([&images["device"], &images["did"]], ["/dev/vdd", "formatted mounted"]);

    let etcd = with(&volume, json!({"device": sh("truncate -s 200M /disk; losetup -f --show /disk").trim()}));
    vm.done(&etcd);
    sh("echo precious >/var/lib/etcd/data; truncate -s 1026M /disk; losetup -c $(losetup -nO NAME -j /disk)");
    assert_eq!(vm.done(&etcd)["did"], "grown");
    assert_eq!(vm.done(&etcd)["did"], "");
    sh("grep -q precious /var/lib/etcd/data; (($(df -m --output=size /var/lib/etcd | tail -1) > 900))");

    // All zeros, but for one block that the storage behind it has lost.
    let failing =
        sh("cd /; truncate -s 64M store; mkfs.ext4 -q store; store=$(losetup -f --show store); mount $store mnt
        truncate -s 40M mnt/disk; dd if=/dev/zero of=mnt/disk bs=4K seek=5000 count=1 conv=notrunc,fsync
        losetup -f --show mnt/disk; udevadm settle; truncate -s 4K store; losetup -c $store
        echo 1 >/proc/sys/vm/drop_caches");
    let logs = with(&volume, json!({"extra": "logs", "device": failing.trim()}));
    vm.refuses(&logs, &["cannot be read, so it was left untouched", "Input/output error"]);
}
