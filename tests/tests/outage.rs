//! A boot in a cloud that misbehaves.

use std::time::Instant;

use keelson_tests::{Cloud, CloudOptions, Cluster, Deployment, PATIENCE, Service, Source, eventually, seconds};
use serde_json::json;

#[test]
#[ignore = "long suite"]
fn a_boot_outlasts_its_tokens_while_swift_is_down_for_two_minutes() {
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions { token_lifetime: seconds(60), ..Default::default() });
    let credentials = cloud.application_credential("keelson");
    let cluster = Cluster::create(Deployment::publish(cloud, &credentials, Source::Store, json!({})));
    let (cloud, master) = (&cluster.deployment.cloud, &cluster.master.host);

    // A slow link holds the boot in the middle of its downloads: logged in, and with its revision read.
    let shape = |rule: &str| master.sh(&format!("tc qdisc {rule}")).ok();
    master.boot();
    shape("add dev eth0 root tbf rate 256kbit burst 16k latency 1s");
    eventually("the downloads to begin", PATIENCE, || {
        master.sh("test -n \"$(find /var/lib/keelson -type f -size +1M)\"").result()
    });
    cloud.stop(Service::Swift);
    let outage = Instant::now();
    shape("del dev eth0 root");

    master.wait_for_reason(":8080");
    while outage.elapsed() < seconds(120) {
        let status = master.wait_for_reason(":8080");
        assert_eq!(status["state"], "waiting", "{status}");
        std::thread::sleep(seconds(10));
    }
    assert!(master.sh("journalctl -u keelson").ok().contains(":8080"));
    assert!(outage.elapsed() < seconds(180), "the status did not keep naming Swift");

    cloud.start(Service::Swift);
    cluster.worker.host.boot();
    cluster.wait_until_ready();
}
