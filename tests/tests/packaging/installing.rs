//! A clean host becomes a node with nothing of the checkout on it.

use keelson_tests::{Lab, PATIENCE, Page, Reader, eventually, repository};

use crate::{VERSION, deb, property, sh};

const PACKAGE: &str = "/root/keelson.deb";

#[test]
#[ignore = "long suite"]
fn the_deb_brings_a_node_to_ready_and_its_removal_leaves_the_node_and_etcds_data() {
    let lab = Lab::start();
    let host = lab.host("one");
    host.bind(&deb(), PACKAGE).boot().wait_for_cloud_init();
    let install = || host.sh(&format!("dpkg --install {PACKAGE}")).ok();

    // Without a boot config the unit rests, and a package that has made no node leaves nothing behind.
    install();
    assert_eq!(property(&host, "keelson", "UnitFileState"), "disabled");
    assert_eq!(host.sh("systemd-analyze verify --man=no keelson.service 2>&1").ok(), "");
    host.sh("systemctl enable --now keelson").ok();
    assert_eq!(property(&host, "keelson", "ActiveState"), "inactive");
    host.sh("mkdir /etc/keelson; echo unfinished >/etc/keelson/boot.yaml; systemctl start keelson").ok();
    assert_eq!(property(&host, "keelson", "ActiveState"), "active");
    host.sh("dpkg --remove keelson; rm /etc/keelson/boot.yaml").ok();
    assert_eq!(property(&host, "keelson", "ActiveState"), "inactive");
    assert_eq!(host.sh("find /etc/systemd /usr -name '*keelson*'").ok(), "");

    install();
    Reader(&host).publish_first_cluster(&lab);
    host.sh("install -Dm 600 /root/first/boot.yaml /etc/keelson/boot.yaml; systemctl enable --now keelson").ok();
    host.wait_for_node(&host);
    eventually("the daemon to run from the node's own copy", PATIENCE, || {
        let program = host.sh(&format!("readlink /proc/{}/exe", property(&host, "keelson", "MainPID")));
        if program.stdout.starts_with("/opt/keelson/pkg/") { Ok(()) } else { Err(program) }
    });
    host.wait_for_node(&host);
    assert_eq!(property(&host, "keelson", "FragmentPath"), "/etc/systemd/system/keelson.service");
    assert_eq!(host.sh("/usr/bin/keelson up --output json").json()["changed"], 0);
    host.kubectl("create configmap kept --from-literal word=still-here").ok();

    let processes = || property(&host, "keelson etcd kube-apiserver kubelet", "MainPID");
    let before = processes();
    install();
    host.sh("dpkg --purge keelson; test ! -e /usr/bin/keelson").ok();
    assert_eq!(processes(), before, "neither an upgrade nor a removal restarts anything");
    host.cut_power().boot().wait_for_node(&host);
    assert_eq!(host.kubectl("get configmap kept -o jsonpath={.data.word}").ok(), "still-here");

    // The packaged unit comes to light again, and must not make the node anew.
    install();
    host.sh("/usr/bin/keelson reset --yes; dpkg --verify keelson").ok();
    host.cut_power().boot().wait_for_cloud_init();
    assert_eq!(property(&host, "keelson", "ActiveState"), "inactive");
    host.sh("dpkg --purge keelson; test -s /var/lib/etcd/member/snap/db").ok();
}

/// cargo links it to this machine's C library, which must be no newer than that of the host's Debian 12.
#[test]
#[ignore = "long suite"]
fn cargo_install_from_a_clone_brings_a_node_to_ready() {
    let folder = tempfile::tempdir().unwrap();
    let install = r#"git -c safe.directory='*' clone --quiet "$1" clone
        KEELSON_COMMIT= cargo install --locked --git "file://$PWD/clone" --root installed keelson"#;
    sh(folder.path(), install, &[&repository("")]).ok();
    let commit = sh(folder.path(), "git -C clone rev-parse HEAD", &[]).ok();
    let version = sh(folder.path(), "installed/bin/keelson --version", &[]).ok();
    assert_eq!(version, format!("keelson {VERSION} ({})\n", &commit[..12]));

    let lab = Lab::start();
    let host = lab.host("one");
    host.bind(&folder.path().join("installed/bin/keelson"), "/usr/local/bin/keelson").boot().wait_for_cloud_init();
    Reader(&host).publish_first_cluster(&lab);
    Reader(&host).follow(&Page::read("tutorial.md").section("Make the machine a node"));
    host.wait_for_node(&host);
    host.sh("cmp /usr/local/bin/keelson /opt/keelson/bin/keelson").ok();
}
