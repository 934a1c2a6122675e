//! Workers get their assets from other nodes: what that spares the mirror, what it costs etcd, and who is refused.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use keelson::base::{Digest, Secret};
use keelson::machine::identity::Identity;
use keelson::machine::plan::{self, Step};
use keelson::model::boot::{BootConfig, Privilege};
use keelson::model::spec::Role;
use keelson::model::state::ClusterSecrets;
use keelson::model::{Paths, agent};
use keelson::node::join::{ControlPlane, Masters};
use keelson::node::{Access, Desired, Sessions};
use keelson::platform::fetch::{Asset, Fetcher, Progress};
use keelson::platform::host::{Root, Saved};
use keelson::platform::net;
use keelson::platform::pki::{Issued, tls};
use keelson_tests::{CLUSTER, Cloud, CloudOptions, Deployment, Host, Lab, Node, PATIENCE, Server, Service, Source};
use keelson_tests::{eventually, keelson_binary};
use serde_json::json;

const CROWD: u64 = 100;
/// With this variable the crowd fetches all of a worker's assets, which is 26 GB and takes minutes.
const ALL_ASSETS: &str = "KEELSON_CROWD_FETCHES_ALL";
/// Appends the milliseconds of each write, or `failed`. etcdctl gives up after 5 s.
const WRITER: &str = "cd /etc/kubernetes/pki/etcd; while sleep 0.2; do start=$(date +%s%3N)
  if /opt/keelson/bin/etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert healthcheck-client.crt \
    --key healthcheck-client.key put /probe $start >/dev/null
  then echo $(($(date +%s%3N) - start)); else echo failed; fi >>/run/writes
done";

/// What the lab's web servers have sent since the last look. They know no ranges, so each answer is a whole file.
struct Mirrors<'a> {
    lab: &'a Lab,
    counted: u64,
}

impl Mirrors<'_> {
    fn sent(&mut self) -> u64 {
        let is_log = |path: &Path| path.file_name().unwrap().to_str().unwrap().starts_with("server-18");
        let paths = fs::read_dir(self.lab.dir()).unwrap().map(|entry| entry.unwrap().path());
        let logs: String = paths.filter(|path| is_log(path)).map(|path| fs::read_to_string(path).unwrap()).collect();
        let names = logs.lines().filter_map(|line| Some(line.split_once("\"GET /")?.1.split_once(' ')?.0));
        let total = names.map(size_of_file).sum();
        total - std::mem::replace(&mut self.counted, total)
    }
}

fn size_of_file(name: &str) -> u64 {
    let path = if name == "keelson" { keelson_binary() } else { Lab::assets().join(name) };
    path.metadata().map_or(0, |found| found.len())
}

fn bytes_of(assets: &[Asset]) -> u64 {
    assets.iter().map(|asset| size_of_file(asset.urls[0].path().trim_start_matches('/'))).sum()
}

