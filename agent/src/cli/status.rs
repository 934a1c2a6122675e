//! `keelson status` and `keelson members`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::Output;
use super::remote::Target;
use super::table::table;
use crate::base::{Error, Result, timestamp_of};
use crate::cluster::backup::LastBackup;
use crate::kops;
use crate::machine::apply::Timings;
use crate::model::agent::Order;
use crate::node::{Member, Members};
use crate::platform::host::{Root, Saved, systemd};
use crate::tasks::diagnose::Overview;

#[derive(clap::Args)]
pub struct Args {
    /// Show the state of a tree that `up --root` wrote
    #[arg(long, value_name = "DIR", conflicts_with = "node")]
    root: Option<PathBuf>,
    /// Also show where the time went between power-on and ready
    #[arg(long, conflicts_with = "root")]
    timings: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn status(args: Args, output: Output) -> Result<()> {
    if args.root.is_none() && args.target.is_remote() {
        args.target.required_node()?;
        return args.target.order(Order::Status { timings: args.timings }, "asking for the status", output).await;
    }
    let root = args.root.map_or_else(Root::live, Root::at);
    let overview = overview(&root).await?;
    let (mut json, mut text) = (as_json(&overview), as_text(&overview));
    if args.timings {
        let timings = Timings::so_far(&root)?;
        json["timings"] = json!(timings);
        text +=
            &timings.map_or_else(|| "\nno run has been timed since power-on\n".into(), |timings| timeline(&timings));
    }
    output.print(&json, || text)
}

fn timeline(timings: &Timings) -> String {
    let mut text = String::from("\n   START  SECONDS\n");
    for span in &timings.spans {
        let indent = if span.is_stage { "" } else { "  " };
        text += &format!("{:8.2} {:8.2}  {indent}{}", span.start, span.seconds, span.name);
        text.extend((span.attempts > 1).then(|| format!(", {} attempts", span.attempts)));
        text += if span.running_since.is_some() { ", unfinished\n" } else { "\n" };
    }
    text + &timings.ready_at.map(|moment| format!("{moment:8.2} {:8}  ready\n", "")).unwrap_or_default()
}

pub(super) async fn overview(root: &Root) -> Result<Overview> {
    let mut overview = Overview::gather(root).await?;
    if kops::is_node(root) {
        kops::explain(root, &mut overview);
    }
    Ok(overview)
}

pub(super) fn as_json(overview: &Overview) -> Value {
    let mut result = json!(overview.status);
    let services: BTreeMap<_, _> = overview.services.iter().map(|(name, state)| (name, &state.active)).collect();
    let expiries: BTreeMap<_, _> =
        overview.certificates.iter().map(|(file, validity)| (file, timestamp_of(validity.end.into()))).collect();
    for (field, value) in [
        ("services", json!(services)),
        ("volumes", json!(overview.volumes)),
        ("certificates", json!(expiries)),
        ("earliestExpiry", json!(overview.earliest_expiry().map(|(_, end)| timestamp_of(end)))),
        ("etcd", json!(overview.etcd)),
        ("peers", json!(overview.peers())),
        ("newerRevision", json!(overview.newer_revision)),
        ("lastBackup", json!(overview.last_backup)),
        ("problems", overview.problems.iter().map(ToString::to_string).collect()),
    ] {
        result[field] = value;
    }
    result
}

/// What is wrong comes first, where it is seen.
fn as_text(overview: &Overview) -> String {
    let status = &overview.status;
    let listed = |items: Vec<String>| Some(items.join(", "));
    let since = status.since.as_ref().map(|since| format!(" since {since}")).unwrap_or_default();
    let mut lines = vec![
        ("state", Some(format!("{}{since}", status.state.as_str()))),
        ("reason", Some(status.reason.clone())),
        ("fix", status.fix.clone()),
    ];
    lines.extend(overview.problems.iter().map(|problem| ("problem", Some(problem.to_string()))));
    let newer =
        overview.newer_revision.map(|newer| format!("; {} is waiting for its rollout, or `keelson up`", newer.short()));
    lines.extend([
        ("node", status.node.clone()),
        ("cluster", status.cluster.clone()),
        ("group", status.group.as_ref().zip(status.role.as_ref()).map(|(group, role)| format!("{group} ({role})"))),
        ("revision", status.revision.map(|revision| revision.short() + &newer.unwrap_or_default())),
    ]);
    let mut by_state: BTreeMap<_, Vec<_>> = BTreeMap::new();
    overview.services.iter().for_each(|(name, state)| by_state.entry(&state.active).or_default().push(name.as_str()));
    lines.extend(by_state.iter().map(|(state, names)| ("services", Some(format!("{state}: {}", names.join(" "))))));
    let volume = |(path, is_mounted): (_, &bool)| format!("{path} is {}mounted", if *is_mounted { "" } else { "not " });
    let members = overview.etcd.iter().map(|member| format!("{} {} ({})", member.name, member.state, member.role));
    lines.extend([
        ("volumes", listed(overview.volumes.iter().map(volume).collect())),
        ("etcd", listed(members.collect())),
        ("peers", listed(overview.peers().iter().map(|(state, count)| format!("{count} {state}")).collect())),
        ("expiry", overview.earliest_expiry().map(|(file, end)| format!("{} ({file})", timestamp_of(end)))),
        (
            "backup",
            overview.last_backup.as_ref().map(backup).or((!overview.etcd.is_empty()).then(|| "none yet".into())),
        ),
    ]);
    let known = lines.into_iter().filter_map(|(label, value)| Some((label, value.filter(|value| !value.is_empty())?)));
    known.map(|(label, value)| format!("{label:<9} {value}\n")).collect()
}

fn backup(last: &LastBackup) -> String {
    let seconds = last.backup.age();
    let age = humantime::format_duration(Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 }));
    let warning = if last.is_on_own_disk { ", which is this master's own disk; set backups.store" } else { "" };
    format!("{}, {age} ago, in {}{warning}", last.backup.name, last.store)
}

pub async fn members(output: Output) -> Result<()> {
    let is_running =
        systemd::states(&["keelson"]).await.is_ok_and(|states| states.values().all(systemd::UnitState::is_running));
    let Some(Members { members, .. }) = Members::load(&Root::live())?.filter(|_| is_running) else {
        return Err(Error::permanent("gossip is not running on this machine")
            .fix("`keelson status` tells what the node waits for"));
    };
    output.print(&members, || {
        let row = |member: &Member| {
            [member.name.clone(), member.address.to_string(), member.role.clone(), member.state.clone()]
        };
        table(["NAME", "ADDRESS", "ROLE", "STATE"], members.iter().map(row))
    })
}
