//! The pod network, CoreDNS, and the wall between pods and the metadata service.

use keelson_tests::{CLUSTER, Cluster, GATEWAY, Host, Outcome, PATIENCE, eventually, seconds};
use serde_json::json;

use crate::{POD, cluster};

const PAGE_BYTES: usize = 200_000;

fn in_pod(cluster: &Cluster, pod: &str, script: &str) -> Outcome {
    cluster.kubectl(&format!("exec {pod} -- sh -ec '{script}'"))
}

fn pod_address(cluster: &Cluster, pod: &str) -> String {
    cluster.kubectl(&format!("get pod {pod} -o jsonpath={{.status.podIP}}")).ok()
}

/// Makes a pod that stays on `host`, unless it is there already.
fn ensure_pod(cluster: &Cluster, name: &str, host: &Host, host_network: bool, script: &str) {
    let container = json!({"name": "main", "image": "localhost/lab/busybox:1", "command": ["sh", "-c", script]});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"run": name}},
        "spec": {"nodeName": host.name, "hostNetwork": host_network, "containers": [container]},
    });
    cluster.kubectl(&format!("apply -f - <<'END'\n{pod}\nEND")).ok();
    eventually(&format!("the pod {name}"), PATIENCE, || in_pod(cluster, name, "true").result());
}

/// A web server on the present master, behind a Service of the same name.
pub fn server_on_master(cluster: &Cluster) -> String {
    let name = format!("web-on-{}", cluster.master.host.name);
    let script = format!("head -c {PAGE_BYTES} /dev/zero >/tmp/page; exec httpd -f -vv -p 8080 -h /tmp");
    ensure_pod(cluster, &name, &cluster.master.host, false, &script);
    if cluster.kubectl(&format!("get service {name}")).result().is_err() {
        cluster.kubectl(&format!("expose pod {name} --port 80 --target-port 8080")).ok();
    }
    name
}

/// From the worker's pod. The page takes many full-size packets.
pub fn wait_for_page(cluster: &Cluster, host: impl Fn() -> String) {
    eventually("a page from the other node", PATIENCE, || {
        let outcome = in_pod(cluster, POD, &format!("timeout 5 wget -qO- http://{}/page | wc -c", host()));
        if outcome.stdout.trim() == PAGE_BYTES.to_string() { Ok(()) } else { Err(outcome) }
    });
}

pub fn wait_for_page_by_address(cluster: &Cluster) {
    let server = server_on_master(cluster);
    wait_for_page(cluster, || format!("{}:8080", pod_address(cluster, &server)));
}

fn metadata_request(cluster: &Cluster) -> String {
    format!("timeout 3 wget -qO- {}/openstack/latest/meta_data.json", cluster.deployment.cloud.metadata_url())
}

/// Keystone, on another port of the same address, shows that the way there is open and masqueraded.
pub fn assert_metadata_is_blocked(cluster: &Cluster) {
    let keystone = format!("timeout 5 wget -qO- http://{GATEWAY}:5000/v3");
    eventually("Keystone to answer a pod", PATIENCE, || in_pod(cluster, POD, &keystone).result());
    // The status of a process that `timeout` had to end.
    assert_eq!(in_pod(cluster, POD, &format!("{} || echo $?", metadata_request(cluster))).ok(), "143\n");
}

#[test]
fn a_pod_reaches_a_pod_on_another_node_by_its_services_name() {
    let cluster = cluster();
    let server = server_on_master(&cluster);
    wait_for_page(&cluster, || server.clone());

    let client = pod_address(&cluster, POD);
    let log = cluster.kubectl(&format!("logs {server}")).ok();
    assert!(log.contains(&format!("{client}]:")), "{client} was masqueraded: {log}");
    assert_eq!(in_pod(&cluster, POD, "cat /sys/class/net/eth0/mtu").ok(), "1450\n");
    let server = pod_address(&cluster, &server);
    in_pod(&cluster, POD, &format!("ping -c 1 -W 10 -s 1422 {server}")).ok();
    cluster.worker.host.sh(&format!("curl -fsS -m 10 -o /dev/null http://{server}:8080/page")).ok();
    for host in cluster.hosts() {
        assert_eq!(host.sh("nstat -asz IpFragCreates | awk '/^Ip/ { print $2 }'").ok(), "0\n");
    }
}

#[test]
fn coredns_answers_the_names_that_gossip_knows() {
    let cluster = cluster();
    let (master, worker) = (&cluster.master.host, &cluster.worker.host);
    for (name, host) in [(format!("api.internal.{CLUSTER}"), master), (worker.name.clone(), worker)] {
        eventually(&format!("CoreDNS to know {name}"), PATIENCE, || {
            let outcome = in_pod(&cluster, POD, &format!("nslookup -type=a {name}."));
            let answers = outcome.stdout.lines().filter_map(|line| line.strip_prefix("Address: "));
            if answers.eq([host.address.to_string()]) { Ok(()) } else { Err(outcome) }
        });
    }
}

