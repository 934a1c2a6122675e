//! A node's saved documents that a later keelson wrote, or that cannot be read, are refused by name and left alone.

use std::fs;

use keelson::base::Digest;
use serde_json::json;

use crate::site::Site;

/// No field of today's is left, so nothing but the number can tell it from damage.
const LATER: &str = r#"{"format": 2, "novelty": true}"#;

fn master() -> Site {
    let site = Site::published("");
    site.up("masters", &[]).ok();
    site
}

/// `up`, `repair` and `status` all say `words`, and only the status is written.
#[track_caller]
fn assert_refused(site: &Site, exit_status: i32, words: &str) {
    let tree = || {
        let mut tree = site.tree("root");
        tree.retain(|path, entry| !path.ends_with("status.json") || entry.bytes == LATER.as_bytes());
        tree
    };
    let before = tree();
    let status = site.run(&["status", "--root", "root", "--output", "json"]).json();
    assert!(status["state"] == "failed" && status["reason"].as_str().unwrap().contains(words), "{words}: {status}");
    assert!(status["fix"].is_string(), "{status}");
    site.up("masters", &[]).fails(exit_status, &[words]);
    site.run(&["repair", "--root", "root"]).fails(exit_status, &[words]);
    assert!(tree() == before, "{words}: something was written");
}

#[test]
fn each_saved_document_of_a_later_format_is_refused_by_name_and_kept() {
    let site = master();
    let written = site.tree("root/var/lib/keelson").into_keys().map(|path| path.display().to_string());
    let written = written.filter(|name| name.ends_with(".json") && !name.starts_with("revisions/"));
    let others =
        ["update", "keyring", "grant", "masters", "etcd", "epoch", "last-backup", "volumes/etcd", "unheard-of"];
    let names = written.chain(others.map(|name| format!("{name}.json")));
    let mut paths: Vec<_> = names.map(|name| format!("/var/lib/keelson/{name}")).collect();
    assert!(paths.contains(&"/var/lib/keelson/spare/node.json".into()), "{paths:?}");
    paths.push(format!("/var/lib/keelson/revisions/{}.json", Digest::of(LATER)));
    paths.extend(["/var/lib/etcd/keelson.json", "/run/keelson/vitals.json"].map(String::from));

    for path in paths {
        let real = site.path(&format!("root{path}"));
        let own = fs::read(&real);
        fs::create_dir_all(real.parent().unwrap()).unwrap();
        fs::write(&real, LATER).unwrap();
        assert_refused(&site, 2, &format!("{path} has format 2"));
        own.map_or_else(|_| fs::remove_file(&real), |own| fs::write(&real, own)).unwrap();
    }
    assert_eq!(site.repair()["changed"], 0);
}

#[test]
fn an_identity_of_a_later_version_is_not_thinned_out() {
    let site = master();
    let later = json!({
        "version": 2, "name": "node-1", "instanceId": "node-1", "addresses": ["192.0.2.11"], "floating": [],
        "mtu": 1500, "tags": {}, "machineKey": "only a later keelson knows this",
    });
    fs::write(site.path("root/var/lib/keelson/identity.json"), later.to_string()).unwrap();
    assert_refused(&site, 2, "/var/lib/keelson/identity.json has format 2");
}

#[test]
fn a_saved_document_that_cannot_be_read_is_not_taken_for_missing() {
    let site = master();
    // Unlike a mode, a folder in its place also stops root.
    fs::create_dir(site.path("root/var/lib/keelson/update.json")).unwrap();
    assert_refused(&site, 1, "/var/lib/keelson/update.json: Is a directory");
}

#[test]
fn a_saved_revision_whose_format_number_is_damaged_is_fetched_again() {
    let site = master();
    let (name, whole) = site.tree("root/var/lib/keelson/revisions").pop_first().unwrap();
    let path = format!("root/var/lib/keelson/revisions/{}", name.display());
    site.edit(&path, r#""format": 1"#, r#""format": 3"#);
    site.repair();
    assert_eq!(site.read(&path).as_bytes(), whole.bytes);
}
