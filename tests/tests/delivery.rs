//! What a newcomer meets first: the binary, and the README's demo.

use std::fs;
use std::process::Command;

use keelson_tests::{Lab, repository, run};

#[test]
fn the_binary_is_static_and_runs_in_an_empty_chroot() {
    let root = tempfile::tempdir().unwrap();
    let binary = root.path().join("keelson");
    fs::copy(repository("dist/keelson"), &binary).expect("packaging/build makes dist/keelson");
    let headers = run(Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(&binary), b"").ok();
    assert!(headers.contains("PIE") && !headers.contains("INTERP") && !headers.contains("NEEDED"), "{headers}");

    let lab = Lab::start();
    let keelson = |arguments: &[&str]| run(lab.command("chroot").arg(root.path()).arg("/keelson").args(arguments), b"");
    assert!(keelson(&["--version"]).ok().contains(env!("CARGO_PKG_VERSION")));

    // Keys, HTTP, signing and sealing, with no /dev, /proc, /etc or /tmp.
    let assets = lab.serve(&Lab::assets());
    keelson(&["init", "chroot.k8s.local", "--cloud", "none", "--kubernetes", "1.34.3", "--assets", &assets]).ok();
    keelson(&["publish", "--state", "file:///state"]).ok();
    assert!(root.path().join("state").is_dir());

    // A static C library can crash on looking up a name.
    for name in ["cluster.yaml", "cluster.secrets", "cluster.recovery"] {
        fs::remove_file(root.path().join(name)).unwrap();
    }
    let lookup = keelson(&["init", "chroot.k8s.local", "--assets", "http://mirror.invalid/"]);
    assert!(lookup.code == Some(1) && lookup.stderr.contains("mirror.invalid"), "{lookup}");
}

#[test]
fn the_demo_shows_a_cluster_with_no_cloud_and_removes_it() {
    let lab = Lab::start();
    let demo = |step: &str| run(lab.script("demo").arg(step), b"").ok();
    let shown = demo("up");
    for node in ["master", "worker"] {
        assert!(shown.lines().any(|line| line.split_whitespace().take(2).eq([node, "Ready"])), "{shown}");
    }
    for words in ["hello from a pod", "api.internal.demo.k8s.local", "tests/demo down"] {
        assert!(shown.contains(words), "{shown}");
    }
    demo("down");
    assert!(!lab.dir().exists());
}
