//! A support archive: what somebody who cannot log in would ask for. It holds no configuration and no key,
//! and what others wrote is scrubbed.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Overview;
use crate::base::{Error, IoContext, Result, unix_seconds};
use crate::model::paths::OWN_SERVICES;
use crate::node::Scrubber;
use crate::platform::host::{Root, command};

const FILES: [&str; 8] = [
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/os-release",
    "/proc/version",
    "/proc/meminfo",
    "/proc/mounts",
    "/run/keelson/gossip.json",
    "/run/keelson/members.json",
];
const COMMANDS: [(&str, &str); 8] = [
    ("addresses.txt", "ip -details address"),
    ("routes.txt", "ip route show table all"),
    ("iptables.txt", "iptables-save"),
    ("nftables.txt", "nft list ruleset"),
    ("disks.txt", "lsblk --output NAME,SIZE,SERIAL,FSTYPE,LABEL,MOUNTPOINT"),
    ("space.txt", "df --local --human-readable"),
    ("units.txt", "systemctl list-units --all --no-pager"),
    ("logs/kernel.log", "journalctl --dmesg --lines=500 --output=short-iso"),
];

/// This node's files for it, by name and scrubbed. `reports` are further ones.
pub async fn collect_bundle(
    root: &Root,
    overview: &Overview,
    scrubber: &Scrubber,
    mut reports: Vec<(String, String)>,
) -> BTreeMap<String, String> {
    reports.extend(FILES.iter().filter_map(|file| Some((file[1..].to_owned(), root.text(file)?))));
    let mut commands: Vec<_> = COMMANDS.map(|(name, line)| (name.to_owned(), line.to_owned())).into();
    let others = overview.status.services.iter().map(String::as_str).filter(|name| *name != "keelson");
    for name in OWN_SERVICES.into_iter().chain(others) {
        commands
            .push((format!("logs/{name}.log"), format!("journalctl --unit={name} --lines=3000 --output=short-iso")));
        // Not the unit's text, whose flags are the operator's and may hold anything.
        let properties = "ActiveState,SubState,Result,NRestarts,ExecMainStatus,ActiveEnterTimestamp,DropInPaths";
        commands.push((format!("services/{name}.txt"), format!("systemctl show --property={properties} {name}")));
    }
    for (name, line) in commands {
        let words: Vec<_> = line.split(' ').collect();
        reports.push((name, command::run(words[0], &words[1..]).await.unwrap_or_else(|error| error.message)));
    }
    reports.into_iter().map(|(name, text)| (name, scrubber.scrub(&text))).collect()
}

/// It overwrites nothing.
pub fn write_bundle(path: &Path, files: &BTreeMap<String, String>) -> Result<()> {
    let file = match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::invalid(format!("{} exists already", path.display())).fix("name another file"));
        }
        opened => opened.at("create", path)?,
    };
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    let written = files.iter().try_for_each(|(name, text)| {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(unix_seconds());
        archive.append_data(&mut header, format!("keelson-bundle/{name}"), text.as_bytes())
    });
    let finished = written.and_then(|()| archive.into_inner()?.finish()?.sync_all());
    finished.inspect_err(|_| _ = std::fs::remove_file(path)).at("write", path)
}
