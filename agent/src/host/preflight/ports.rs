//! Finds who listens on the ports that a node needs, without binding them: a trial bind
//! could make the rightful service's own one fail.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use super::Findings;

struct Process {
    id: u32,
    cgroups: String,
}

pub(super) fn check(ports: &[(u16, String)], found: &mut Findings) {
    let mut processes = None;
    for (port, socket) in listeners() {
        let units: Vec<_> = ports.iter().filter(|(needed, _)| *needed == port).map(|(_, unit)| unit).collect();
        if units.is_empty() {
            continue;
        }
        let processes = processes.get_or_insert_with(Process::all);
        let may_hold =
            |process: &&Process| process.id == std::process::id() || units.iter().any(|unit| process.belongs_to(unit));
        if processes.iter().filter(may_hold).any(|process| process.holds(&socket)) {
            continue;
        }
        match processes.iter().find(|process| process.holds(&socket)) {
            Some(holder) => found.fault(
                format!("port {port}, which {} needs, is held by {}", units[0], holder.describe()),
                "stop and disable that program, or give it another port",
            ),
            // It may have just closed, as when its unit restarts.
            None => found.warnings.push(format!("port {port} is held by a process that keelson cannot see")),
        }
    }
}

/// Each port, with its socket as a process's list of files names it.
fn listeners() -> Vec<(u16, PathBuf)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    // Listeners come first, so a busy node's many connections are never read.
    tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(|line| listener(&line.ok()?))).collect()
}

fn listener(line: &str) -> Option<(u16, PathBuf)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = fields[..] else { return None };
    Some((u16::from_str_radix(local.split_once(':')?.1, 16).ok()?, format!("socket:[{inode}]").into()))
}

impl Process {
    fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let read = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            Some(Self { id, cgroups: fs::read_to_string(entry.path().join("cgroup")).ok()? })
        };
        entries.filter_map(read).collect()
    }

    fn services(&self) -> impl Iterator<Item = &str> {
        self.cgroups.split(['/', '\n']).filter_map(|part| part.strip_suffix(".service"))
    }

    fn belongs_to(&self, unit: &str) -> bool {
        self.services().any(|service| service == unit.trim_end_matches(".service"))
    }

    fn holds(&self, socket: &PathBuf) -> bool {
        let mut files = fs::read_dir(format!("/proc/{}/fd", self.id)).into_iter().flatten().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == *socket))
    }

    fn describe(&self) -> String {
        let name = fs::read_to_string(format!("/proc/{}/comm", self.id)).unwrap_or_default();
        let unit = self.services().last().map(|service| format!(" of {service}.service")).unwrap_or_default();
        format!("{} (process {}{unit})", name.trim().escape_debug(), self.id)
    }
}
