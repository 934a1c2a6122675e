//! The cluster under test.

use std::fs;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use keelson_tests::{Host, Lab, Operator, PATIENCE, eventually, keelson_binary, lab_settings};
pub use keelson_tests::{invocations, restarted_since};
use serde_json::{Value, json};

pub const PRIVATE_FILE: &str = "/etc/private.conf";
pub const PRIVATE_TEXT: &str = "an operator's own secret";
pub const REGISTRY_PASSWORD: &str = "registry-hunter2";
/// One test has a service log it, so the search for secrets leaves it out.
pub const LEAKED_PASSWORD: &str = "leaked-hunter3";
/// For when the installed one is what is damaged.
pub const SOUND_KEELSON: &str = "/usr/local/sbin/sound-keelson";

pub struct Site {
    pub masters: Vec<Host>,
    pub workers: Vec<Host>,
    pub operator: Operator,
    pub lab: Lab,
    state: String,
    agent: String,
    /// The URL of the operator's folder `served`.
    pub served: String,
}

impl Site {
    pub fn boot(members: &[&str], workers: usize, settings: Value) -> Self {
        let site = Self::switched_off(members, workers, settings);
        for (member, master) in members.iter().zip(&site.masters) {
            site.power_on(master, &["--group", "masters", "--etcd-member", member]);
        }
        site.workers.iter().for_each(|worker| site.power_on(worker, &["--group", "workers"]));
        site.wait_until_ready();
        site
    }

    pub fn switched_off(members: &[&str], workers: usize, settings: Value) -> Self {
        let lab = Lab::start();
        let operator = Operator::new(&lab);
        let assets = lab.serve(&Lab::assets());
        fs::create_dir(operator.dir().join("served")).unwrap();
        fs::copy(keelson_binary(), operator.dir().join("served/keelson")).unwrap();
        let served = lab.serve(&operator.dir().join("served"));
        let masters: Vec<_> = members.iter().map(|member| lab.host(&format!("master-{member}"))).collect();
        let workers = (1..=workers).map(|number| lab.host(&format!("worker-{number}"))).collect();
        for (member, master) in members.iter().zip(&masters) {
            lab.create_disk(member, "1G");
            master.attach_disk(member);
        }

        operator.keelson(&["init", "upkeep.k8s.local", "--cloud", "none", "--assets", &assets]).ok();
        let site = Self {
            masters,
            workers,
            operator,
            lab,
            state: format!("{served}/state"),
            agent: format!("{served}/keelson"),
            served,
        };
        let login = |password: &str| json!({"username": "me", "password": password});
        let registries = json!({"a.example": login(REGISTRY_PASSWORD), "b.example": login(LEAKED_PASSWORD)});
        site.edit("cluster.secrets", json!({"registries": registries}));
        site.edit("cluster.yaml", lab_settings(&assets));
        let seeds: Vec<_> = site.masters.iter().map(|master| master.address).collect();
        site.edit(
            "cluster.yaml",
            json!({"etcd": {"members": members, "device": "/dev/vdb"}, "gossip": {"seeds": seeds}, "updates": {"start": "manual"}}),
        );
        site.publish(settings);
        site
    }

    /// Its console is a file.
    pub fn power_on(&self, host: &Host, options: &[&str]) {
        let user_data = self.user_data(&[options, &["--agent-url", &self.agent]].concat());
        host.user_data(&user_data)
            .bind(&keelson_binary(), SOUND_KEELSON)
            .prepare("rm /dev/console; : >/dev/console")
            .boot();
    }

    pub fn user_data(&self, options: &[&str]) -> String {
        self.operator.keelson(&[&["user-data", "--state", &self.state], options].concat()).ok()
    }

    pub fn read(&self, file: &str) -> Value {
        serde_saphyr::from_str(&self.operator.read(file)).unwrap()
    }

    pub fn edit(&self, file: &str, settings: Value) {
        self.operator.edit(file, settings);
    }

    /// Returns the revision.
    pub fn publish(&self, settings: Value) -> Value {
        self.edit("cluster.yaml", settings);
        let state = format!("file://{}/served/state", self.operator.dir().display());
        self.operator.keelson(&["publish", "--state", &state, "--output", "json"]).json()["revision"].take()
    }

    /// Publishes, and has every node take it up.
    pub fn apply(&self, settings: Value) {
        self.publish(settings);
        self.hosts().for_each(|host| _ = host.sh("keelson up").ok());
    }

    /// While the result lives the store has nothing, though the mirror does.
    pub fn without_store(&self) -> impl Drop + '_ {
        struct Away<'a>(&'a Operator);
        impl Drop for Away<'_> {
            fn drop(&mut self) {
                fs::rename(self.0.dir().join("away"), self.0.dir().join("served/state")).unwrap();
            }
        }
        fs::rename(self.operator.dir().join("served/state"), self.operator.dir().join("away")).unwrap();
        Away(&self.operator)
    }

    pub fn master(&self) -> &Host {
        &self.masters[0]
    }

    pub fn worker(&self) -> &Host {
        &self.workers[0]
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.masters.iter().chain(&self.workers)
    }

    pub fn wait_until_ready(&self) {
        self.hosts().for_each(|host| self.master().wait_for_node(host));
    }
}

/// What a successful `up` or `repair` changed, by name.
#[track_caller]
pub fn changes(host: &Host, command: &str) -> Vec<String> {
    let result: Value = serde_json::from_str(&host.sh(&format!("{command} --output json")).ok()).unwrap();
    let steps = result["steps"].as_array().unwrap().iter().filter(|step| step["changed"] == true);
    steps.map(|step| step["name"].as_str().unwrap().into()).collect()
}

#[track_caller]
pub fn wait_for_output(host: &Host, script: &str, words: &str) -> String {
    eventually(&format!("`{script}` to say {words:?} on {}", host.name), PATIENCE, || {
        let outcome = host.sh(script);
        if outcome.stdout.contains(words) { Ok(outcome.stdout) } else { Err(outcome) }
    })
}

/// A daemon that has just started repairs the node by itself.
pub fn wait_for_daemon(host: &Host) {
    // In systemd's pause before a restart, the old daemon's log would pass for the new one's.
    wait_for_output(host, "systemctl show -p SubState keelson", "=running");
    let log = "journalctl --output cat _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID keelson)";
    wait_for_output(host, &format!("{log} | grep -E 'the node is ready|taking over' | tail -1"), "the node is ready");
}

static SHARED: Mutex<Option<Site>> = Mutex::new(None);

/// One test's turn. A test that fails takes the cluster with it, and the next boots another.
pub struct Turn(MutexGuard<'static, Option<Site>>);

pub fn shared() -> Turn {
    let mut turn = alone();
    let site = turn.0.get_or_insert_with(|| {
        // Else these two would restart whenever the only API server does.
        let components = json!({
            "kube-controller-manager": {"flags": {"leader-elect": "false"}},
            "kube-scheduler": {"config": {"leaderElection": {"leaderElect": false}}},
        });
        let files = json!([{"path": PRIVATE_FILE, "content": PRIVATE_TEXT, "mode": "0600"}]);
        Site::boot(&["a"], 1, json!({"components": components, "files": files, "drift": {"interval": "5s"}}))
    });
    site.hosts().for_each(wait_for_daemon);
    turn
}

/// For a test with machines of its own.
pub fn alone() -> Turn {
    Turn(SHARED.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Deref for Turn {
    type Target = Site;

    fn deref(&self) -> &Site {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if std::thread::panicking() {
            *self.0 = None;
        }
    }
}
