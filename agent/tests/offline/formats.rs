//! What format 1 stored must open in every later build. tests/formats/1 is never made anew.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::site::Site;

#[test]
fn a_store_secrets_boot_configs_and_a_nodes_state_of_format_one_still_serve() {
    let site = Site::new("none");
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1/.");
    assert!(Command::new("cp").arg("-r").arg(frozen).arg(site.path("")).status().unwrap().success());
    fs::rename(site.path("secrets.yaml"), site.path("cluster.secrets")).unwrap();
    for config in ["masters.yaml", "workers.yaml"] {
        site.edit(config, "file:///state", &site.state);
    }

    site.run(&["up", "--conf", "masters.yaml", "--root", "root"]).ok();
    assert!(site.read("root/etc/systemd/system/kubelet.service").contains("--hostname-override=node-1"));
    assert_eq!(site.read("root/opt/keelson/bin/etcd"), "etcd\n");

    site.append("cluster.yaml", "files: [{path: /etc/motd, content: new}]");
    assert_eq!(site.publish()["sequence"], 2);
    site.run(&["up", "--root", "root"]).ok();
    site.run(&["up", "--conf", "workers.yaml", "--root", "worker"]).ok();
    assert_eq!([site.read("root/etc/motd"), site.read("worker/etc/motd")], ["new", "new"]);

    let old_token = site.read("workers.yaml").lines().find(|line| line.contains("joinToken")).unwrap().to_owned();
    site.write_boot_configs(&site.state);
    assert!(site.read("workers.yaml").contains(&old_token), "old user-data can still join");
}
