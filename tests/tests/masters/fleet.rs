//! The cluster under test.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use keelson_tests::{
    CLUSTER, COREDNS, Cloud, CloudOptions, Credentials, Deployment, Host, Node, PATIENCE, Service, Source, eventually,
};
use serde_json::{Value, json};

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
/// Small enough for a test to fill.
pub const QUOTA_MIB: usize = 48;

pub struct Fleet {
    pub masters: Vec<Node>,
    pub workers: Vec<Node>,
    /// In the order of [`MEMBERS`].
    pub volumes: Vec<String>,
    pub deployment: Deployment,
    /// What each group booted with at first. Every later machine gets the same.
    pub user_data: [String; 2],
    load_balancer: Option<String>,
    made: usize,
}

impl Fleet {
    pub fn boot(load_balancer: Option<String>) -> Self {
        let cloud = Cloud::private(Service::OPENSTACK, CloudOptions::default());
        let credentials = cloud.password();
        let mut settings = json!({
            "dns": {"image": COREDNS},
            "components": {"etcd": {"flags": {"quota-backend-bytes": (QUOTA_MIB << 20).to_string()}}},
        });
        if let Some(address) = &load_balancer {
            settings["api"] = json!({"loadBalancer": address});
        }
        Self::boot_with(cloud, &credentials, 2, settings)
    }

    pub fn boot_with(cloud: Cloud, credentials: &Credentials, workers: usize, mut settings: Value) -> Self {
        settings["etcd"] = json!({"members": MEMBERS});
        let fleet = Self::create(Deployment::publish(cloud, credentials, Source::Mirror, settings), workers);
        fleet.power_on();
        fleet
    }

    /// Its hosts are still off. The deployment must list [`MEMBERS`].
    pub fn create(deployment: Deployment, workers: usize) -> Self {
        let spec: Value = serde_saphyr::from_str(&deployment.operator.read("cluster.yaml")).unwrap();
        let load_balancer = spec["api"]["loadBalancer"].as_str().map(String::from);
        let user_data = ["masters", "workers"].map(|group| deployment.user_data(group));
        let mut fleet =
            Self { masters: vec![], workers: vec![], volumes: vec![], deployment, user_data, load_balancer, made: 0 };
        fleet.volumes = MEMBERS.map(|member| fleet.blank_volume(member)).into();
        fleet.masters = MEMBERS.map(|_| fleet.new_node("masters")).into();
        fleet.workers = (0..workers).map(|_| fleet.new_node("workers")).collect();
        fleet
    }

    pub fn power_on(&self) {
        let start = Instant::now();
        std::thread::scope(|scope| self.hosts().for_each(|host| _ = scope.spawn(move || _ = host.boot())));
        self.wait_until_whole();
        eprintln!("{} nodes were Ready after {:.0?}", self.hosts().count(), start.elapsed());
    }

    pub fn blank_volume(&self, member: &str) -> String {
        self.deployment.cloud.create_volume(&[("keelson-cluster", CLUSTER), ("keelson-etcd-member", member)])
    }

    /// With a new name and address, and still off.
    pub fn new_node(&mut self, group: &str) -> Node {
        self.made += 1;
        let node = self.deployment.node(&format!("{}-{}", group.trim_end_matches('s'), self.made), group);
        node.host.user_data(&self.user_data[usize::from(group == "workers")]);
        node
    }

    pub fn delete(&self, node: Node) {
        node.host.cut_power();
        self.deployment.cloud.delete_server(&node.server);
    }

    /// Deletes the last master, and boots another in its place, and one more worker. Both come last in their lists.
    pub fn replace_a_master_and_add_a_worker(&mut self) {
        let (old, master, worker) = (self.masters.remove(2), self.new_node("masters"), self.new_node("workers"));
        self.delete(old);
        master.host.boot();
        worker.host.boot();
        self.masters.push(master);
        self.workers.push(worker);
    }

    /// Until the Nodes of deleted servers are gone, which a rollout would count as left out.
    pub fn wait_for_departures(&self) {
        let expected: BTreeSet<_> = self.hosts().map(|host| format!("node/{}", host.name)).collect();
        eventually("the Nodes of deleted servers to go", PATIENCE, || {
            let listed = self.masters[0].host.kubectl("get nodes -o name");
            if listed.stdout.lines().map(String::from).collect::<BTreeSet<_>>() == expected {
                Ok(())
            } else {
                Err(listed)
            }
        });
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.masters.iter().chain(&self.workers).map(|node| &node.host)
    }

