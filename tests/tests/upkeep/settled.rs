//! The settled revision with a store that masters cannot write to.

use serde_json::json;

use crate::site::{Site, alone};
use crate::waiting::WAIT;

const FIELD: &str = "groups.workers.labels.unsettled";

#[test]
#[ignore = "long suite"]
fn with_a_read_only_store_new_machines_and_a_bare_rollback_take_the_settled_revision() {
    let _turn = alone();
    let mut site = Site::boot(&["a"], 1, json!({}));
    // Neither the first revision nor the last but one, so that no guess finds it.
    let settled = site.publish(json!({"files": [{"path": "/etc/motd", "content": "settled"}]}));
    site.rollout("start", "1m").ok();
    site.rollout("wait", "5m").ok();
    site.master().kubectl("create configmap on-the-disk").ok();
    let label = |value: &str| json!({"groups": {"workers": {"labels": {"unsettled": value}}}});
    site.publish(label("first"));
    site.wait_for_target(&site.publish(label("second")));
    let labelled = |site: &Site| site.master().kubectl("get nodes -l unsettled -o name").ok();

    let worker = site.lab.host("worker-2");
    site.power_on(&worker, &["--group", "workers"]);
    site.workers.push(worker);
    site.wait_until_ready();
    assert_eq!((site.workers[1].revision(), labelled(&site)), (settled.clone(), String::new()));

    // Only the disk can tell the new master.
    let old = site.masters.remove(0);
    let (name, address) = (old.name.clone(), old.address);
    old.cut_power();
    site.lab.detach_disk("a");
    drop(old);
    let heir = site.lab.host_at(&name, address);
    heir.attach_disk("a");
    site.power_on(&heir, &["--group", "masters", "--etcd-member", "a"]);
    site.masters.push(heir);
    site.wait_until_ready();
    site.master().kubectl("get configmap on-the-disk").ok();
    assert_eq!(site.master().revision(), settled);
    assert_eq!(site.rollout("status", "1m").json()["settled"], settled);

    let back = site.on_state("rollback", &WAIT).ok_json()["revision"].take();
    site.hosts()
        .for_each(|host| assert_eq!((host.revision(), host.read("/etc/motd")), (back.clone(), "settled".into())));
    assert_eq!(labelled(&site), "");

    // cluster.yaml still has what was undone. Once that is allowed, the new machines take their turns too.
    let refusal = site.on_state("publish", &[]);
    assert!(refusal.code == Some(2) && refusal.json()["error"].to_string().contains(FIELD), "{refusal}");
    let again = site.on_state("publish", &["--allow", FIELD]).ok_json()["revision"].take();
    site.rollout("start", "1m").ok();
    site.rollout("wait", "5m").ok();
    site.hosts().for_each(|host| assert_eq!(host.revision(), again));
    assert_eq!(labelled(&site), "node/worker-1\nnode/worker-2\n");
}
