//! `firewall`: nftables in a new cluster, and iptables until an older one asks for more.

use serde_json::json;

use crate::site::Site;

const FIELD: &str = "firewall: nftables";

/// Whether kube-proxy, its unit, the boot's block and kubelet's block use nftables.
fn uses_nftables(site: &Site) -> [bool; 4] {
    site.up("workers", &[]).ok();
    let unit = |name| site.read(&format!("root/etc/systemd/system/{name}.service")).contains("--firewall=nftables");
    [
        site.read("root/etc/kubernetes/kube-proxy.yaml").contains("mode: nftables"),
        site.read("root/etc/systemd/system/kube-proxy.service").contains("prepare-kube-proxy"),
        unit("keelson-metadata"),
        unit("kubelet"),
    ]
}

#[test]
fn a_new_cluster_has_nftables_and_one_without_the_field_has_iptables() {
    let site = Site::published("");
    assert_eq!(uses_nftables(&site), [true; 4]);

    site.edit("cluster.yaml", FIELD, "");
    assert!(site.run(&["check"]).stderr.contains("add `firewall: nftables`"));
    assert_eq!(site.run(&["check", "--output", "json"]).json().get("firewall"), None);
    assert_eq!(site.publish()["drains"], json!(["masters", "workers"]));
    assert_eq!(uses_nftables(&site), [false; 4]);
}

#[test]
fn naming_iptables_ends_the_advice() {
    let site = Site::new("none");
    site.edit("cluster.yaml", FIELD, "firewall: iptables");
    let checked = site.run(&["check"]);
    assert_eq!((checked.status, checked.stderr.contains("firewall")), (0, false), "{}", checked.stderr);
}

#[test]
fn nftables_is_refused_with_a_kube_proxy_that_lacks_it() {
    let site = Site::new("none");
    site.pin_kubernetes("1.30.14");
    site.run(&["check"]).fails(2, &["nftables needs Kubernetes 1.31 or later", "write `iptables`"]);
}

#[test]
fn kube_proxys_settings_for_iptables_are_refused_with_nftables() {
    for setting in ["config: {iptables: {masqueradeAll: true}}", "flags: {proxy-mode: iptables}"] {
        let site = Site::new("none");
        site.append("cluster.yaml", &format!("components: {{kube-proxy: {{{setting}}}}}\n"));
        site.run(&["check"]).fails(2, &["would be ignored"]);
        site.edit("cluster.yaml", FIELD, "firewall: iptables");
        site.run(&["check"]).ok();
    }
}
