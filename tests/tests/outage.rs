//! A boot in a cloud that misbehaves.

use std::time::Instant;

use keelson_tests::{Cloud, CloudOptions, Cluster, Deployment, Service, Source, run, seconds};
use serde_json::json;

#[test]
#[ignore = "long suite"]
fn a_boot_outlasts_its_tokens_while_swift_is_down_for_two_minutes() {
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions { token_lifetime: seconds(60), ..Default::default() });
    let credentials = cloud.application_credential("keelson");
    let cluster = Cluster::create(Deployment::publish(cloud, &credentials, Source::Store, json!({})));
    let (cloud, master) = (&cluster.deployment.cloud, &cluster.master.host);

    // A slow link holds the boot in the middle of its downloads: logged in, and with its revision read.
    let shape = |rule: &str| run(cloud.lab().command("tc").arg("qdisc").args(rule.split(' ')), b"").ok();
    shape("add dev br0 root tbf rate 40mbit burst 256k latency 200ms");
    master.boot().wait_for_reason("fetching assets");
    std::thread::sleep(seconds(5));
    cloud.stop(Service::Swift);
    let outage = Instant::now();
    shape("del dev br0 root");

    master.wait_for_reason(":8080");
    while outage.elapsed() < seconds(120) {
        let status = master.sh("keelson status --output json").json();
        assert!(status["reason"].as_str().unwrap().contains(":8080"), "{status}");
        assert_eq!(status["state"], "waiting", "{status}");
        std::thread::sleep(seconds(10));
    }
    assert!(master.sh("journalctl -u keelson").ok().contains(":8080"));

    cloud.start(Service::Swift);
    cluster.worker.host.boot();
    cluster.wait_until_ready();
}
