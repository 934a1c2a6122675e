//! `up` and `repair` with `--root`: the tree that they write, and what they do when things are wrong.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::mirror::{Mirror, Reply};
use crate::site::{NAME, Site, binary, changed};

const UNITS: [&str; 8] = [
    "keelson",
    "containerd",
    "kubelet",
    "kube-proxy",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

fn openssl(site: &Site, arguments: &[&str]) -> String {
    let output =
        Command::new("openssl").args(arguments).current_dir(site.path("root/etc/kubernetes/pki")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_master_gets_the_contracts_tree_and_a_second_run_touches_nothing() {
    let site = Site::published("api: {names: [api.example.com], loadBalancer: 192.0.2.5}");
    let first = site.up("masters", &[]).json();
    assert_eq!(first["revision"], site.publish()["revision"]);

    let tree = site.tree("root");
    for unit in UNITS {
        assert!(tree.contains_key(Path::new(&format!("etc/systemd/system/{unit}.service"))), "{unit}");
        let target = fs::read_link(site.path(&format!("root/opt/keelson/bin/{unit}"))).unwrap();
        assert!(target.starts_with("../pkg") && site.path("root/opt/keelson/bin").join(target).is_file(), "{unit}");
    }
    assert_eq!(site.read("root/opt/cni/bin/bridge"), "./bridge");
    let secrets = [site.secrets(), vec!["PRIVATE KEY".into()]].concat();
    for (path, entry) in tree.iter().filter(|(_, entry)| entry.holds_any(&secrets)) {
        assert_eq!(entry.mode, 0o600, "{path:?}");
    }
    openssl(
        &site,
        &["verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", "ca.crt", "apiserver.crt", "kubelet.crt"],
    );
    openssl(&site, &["verify", "-x509_strict", "-CAfile", "etcd/ca.crt", "etcd/peer.crt", "apiserver-etcd-client.crt"]);
    let names = openssl(&site, &["x509", "-noout", "-ext", "subjectAltName", "-in", "apiserver.crt"]);
    for name in [
        &format!("DNS:api.internal.{NAME}"),
        "DNS:api.example.com",
        "DNS:node-1",
        ":192.0.2.5",
        ":192.0.2.11",
        ":10.96.0.1",
    ] {
        assert!(names.contains(name), "{name} is not in {names}");
    }

    assert_eq!(site.up("masters", &[]).json()["changed"], 0);
    assert_eq!(site.repair()["changed"], 0);
    assert_eq!(site.tree("root"), tree);
    assert_eq!(site.run(&["status", "--root", "root", "-o", "json"]).json()["node"], "node-1");
}

#[test]
fn a_worker_gets_no_key_and_nothing_of_the_control_plane() {
    let site = Site::published("");
    site.up("workers", &[]).ok();
    let secrets = [site.secrets(), vec!["PRIVATE KEY".into(), "age-encryption".into()]].concat();
    for (path, entry) in site.tree("root") {
        assert!(!entry.holds_any(&secrets), "{path:?}");
    }
    assert!(site.path("root/opt/keelson/bin/kubelet").exists() && !site.path("root/opt/keelson/bin/etcd").exists());
}

#[test]
fn with_no_identity_an_image_is_baked_that_boots_without_its_mirrors() {
    let site = Site::published("");
    site.append("cluster.secrets", "registries: {a.example: {username: me, password: baked-password}}");
    site.publish();
    site.run(&["up", "--conf", "masters.yaml", "--root", "root"]).ok();
    for path in site.tree("root").keys().map(|path| path.to_str().unwrap()) {
        assert!(!path.ends_with(".key") && !path.contains(".wants") && !path.contains("identity"), "{path}");
    }
    let secrets = [site.secrets(), vec!["baked-password".into()]].concat();
    for (path, entry) in site.tree("root").into_iter().filter(|(path, _)| !path.starts_with("opt")) {
        let text = String::from_utf8_lossy(&entry.bytes);
        assert!(!secrets.iter().any(|secret| text.contains(secret)), "{}", path.display());
    }
    assert!(site.run(&["status", "--root", "root"]).ok().contains("this is an image"));

    fs::remove_dir_all(site.path("assets")).unwrap();
    let booted = site.up("masters", &[]).json();
    assert!(changed(&booted).contains(&"/etc/kubernetes/pki/apiserver"));
}

#[test]
fn a_dry_run_writes_nothing_and_shows_a_diff_without_secrets() {
    let site = Site::published("files: [{path: /etc/token, content: first-hunter2, mode: '0600'}]");
    let dry_run = || {
        let ran = site.run(
            &[&["up", "--conf", "masters.yaml", "--root", "root", "--dry-run"], &crate::site::IDENTITY[..]].concat(),
        );
        let shown = format!("{}{}{}", ran.stderr, ran.stdout, site.up("masters", &["--dry-run"]).ok());
        for secret in site.secrets().iter().map(String::as_str).chain(["PRIVATE KEY", "hunter2"]) {
            assert!(!shown.contains(secret), "{secret} is in {shown}");
        }
        ran.ok()
    };
    assert!(dry_run().contains("+ExecStart=/opt/keelson/bin/kube-apiserver"));
    assert!(!site.path("root").exists());

    site.up("masters", &[]).ok();
    site.edit("cluster.yaml", "first-hunter2, mode: '0600'", "public, mode: '0644'");
    site.append("cluster.yaml", "components: {kubelet: {config: {maxPods: 60}}}");
    site.publish();
    let before = site.tree("root");
    let shown = dry_run();
    assert!(shown.contains("+maxPods: 60") && shown.contains("would change 2 of"), "{shown}");
    assert_eq!(site.tree("root"), before);
}

#[test]
fn a_new_revision_changes_only_what_differs_and_removes_what_it_dropped() {
    let files = "files: [{path: /etc/ours, content: a}, {path: /etc/edited, content: a}, {path: /etc/w, content: a, groups: [workers]}]";
    let site = Site::published(files);
    site.up("masters", &[]).ok();
    assert!(!site.path("root/etc/w").exists());
    fs::write(site.path("root/etc/edited"), "somebody's work").unwrap();

    site.edit("cluster.yaml", files, "api: {names: [new.example]}");
    site.publish();

    assert_eq!(changed(&site.up("masters", &[]).json()), ["/etc/kubernetes/pki/apiserver", "/etc/ours"]);
    assert!(!site.path("root/etc/ours").exists());
    assert_eq!(site.read("root/etc/edited"), "somebody's work");
}

#[test]
fn repair_fixes_damage_with_the_store_gone() {
    let site = Site::published("");
    site.up("masters", &[]).ok();
    let before = site.tree("root");
    fs::remove_dir_all(site.path("state")).unwrap();

    let kubelet = fs::canonicalize(site.path("root/opt/keelson/bin/kubelet")).unwrap();
    let modified = kubelet.metadata().unwrap().modified().unwrap();
    fs::write(&kubelet, "THE PROGRAM KUBELET").unwrap();
    fs::File::open(&kubelet).unwrap().set_modified(modified).unwrap();
    fs::write(site.path("root/etc/kubernetes/pki/apiserver.key"), "").unwrap();
    fs::set_permissions(site.path("root/etc/kubernetes/pki/ca.key"), Permissions::from_mode(0o644)).unwrap();
    fs::remove_file(site.path("root/etc/systemd/system/multi-user.target.wants/etcd.service")).unwrap();
    fs::write(site.path("root/var/lib/keelson/applied.json"), "{ torn").unwrap();

    assert_eq!(changed(&site.repair()).len(), 4);
    assert_eq!(site.repair()["changed"], 0);
    for (path, entry) in site.tree("root") {
        let may_differ = path.to_str().is_some_and(|path| {
            path.contains("pki/apiserver.")
                || path.ends_with("applied.json")
                || path.starts_with("opt/keelson/pkg") && path.contains("/.")
        });
        assert!(may_differ || (&entry.bytes, entry.mode) == (&before[&path].bytes, before[&path].mode), "{path:?}");
    }
}

#[test]
fn when_every_mirror_fails_the_installed_version_stays() {
    let site = Site::published("");
    site.up("workers", &[]).ok();
    let (old, new) =
        (keelson::base::Digest::of("the program kubelet"), keelson::base::Digest::of("a kubelet that no mirror has"));
    site.edit("cluster.yaml", &old.to_string(), &new.to_string());
    site.append("cluster.yaml", "files: [{path: /etc/motd, content: new}]");
    site.publish();

    site.up("workers", &[]).fails(1, &["kubelet", &new.short()]);

    assert_eq!(site.read("root/opt/keelson/bin/kubelet"), "the program kubelet");
    assert_eq!(site.repair()["changed"], 0, "the node is still on its old revision");
    assert!(!site.path("root/etc/motd").exists());
}

#[test]
fn no_write_follows_a_link_into_usr() {
    let site = Site::published("");
    fs::create_dir_all(site.path("root/usr/share")).unwrap();
    fs::create_dir_all(site.path("root/etc/containerd")).unwrap();
    fs::write(site.path("root/usr/share/config.toml"), "the image's").unwrap();
    symlink("/usr/share/config.toml", site.path("root/etc/containerd/config.toml")).unwrap();
    let before = site.tree("root/usr");

    site.up("workers", &[]).ok();

    assert_eq!(site.tree("root/usr"), before);
    assert!(site.read("root/etc/containerd/config.toml").contains("SystemdCgroup = true"));
}

#[test]
fn an_invalid_boot_config_fails_at_once_and_names_the_field() {
    let site = Site::published("");
    let clean = site.read("masters.yaml");
    for (old, new, complaint) in [
        ("clusterId:", "clusterID:", "clusterID"),
        ("group: masters", "group: \"a b\\nExecStart=x\"", "`group`"),
        ("group: masters", "group: nobody", "no group nobody"),
        ("format: 1", "format: 2", "has format 2"),
    ] {
        fs::write(site.path("masters.yaml"), clean.replace(old, new)).unwrap();
        site.up("masters", &[]).fails(2, &[complaint, "fix:"]);
        assert!(!site.path("root/etc").exists());
    }
    fs::write(site.path("masters.yaml"), format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap();
    site.up("masters", &[]).ok();
}

#[test]
fn a_boot_config_from_a_pipe_is_saved_whole() {
    let site = Site::published("");
    let script =
        format!("cat masters.yaml | \"$0\" up --conf /dev/stdin --root root {}", crate::site::IDENTITY.join(" "));
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", &script]).arg(binary()).current_dir(site.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(site.read("root/etc/keelson/boot.yaml"), site.read("masters.yaml"));
}

#[test]
fn no_flag_may_move_etcds_data() {
    for flag in
        ["data-dir: /srv", "data-dir: null", "wal-dir: /srv", "force-new-cluster: true", "initial-cluster-state: new"]
    {
        let site = Site::new("none");
        site.append("cluster.yaml", &format!("components: {{etcd: {{flags: {{{flag}}}}}}}"));
        site.run(&["check"]).fails(2, &["components.etcd.flags.", "keelson's to set"]);
    }
}

#[test]
fn a_node_is_not_handed_to_another_cluster_or_role_and_stays_ready() {
    let (site, other) = (Site::published(""), Site::published(""));
    site.up("masters", &[]).ok();
    site.up("workers", &[]).fails(2, &["role is control-plane"]);
    fs::copy(other.path("masters.yaml"), site.path("masters.yaml")).unwrap();
    site.up("masters", &[]).fails(2, &["a node of another cluster"]);
    let status = site.run(&["status", "--root", "root", "-o", "json"]).json();
    assert_eq!((&status["state"], &status["node"]), (&"ready".into(), &"node-1".into()));
    assert!(status["reason"].as_str().unwrap().contains("another cluster"), "{status}");
    assert_eq!(site.repair()["changed"], 0);
}

fn served_store(site: &Site, is_down: impl Fn(usize) -> bool + Send + Sync + 'static) {
    let folder = site.path("state");
    let server = Mirror::start(move |request| match fs::read(folder.join(&request.path[1..])) {
        _ if is_down(request.index) => Reply::status(503),
        Ok(bytes) => Reply::with(bytes),
        Err(_) => Reply::status(404),
    });
    site.write_boot_configs(server.url("/").as_str());
}

#[test]
fn a_store_that_answers_503_for_a_while_is_waited_for() {
    let site = Site::published("");
    served_store(&site, |index| index < 6);
    let ran = site.up("masters", &[]);
    assert!(ran.stderr.contains("waiting:") && ran.stderr.contains("503"), "{}", ran.stderr);
    ran.ok();
    assert_eq!(site.run(&["status", "--root", "root", "-o", "json"]).json()["state"], "ready");
}

#[test]
fn a_step_that_never_succeeds_ends_at_the_deadline_and_status_says_why() {
    let site = Site::published("");
    served_store(&site, |_| true);
    site.up("masters", &["--timeout", "6s"]).fails(1, &["gave up after 6s", "503"]);
    let status = site.run(&["status", "--root", "root", "-o", "json"]).json();
    assert_eq!(status["state"], "failed");
    assert!(status["reason"].as_str().unwrap().contains("503"), "{status}");
}

#[test]
fn a_download_that_flows_outlasts_the_deadline_and_one_that_stalls_does_not() {
    for (stalls, status) in [(false, 0), (true, 1)] {
        let site = Site::new("none");
        let program = crate::mirror::noise(1, 60_000);
        let (old, new) = (keelson::base::Digest::of("the program runc"), keelson::base::Digest::of(&program));
        let mirror = Mirror::start(move |_| Reply {
            pause: std::time::Duration::from_millis(100),
            cut_after: stalls.then_some(0),
            stalls,
            ..Reply::with(&program)
        });
        site.edit(
            "cluster.yaml",
            &format!("file://{}", site.path("assets/runc").display()),
            mirror.url("runc").as_str(),
        );
        site.edit("cluster.yaml", &old.to_string(), &new.to_string());
        site.publish();
        site.write_boot_configs(&site.state);

        let ran = site.up("workers", &["--timeout", "4s"]);
        assert_eq!(ran.status, status, "{}", ran.stderr);
    }
}
