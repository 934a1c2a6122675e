//! A cluster in a closed network, on hardened hosts. Its one source is Swift, which like the other services
//! has a private CA and is reached through tinyproxy. /usr is read-only, and /var and /tmp are noexec.

use std::fs;
use std::path::PathBuf;

use keelson_tests::{
    CLUSTER, Cloud, CloudOptions, Cluster, Deployment, GATEWAY, Host, Lab, SecureFront, Service, Source, run,
};
use serde_json::json;

const PROXY_PORT: u16 = 3128;

const HARDEN: &str = "
    restrict() { mount --rbind $1 $1; mount -o remount,bind,$2 $1; }
    restrict /usr ro
    restrict /var noexec
    restrict /tmp noexec";

#[test]
#[ignore = "long suite"]
fn a_cluster_comes_up_on_hardened_hosts_from_the_store_alone_behind_a_proxy_and_a_private_ca() {
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions::default());
    let lab = cloud.lab().clone();
    let front = cloud.add_secure_front();
    let proxy_log = start_proxy(&lab);
    let proxy = format!("http://{GATEWAY}:{PROXY_PORT}");
    let settings = json!({
        "proxy": {"url": proxy, "noProxy": [".corp.example", "192.0.2.0/24"]},
        "trust": {"certificates": [front.ca]},
    });
    let cluster = Cluster::create(Deployment::publish(cloud, &front.credentials, Source::Store, settings));
    close_network(&lab);
    for host in cluster.hosts() {
        host.prepare(HARDEN);
    }
    // With no config drive in sight, the worker must ask the metadata service, and not through the proxy.
    let hide = "[Service]\nTemporaryFileSystem=/var/lib/cloud/seed\n";
    cluster.worker.host.put("/etc/systemd/system/keelson.service.d/no-config-drive.conf", hide, 0o644);

    cluster.boot();
    cluster.master.host.run_pod("hello");

    assert_eq!(refused_connections(&lab), 0, "a node tried to go round the proxy");
    let log = fs::read_to_string(proxy_log).unwrap();
    let requests: Vec<_> = log.lines().filter(|line| line.contains("Request (file descriptor")).collect();
    assert!(!requests.is_empty());
    // containerd asks for CoreDNS's image, which the proxy cannot reach either.
    for request in requests.iter().filter(|request| !request.contains("CONNECT registry.k8s.io:443")) {
        assert!(
            request.contains(&format!("CONNECT {}:", SecureFront::ADDRESS)),
            "this is no business of the proxy: {request}"
        );
    }
    for host in cluster.hosts() {
        assert_has_proxy_settings(host, &proxy);
        host.sh("! touch /usr/x && cp /bin/true /var/x && cp /bin/true /tmp/x && ! /var/x && ! /tmp/x").ok();
    }
    cluster.worker.host.sh(&format!("curl -ksS -m 5 https://{}:13000/", SecureFront::ADDRESS)).refused();
    assert_ne!(refused_connections(&lab), 0);
}

/// Returns its log.
fn start_proxy(lab: &Lab) -> PathBuf {
    let config = lab.dir().join("tinyproxy.conf");
    fs::write(&config, format!("Listen {GATEWAY}\nPort {PROXY_PORT}\nTimeout 600\nLogLevel Connect\n")).unwrap();
    lab.spawn(lab.command("tinyproxy").args(["-d", "-c"]).arg(config), PROXY_PORT)
}

/// Leaves the hosts only the proxy and the metadata service.
fn close_network(lab: &Lab) {
    let rules = format!(
        "table ip closed {{
           chain input {{
             type filter hook input priority 0
             iif br0 ip daddr {GATEWAY} tcp dport {{ {PROXY_PORT}, 8775 }} accept
             iif br0 ip protocol tcp counter reject with tcp reset
           }}
         }}\n"
    );
    run(lab.command("nft").args(["-f", "-"]), rules.as_bytes()).ok();
}

fn refused_connections(lab: &Lab) -> u64 {
    let table = run(lab.command("nft").args(["list", "table", "ip", "closed"]), b"").ok();
    table.split_whitespace().skip_while(|word| *word != "packets").nth(1).unwrap().parse().unwrap()
}

fn assert_has_proxy_settings(host: &Host, proxy: &str) {
    for unit in ["containerd", "kubelet"] {
        let environment = host.sh(&format!("cat /proc/$(systemctl show -P MainPID {unit})/environ")).ok();
        let variable =
            |name: &str| environment.split('\0').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default();
        assert_eq!(variable("HTTPS_PROXY=").trim_end_matches('/'), proxy, "{unit}");
        let direct = variable("NO_PROXY=");
        for entry in ["corp.example", "192.0.2.0/24", "127.0.0.", "10.244.0.0/16", "10.96.0.0/12", CLUSTER] {
            assert!(direct.contains(entry), "{unit} would reach {entry} through the proxy: {direct}");
        }
    }
}