/// Without keelson itself, which user-data fetches.
fn assets_of(desired: &Desired, role: Role) -> Vec<Asset> {
    let own = plan::own_binary(Digest::of(""));
    let steps = plan::asset_steps(&desired.revision.spec, role, &Paths::new("/opt/keelson"), &own).unwrap();
    let asset = |step| if let Step::Asset { asset, .. } = step { Some(asset) } else { None };
    steps.into_iter().filter_map(asset).filter(|asset| *asset != own).collect()
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn transmitted(host: &Host) -> u64 {
    host.sh("awk '$1 == \"eth0:\" { print $10 }' /proc/net/dev").ok().trim().parse().unwrap()
}

#[tokio::test]
#[ignore = "long suite"]
async fn a_hundred_workers_fetch_from_nodes_while_etcd_writes_and_strangers_are_refused() {
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions::default());
    let credentials = cloud.password();
    let deployment = &Deployment::publish(cloud, &credentials, Source::Mirror, json!({"dns": {"enabled": false}}));
    let (cloud, lab) = (&deployment.cloud, deployment.cloud.lab());
    deployment.etcd_volume();
    let master = deployment.node("master", "masters");
    let workers = ["first", "second"].map(|name| deployment.node(name, "workers"));
    let (master, mut mirrors) = (&master.host, Mirrors { lab, counted: 0 });
    mirrors.sent();

    // Workers first, as when Terraform makes all servers at once.
    workers.iter().for_each(|worker| _ = worker.host.boot());
    master.boot().wait_for_node(master);
    workers.iter().for_each(|worker| master.wait_for_node(&worker.host));
    let by_real_nodes = mirrors.sent();

    lab.enter();
    let mut boot = BootConfig::parse(&deployment.boot_config("workers").to_string(), "of the test").unwrap();
    let Privilege::Worker { seeds, join_token, .. } = &mut boot.privilege else { panic!() };
    *seeds = vec![master.address.into()];
    let (token, blank) = (join_token.expose().to_owned(), Root::at(deployment.operator.dir().join("blank")));
    let masters = Arc::new(ControlPlane::new(&blank, &boot).unwrap());
    let desired = &Desired::newest(&blank, &boot, &Desired::anchor(&boot, None, 0), &[masters]).await.unwrap();
    let mut assets = assets_of(desired, Role::Worker);
    let (binary, of_a_master) = (size_of_file("keelson"), bytes_of(&assets_of(desired, Role::ControlPlane)));
    assert_eq!(by_real_nodes, of_a_master + 3 * binary, "a worker took more than keelson from the mirror");
    let alone = binary + bytes_of(&assets);
    println!("a real worker took {} from the mirror, of the {} that it needs", megabytes(binary), megabytes(alone));

    let runc = assets.iter().find(|asset| asset.name == "runc").unwrap().sha256;
    if std::env::var_os(ALL_ASSETS).is_none() {
        assets.retain(|asset| asset.name == "cni-plugins" || asset.name.starts_with("image-"));
    }
    // As on a master that the first release installed.
    master.sh("rm /opt/keelson/pkg/*/.keelson-original-*").ok();
    let servers = Vec::from_iter((0..CROWD).map(|number| server(cloud, &format!("worker-{number}"), "workers")));
    crowd_fetches(desired, &assets, &servers, master, &workers).await;
    let (by_crowd, unshared) = (mirrors.sent(), CROWD * bytes_of(&assets));
    println!("the crowd took {} from the mirror, in place of {}", megabytes(by_crowd), megabytes(unshared));
    assert!((1..=unshared / 10).contains(&by_crowd));

    only_tickets_open_a_worker(deployment, desired, &workers[0].host, runc).await;
    only_the_clusters_machines_are_served(deployment, master, &workers[1], &servers[0], &token, runc);

    let share = (CROWD * binary + by_crowd) as f64 / (CROWD * alone) as f64;
    println!("with keelson itself, {CROWD} workers take {:.1}% of their bytes from the mirror", share * 100.0);
    assert!(share <= 0.1, "a debug build of keelson is too large for this");
}

/// A server with no host, whose address is on the lab's bridge.
fn server(cloud: &Cloud, name: &str, group: &str) -> Server {
    let server = cloud.create_server(name, &[("keelson-cluster", CLUSTER), ("keelson-group", group)]);
    cloud.lab().control(&["net", "ip", "address", "add", &format!("{}/32", server.address), "dev", "br0"]).ok();
    server
}

/// keelson's own fetcher for each server, all at once.
async fn crowd_fetches(desired: &Desired, assets: &[Asset], servers: &[Server], master: &Host, workers: &[Node]) {
    eventually("the workers to be in gossip", PATIENCE, || {
        master.sh(&format!("test $(keelson members | grep -c alive) = {}", workers.len() + 1)).result()
    });
    master.write("/root/writer", WRITER);
    master.sh("systemd-run -u writer bash /root/writer").ok();
    eventually("writes at rest", PATIENCE, || master.sh("test $(wc -l </run/writes) -ge 10").result());
    let at_rest = master.read("/run/writes").lines().count();
    let hosts = Vec::from_iter([master].into_iter().chain(workers.iter().map(|worker| &worker.host)));
    let before = Vec::from_iter(hosts.iter().copied().map(transmitted));

    // In memory, since real workers do not write to etcd's disk.
    let disks = tempfile::tempdir_in("/dev/shm").unwrap();
    let access = Access::under(desired, None, &Sessions::default()).unwrap();
    let fetch = async |server: &Server| {
        let disk = disks.path().join(&server.name);
        let root = Root::at(&disk);
        Masters { addresses: vec![master.address.into()] }.save(&root).unwrap();
        let Server { name, id, address, .. } = server;
        let identity =
            json!({"name": name, "instanceId": id, "addresses": [address], "floating": [], "mtu": 1500, "tags": {}});
        let identity: Identity = serde_json::from_value(identity).unwrap();
        let install = async |asset: &Asset, fetcher: &Fetcher| {
            let folder = disk.join(asset.sha256.to_string());
            fetcher.install(asset, &folder).await.map(|()| fs::remove_dir_all(&folder).unwrap())
        };
        // As a boot does, it tries again after trouble that may pass.
        net::retry(5, || async {
            let fetcher = access.fetcher(&root, desired, Some(&identity), Progress::hidden());
            join_all(assets.iter().map(|asset| install(asset, &fetcher))).await.into_iter().collect::<Result<(), _>>()
        })
        .await
    };
    let start = Instant::now();
    let outcomes = join_all(servers.iter().map(fetch)).await;
    println!("{} workers fetched {} each in {:.1?}", servers.len(), megabytes(bytes_of(assets)), start.elapsed());
    assert_eq!(Vec::from_iter(outcomes.into_iter().filter_map(Result::err)), []);

    master.sh("systemctl stop writer").ok();
    let writes = master.read("/run/writes");
    let times = Vec::from_iter(writes.lines().map(|line| line.parse::<u32>().expect("etcd has failed a write")));
    for (when, times) in [("at rest", &times[..at_rest]), ("meanwhile", &times[at_rest..])] {
        let mut times = times.to_vec();
        times.sort_unstable();
        assert!(times.len() >= 5, "etcd took only {} writes {when}", times.len());
        let (count, median, longest) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("{when}, {count} runs of `etcdctl put` took {median} ms in the median, and at most {longest} ms");
    }
    for (host, before) in hosts.into_iter().zip(before) {
        let sent = transmitted(host) - before;
        let peak = host.sh("grep VmHWM /proc/$(systemctl show --value -p MainPID keelson)/status | xargs").ok();
        println!("{} sent {}, and its daemon has {}", host.name, megabytes(sent), peak.trim());
        assert!(sent > bytes_of(assets), "{} took no share of the load", host.name);
    }
}

