//! What namespaces cannot show: a kernel of the node's own, cgroup v2, udev, modules, swap, an ISO config drive,
//! a serial console, and a power cut that loses what was not synced.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use keelson_tests::{
    Cloud, Deployment, GATEWAY, Host, Node, Service, Source, eventually, lab_settings, merge, seconds,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Where keelson installs.
const FOLDERS: [&str; 8] = [
    "/etc/cni",
    "/etc/containerd",
    "/etc/keelson",
    "/etc/kubernetes",
    "/etc/systemd/system",
    "/opt/cni",
    "/opt/keelson",
    "/var/lib/keelson",
];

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

/// Powers on, and cuts the power `delay` after keelson has said `words` on the console.
fn cut_after(vm: &Host, words: &str, delay: Duration) -> TempDir {
    let (earlier, deadline) = (vm.start_vm().console().len(), Instant::now() + vm.patience());
    let has_said = |console: &str| console.lines().any(|line| line.contains("keelson: ") && line.contains(words));
    // Not `eventually`, whose pauses would miss the moment.
    while !vm.console().get(earlier..).is_some_and(has_said) {
        assert!(Instant::now() < deadline, "the console never said {words:?}:\n{}", vm.console());
        sleep(Duration::from_millis(50));
    }
    sleep(delay);
    vm.cut_power().salvage(&FOLDERS)
}

/// Files and links, without the drafts that nothing reads, and without what a node does not sync since it can do
/// without it: gossip's state, and the archives that it keeps for other nodes.
fn published_in(folder: &Path) -> Vec<PathBuf> {
    let is_left_out = |path: &PathBuf| {
        path.extension().is_some_and(|end| end == "keelson-new" || end == "staging")
            || path.ends_with("keelson/gossip")
            || path.to_string_lossy().contains("/.keelson-original-")
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !is_left_out(path));
    paths.flat_map(|path| if path.is_dir() && !path.is_symlink() { published_in(&path) } else { vec![path] }).collect()
}

/// A file that a cut left must be what the finished node has, or else a whole one of a kind that changes.
fn is_whole(name: &Path, left: &Path, finished: &Path) -> bool {
    let (path, last) = (left.join(name), finished.join(name));
    if let Ok(target) = fs::read_link(&path) {
        // `systemctl enable` spells a link in full, where keelson makes it relative.
        let is_same = fs::read_link(last).is_ok_and(|last| last.file_name() == target.file_name());
        return is_same && (!name.starts_with("opt") || path.exists());
    }
    let bytes = fs::read(path).unwrap();
    fs::read(last).is_ok_and(|last| last == bytes)
        || match name.extension().and_then(|end| end.to_str()) {
            // A key whose certificate was not yet written is made again.
            Some("key") => bytes.ends_with(b"-----END PRIVATE KEY-----\n"),
            _ => serde_json::from_slice::<Value>(&bytes).is_ok(),
        }
}

#[test]
#[ignore = "long suite"]
fn a_real_vm_becomes_a_master_through_power_cuts_and_tells_its_console() {
    let deployment = deployment(json!({}));
    let Node { host, server } = deployment.node("vm", "masters");
    let vm = host.into_vm();

    let in_the_downloads = cut_after(&vm, "waiting for a volume", seconds(15));
    assert!(!in_the_downloads.path().join("opt/keelson/bin/kubelet").is_symlink(), "the cut came too late");
    // The VM has no hot-plugging.
    let volume = deployment.etcd_volume();
    deployment.cloud.attach(&server, &volume);
    let among_the_files = cut_after(&vm, "starting the services", seconds(2));
    let as_services_start = cut_after(&vm, "starting the services", seconds(30));

    vm.boot().wait_for_node(&vm);
    println!("{}", vm.sh("keelson status --timings").ok());
    assert_eq!(vm.sh("stat -fc %T /sys/fs/cgroup").ok(), "cgroup2fs\n");
    vm.sh(&format!("test $(findmnt -no SOURCE /var/lib/etcd) -ef /dev/disk/by-id/virtio-{volume:.20}")).ok();
    assert_eq!(vm.sh("keelson repair --dry-run --output json").json()["changed"], 0);

    let finished = vm.cut_power().salvage(&FOLDERS);
    let mut torn = Vec::new();
    for (when, left) in
        [("in the downloads", in_the_downloads), ("among the files", among_the_files), ("later", as_services_start)]
    {
        let paths = published_in(left.path());
        println!("a cut {when} left {} files", paths.len());
        assert!(!paths.is_empty());
        let names = paths.iter().map(|path| path.strip_prefix(left.path()).unwrap());
        let broken = names.filter(|name| !is_whole(name, left.path(), finished.path()));
        torn.extend(broken.map(|name| format!("{when}: {}", name.display())));
    }
    assert_eq!(torn, [""; 0]);

    let console = vm.console();
    let mut told =
        console.lines().filter_map(|line| Some(line.split_once("keelson: ")?.1)).inspect(|l| println!("{l}"));
    for words in [
        "waiting: fetching the revision",
        "waiting: fetching assets",
        "this project has none; fix: create one",
        "waiting: preparing the etcd member",
        "waiting: starting the services",
    ] {
        assert!(told.any(|line| line.contains(words)), "{words:?} is missing or out of order:\n{console}");
    }
    assert!(told.any(|line| line.starts_with("ready")), "{console}");
}

#[test]
#[ignore = "long suite"]
fn a_real_vm_with_swap_is_a_worker_through_a_power_cut_and_a_reboot_and_runs_pods_on_cgroup_v2() {
    // The master is an ordinary test host, and so keeps the lab's settings.
    let mut masters = json!({"components": {}});
    merge(&mut masters["components"], lab_settings("")["components"].take());
    let deployment = deployment(json!({"groups": {"masters": masters}, "dns": false, "updates": {"timeout": "20m"}}));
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

    // Nothing here starts it again: its own kernel does.
    let (start, boot_id) = (Instant::now(), || vm.read("/proc/sys/kernel/random/boot_id"));
    let before = boot_id();
    let rebooted = master.sh(&format!("keelson reboot {} --wait --timeout 25m", vm.name));
    println!("a reboot in its turn took {} s: {rebooted}", start.elapsed().as_secs());
    assert!(rebooted.stderr.contains(&format!("{}: rebooting", vm.name)), "{rebooted}");
    rebooted.ok();
    assert_ne!(boot_id(), before);
    assert_eq!(vm.sh("keelson status --output json").json()["state"], "ready");
    assert!(vm.console().contains("reboot: Restarting system"), "{}", vm.console());
    let cordon = || master.kubectl(&format!("get node {} -o jsonpath={{.spec.unschedulable}}", vm.name)).ok();
    eventually("the cordon to go", seconds(30), || if cordon().is_empty() { Ok(()) } else { Err("it stays") });

    // A pod's limit is a file of cgroup v2, which only the VM has.
    let container = json!({
        "name": "main", "image": "localhost/lab/busybox:1", "command": ["sleep", "1000000"],
        "resources": {"limits": {"memory": "64Mi"}},
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "limited"},
        "spec": {"nodeName": vm.name, "containers": [container]},
    });
    master.kubectl(&format!("apply -f - <<'END'\n{pod}\nEND")).ok();
    let read = || master.kubectl("exec limited -- cat /sys/fs/cgroup/memory.max").result();
    assert_eq!(eventually("the pod", vm.patience(), read), "67108864\n");
}
