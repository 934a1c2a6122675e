//! While a rollout is halted, paused or not started, new machines and `rollback` use the settled revision.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_tests::{Cloud, CloudOptions, Deployment, Host, PATIENCE, Service, Source, eventually};
use serde_json::{Value, json};

use crate::fleet::{Fleet, MEMBERS, alone};
use crate::updates::{publish, rollout, wait_for_rollout};

const PASSWORDS: [&str; 2] = ["settled-hunter2", "unsettled-hunter3"];
const ADDON: &[u8] = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: from-the-addon, namespace: default}}\n";

fn set_password(deployment: &Deployment, password: &str) {
    let registries = json!({"a.example": {"username": "me", "password": password}});
    deployment.operator.edit("cluster.secrets", json!({"registries": registries}));
}

/// Those of [`PASSWORDS`] that are on its disk, plain or as containerd takes them.
fn passwords_on(host: &Host) -> Vec<&'static str> {
    let is_there = |password: &&str| {
        let encoded = BASE64_STANDARD.encode(format!("me:{password}"));
        !host.sh(&format!("grep -rlsF -e {password} -e {encoded} /etc /var/lib/keelson")).stdout.is_empty()
    };
    PASSWORDS.into_iter().filter(is_there).collect()
}

/// Returns the store's object `settled`, once that and `keelson rollout` name `revision`.
fn wait_until_settled(fleet: &Fleet, revision: &Value) -> Value {
    eventually("the revision to be settled", PATIENCE, || {
        let (view, objects) = (rollout(fleet), fleet.deployment.stored_objects());
        let stored =
            objects.iter().find(|(name, text)| name == "test/settled" && text.contains(revision.as_str().unwrap()));
        stored.filter(|_| view["settled"] == *revision).map(|(_, text)| serde_json::from_str(text).unwrap()).ok_or(view)
    })
}

/// Boots a worker, and a master in the place of another. Meanwhile the store has `planted` as its object `settled`.
fn assert_new_machines_take(fleet: &mut Fleet, settled: &Value, planted: Option<&Value>) {
    // Again and again, since the other masters may repair it.
    let plant = |fleet: &Fleet| planted.into_iter().for_each(|object| fleet.deployment.put("settled", object));
    fleet.replace_a_master_and_add_a_worker();
    for host in [&fleet.masters[2].host, &fleet.workers[1].host] {
        let first = eventually(&format!("{} to take a revision", host.name), PATIENCE, || {
            plant(fleet);
            let status = host.sh("keelson status --output json");
            let revision = serde_json::from_str::<Value>(&status.stdout).unwrap_or_default()["revision"].take();
            if revision.is_null() { Err(status) } else { Ok(revision) }
        });
        assert_eq!(first, *settled, "{} boots on another revision than the settled one", host.name);
    }
    fleet.wait_until_whole();
    fleet.wait_for_departures();
    assert_eq!([&fleet.masters[2].host.revision(), &fleet.workers[1].host.revision()], [settled; 2]);
    assert_eq!(fleet.masters[0].host.kubectl("get nodes -l unsettled -o name").ok(), "");
    assert_eq!(rollout(fleet)["settled"], *settled);
}

/// Rolls back with no argument, puts the operator's files back, and deletes the second worker. Returns the revision.
fn roll_back(fleet: &mut Fleet, settled: &Value, good: &str) -> Value {
    let back =
        fleet.keelson(&["rollback", "--wait", "--timeout", "10m", "--output", "json"]).ok_json()["revision"].take();
    assert_eq!(fleet.spec_of(&back), fleet.spec_of(settled));
    fleet.hosts().for_each(|host| assert_eq!(host.revision(), back, "{}", host.name));
    wait_until_settled(fleet, &back);

    let again = fleet.keelson(&["publish"]);
    assert!(again.code == Some(2) && again.stderr.contains("--allow"), "{again}");
    fleet.deployment.operator.write("cluster.yaml", good);
    set_password(&fleet.deployment, PASSWORDS[0]);
    assert_eq!(fleet.keelson(&["publish", "--output", "json"]).ok_json()["changed"], false);

    let worker = fleet.workers.pop().unwrap();
    fleet.delete(worker);
    fleet.wait_for_departures();
    back
}

