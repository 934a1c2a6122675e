//! `keelson gossip` on test hosts: their own /etc/hosts and resolver, and partitions made with nftables.

use keelson_tests::{Host, Lab, eventually, seconds};

const KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

fn boot<const N: usize>(lab: &Lab) -> [Host; N] {
    let hosts = std::array::from_fn(|index| lab.host(&format!("vm{index}")));
    for host in &hosts {
        host.bind_keelson().put("/etc/gossip.key", KEY, 0o600).boot();
    }
    for host in &hosts {
        host.wait_for_cloud_init();
    }
    hosts
}

fn start(host: &Host, name: &str, more: &str) {
    host.sh(&format!(
        "systemd-run --unit gossip $(command -v keelson) gossip --name {name} --bind {}:7470 \
         --key-file /etc/gossip.key --hosts-file /etc/hosts --state-dir /var/lib/gossip {more}",
        host.address
    ))
    .ok();
}

#[track_caller]
fn lists(host: &Host, file: &str, expected: &str) {
    eventually(&format!("{file} to list {expected}"), seconds(60), || {
        let text = host.read(file);
        let block = text.lines().skip_while(|line| *line != "# BEGIN keelson").filter(|line| !line.starts_with('#'));
        let names: Vec<&str> = block.filter_map(|line| line.split(' ').nth(1)).collect();
        if names.join(" ") == expected { Ok(()) } else { Err(text) }
    });
}

fn logs(host: &Host, text: &str) {
    eventually(text, seconds(60), || host.sh(&format!("journalctl -u gossip | grep -F '{text}'")).result());
}

/// Drops what the host receives and `rule` matches, in place of any earlier rule.
fn block(host: &Host, rule: &str) {
    let table = format!("table inet test {{\n chain in {{\n type filter hook input priority 0; {rule} drop\n }}\n}}\n");
    host.sh_with_input("nft -f -", format!("flush ruleset\n{table}")).ok();
}

fn unblock(host: &Host) {
    host.sh("nft flush ruleset").ok();
}

#[test]
#[ignore = "long suite"]
fn partitions_heal_and_the_hosts_file_follows() {
    let lab = Lab::start();
    let [a, b, c, d] = &boot(&lab);
    let all_list = |hosts: &[&Host], names| hosts.iter().for_each(|host| lists(host, "/etc/hosts", names));
    // As a container has it: /etc/hosts is seen through a second mount, and is a mount point itself.
    b.sh("touch /run/hosts; mount --bind /etc/hosts /run/hosts; mount --bind /run/hosts /etc/hosts").ok();
    start(a, "alpha", "");
    for (host, name) in [(b, "b"), (c, "c"), (d, "d")] {
        start(host, name, &format!("--join {}:7470", a.address));
    }
    all_list(&[a, b, c, d], "alpha b c d");
    lists(b, "/run/hosts", "alpha b c d");
    assert!(b.sh("getent hosts d").ok().starts_with(&d.address.to_string()));

    for (left, right) in [(a, c), (a, d), (b, c), (b, d)] {
        lab.partition(left, right);
    }
    all_list(&[a, b], "alpha b");
    all_list(&[c, d], "c d");
    lab.heal();
    all_list(&[a, b, c, d], "alpha b c d");

    // One way only: the seed still sends, but hears nothing.
    block(a, "th dport 7470");
    all_list(&[a], "alpha");
    all_list(&[b, c, d], "b c d");
    unblock(a);
    all_list(&[a, b, c, d], "alpha b c d");

    // A reboot that rewrites the file, with no seed and no peer in reach.
    eventually("the saved state", seconds(20), || d.sh("grep -q alpha /var/lib/gossip/gossip.state").result());
    d.cut_power().boot().wait_for_cloud_init();
    block(d, "th dport 7470");
    start(d, "d", "");
    all_list(&[d], "alpha b c d");
    d.write("/etc/hosts", "127.0.0.1 localhost\n");
    all_list(&[d], "alpha b c d");
    logs(d, "no peer answers on UDP port 7470");
    unblock(d);
    all_list(&[a, b, c, d], "alpha b c d");
}

#[test]
#[ignore = "long suite"]
fn a_blocked_protocol_is_named_and_a_narrow_path_carries_many_names() {
    let lab = Lab::start();
    let [a, b] = &boot(&lab);
    let names: Vec<String> = (100..400).map(|index| format!("name-{index}")).collect();
    a.write("/etc/names", &names.iter().map(|name| format!("{name}=192.0.2.1\n")).collect::<String>());
    block(a, "tcp dport 7470");
    start(a, "a", "--publish-file /etc/names");
    start(b, "b", &format!("--join {}:7470", a.address));
    logs(b, "no peer answers on TCP port 7470");

    for host in [a, b] {
        block(host, "meta l4proto udp meta length > 1280");
    }
    lists(b, "/etc/hosts", &format!("a b {}", names.join(" ")));
}
