//! `keelson health`

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use tokio::time::{Instant, sleep};

use super::remote::{Reach, Remote};
use super::table::table;
use super::{Output, progress};
use crate::base::{Code, Error, Result, parse_timeout, seconds_of, text, unix_seconds};
use crate::cluster::health::{Health, Key, Member, NodeState, Problem, Row};
use crate::cluster::nodes::listing_pause;
use crate::model::state::Stage;

const POLL: Duration = Duration::from_secs(2);
/// So that it stays one screen.
const MOST_ROWS: usize = 12;
const MOST_PROBLEMS: usize = 8;
const MOST_WARNINGS: usize = 3;
const MOST_KEPT: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Wait until all is well, and no rollout is under way
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "15m", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let (remote, began) = (Remote::of(&args.reach).await?, Instant::now());
    let looking = async {
        let mut told = String::new();
        loop {
            let health = remote.health().await?;
            if !args.wait || health.is_at_rest() || began.elapsed() >= args.timeout {
                return Ok::<_, Error>(health);
            }
            let awaited = awaited(&health);
            if told != awaited {
                progress::tell(&format!("waiting: {awaited}"));
                told = awaited;
            }
            let pause = POLL.max(listing_pause(health.nodes.len()));
            sleep(pause.min(args.timeout.saturating_sub(began.elapsed()))).await;
        }
    };
    let health = progress::during("asking the masters", looking).await?;
    output.print(&health, || as_text(&health))?;

    let unwell =
        Error::permanent(awaited(&health)).fix(health.problems.first().map_or("see `keelson rollout`", |it| &it.fix));
    match args.wait {
        true if !health.is_at_rest() => Err(unwell
            .context(format_args!("gave up after {}", humantime::format_duration(args.timeout)))
            .code(Code::Timeout)),
        false if !health.healthy => Err(Error::permanent(format!("{} is not healthy", health.cluster))),
        _ => Ok(()),
    }
}

fn awaited(health: &Health) -> String {
    let updating = || {
        health.nodes.iter().find(|node| node.state != NodeState::Ready).map(|node| format!("{} is updating", node.name))
    };
    let settling = || health.warnings.last().filter(|_| health.settling).map(ToString::to_string);
    let first = health.problems.first().map(ToString::to_string).or_else(updating).or_else(settling);
    text::printable(&first.unwrap_or_else(|| "the rollout is under way".into()))
}

pub fn as_text(health: &Health) -> String {
    let verdict = match health.problems.len() {
        0 => "healthy".into(),
        1 => "1 problem".into(),
        count => format!("{count} problems"),
    };
    let parts = [
        format!("{}: {verdict}\n", health.cluster),
        nodes(&health.nodes),
        health.seen_from.as_ref().map(|_| services(health)).unwrap_or_default(),
        kept(health),
        problems("PROBLEM", &health.problems, MOST_PROBLEMS) + &problems("warning", &health.warnings, MOST_WARNINGS),
    ];
    let text = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n");
    text.lines().flat_map(|line| [text::printable(line), "\n".into()]).collect()
}

fn nodes(nodes: &[Row]) -> String {
    let mut shown = Vec::from_iter(nodes);
    if shown.len() > MOST_ROWS {
        shown.sort_by_key(|node| node.state == NodeState::Ready);
    }
    let rest = shown.split_off(shown.len().min(MOST_ROWS));
    let row = |node: &Row| {
        let known = |value: Option<String>| value.unwrap_or_else(|| "-".into());
        [
            node.name.clone(),
            if node.master { "master" } else { "worker" }.into(),
            node.state.as_str().into(),
            known(node.revision.map(|revision| revision.short())),
            known(node.kubernetes.clone()),
            known(node.keelson.clone()),
        ]
    };
    let ready = rest.iter().filter(|node| node.state == NodeState::Ready).count();
    let more = (!rest.is_empty())
        .then(|| format!("and {} more, of which {ready} are ready; `--output json` has all\n", rest.len()));
    let head = ["NODE", "ROLE", "STATE", "REVISION", "KUBERNETES", "KEELSON"];
    if shown.is_empty() { String::new() } else { table(head, shown.into_iter().map(row)) + &more.unwrap_or_default() }
}

