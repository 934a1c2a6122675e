//! The lab itself does what other tests take for granted.

use std::net::TcpStream;

use keelson_tests::{Cloud, GATEWAY, Lab, Service, eventually, seconds};

#[test]
fn a_power_cut_keeps_the_disk_and_nothing_else() {
    let lab = Lab::start();
    let host = lab.host("solo");
    host.prepare("echo prepared >>/root/log").user_data("#!/bin/sh\necho user-data >>/root/log\n");
    host.boot().wait_for_cloud_init();
    host.sh("test $(hostname) = solo; touch /run/gone; ! test -w /proc/sys/vm/swappiness").ok();

    host.cut_power().sh("true").refused();
    host.boot().wait_for_cloud_init();
    assert_eq!(host.read("/root/log"), "prepared\nuser-data\nprepared\n");
    host.sh("ls /run/gone").refused();

    let fetch = format!("curl -fsS -m 2 {}/runc.sha256", lab.serve(&Lab::assets()));
    host.sh(&fetch).ok();
    lab.cut_off(&host);
    host.sh(&fetch).refused();
    lab.heal();
    eventually("the bridge", seconds(20), || host.sh(&fetch).result());

    let dir = lab.dir().to_owned();
    drop((host, lab));
    assert!(!dir.exists());
}

#[test]
fn a_volume_that_nova_attaches_appears_in_the_host() {
    let cloud = Cloud::shared(Service::OPENSTACK);
    let volume = cloud.create_volume(&[]);
    let server = cloud.create_server("one", &[("role", "test")]);
    let host = cloud.host_of(&server);
    host.boot();
    assert!(
        host.sh(&format!("curl -fsS {}/openstack/latest/meta_data.json", cloud.metadata_url())).ok().contains("role")
    );

    let device = format!("/dev/disk/by-id/virtio-{volume:.20}");
    cloud.attach(&server, &volume);
    host.sh(&format!("mkfs.ext4 -q {device}")).ok();
    cloud.detach(&server, &volume);
    host.sh(&format!("ls {device}")).refused();

    cloud.create_container("state");
    cloud.lab().enter();
    TcpStream::connect((GATEWAY, 8080)).unwrap();
}
