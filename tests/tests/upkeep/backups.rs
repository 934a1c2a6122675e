//! Backups to Swift: over many tokens' lifetimes, through an outage, cut short, and large. Cases E4 and E5.

use std::thread::sleep;

use keelson_tests::{CLUSTER, Cloud, CloudOptions, Deployment, Host, PATIENCE, Service, Source, eventually, seconds};
use serde_json::{Value, json};

use crate::site::{alone, wait_for_output};

const INTERVAL: u64 = 20;
const FILL: &str = r#"
import base64, http.client, json, os, ssl
context = ssl.create_default_context(cafile="/etc/kubernetes/pki/etcd/ca.crt")
context.load_cert_chain(*(f"/etc/kubernetes/pki/etcd/healthcheck-client.{end}" for end in ("crt", "key")))
etcd = http.client.HTTPSConnection("127.0.0.1", 2379, context=context)
for count in range(1000):
    pair = {"key": f"/ballast/{count}".encode(), "value": os.urandom(1_000_000)}
    etcd.request("POST", "/v3/kv/put", json.dumps({name: base64.b64encode(data).decode() for name, data in pair.items()}))
    answer = etcd.getresponse()
    assert answer.status == 200, answer.read()
    answer.read()
"#;

/// The newest first.
fn backups(master: &Host) -> Vec<Value> {
    serde_json::from_str(&master.sh("keelson etcd backups --output json").ok()).unwrap()
}

fn names(master: &Host) -> Vec<Value> {
    backups(master).iter().map(|backup| backup["name"].clone()).collect()
}

/// Its peak resident memory, in KiB.
fn measured_backup(master: &Host) -> u64 {
    let measuring = "import resource, subprocess; subprocess.run(['keelson', 'etcd', 'backup'], check=True, stdout=2); \
                     print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    master.sh_with_input("python3 -", measuring).ok().trim().parse().unwrap()
}

#[test]
#[ignore = "long suite"]
fn backups_land_for_ten_token_lifetimes_and_one_that_is_cut_short_costs_no_other() {
    let _turn = alone();
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions { token_lifetime: seconds(60), ..Default::default() });
    let credentials = cloud.password();
    let rule = json!({"interval": format!("{INTERVAL}s"), "keep": 100, "store": "swift://backups/etcd"});
    let deployment = Deployment::publish(cloud, &credentials, Source::Mirror, json!({"backups": rule}));
    let (cloud, operator) = (&deployment.cloud, &deployment.operator);
    cloud.create_volume_from(json!({"size": 4, "metadata": {"keelson-cluster": CLUSTER, "keelson-etcd-member": "a"}}));
    let node = deployment.node("master", "masters");
    let master = node.host.boot();
    master.wait_for_node(master);

    sleep(seconds(600 + 2 * INTERVAL));
    let taken = |backup: &Value| serde_json::from_value::<keelson::backup::Backup>(backup.clone()).unwrap().seconds();
    let times: Vec<_> = backups(master).iter().map(taken).collect();
    let longest = times.windows(2).map(|pair| pair[0] - pair[1]).max().unwrap();
    eprintln!("{} backups in {} s, at most {longest} s apart", times.len(), times[0] - times[times.len() - 1]);
    assert!(times.len() >= 25 && longest < 2 * INTERVAL, "{times:?}");
    let warnings =
        master.sh("journalctl -u keelson | grep -E 'backing up etcd:|new servers cannot be found' || true").ok();
    assert_eq!(warnings, "");

    cloud.stop(Service::Swift);
    wait_for_output(master, "keelson status", "backing up etcd: ");
    let status = wait_for_output(master, "keelson status", "1m ago, in swift://backups/etcd");
    eprintln!("{status}");
    cloud.start(Service::Swift);
    master.wait_for_status("that backups land again", |status| !status["problems"].to_string().contains("backing up"));

    operator.edit("cluster.yaml", json!({"backups": {"enabled": false, "keep": 2, "keepDays": 0}}));
    operator.keelson(&["publish"]).ok();
    master.sh("keelson up").ok();
    let small = measured_backup(master);
    let kept = names(master);
    assert_eq!(kept.len(), 2);

    master.sh_with_input("python3 -", FILL).ok();
    let spooled = "stat -L -c %s $(find /proc/$!/fd -lname '/var/backups/*') 2>/dev/null | sort -n | tail -1";
    let cutting = format!(
        "keelson etcd backup & until [[ $({spooled}) -gt 50000000 ]]; do kill -0 $!; sleep 0.1; done; systemctl kill -s KILL etcd; wait $!"
    );
    let refusal = master.sh(&cutting).refused();
    assert!(refusal.contains("snapshot is not whole, and was not kept"), "{refusal}");
    assert_eq!(names(master), kept);
    assert_eq!(master.sh("ls -A /var/backups/keelson").ok(), "");

    eventually("etcd", PATIENCE, || master.sh("keelson etcd members | grep healthy").result());
    let start = std::time::Instant::now();
    let (large, listed) = (measured_backup(master), backups(master));
    let size = listed[0]["size"].as_u64().unwrap();
    eprintln!(
        "peak memory: {small} KiB for {} bytes, {large} KiB for {size}, in {:.0?}",
        listed[1]["size"],
        start.elapsed()
    );
    assert!(size > 1_000_000_000 && large < small + small / 2);
    assert_eq!(listed[1]["name"], kept[0]);
}
