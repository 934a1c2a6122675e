//! The pod network, CoreDNS, and who can read user-data.

use keelson_tests::{CLUSTER, Cluster, GATEWAY, Host, Outcome, PATIENCE, eventually, seconds};
use serde_json::json;

use crate::{POD, cluster};

const PAGE_BYTES: usize = 200_000;
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
/// Of the metadata block alone: keelson's, and the one that a reset leaves.
const FLUSH_FIREWALL: &str = "for table in $(nft list tables inet | cut -d ' ' -f 3); do \
    nft flush chain inet $table metadata-pods; nft flush chain inet $table metadata-users; done";
const RULES: &str = "nft list table inet keelson";
const FLUSH_ROUTING: &str =
    "for family in -4 -6; do for rule in 5 4 3 6; do while ip $family rule del priority $rule; do :; done; done; done";

fn in_pod(cluster: &Cluster, pod: &str, script: &str) -> Outcome {
    cluster.kubectl(&format!("exec {pod} -- sh -ec '{script}'"))
}

fn pod_address(cluster: &Cluster, pod: &str) -> String {
    cluster.kubectl(&format!("get pod {pod} -o jsonpath={{.status.podIP}}")).ok()
}

/// Makes a pod that stays on `host`, unless it is there already.
fn ensure_pod(cluster: &Cluster, name: &str, host: &Host, host_network: bool, script: &str) {
    ensure_pod_as(cluster, name, host, host_network, 0, script);
}

