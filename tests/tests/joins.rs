//! A master's dealings with Nova and Designate: who may join, who is removed, and the public record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use keelson::base::{Error, Secret};
use keelson::boot::{BootConfig, Privilege};
use keelson::host::Root;
use keelson::identity::Identity;
use keelson::join::ControlPlane;
use keelson::node::Desired;
use keelson_tests::{CLUSTER, Cloud, CloudOptions, Deployment, Host, PATIENCE, Server, Service, Source, eventually};
use serde_json::{Value, json};

const FLOATING: &str = "203.0.113.7";

/// The real client of the protocol, as workers that are only an address on the lab's bridge and a server in Nova.
struct Workers<'a> {
    cloud: &'a Cloud,
    boot: BootConfig,
    root: Root,
    desired: Desired,
}

impl<'a> Workers<'a> {
    async fn new(deployment: &'a Deployment, master: &Host) -> Self {
        let operator = &deployment.operator;
        operator.write("boot.yaml", &deployment.boot_config("workers").to_string());
        let mut boot = BootConfig::load(&operator.dir().join("boot.yaml")).unwrap();
        let Privilege::Worker { seeds, .. } = &mut boot.privilege else { panic!() };
        seeds.push(master.address.into());
        let root = Root::at(operator.dir().join("nowhere"));
        let masters = Arc::new(ControlPlane::new(&root, &boot).unwrap());
        let desired = Desired::newest(&root, &boot, &Desired::anchor(&boot, None, 0), &[masters]).await.unwrap();
        Self { cloud: &deployment.cloud, boot, root, desired }
    }

    fn server(&self, name: &str, group: &str) -> Server {
        let server = self.cloud.create_server(name, &[("keelson-cluster", CLUSTER), ("keelson-group", group)]);
        self.cloud
            .lab()
            .control(&["net", "ip", "address", "add", &format!("{}/32", server.address), "dev", "br0"])
            .ok();
        server
    }

    async fn join(&self, name: &str, id: &str, address: impl Into<IpAddr>) -> Result<(), Error> {
        let identity = json!({"name": name, "instanceId": id, "addresses": [address.into()], "floating": [], "mtu": 1500, "tags": {}});
        let identity: Identity = serde_json::from_value(identity).unwrap();
        ControlPlane::new(&self.root, &self.boot).unwrap().join(&self.desired, &identity, true).await.map(drop)
    }

    async fn refusal(&self, name: &str, id: &str, address: impl Into<IpAddr>) -> String {
        self.join(name, id, address).await.unwrap_err().message
    }
}

fn nodes(master: &Host) -> Vec<Value> {
    master.kubectl("get nodes -o json").json()["items"].as_array().unwrap().clone()
}

/// The daemon's resident memory now and at its peak.
fn memory(master: &Host) -> String {
    let status = "/proc/$(systemctl show --value -p MainPID keelson)/status";
    master.sh(&format!("grep -E 'VmRSS|VmHWM' {status} | xargs")).ok().trim().into()
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_master_admits_a_hundred_at_once_refuses_impostors_and_keeps_nodes_and_dns_true() {
    let cloud = Cloud::private(&[Service::OPENSTACK, &[Service::Designate]].concat(), CloudOptions::default());
    let zone = json!({"name": "example.test.", "email": "admin@example.test"});
    let zone = cloud.call(Service::Designate, "POST", "/zones", Some(zone)).ok()["id"].take();
    let settings = json!({
        "api": {"designate": "api.prod.example.test", "names": ["k8s"]},
        "groups": {"workers": {"labels": {"tier": "web"}, "taints": ["dedicated=web:NoSchedule"]}, "others": {"role": "worker"}},
    });
    let credentials = cloud.password();
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, settings);
    let cloud = &deployment.cloud;
    deployment.etcd_volume();
    let master = deployment.node("master", "masters");
    cloud.add_floating_ip(&master.server, FLOATING);
    let (own_server, master) = (&master.server, &master.host);
    master.boot().wait_for_node(master);
    cloud.lab().enter();

    eventually("the public record", PATIENCE, || {
        let path = format!("/zones/{}/recordsets?name=api.prod.example.test.", zone.as_str().unwrap());
        let found = cloud.call(Service::Designate, "GET", &path, None).ok()["recordsets"][0].take();
        if found["records"] == json!([FLOATING]) && found["status"] == "ACTIVE" { Ok(()) } else { Err(found) }
    });
    let names = master.sh("cat /etc/kubernetes/pki/apiserver.crt").ok();
    let names = keelson_tests::run(
        cloud.lab().command("openssl").args(["x509", "-noout", "-ext", "subjectAltName"]),
        names.as_bytes(),
    )
    .ok();
    assert!(names.contains("api.prod.example.test") && names.contains(FLOATING), "{names}");

    let mut workers = Workers::new(&deployment, master).await;
    let servers: Vec<_> = (0..100).map(|number| workers.server(&format!("worker-{number}"), "workers")).collect();
    let (before, start) = (memory(master), Instant::now());
    let outcomes = join_all(servers.iter().map(|server| workers.join(&server.name, &server.id, server.address))).await;
    println!(
        "100 joins at once took {:.1?}; the master's daemon had {before}, and then {}",
        start.elapsed(),
        memory(master)
    );
    assert_eq!(outcomes.into_iter().filter_map(Result::err).collect::<Vec<_>>(), []);
    let joined = nodes(master).into_iter().filter(|node| {
        node["metadata"]["labels"]["tier"] == "web"
            && node["metadata"]["labels"]["topology.kubernetes.io/zone"] == "az-1"
            && node["spec"]["taints"].as_array().unwrap().iter().any(|taint| taint["key"] == "dedicated")
    });
    assert_eq!(joined.count(), 100);

    let (first, second, stranger) = (&servers[0], &servers[1], workers.server("stranger", "others"));
    workers.join(&first.name, &first.id, first.address).await.unwrap();
    for (name, id, address, reason) in [
        ("worker-0", second.id.as_str(), second.address, "belongs to the server"),
        ("master", &second.id, second.address, "belongs to the server"),
        ("worker-0", &first.id, second.address, "Nova does not list"),
        ("master", &own_server.id, second.address, "lacks the metadata keelson-group=workers"),
        ("stranger", &stranger.id, stranger.address, "lacks the metadata keelson-group=workers"),
        ("ghost", "00000000-0000-4000-8000-000000000000", second.address, "Nova knows no server"),
        ("k8s", &second.id, second.address, "the cluster calls a server so"),
        ("kubernetes", &second.id, second.address, "cannot be a node's name"),
    ] {
        let refusal = workers.refusal(name, id, address).await;
        assert!(refusal.contains(reason), "{name}: {refusal}");
    }

    // A deleted server's name is free at once, and a Node that nobody claims is removed.
    cloud.delete_server(first);
    cloud.delete_server(second);
    let heir = workers.server("heir", "workers");
    workers.join("worker-0", &heir.id, heir.address).await.unwrap();
    eventually("the deleted server's Node to go", PATIENCE, || match nodes(master).len() {
        100 => Ok(()),
        count => Err(count),
    });
    master.kubectl("get node worker-0").ok();

    let Privilege::Worker { join_token, .. } = &mut workers.boot.privilege else { panic!() };
    *join_token = Secret::new("a guess");
    let guesses = join_all((0..20).map(|_| workers.refusal("heir", &heir.id, heir.address))).await;
    assert!(guesses.iter().any(|refusal| refusal.contains("token is refused")), "{guesses:?}");
    assert!(guesses.iter().any(|refusal| refusal.contains("too many requests")), "{guesses:?}");
}
