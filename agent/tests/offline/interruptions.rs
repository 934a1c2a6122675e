//! Runs that are killed, that meet a failing disk, or that meet each other. strace places each fault.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use crate::site::{IDENTITY, Site, binary, changed};

/// Every call by which a run changes a disk.
const CALLS: &str = "write,fsync,fchmod,chmod,/^rename,/^mkdir,/^symlink,/^unlink,rmdir";

fn traced_up(site: &Site, option: &str) -> Output {
    let _ = fs::remove_dir_all(site.path("root"));
    let mut strace = Command::new("strace");
    strace.args(["--follow-forks", "--output=trace", &format!("--trace={CALLS}"), option]).arg(binary());
    strace.args(["up", "--conf", "masters.yaml", "--root", "root", "--timeout", "10s"]).args(IDENTITY);
    strace.current_dir(site.path("")).output().expect("strace is installed by tests/install")
}

/// Each call of a clean run, with its number among those of its kind and thread, in a seeded order.
fn points(site: &Site) -> Vec<(String, usize)> {
    let output = traced_up(site, "--quiet=all");
    assert!(output.status.success(), "{output:?}");
    let (trace, mut counts) = (site.read("trace"), BTreeMap::new());
    let calls = trace.lines().filter_map(|line| line.split_once('(')?.0.split_once(' '));
    let numbered = calls.filter(|(_, call)| !call.contains('<')).map(|(thread, call)| {
        (call.trim().to_owned(), *counts.entry((thread, call)).and_modify(|count| *count += 1).or_insert(1))
    });
    let mut points: Vec<_> = numbered.collect();
    points.sort();
    points.dedup();
    fastrand::Rng::with_seed(7).shuffle(&mut points);
    points
}

#[test]
#[ignore = "long suite"]
fn a_run_killed_at_any_of_two_hundred_points_is_finished_by_the_next() {
    let site = Site::published("");
    let (points, clean) = (points(&site), site.comparable_tree());
    let is_killed = |(call, number): &&(String, usize)| {
        traced_up(&site, &format!("--inject={call}:signal=KILL:when={number}")).status.signal() == Some(9)
    };
    let finish = |(call, number): &(String, usize)| {
        site.up("masters", &[]).ok();
        site.assert_tree_is(&clean, &format!("a kill at {call} {number}"));
        assert_eq!(site.repair()["changed"], 0, "{call} {number}");
    };
    assert_eq!(points.iter().filter(is_killed).take(200).map(finish).count(), 200);
}

#[test]
fn a_run_whose_disk_fills_or_turns_read_only_says_so_and_is_finished_by_the_next() {
    let site = Site::published("");
    let (points, clean) = (points(&site), site.comparable_tree());
    let faults = [("ENOSPC", "free some space"), ("EROFS", "read-write")];
    // A failing `write` would silence the error too.
    let points =
        points.iter().filter(|(call, _)| ["fsync", "rename", "symlink"].iter().any(|kind| call.starts_with(kind)));
    let mut failures = 0;
    for ((call, number), (error, fix)) in points.take(40).zip(faults.iter().cycle()) {
        let output = traced_up(&site, &format!("--inject={call}:error={error}:when={number}+"));
        let (case, said) = (format!("{error} from {call} {number} on"), String::from_utf8_lossy(&output.stderr));
        if !output.status.success() {
            assert!(output.status.code() == Some(1) && said.contains(fix), "{case}: {said}");
            failures += 1;
        }
        site.up("masters", &[]).ok();
        site.assert_tree_is(&clean, &case);
    }
    assert!(failures > 30, "{failures}");
}

#[test]
fn of_runs_started_together_one_does_all_the_work() {
    let site = Site::published("");
    let results = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| site.up("masters", &[]).json())).map(|run| run.join().unwrap())
    });
    assert_eq!(results.iter().filter(|result| !changed(result).is_empty()).count(), 1);
    assert_eq!(site.repair()["changed"], 0);
}