    /// The place among the masters of the one that has this member's volume.
    pub fn holder_of(&self, member: usize) -> usize {
        let server = self.deployment.cloud.volume(&self.volumes[member])["attachments"][0]["server_id"].take();
        self.masters.iter().position(|master| server == master.server.id).unwrap()
    }

    pub fn etcd_members(master: &Host) -> Vec<Value> {
        let list = eventually("etcd's members", PATIENCE, || master.sh("keelson etcd members --output json").result());
        serde_json::from_str(&list).unwrap()
    }

    pub fn wait_for_voters(master: &Host, names: &[&str]) {
        eventually(&format!("etcd to be of {names:?}"), PATIENCE, || {
            let members = Self::etcd_members(master);
            let is_right = members.iter().map(|member| member["name"].as_str().unwrap()).eq(names.iter().copied());
            if is_right && members.iter().all(|member| member["state"] == "healthy") {
                Ok(())
            } else {
                Err(json!(members))
            }
        });
    }

    /// Until every Node is Ready, etcd has three voters, and every hosts file says where the API is.
    pub fn wait_until_whole(&self) {
        let first = &self.masters[0].host;
        self.hosts().for_each(|host| first.wait_for_node(host));
        Self::wait_for_voters(first, &MEMBERS);
        let masters = self.masters.iter().map(|master| master.host.address.to_string());
        self.wait_for_api_addresses(self.load_balancer.clone().map_or_else(|| masters.collect(), |only| vec![only]));
    }

    pub fn wait_for_api_addresses(&self, mut expected: Vec<String>) {
        expected.sort();
        for host in self.hosts() {
            eventually(&format!("the API's addresses on {}", host.name), PATIENCE, || {
                let found = addresses_of(host, &format!("api.internal.{CLUSTER}"));
                if found == expected { Ok(()) } else { Err(format!("{found:?}")) }
            });
        }
    }

    /// Makes an object, and returns a check that every API server has that very one.
    pub fn leave_mark(&self, name: &str) -> impl Fn(&Self) + use<> {
        let uid = self.masters[0].host.kubectl(&format!("create configmap {name} -o jsonpath={{.metadata.uid}}")).ok();
        let get = format!("get configmap {name} -o jsonpath={{.metadata.uid}}");
        move |fleet| fleet.masters.iter().for_each(|master| assert_eq!(master.host.kubectl(&get).ok(), uid))
    }

    pub fn keelson(&self, arguments: &[&str]) -> keelson_tests::Outcome {
        self.deployment.operator.keelson(arguments)
    }

    /// As the store has it.
    pub fn spec_of(&self, revision: &Value) -> Value {
        self.deployment.get(&format!("revisions/{}.json", revision.as_str().unwrap()))["spec"].take()
    }

    /// Changes etcd.members, and publishes.
    pub fn list_members(deployment: &Deployment, members: &[&str]) {
        let mut spec: Value = serde_saphyr::from_str(&deployment.operator.read("cluster.yaml")).unwrap();
        spec["etcd"] = json!({"members": members});
        deployment.operator.write("cluster.yaml", &serde_saphyr::to_string(&spec).unwrap());
        deployment.operator.keelson(&["publish"]).ok();
    }
}

/// Read from outside, which is quick enough to time.
pub fn hosts_file(host: &Host) -> String {
    std::fs::read_to_string(host.disk().join("etc/hosts")).unwrap_or_default()
}

pub fn addresses_of(host: &Host, name: &str) -> Vec<String> {
    let text = hosts_file(host);
    let lines = text.lines().filter(|line| line.split_whitespace().any(|word| word == name));
    let mut addresses: Vec<String> = lines.filter_map(|line| line.split_whitespace().next()).map(Into::into).collect();
    addresses.sort();
    addresses
}

static SHARED: Mutex<Option<Fleet>> = Mutex::new(None);

/// One test's turn. A test that fails takes the cluster with it, and the next boots another.
pub struct Turn(MutexGuard<'static, Option<Fleet>>);

pub fn shared() -> Turn {
    let mut turn = Turn(SHARED.lock().unwrap_or_else(PoisonError::into_inner));
    turn.0.get_or_insert_with(|| Fleet::boot(None));
    turn
}

/// For a test with a cluster of its own: a small machine cannot run two.
pub fn alone() -> Turn {
    let mut turn = Turn(SHARED.lock().unwrap_or_else(PoisonError::into_inner));
    *turn.0 = None;
    turn
}

impl Deref for Turn {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        self.0.as_ref().unwrap()
    }
}

impl DerefMut for Turn {
    fn deref_mut(&mut self) -> &mut Fleet {
        self.0.as_mut().unwrap()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if std::thread::panicking() {
            *self.0 = None;
        }
    }
}
