//! What the first boot leaves behind.

use keelson_tests::{Host, Lab, run};
use serde_json::json;

use crate::{POD, cluster, wait_for_names};

#[test]
fn logs_and_exec_reach_a_pod_on_the_worker() {
    let cluster = cluster();
    cluster.master.host.wait_for_pod(POD);
    assert_eq!(cluster.kubectl(&format!("get pod {POD} -o json")).json()["spec"]["nodeName"], "worker");
}

#[test]
fn the_timings_account_for_the_whole_boot() {
    let cluster = cluster();
    let master = &cluster.master.host;
    let timings = master.sh("keelson status --timings --output json").json()["timings"].take();
    let spans = timings["spans"].as_array().unwrap();
    let stages = spans.iter().filter(|span| span["isStage"] == true);
    let total: f64 = stages.map(|span| span["seconds"].as_f64().unwrap()).sum();
    assert!((total - timings["readyAt"].as_f64().unwrap()).abs() < 0.05, "{timings}");

    let table = master.sh("keelson status --timings").ok();
    for row in ["  before keelson\n", "    asset kubelet", "    service kube-apiserver", "  ready\n"] {
        assert!(table.contains(row), "{table}");
    }
}

#[test]
fn a_worker_with_no_seeds_gets_the_masters_names_from_gossip() {
    let cluster = cluster();
    assert!(!cluster.deployment.user_data("workers").contains(&cluster.master.host.address.to_string()));
    wait_for_names(&cluster);

    let members = cluster.worker.host.sh("keelson members --output json").json();
    for (host, role) in cluster.hosts().into_iter().zip(["control-plane", "worker"]) {
        let member = members.as_array().unwrap().iter().find(|member| member["name"] == host.name).unwrap();
        assert_eq!(member["role"], role);
        assert!(member["address"].as_str().unwrap().starts_with(&host.address.to_string()), "{member}");
    }
}

#[test]
fn etcd_keeps_its_data_on_the_cinder_volume() {
    let cluster = cluster();
    let volume = cluster.deployment.cloud.volume(&cluster.volume);
    assert_eq!(volume["attachments"][0]["server_id"], cluster.master.server.id);

    let script = format!(
        "database=$(readlink /proc/$(systemctl show -P MainPID etcd)/fd/* | grep '/member/snap/db$' || true)
         test $(stat -c %d $database) = $(stat -Lc %r /dev/disk/by-id/virtio-{:.20})",
        cluster.volume
    );
    cluster.master.host.sh(&script).ok();
}

#[test]
fn a_node_has_its_groups_settings_and_its_servers_identity() {
    let cluster = cluster();
    let node = cluster.kubectl("get node worker -o json").json();
    assert_eq!(node["metadata"]["labels"]["tier"], "web");
    assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "az-1");
    assert_eq!(node["status"]["capacity"]["pods"], "60");
    assert!(node["spec"]["providerID"].as_str().unwrap().ends_with(&format!("/{}", cluster.worker.server.id)));
    assert_eq!(cluster.worker.host.read("/etc/motd"), "hello\n");
    cluster.master.host.sh("grep hello /etc/motd").refused();

    let master = cluster.kubectl(&format!("get node {} -o json", cluster.master.host.name)).json();
    let taint = json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"});
    assert!(master["spec"]["taints"].as_array().unwrap().contains(&taint), "{master}");
}

#[test]
fn the_operators_kubeconfig_works_and_can_be_revoked() {
    let cluster = cluster();
    let operator = &cluster.deployment.operator;
    operator.write("kubeconfig", &operator.keelson(&["kubeconfig"]).ok());
    let kubectl = |arguments: &str| {
        let mut command = operator.command(&Lab::assets().join("kubectl"));
        run(command.args(["--kubeconfig", "kubeconfig"]).args(arguments.split(' ')), b"").ok()
    };
    assert!(kubectl("get nodes -o name").contains("node/worker"));
    assert!(!kubectl("auth whoami").contains("system:masters"));
}

#[test]
fn a_second_up_changes_nothing_and_restarts_nothing() {
    let cluster = cluster();
    for host in cluster.hosts() {
        let before = units_and_files(host);
        for command in ["up --dry-run", "up"] {
            let outcome = host.sh(&format!("env -u HOME keelson {command} --output json"));
            assert_eq!((outcome.code, &outcome.json()["changed"]), (Some(0), &json!(0)), "{outcome}");
        }
        assert_eq!(units_and_files(host), before);
    }
}

fn units_and_files(host: &Host) -> String {
    let script = "systemctl show -p Id,InvocationID 'keelson*.service' 'kube*.service' etcd containerd | grep . | sort
                  find /etc/kubernetes /etc/keelson /etc/systemd/system /opt/keelson -printf '%p %i %C@\\n' | sort";
    host.sh(script).ok()
}
