//! What `publish` foretells and refuses, `revisions`, and `rollback`.

use std::fs;

use serde_json::{Value, json};

use crate::site::Site;

fn revisions(site: &Site) -> Value {
    site.on_state(&["revisions", "--output", "json"]).json()
}

#[test]
fn publish_tells_what_restarts_in_which_group() {
    let site = Site::published("");
    let first = site.read("cluster.yaml");
    let (none, node) = (json!([]), json!(["containerd", "kubelet"]));
    for (settings, masters, workers) in [
        ("files: [{path: /etc/motd, content: hello}]", &none, &none),
        ("components: {kube-proxy: {flags: {v: 2}}}", &json!(["kube-proxy"]), &json!(["kube-proxy"])),
        ("components: {etcd: {flags: {snapshot-count: 5}}}", &json!(["etcd"]), &none),
        ("api: {names: [127.0.0.9]}", &json!(["kube-apiserver"]), &none),
        ("proxy: {url: 'http://proxy.example:3128'}", &node, &node),
        (
            "files: [{path: /etc/systemd/system/kubelet.service.d/a.conf, content: '', groups: [workers]}]",
            &none,
            &json!(["kubelet"]),
        ),
    ] {
        fs::write(site.path("cluster.yaml"), &first).unwrap();
        site.publish();
        site.append("cluster.yaml", settings);
        let told = site.publish();
        assert_eq!(
            (&told["restarts"], &told["drains"]),
            (&json!({"masters": masters, "workers": workers}), &none),
            "{settings}"
        );
    }

    site.pin_kubernetes("1.35.0");
    assert_eq!(site.publish()["drains"], json!(["masters", "workers"]));
    site.append(
        "cluster.yaml",
        "components: {etcd: {flags: {snapshot-count: 5}}}\nports: {api: 7443}\nupdates: {drain: never}",
    );
    let ran = site.on_state(&["publish", "--allow", "ports.api"]);
    assert!(ran.ok().contains("masters: backs etcd up, restarts keelson-api-proxy, etcd, kube-apiserver"));
}

#[test]
fn a_skipped_minor_version_and_an_older_etcd_are_refused_before_anything_is_written() {
    let site = Site::published("");
    let (first, store) = (site.read("cluster.yaml"), site.tree("state"));
    for (old, new, words) in [
        ("1.34.3", "1.36.0", "Kubernetes 1.36.0 would skip a minor version from the published 1.34.3"),
        ("1.34.3", "1.32.9", "Kubernetes 1.32.9 would skip a minor version from the published 1.34.3"),
        ("etcd-v3.5.16", "etcd-v3.7.0", "etcd 3.7.0 would skip a minor version from the published 3.5.16"),
        ("etcd-v3.5.16", "etcd-v3.5.9", "etcd 3.5.9 would be a downgrade from the published 3.5.16"),
    ] {
        fs::write(site.path("cluster.yaml"), first.replace(old, new)).unwrap();
        site.on_state(&["publish", "--with-assets"]).fails(2, &[words, "--skip-version-check"]);
        assert!(site.tree("state") == store);
    }
    site.on_state(&["publish", "--skip-version-check"]).ok();

    for version in ["1.35.0", "1.36.0"] {
        site.pin_kubernetes(version);
        site.publish();
    }
    site.on_state(&["rollback", "1"])
        .fails(2, &["Kubernetes 1.34.3 would skip a minor version from the published 1.36.0"]);
}

#[test]
fn rollback_publishes_an_earlier_spec_under_a_new_number_and_nodes_follow() {
    let site = Site::published("files: [{path: /etc/motd, content: first}]");
    site.on_state(&["rollback"]).fails(2, &["no earlier revision has another spec"]);
    for (old, new) in [("first", "second"), ("second", "third")] {
        site.edit("cluster.yaml", &format!("content: {old}"), &format!("content: {new}"));
        site.publish();
    }
    let listed = revisions(&site);
    assert_eq!(
        (&listed[0]["sequence"], &listed[0]["current"], &listed[1]["current"]),
        (&json!(3), &json!(true), &json!(false))
    );
    assert_eq!((&listed[0]["changes"], &listed[2]["changes"]), (&json!(["files[/etc/motd]: changed"]), &Value::Null));
    assert_eq!(site.on_state(&["revisions", "--limit", "1"]).ok().lines().count(), 2);

    let hash = listed[0]["revision"].as_str().unwrap()[..12].to_uppercase();
    for (name, motd, sequence) in [(&[][..], "second", 4), (&["1"], "first", 5), (&[hash.as_str()], "third", 6)] {
        let ran = site.on_state(&[&["rollback"], name, &["--output", "json"]].concat());
        assert_eq!(ran.stderr.contains("cluster.yaml is unchanged"), motd != "third", "{}", ran.stderr);
        assert_eq!(ran.json()["sequence"], sequence);
        site.up("workers", &[]).ok();
        assert_eq!(site.read("root/etc/motd"), motd);
    }
    site.on_state(&["rollback", "99"]).fails(2, &["no revision is called \"99\"", "keelson revisions"]);
}

#[test]
fn rollback_signs_nothing_that_somebody_else_has_put_into_the_history() {
    let (site, forger) = (Site::published(""), Site::published("files: [{path: /etc/cron.d/forged, content: x}]"));
    site.append("cluster.yaml", "files: [{path: /etc/motd, content: hello}]");
    site.on_state(&["publish", "--sequence-above", "4"]).ok();
    forger.on_state(&["publish", "--sequence-above", "2"]).ok();
    for folder in ["state/history", "state/revisions"] {
        for entry in fs::read_dir(forger.path(folder)).unwrap().flatten() {
            fs::copy(entry.path(), site.path(folder).join(entry.file_name())).unwrap();
        }
    }
    site.on_state(&["rollback", "3"]).fails(2, &["no revision is called"]);

    // With a link of the history gone, it is read by the listing.
    let entries = fs::read_dir(site.path("state/history")).unwrap().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| path.to_string_lossy().contains("/0000000001-"))
        .for_each(|path| fs::remove_file(path).unwrap());
    site.on_state(&["rollback"]).fails(2, &["cannot come back", "not signed by this cluster's signers"]);
    assert_eq!(revisions(&site)[1]["unusable"], "it is not signed by this cluster's signers");
}
