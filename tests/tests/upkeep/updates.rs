//! Rollouts and restores with one master, whose API is gone whenever its update fails.

use keelson_tests::{Host, Lab, PATIENCE, eventually, run};
use serde_json::{Value, json};

use crate::site::{Site, alone, invocations, restarted_since, shared, wait_for_output};

/// From the operator's machine, which finds the API among the seeds.
fn roll_out(site: &Site, settings: Value) -> keelson_tests::Outcome {
    site.publish(settings);
    site.operator.keelson(&["rollout", "start"]).ok();
    site.operator.keelson(&["rollout", "wait", "--timeout", "8m"])
}

#[test]
fn a_lone_master_undoes_a_revision_that_kills_its_api_and_the_next_one_rolls_out() {
    let site = shared();
    let before = invocations(site.worker());
    let gossips_socket = |host: &Host| host.sh("ss -Htlne 'sport = :7470' | grep -o 'ino:[0-9]*'").ok();
    let sockets = Vec::from_iter(site.hosts().map(gossips_socket));
    let refusal =
        roll_out(&site, json!({"components": {"kube-apiserver": {"flags": {"no-such-flag": "1"}}}})).refused();
    for words in ["master-a failed: kube-apiserver keeps crashing", "--no-such-flag", "it is back on revision"] {
        assert!(refusal.contains(words), "{refusal}");
    }
    site.wait_until_ready();

    let motd = json!({"path": "/etc/motd", "content": "news"});
    let files = site.read("cluster.yaml")["files"].take();
    let groups = json!({"workers": {"labels": {"tier": "web"}}});
    roll_out(&site, json!({"components": {"kube-apiserver": null}, "files": [files[0], motd], "groups": groups})).ok();
    assert_eq!(site.master().kubectl("get nodes -l tier=web -o name").ok(), "node/worker-1\n");
    site.hosts().for_each(|host| assert_eq!(host.read("/etc/motd"), "news"));
    assert_eq!(restarted_since(site.worker(), &before), [""; 0]);
    assert_eq!(Vec::from_iter(site.hosts().map(gossips_socket)), sockets, "gossip has been restarted");
    site.apply(json!({"files": files}));
}