#[test]
fn only_pods_on_the_hosts_network_reach_the_metadata_service() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    assert_metadata_is_blocked(&cluster);
    ensure_pod(&cluster, "on-the-host", worker, true, "exec sleep 999");
    let answer =
        eventually("metadata", PATIENCE, || in_pod(&cluster, "on-the-host", &metadata_request(&cluster)).result());
    assert!(answer.contains(&cluster.worker.server.id), "{answer}");
    cluster.kubectl("delete pod on-the-host --now --wait=false").ok();

    // With the daemon stopped, only kubelet's own start can have put the rules back.
    worker.sh("systemctl stop keelson; iptables -t mangle -F; ip6tables -t mangle -F").ok();
    eventually("metadata with no rules", PATIENCE, || in_pod(&cluster, POD, &metadata_request(&cluster)).result());
    worker.sh("systemctl restart kubelet").ok();
    assert_metadata_is_blocked(&cluster);
    // No test sends anything to the usual addresses, so their rules are only read.
    let rules = worker.sh("iptables -t mangle -S; ip6tables -t mangle -S; systemctl start keelson").ok();
    assert!(rules.contains("-d 169.254.169.254/32 -j DROP") && rules.contains("-d fe80::a9fe:a9fe/128 -j DROP"));
    cluster.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn a_running_daemon_hears_of_a_flushed_firewall_and_flushed_routes() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    wait_for_page_by_address(&cluster);
    let state = "ip route show dev keelson-vxlan; iptables-save | grep -- '^-A .*KEELSON' | sort";
    let before = worker.sh(state).ok();

    // Twice, so that neither the first look nor the one in every five minutes can be what mends it.
    for _ in 0..2 {
        worker.sh("ip route flush dev keelson-vxlan; iptables -t mangle -F").ok();
        eventually("the routes and rules", keelson_tests::seconds(90), || {
            Some(worker.sh(state).ok()).filter(|now| *now == before).ok_or("others")
        });
    }
}

#[test]
fn routes_outlast_the_daemon_and_damage_to_them_is_mended() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    wait_for_page_by_address(&cluster);
    let device = "ip -o link show keelson-vxlan; ip route show dev keelson-vxlan; bridge fdb show dev keelson-vxlan";
    let rules = "(iptables-save; ip6tables-save) | grep -- '^-A .*KEELSON' | sort";
    let (before, rules_before) = (worker.sh(device).ok(), worker.sh(rules).ok());

    worker.sh("systemctl stop keelson").ok();
    wait_for_page_by_address(&cluster);
    worker.sh("ip route flush dev keelson-vxlan; ip neighbour flush dev keelson-vxlan nud permanent").ok();
    // Only the last rule and one jump go, which a look at less than everything would miss.
    worker.sh("iptables -t nat -D KEELSON-MASQUERADE 2; ip6tables -t mangle -D FORWARD -j KEELSON-METADATA").ok();
    worker.sh("ip route add 10.244.200.0/24 via 10.244.200.0 dev keelson-vxlan onlink; systemctl start keelson").ok();
    wait_for_page_by_address(&cluster);
    // The same device, by its index, and no stray route.
    assert_eq!(worker.sh(device).ok(), before);
    eventually("the rules", PATIENCE, || {
        Some(worker.sh(rules).ok()).filter(|now| *now == rules_before).ok_or("others")
    });
    cluster.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn a_kubelet_cannot_choose_a_pod_range_and_a_second_claim_to_one_draws_no_traffic() {
    let cluster = cluster();
    let range = cluster.kubectl(&format!("get node {} -o jsonpath={{.spec.podCIDR}}", cluster.master.host.name)).ok();
    let node = |range: &str| {
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": "copy"}, "spec": {"podCIDRs": [range]},
            "status": {"addresses": [{"type": "InternalIP", "address": "10.77.0.250"}]},
        })
    };
    let create = |who: &str, range: &str| cluster.kubectl(&format!("{who} create -f - <<'END'\n{}\nEND", node(range)));
    let refusal = create("--as system:node:copy --as-group system:nodes", &range).refused();
    assert!(refusal.contains("may not choose its own pod range"), "{refusal}");

    // An administrator can, by mistake. Deleting that Node makes Kubernetes take the range for free, and hand it
    // out again after all the others.
    create("", &range).ok();
    let worker = &cluster.worker.host;
    worker
        .wait_for_status("the overlap", |status| status["problems"].to_string().contains("the Node copy gets no pod"));
    assert!(!worker.sh("bridge fdb show dev keelson-vxlan").ok().contains("10.77.0.250"));
    wait_for_page_by_address(&cluster);
    cluster.kubectl("delete node copy").ok();
    eventually("the complaint to go", seconds(60), || worker.sh("! keelson status | grep 'Node copy'").result());
}
