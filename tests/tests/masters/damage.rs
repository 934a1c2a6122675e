//! One member's data is damaged in each way in turn, under writes, and nobody touches the machine afterwards.

use std::process::Command;
use std::time::Instant;

use keelson_tests::{Cloud, CloudOptions, Host, PATIENCE, Service, eventually, flip_bits_in_etcd, run};
use serde_json::{Value, json};

use crate::fleet::{Fleet, MEMBERS, alone};
use crate::traffic::Traffic;

const CANARY: &str = "a-value-that-must-not-change";

fn member(fleet: &Fleet, place: usize) -> Value {
    let other = &fleet.masters[fleet.holder_of((place + 1) % 3)].host;
    let members = Fleet::etcd_members(other);
    members.into_iter().find(|member| member["name"] == MEMBERS[place]).unwrap_or_default()
}

fn with_role(fleet: &Fleet, role: &str) -> usize {
    (0..3).find(|place| member(fleet, *place)["role"] == role).unwrap()
}

fn copies(host: &Host) -> usize {
    host.sh("ls /var/lib/etcd").ok().matches("member.before-").count()
}

/// Does `harm` to a member's master, and waits until the member is a new one with the right data.
fn heals(fleet: &Fleet, place: usize, said: &str, harm: impl FnOnce(&Host)) {
    let (host, before) = (&fleet.masters[fleet.holder_of(place)].host, member(fleet, place)["id"].take());
    let kept = copies(host);
    harm(host);
    let start = Instant::now();
    eventually("the member to have joined anew", PATIENCE * 2, || {
        let now = member(fleet, place);
        if now["state"] == "healthy" && now["id"] != before { Ok(()) } else { Err(now) }
    });
    eprintln!("it voted again {:.0?} after: {said}", start.elapsed());
    host.wait_for_status("ready", |status| status["state"] == "ready");
    fleet.wait_until_whole();
    assert_eq!(copies(host), kept + 1, "it keeps what it set aside");
    let log = host.sh("journalctl --boot --output cat --unit keelson").ok();
    assert!(log.contains(said), "{log}");
    assert_eq!(host.kubectl("get configmap canary -o jsonpath={.data.key}").ok(), CANARY);
}

#[test]
#[ignore = "long suite"]
fn a_damaged_member_rejoins_by_itself_and_a_stale_one_overrules_nobody() {
    let _turn = alone();
    let cloud = Cloud::private(Service::OPENSTACK, CloudOptions::default());
    let credentials = cloud.password();
    let fleet = Fleet::boot_with(cloud, &credentials, 1, json!({}));
    let first = &fleet.masters[0].host;
    first.kubectl(&format!("create configmap canary --from-literal key={CANARY}")).ok();
    let writers = Traffic::writers("damage", 2, &fleet.workers[0].host, first);

    heals(&fleet, with_role(&fleet, "leader"), "snap/db, is damaged", |host| {
        host.sh("truncate --size 20K /var/lib/etcd/member/snap/db").ok();
    });
    heals(&fleet, with_role(&fleet, "follower"), "it differs from that of most members", |host| {
        flip_bits_in_etcd(host, CANARY);
    });
    let place = with_role(&fleet, "follower");
    heals(&fleet, place, "as after a return to an old snapshot", |host| {
        let image = fleet.deployment.cloud.lab().disk_image(&fleet.volumes[place]);
        let snapshot = image.with_extension("snapshot");
        let copy_while_off = |from, to| {
            host.cut_power();
            fleet.deployment.cloud.lab().detach_disk(&fleet.volumes[place]);
            run(Command::new("cp").arg("--sparse=always").args([from, to]), b"").ok();
            host.attach_disk(&fleet.volumes[place]);
            host.boot();
        };
        copy_while_off(&image, &snapshot);
        Fleet::wait_for_voters(host, &MEMBERS);
        copy_while_off(&snapshot, &image);
    });
    let gap = writers.stop();
    eprintln!("{} writes, and none lost; the longest gap was {gap:.1} s", writers.assert_no_write_is_lost(first));
    fleet.masters.iter().for_each(|master| _ = writers.assert_no_write_is_lost(&master.host));

    an_alarm_over_sound_data_is_turned_off(&fleet);
    a_stale_volume_is_not_restored_from(&fleet);
}

fn an_alarm_over_sound_data_is_turned_off(fleet: &Fleet) {
    let master = &fleet.masters[0].host;
    let raising = r#"cd /etc/kubernetes/pki/etcd; curl -fsS --cacert ca.crt --cert healthcheck-client.crt \
        --key healthcheck-client.key https://127.0.0.1:2379/v3/maintenance/alarm -d '{"action":"ACTIVATE","alarm":"CORRUPT"}'"#;
    assert!(master.sh(raising).ok().contains("CORRUPT"));
    eventually("a write", PATIENCE, || master.kubectl("annotate --overwrite configmap canary after=alarm").result());
    fleet.wait_until_whole();
}

fn a_stale_volume_is_not_restored_from(fleet: &Fleet) {
    let [stale, fresh, lost] = [0, 1, 2].map(|place| &fleet.masters[place].host);
    let restore = "keelson etcd restore --from-volume --yes";
    stale.sh("systemctl stop etcd").ok();
    for words in [restore.to_owned(), format!("{restore} --allow older-data")] {
        eventually("the refusal", PATIENCE, || {
            let refusal = stale.sh(&words).refused();
            if refusal.contains("etcd has a quorum") { Ok(()) } else { Err(refusal) }
        });
    }

    eventually("a write", PATIENCE, || {
        fresh.kubectl("annotate --overwrite configmap canary stale=lacks-this").result()
    });
    lost.cut_power();
    // The question comes before any change, and there is no terminal to answer it.
    let asking = "keelson etcd restore --from-volume";
    let refusal = eventually("the newer data to be known", PATIENCE, || {
        let refusal = stale.sh(asking).refused();
        if refusal.contains(&format!("the master {} has newer data", fresh.name)) { Ok(refusal) } else { Err(refusal) }
    });
    assert!(refusal.contains("was last written") && refusal.contains("--allow older-data"), "{refusal}");
    let question = fresh.sh(asking).refused();
    assert!(question.contains("was last written") && question.contains("add --yes"), "{question}");
}