#[test]
fn with_a_read_only_store_a_backup_goes_to_the_masters_disk_and_is_restored_from_there() {
    let site = shared();
    let master = site.master();
    master.kubectl("create configmap kept").ok();
    let taken = master.sh("keelson etcd backup --output json");
    assert!(taken.stderr.contains("this master's own disk"), "{taken}");
    assert_eq!(master.sh("keelson status --output json").json()["lastBackup"]["name"], taken.json()["name"]);
    master.kubectl("delete configmap kept").ok();

    master.sh("keelson etcd restore latest --yes; rm -r /var/lib/etcd/member.before-*").ok();
    master.kubectl("delete configmap kept").ok();
    site.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn a_run_by_hand_replaces_running_programs_and_restarts_only_their_readers() {
    let _turn = alone();
    let site = Site::boot(&["a"], 1, json!({}));
    let (master, worker) = (site.master(), site.worker());
    let (older, newer) = (site.lab.pins(&site.lab.older_assets()), site.lab.pins(&Lab::assets()));
    master.run_pod("witness");
    let both = |pins: &Value| json!({"assets": {"kubelet": pins["kubelet"], "containerd": pins["containerd"]}});
    site.apply(both(&older));

    let kubeconfig = master.read("/etc/kubernetes/scheduler.conf").replace("127.0.0.1", &master.address.to_string());
    let file = json!({"path": "/etc/kubernetes/own.conf", "content": kubeconfig, "groups": ["masters"]});
    let scheduler = json!({"config": {"clientConnection": {"kubeconfig": file["path"]}}});
    let before = [master, worker].map(invocations);
    site.edit("cluster.yaml", json!({"files": [file], "components": {"kube-scheduler": scheduler}}));
    site.apply(both(&newer));
    assert_eq!(restarted_since(master, &before[0]), ["containerd", "kube-scheduler", "kubelet"]);
    assert_eq!(restarted_since(worker, &before[1]), ["containerd", "kubelet"]);
    wait_for_output(master, &format!("ss -Htnp state established dst {}:6443", master.address), "kube-scheduler");
    eventually("the new versions", PATIENCE, || {
        master.kubectl("get nodes -o wide | grep 'v1.34.3.*containerd://1.7' | wc -l | grep -x 2").result()
    });
    master.wait_for_pod("witness");

    for (asset, words) in [
        ("kube-apiserver", "kubelet 1.34.3 must not be newer than the API server, which is 1.33.4"),
        ("etcd", "etcd 3.4.23 cannot open data that has been raised to 3.5"),
    ] {
        let before = invocations(master);
        site.edit("cluster.yaml", json!({"assets": newer}));
        site.edit("cluster.yaml", json!({"assets": {asset: older[asset]}}));
        let state = format!("file://{}/served/state", site.operator.dir().display());
        site.operator.keelson(&["publish", "--state", &state, "--skip-version-check"]).ok();
        let refusal = master.sh("keelson up").refused();
        assert!(refusal.contains(words), "{refusal}");
        site.operator.keelson(&["rollout", "start"]).ok();
        let refusal = site.operator.keelson(&["rollout", "wait", "--timeout", "5m"]).refused();
        assert!(refusal.contains("it changed nothing") && refusal.contains(words), "{refusal}");
        assert_eq!(restarted_since(master, &before), [""; 0]);
    }
}

#[test]
#[ignore = "long suite"]
fn a_paused_rollout_stays_where_it_is_and_a_file_is_restored_sealed_or_plain() {
    let site = shared();
    let (master, files) = (site.master(), site.read("cluster.yaml")["files"].take());
    let rollout = |action| site.operator.keelson(&["rollout", action, "--timeout", "5m"]).ok();
    // It holds the master's turn open.
    master.sh("systemd-run -u holder flock /var/lib/keelson sleep 300").ok();
    site.publish(json!({"files": [files[0], {"path": "/etc/paused", "content": ""}]}));
    assert!(rollout("start").contains("preparing"));
    assert!(rollout("pause").contains("paused"));
    master.sh("systemctl stop holder; sleep 10; test ! -e /etc/paused").ok();
    rollout("start");
    rollout("wait");
    site.worker().sh("test -e /etc/paused").ok();
    site.apply(json!({"files": files}));

    // With no board and no conductor, a command and its waivers wait for one.
    master.sh("systemctl stop keelson").ok();
    master.kubectl("-n kube-system delete configmap keelson-rollout").ok();
    let refusal = site.operator.keelson(&["rollout", "start", "--now", "--timeout", "2s"]).refused();
    let posted = master.kubectl("-n kube-system get configmap keelson-rollout -o jsonpath={.data}");
    master.sh("systemctl start keelson").ok();
    let posted = posted.ok();
    assert!(refusal.contains("no master has taken it up yet"), "{refusal}");
    assert!(posted.contains(r#""command":"start""#) && posted.contains(r#""request."#), "{posted}");
    rollout("wait");

    master.kubectl("create configmap in-the-file").ok();
    let sealed = format!("/var/backups/keelson/{}.age", master.sh("keelson etcd backup").ok().trim());
    let mut opening = site.operator.command("age".as_ref());
    opening
        .args(["--decrypt", "--identity", "cluster.recovery", "--output"])
        .arg(site.operator.dir().join("snapshot.db"));
    run(opening.arg(master.disk().join(&sealed[1..])), b"").ok();
    master
        .sh_with_input("cat >/root/snapshot.db", std::fs::read(site.operator.dir().join("snapshot.db")).unwrap())
        .ok();
    master.write("/root/cluster.recovery", &site.operator.read("cluster.recovery"));
    master.kubectl("delete configmap in-the-file").ok();
    for source in [format!("{sealed} --key /root/cluster.recovery"), "/root/snapshot.db".into()] {
        master.sh(&format!("keelson etcd restore {source} --yes; rm -r /var/lib/etcd/member.before-*")).ok();
        master.kubectl("delete configmap in-the-file").ok();
    }
    master.sh("rm /root/cluster.recovery /root/snapshot.db").ok();
    site.wait_until_ready();
}