fn ensure_pod_as(cluster: &Cluster, name: &str, host: &Host, host_network: bool, user: u32, script: &str) {
    let container = json!({
        "name": "main", "image": "localhost/lab/busybox:1", "command": ["sh", "-c", script],
        "securityContext": {"runAsUser": user},
    });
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

/// The open watches of all Nodes, and of all ConfigMaps of a namespace. Those of one object have another scope.
fn watches(cluster: &Cluster) -> [u32; 2] {
    let metrics = cluster.kubectl("get --raw /metrics | grep '^apiserver_longrunning_requests.*WATCH'").ok();
    [("nodes", "cluster"), ("configmaps", "namespace")].map(|(resource, scope)| {
        let labels = format!(r#"resource="{resource}",scope="{scope}""#);
        let lines = metrics.lines().filter(|line| line.contains(&labels));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    })
}

#[test]
fn a_worker_gets_its_routes_from_the_masters_who_put_back_what_is_deleted() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    let in_namespace = |arguments: &str| cluster.kubectl(&format!("-n keelson-routes {arguments}"));
    // Other watches come and go, as after a restart of the master. So a round that they disturb is done again.
    eventually("the worker to watch the shards and not the Nodes", PATIENCE, || {
        worker.sh("systemctl stop keelson; ip route flush dev keelson-vxlan").ok();
        let [of_nodes, of_shards] = watches(&cluster);
        worker.sh("systemctl start keelson").ok();
        wait_for_page_by_address(&cluster);
        let now = watches(&cluster);
        let is_right = of_nodes > 0 && now == [of_nodes, of_shards + 1];
        if is_right { Ok(()) } else { Err(format!("{now:?}, from {of_nodes} and {of_shards}")) }
    });
    assert_eq!(in_namespace("auth can-i patch configmaps --as system:kube-proxy").stdout.trim(), "no");

    let claims = || in_namespace("get configmaps -o 'jsonpath={.items[*].data.claims}'").ok();
    let routes = || worker.sh("ip route show dev keelson-vxlan").ok();
    let before = (claims(), routes());
    assert!(before.0.contains(&worker.name), "{}", before.0);
    in_namespace("delete --raw /api/v1/namespaces/keelson-routes/configmaps").ok();
    eventually("the shards to be back", PATIENCE, || {
        assert_eq!(routes(), before.1);
        let now = claims();
        if now == before.0 { Ok(()) } else { Err(now) }
    });
    wait_for_page_by_address(&cluster);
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

fn metadata_url(cluster: &Cluster) -> String {
    format!("{}/openstack/latest/meta_data.json", cluster.deployment.cloud.metadata_url())
}

/// `request` is curl's arguments. Root shows that the service answers.
#[track_caller]
fn assert_only_root_reaches(host: &Host, request: &str) {
    eventually("an answer to root", PATIENCE, || host.sh(&format!("curl -fsS -m 20 {request}")).result());
    let outcome = host.sh(&format!("{AS_NOBODY} curl -fsS --connect-timeout 1 {request}"));
    // It cannot connect, or gives up trying.
    assert!(matches!(outcome.code, Some(7 | 28)), "{outcome}");
}

#[test]
fn only_root_on_the_hosts_network_reaches_the_metadata_service() {
    let cluster = cluster();
    let (master, worker, url) = (&cluster.master.host, &cluster.worker.host, metadata_url(&cluster));
    assert_only_root_reaches(master, &url);
    assert_only_root_reaches(master, &format!("--interface eth0 {url}"));
    master.sh(&format!("{AS_NOBODY} curl -fsS http://{GATEWAY}:5000/v3")).ok();
    assert_metadata_is_blocked(&cluster);

    // The first is like Cinder CSI's plugin, which must learn its server's id.
    cluster.kubectl("label namespace default --overwrite pod-security.kubernetes.io/enforce=privileged").ok();
    ensure_pod_as(&cluster, "root", worker, true, 0, "exec sleep 999");
    ensure_pod_as(&cluster, "user", worker, true, 65532, "exec sleep 999");
    let answer = eventually("metadata", PATIENCE, || in_pod(&cluster, "root", &metadata_request(&cluster)).result());
    assert!(answer.contains(&cluster.worker.server.id), "{answer}");
    let refusal = in_pod(&cluster, "user", &metadata_request(&cluster)).refused();
    assert!(refusal.contains("Permission denied"), "{refusal}");
    cluster.kubectl("delete pod root user --now --wait=false").ok();

    // With the daemon stopped, only kubelet's own start can put the rules back.
    worker.sh(&format!("systemctl stop keelson; {FLUSH_FIREWALL}")).ok();
    assert_only_root_reaches(worker, &url);
    assert_metadata_is_blocked(&cluster);
    worker.sh(FLUSH_ROUTING).ok();
    eventually("metadata with no rules", PATIENCE, || in_pod(&cluster, POD, &metadata_request(&cluster)).result());
    worker.sh("systemctl restart kubelet").ok();
    // No test sends anything to the usual addresses, so their rules are only read.
    let rules = worker.sh(&format!("{RULES}; ip -4 rule; ip -6 rule")).ok();
    for address in ["169.254.169.254", "fe80::a9fe:a9fe"] {
        let of_users = format!("daddr {address} tcp dport 80 meta skuid 1-4294967294 drop");
        assert!(rules.contains(&format!("daddr {address} drop")) && rules.contains(&of_users), "{rules}");
        assert_eq!(rules.matches(&format!("from all to {address} ")).count(), 3, "{rules}");
    }
    worker.sh(FLUSH_ROUTING).ok();
    assert_only_root_reaches(worker, &url);
    assert_metadata_is_blocked(&cluster);
    worker.sh("systemctl start keelson").ok();
    cluster.wait_until_ready();
}

/// The files in `folders` that `who` can read, and that hold the master's sealing key or its whole boot config.
fn copies_of_user_data(host: &Host, who: &str, folders: &str) -> String {
    // The lab's password is not ASCII, so user-data has the boot config in base64.
    let script = format!(
        "key=$(grep -o -m 1 'AGE-SECRET-KEY-[A-Z0-9]*' /etc/keelson/boot.yaml)
         encoded=$(head -c 54 /etc/keelson/boot.yaml | base64)
         {who} grep -rlsF -D skip --exclude-dir=containerd -e $key -e $encoded {folders} || true"
    );
    host.sh(&script).ok()
}

#[test]
fn only_root_reads_a_copy_of_user_data() {
    let cluster = cluster();
    let master = &cluster.master.host;
    let of_root = copies_of_user_data(master, "", "/var/lib/cloud");
    assert!(of_root.contains("/seed/config_drive/") && of_root.contains("/user-data.txt"), "{of_root}");
    assert_eq!(copies_of_user_data(master, AS_NOBODY, "/etc /run /tmp /var"), "");
}

#[test]
#[ignore = "long suite"]
fn user_data_is_closed_from_the_start_of_a_boot_and_on_a_mounted_drive_and_over_ipv6() {
    let cluster = cluster();
    let (master, lab) = (&cluster.master.host, cluster.deployment.cloud.lab());

    // The lab's kernel has neither ISO 9660 nor FAT, so this is ext4 with a FAT label in its unused first sector.
    lab.create_disk("drive", "16M");
    let drive = master.attach_disk("drive");
    let making = format!(
        "mkfs.ext4 -q -d /var/lib/cloud/seed/config_drive {drive}
         printf 'config-2   FAT' | dd of={drive} bs=1 seek=43 conv=notrunc
         mkdir -p /mnt/config; chmod 644 /var/lib/cloud/instance/user-data.txt"
    );
    master.sh(&making).ok();
    // It starts as early as a service of an ordinary user can.
    let spy = format!(
        "[Unit]\nDefaultDependencies=no\nAfter=sysinit.target\nBefore=basic.target\n\
         [Service]\nUser=nobody\nStandardOutput=append:/root/spied\n\
         ExecStart=sh -c 'while :; do curl -s --interface eth0 --connect-timeout 0.2 {}; \
         cat /mnt/config/*/*/user_data /var/lib/cloud/seed/*/*/*/user_data /var/lib/cloud/instance/user-data.txt; \
         echo tried; sleep 0.2; done'\nStandardError=null\n[Install]\nWantedBy=multi-user.target\n",
        metadata_url(&cluster)
    );
    master.write("/etc/systemd/system/spy.service", &spy);
    let mount = format!(
        "[Unit]\nBefore=local-fs.target\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=mount -o ro {drive} /mnt/config\n[Install]\nWantedBy=local-fs.target\n"
    );
    master.write("/etc/systemd/system/drive.service", &mount);
    master.sh("systemctl enable spy drive").ok();
    master.cut_power().boot().wait_for_cloud_init();
    cluster.wait_until_ready();
    let spied = master.sh("systemctl disable --now spy drive; sort -u /root/spied").ok();
    assert_eq!(spied, "tried\n");
    assert_eq!(copies_of_user_data(master, "", "/mnt/config"), "/mnt/config/openstack/latest/user_data\n");
    assert_eq!(master.sh(&format!("stat -Lc %a {drive}; umount -R /mnt/config")).ok(), "600\n");
    assert_eq!(master.sh("journalctl -b | grep -c 'ordering cycle' || true").ok(), "0\n");
    lab.detach_disk("drive");

    // A link-local address of the lab's own, with a server of this test, stands for that of the metadata service.
    let (address, port) = ("fe80::77:1", lab.free_port());
    lab.control(&["net", "ip", "address", "add", &format!("{address}/64"), "dev", "br0", "nodad"]).ok();
    let empty = tempfile::tempdir_in(lab.dir()).unwrap();
    let mut server = lab.command("python3");
    lab.spawn(server.args(["-m", "http.server", "-b", "::", &port.to_string(), "-d"]).arg(empty.path()), port);
    let (url, block) = (
        format!("-g 'http://[{address}%25eth0]:{port}/'"),
        format!("keelson block-metadata --firewall nftables [{address}]:{port}"),
    );
    master.sh("systemctl stop keelson").ok();
    eventually("the open server", PATIENCE, || master.sh(&format!("{AS_NOBODY} curl -fsS -m 5 {url}")).result());
    for flush in [FLUSH_FIREWALL, FLUSH_ROUTING] {
        master.sh(&format!("set -f; {block}; {flush}")).ok();
        assert_only_root_reaches(master, &url);
    }
    master.sh("systemctl start keelson").ok();
    cluster.wait_until_ready();
}

#[test]
#[ignore = "long suite"]
fn user_data_stays_closed_after_a_reset_and_a_reboot() {
    let cluster = cluster();
    let (worker, url) = (&cluster.worker.host, metadata_url(&cluster));
    let said =
        worker.sh("cp /etc/keelson/boot.yaml $(readlink -f /opt/keelson/bin/keelson) /root; keelson reset --yes");
    assert!(said.ok().contains("kept /etc/systemd/system/hide-user-data.service"));
    assert_only_root_reaches(worker, &url);
    worker.cut_power().boot().wait_for_cloud_init();
    assert_only_root_reaches(worker, &url);
    worker.sh(FLUSH_FIREWALL).ok();
    assert_only_root_reaches(worker, &url);

    worker.sh("/root/keelson up --conf /root/boot.yaml; rm /root/{keelson,boot.yaml}").ok();
    cluster.master.host.kubectl(&format!("delete pod {POD} --force --ignore-not-found")).ok();
    cluster.wait_until_ready();
    cluster.master.host.run_pod(POD);
}

#[test]
#[ignore = "long suite"]
fn a_running_daemon_hears_of_a_flushed_firewall_and_flushed_routes() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    wait_for_page_by_address(&cluster);
    let state = &format!("ip route show dev keelson-vxlan; {RULES}");
    let before = worker.sh(state).ok();

    // Twice, so that neither the first look nor the one in every five minutes can be what repairs it.
    for _ in 0..2 {
        worker.sh("ip route flush dev keelson-vxlan; nft flush table inet keelson").ok();
        let flushed = std::time::Instant::now();
        eventually("the block", PATIENCE, || {
            worker.sh("nft list chain inet keelson metadata-users | grep drop").result()
        });
        eprintln!("the metadata block was back after {:.1?}", flushed.elapsed());
        eventually("the routes and rules", keelson_tests::seconds(90), || {
            Some(worker.sh(state).ok()).filter(|now| *now == before).ok_or("others")
        });
    }
}

#[test]
fn an_endpoint_that_comes_back_while_kube_proxy_restarts_gets_traffic() {
    let cluster = cluster();
    let (worker, server) = (&cluster.worker.host, server_on_master(&cluster));
    let address = cluster.kubectl(&format!("get service {server} -o jsonpath={{.spec.clusterIP}}")).ok();
    let label = |value: &str| cluster.kubectl(&format!("label --overwrite pod {server} run={value}")).ok();
    let endpoints = format!("get endpointslices -l kubernetes.io/service-name={server} -o jsonpath={{..addresses}}");
    let is_empty = format!("nft list table ip kube-proxy | grep -A1 'chain endpoint-.*/{server}/' | grep -x '.}}'");

    // A change of any other Service makes kube-proxy delete the empty chain.
    eventually("an empty chain that outlasts kube-proxy", PATIENCE, || {
        label(&server);
        worker.sh("systemctl start kube-proxy").ok();
        wait_for_page(&cluster, || address.clone());
        label("none");
        let emptied = format!("for _ in $(seq 50); do {is_empty} && break; sleep 0.2; done");
        worker.sh(&format!("{emptied}; systemctl stop kube-proxy; {is_empty}")).result()
    });
    label(&server);
    eventually("the endpoint", PATIENCE, || cluster.kubectl(&format!("{endpoints} | grep .")).result());
    worker.sh("systemctl start kube-proxy").ok();
    wait_for_page(&cluster, || address.clone());
}

#[test]
fn routes_outlast_the_daemon_and_damage_to_them_is_repaired() {
    let cluster = cluster();
    let worker = &cluster.worker.host;
    wait_for_page_by_address(&cluster);
    let device = "ip -o link show keelson-vxlan; ip route show dev keelson-vxlan; bridge fdb show dev keelson-vxlan";
    let (before, rules_before) = (worker.sh(device).ok(), worker.sh(RULES).ok());

    worker.sh("systemctl stop keelson").ok();
    wait_for_page_by_address(&cluster);
    worker.sh("ip route flush dev keelson-vxlan; ip neighbour flush dev keelson-vxlan nud permanent").ok();
    worker.sh("nft flush chain inet keelson masquerading; nft flush chain inet keelson metadata-pods").ok();
    worker.sh("ip route add 10.244.200.0/24 via 10.244.200.0 dev keelson-vxlan onlink; systemctl start keelson").ok();
    wait_for_page_by_address(&cluster);
    // The same device, by its index, and no stray route.
    assert_eq!(worker.sh(device).ok(), before);
    eventually("the rules", PATIENCE, || {
        Some(worker.sh(RULES).ok()).filter(|now| *now == rules_before).ok_or("others")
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