async fn only_tickets_open_a_worker(deployment: &Deployment, desired: &Desired, worker: &Host, asset: Digest) {
    let status = async |shown: Option<&Issued>, path: &str| {
        let client = tls::client(&desired.revision.cas.cluster, shown).unwrap();
        let url = format!("https://{}:{}{path}", worker.address, desired.revision.spec.ports.agent);
        client.get(url).send().await.ok().map(|response| response.status().as_u16())
    };
    let own = ClusterSecrets::load_beside(&deployment.operator.dir().join("cluster.yaml"), CLUSTER).unwrap();
    let [ticket, foreign] = [own, ClusterSecrets::generate("other").unwrap().0]
        .map(|secrets| agent::peers_ticket(&secrets.control_plane, Ipv4Addr::LOCALHOST.into()).unwrap());
    // A retired machine may have kept its kubelet's certificate.
    let [certificate, key] = ["crt", "key"].map(|it| worker.read(&format!("/etc/kubernetes/pki/kubelet-client.{it}")));
    let kubelets = Issued { certificate, key: Secret::new(key) };

    let path = format!("/v1/assets/{asset}");
    assert_eq!(status(Some(&ticket), &path).await, Some(200));
    for shown in [None, Some(&foreign), Some(&kubelets)] {
        assert_eq!(status(shown, &path).await, None);
    }
    assert_eq!(status(Some(&ticket), "/v1/report").await, Some(403));
    assert_eq!(status(Some(&ticket), &format!("/v1/assets/{}", Digest::of("not pinned"))).await, Some(404));
}

fn only_the_clusters_machines_are_served(
    deployment: &Deployment,
    master: &Host,
    worker: &Node,
    other: &Server,
    token: &str,
    asset: Digest,
) {
    // The hash of the asset, or the words of the refusal.
    let ask_for = |route: &str, token: &str, id: &str| {
        let headers =
            format!("-H 'Authorization: Bearer {token}' -H 'keelson-group: workers' -H 'keelson-machine: w {id}'");
        let url = format!("https://{}:7471/v1/{route}/{asset}", master.address);
        let script = format!(
            ": >/tmp/got
            if curl -ksS --fail-with-body -o /tmp/got {headers} {url}; then sha256sum /tmp/got; else cat /tmp/got; fi"
        );
        worker.host.sh(&script).ok()
    };
    let ask = |token: &str, id: &str| ask_for("assets", token, id);
    let (id, untagged) = (&worker.server.id, deployment.cloud.create_server("untagged", &[]));
    for (token, id, answer) in [
        (token, id.as_str(), asset.to_string().as_str()),
        ("a-guess", id, "token is refused"),
        (token, "00000000-0000-4000-8000-000000000000", "Nova knows no server"),
        (token, &untagged.id, "lacks the metadata keelson-cluster"),
        (token, &other.id, "Nova does not list"),
    ] {
        let said = ask(token, id);
        assert!(said.contains(answer), "not {answer:?}: {said}");
    }

    // The store has no copies, so a machine that may have them gets an empty answer.
    assert_eq!(ask_for("store/assets", token, id), "");
    let (bearer, url) =
        (format!("Authorization: Bearer {token}"), format!("https://{}:7471/v1/store/assets/{asset}", master.address));
    let to_a_stranger = deployment
        .cloud
        .lab()
        .control(&["net", "curl", "-ksS", "-H", &bearer, "-H", "keelson-group: workers", &url])
        .ok();
    assert!(to_a_stranger.contains("Nova lists no server of the group workers"), "{to_a_stranger}");

    deployment.operator.keelson(&["retire", &worker.host.name, "--timeout", "5m"]).ok();
    eventually("the retired machine to be refused", PATIENCE, || {
        let said = ask(token, id);
        if said.contains("was retired") { Ok(()) } else { Err(said) }
    });
    assert!(ask_for("store/assets", token, id).contains("was retired"));
}