/// A flag that kills a worker's kubelet, and a label that shows on the Node of one that has joined on this revision.
fn bad_for_workers(start: &str) -> Value {
    let kubelet = json!({"flags": {"no-such-flag": start}});
    let workers = json!({"labels": {"unsettled": "yes"}, "components": {"kubelet": kubelet}});
    json!({"updates": {"start": start}, "groups": {"workers": workers}})
}

#[test]
#[ignore = "long suite"]
fn new_machines_and_a_bare_rollback_take_the_settled_revision_while_a_rollout_is_halted_paused_or_manual() {
    let _turn = alone();
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions::default());
    let credentials = cloud.password();
    // Every rollback goes to this spec, and must start although it says manual.
    let settings = json!({"etcd": {"members": MEMBERS}, "updates": {"start": "manual"}, "dns": {"enabled": false}});
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, settings);
    set_password(&deployment, PASSWORDS[0]);
    let first = deployment.operator.keelson(&["publish", "--output", "json"]).ok_json()["revision"].take();
    let mut fleet = Fleet::create(deployment, 1);

    // It starts before there is any API.
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| fleet.keelson(&["rollout", "wait", "--timeout", "10m"]));
        fleet.power_on();
        waiting.join().unwrap().ok();
    });
    let old_object = wait_until_settled(&fleet, &first);
    let motd = json!({"files": [{"path": "/etc/motd", "content": "settled"}]});
    let settled = publish(&fleet, motd, &["--output", "json"]).ok_json()["revision"].take();
    fleet.keelson(&["rollout", "start"]).ok();
    fleet.keelson(&["rollout", "wait", "--timeout", "10m"]).ok();
    let good = fleet.deployment.operator.read("cluster.yaml");

    // Halted. The masters take the revision, and the worker fails its turn.
    set_password(&fleet.deployment, PASSWORDS[1]);
    let mut addon = fleet.deployment.operator.pin(ADDON);
    addon["name"] = "unsettled".into();
    let mut bad = bad_for_workers("automatic");
    bad["addons"] = json!([addon]);
    let cause = publish(&fleet, bad, &["--wait", "--output", "json"]).fails_as(1, "halted");
    assert!(cause.contains("no-such-flag"), "{cause}");
    assert_new_machines_take(&mut fleet, &settled, None);
    for worker in &fleet.workers {
        assert_eq!((worker.host.revision(), passwords_on(&worker.host)), (settled.clone(), vec![PASSWORDS[0]]));
    }
    let second = roll_back(&mut fleet, &settled, &good);
    assert!(fleet.masters[0].host.kubectl("get configmap from-the-addon").refused().contains("NotFound"));
    fleet.hosts().for_each(|host| assert_eq!(passwords_on(host), [PASSWORDS[0]], "{}", host.name));

    // Paused, with an old copy of the store's object. The lock keeps the worker's turn from beginning before the pause.
    fleet.workers[0].host.sh("systemd-run -u holder flock /var/lib/keelson sleep 1000").ok();
    let paused = publish(&fleet, bad_for_workers("automatic"), &["--output", "json"]).ok_json();
    fleet.masters[0].host.wait_for_status("the new revision", |status| status["revision"] == paused["revision"]);
    fleet.keelson(&["rollout", "pause"]).ok();
    fleet.workers[0].host.sh("systemctl stop holder").ok();
    eventually("the turns that had begun to end", PATIENCE, || {
        let view = rollout(&fleet);
        if view["state"] == "paused" && !view.to_string().contains("updating") { Ok(()) } else { Err(view) }
    });
    assert_new_machines_take(&mut fleet, &second, Some(&old_object));
    let third = roll_back(&mut fleet, &second, &good);

    // Manual, with an object that has today's number and names the first revision.
    let [genuine, older] = [&third, &first].map(|revision| revision.as_str().unwrap());
    let forged = serde_json::from_str(&wait_until_settled(&fleet, &third).to_string().replace(genuine, older)).unwrap();
    let manual = publish(&fleet, bad_for_workers("manual"), &["--output", "json"]).ok_json();
    wait_for_rollout(&fleet, &format!("(sequence {}): paused", manual["sequence"]));
    assert_new_machines_take(&mut fleet, &third, Some(&forged));
    roll_back(&mut fleet, &third, &good);
}