fn services(health: &Health) -> String {
    let member =
        |member: &Member| format!("{} {}{}", member.name, member.state, if member.leader { " (leader)" } else { "" });
    let fullest = health.etcd.iter().filter_map(|member| member.db_size.zip(member.quota)).max();
    let room = fullest.map(|(size, quota)| format!("; {} of {} used", HumanBytes(size), HumanBytes(quota)));
    let addons = Vec::from_iter(health.addons.iter().map(|addon| format!("{} {}", addon.name, addon.state)));
    let rollout = health.rollout.as_ref().map(|rollout| {
        let line = format!("{}, revision {}: {}", rollout.state.as_str(), rollout.revision.short(), rollout.reason);
        line.trim_end_matches([':', ' ']).to_owned()
    });
    let backup = health.last_backup.as_ref().map(|last| {
        let place = if last.on_masters_disk { ", on a master's own disk; set backups.store" } else { "" };
        format!("{}, {} ago{place}", last.name, ago(&last.at))
    });
    let proven = health.last_proven_backup.as_ref().map(|last| format!("{}, {} ago", last.name, ago(&last.at)));
    let floating = health
        .floating_ip
        .as_ref()
        .map(|it| format!("; floating IP {} on {}", it.address, it.node.as_deref().unwrap_or("no known master")));
    let api = format!("{} of {} servers ready{}", health.api.ready, health.api.wanted, floating.unwrap_or_default());
    let lines = [
        ("etcd", Some(Vec::from_iter(health.etcd.iter().map(member)).join(", ") + &room.unwrap_or_default())),
        ("API", Some(api)),
        ("DNS", health.dns.map(|dns| format!("{} of {} pods ready", dns.ready, dns.wanted))),
        ("add-ons", (!addons.is_empty()).then(|| addons.join(", "))),
        ("rollout", rollout),
        ("last backup", backup.or(Some("none yet".into()))),
        ("last proven", proven.or(Some("none yet".into()))),
        ("next expiry", health.next_expiry.as_ref().map(|next| format!("{}, {} on {}", next.at, next.file, next.node))),
        ("keys", ages(&health.keys)),
    ];
    let words = |stage| match stage {
        Stage::Added => "stage 1, accept",
        Stage::Used => "stage 2, use",
        Stage::Retired => "stage 3, retire",
    };
    let rotation = health.rotation.as_ref().map(|it| {
        ("rotation", Some(format!("{}, begun {} ago: {}; {}", it.of, ago(&it.began), words(it.stage), it.waits_for)))
    });
    lines
        .into_iter()
        .chain(rotation)
        .chain(reboots(&health.nodes).map(|line| ("reboot", Some(line))))
        .map(|(label, value)| format!("{label:<12} {}\n", value.as_deref().unwrap_or("-")))
        .collect()
}

fn reboots(nodes: &[Row]) -> Option<String> {
    let waiting = Vec::from_iter(nodes.iter().filter_map(|node| Some((&node.name, node.reboot_required.as_ref()?))));
    let names = Vec::from_iter(waiting.iter().take(MOST_ROWS).map(|(name, _)| name.as_str())).join(", ");
    let more = (waiting.len() > MOST_ROWS).then(|| format!(" and {} more", waiting.len() - MOST_ROWS));
    let (_, cause) = waiting.first()?;
    let cause = waiting.iter().all(|(_, other)| other == cause).then(|| format!(": {cause}"));
    Some(format!("required on {names}{}{}", more.unwrap_or_default(), cause.unwrap_or_default()))
}

fn ago(time: &str) -> HumanDuration {
    HumanDuration(Duration::from_secs(unix_seconds().saturating_sub(seconds_of(time).unwrap_or(0))))
}

/// Keys of one age are named together, and the largest such group is "the rest".
fn ages(keys: &[Key]) -> Option<String> {
    let mut keys = Vec::from_iter(keys);
    keys.sort_by(|a, b| b.made.cmp(&a.made));
    let aged = Vec::from_iter(keys.iter().map(|key| (ago(&key.made).to_string(), key.name.as_str())));
    let mut groups = Vec::from_iter(aged.chunk_by(|a, b| a.0 == b.0));
    let largest = (0..groups.len()).max_by_key(|place| groups[*place].len())?;
    let rest = &groups.remove(largest).first()?.0;
    let named = groups.iter().filter_map(|group| {
        Some(format!("{} {} old; ", Vec::from_iter(group.iter().map(|(_, name)| *name)).join(", "), group.first()?.0))
    });
    Some(format!("{}{} {rest} old", String::from_iter(named), if groups.is_empty() { "all" } else { "the rest" }))
}

fn kept(health: &Health) -> String {
    let shown = health.kept.iter().take(MOST_KEPT);
    let shown = shown.map(|kept| format!("kept     {}, which has left {}: {}\n", kept.object, kept.addon, kept.reason));
    let more = (health.kept.len() > MOST_KEPT)
        .then(|| format!("kept     and {} more; `--output json` has all\n", health.kept.len() - MOST_KEPT));
    shown.chain(more).collect()
}

fn problems(label: &str, problems: &[Problem], most: usize) -> String {
    let shown = problems.iter().take(most).map(|problem| format!("{label}  {problem}\n{:9}fix: {}\n", "", problem.fix));
    let more = (problems.len() > most)
        .then(|| format!("{label}  and {} more; `--output json` has all\n", problems.len() - most));
    shown.chain(more).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_age_on_one_line() {
        let key = |name: &str, days: u32| {
            let made = std::time::SystemTime::now() - Duration::from_hours(24) * days;
            Key { name: name.into(), made: crate::base::timestamp_of(made) }
        };
        let old = [key("a", 5), key("b", 5), key("c", 5)];
        assert_eq!((ages(&[]), ages(&old).as_deref()), (None, Some("all 5 days old")));
        let mixed = [&old[..], &[key("ca", 2), key("signer", 2)]].concat();
        assert_eq!(ages(&mixed).as_deref(), Some("ca, signer 2 days old; the rest 5 days old"));
    }
}
