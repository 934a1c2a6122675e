//! `keelson status` and `keelson members`

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use super::Output;
use crate::base::{Error, Result};
use crate::daemon::Members;
use crate::host::{Root, Saved, systemd};
use crate::node::{State, Status, Troubles};
use crate::plan::paths::BOOT_CONFIG;

#[derive(clap::Args)]
pub struct Args {
    /// Tell of a tree that `up --root` wrote
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub async fn status(args: Args, output: Output) -> Result<()> {
    let root = args.root.map_or_else(Root::live, Root::at);
    let mut status = Status::load(&root)?.unwrap_or_else(|| untold(&root));
    let mut services = BTreeMap::new();
    if root.is_live() && !status.services.is_empty() {
        let states = systemd::states(&status.services.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        services = states.into_iter().map(|(name, state)| (name, state.active)).collect();
    }
    // What was ready when the last run ended need not be now.
    if let (State::Ready, Some((name, state))) = (status.state, services.iter().find(|(_, state)| *state != "active")) {
        (status.state, status.reason, status.since) = (State::Failed, format!("{name} is {state}"), None);
        status.fix = Some(format!("see `journalctl -u {name}`, and run `keelson repair`"));
    }
    let problems = Members::load(&root)?.map(|members| members.problems).unwrap_or_default();
    let troubles = Troubles::load(&root)?.unwrap_or_default().topics;
    let troubles: Vec<_> = troubles.iter().map(|(topic, trouble)| format!("{topic}: {trouble}")).collect();

    let mut result = json!(status);
    (result["services"], result["problems"]) = (json!(services), json!([&problems[..], &troubles].concat()));
    output.print(&result, || {
        let since = status.since.as_ref().map(|since| format!(" since {since}")).unwrap_or_default();
        let lines = [
            ("state", Some(format!("{}{since}", status.state.as_str()))),
            ("reason", Some(status.reason.clone()).filter(|reason| !reason.is_empty())),
            ("fix", status.fix.clone()),
            ("node", status.node.clone()),
            ("cluster", status.cluster.clone()),
            ("group", status.group.as_ref().zip(status.role.as_ref()).map(|(group, role)| format!("{group} ({role})"))),
            ("revision", status.revision.map(|revision| revision.short())),
        ];
        let known = lines.into_iter().filter_map(|(label, value)| Some((label, value?)));
        let services = services.iter().map(|(name, state)| ("service", format!("{name}: {state}")));
        let problems = problems.iter().map(|problem| ("gossip", problem.clone()));
        let problems = problems.chain(troubles.iter().map(|trouble| ("problem", trouble.clone())));
        known.chain(services).chain(problems).map(|(label, value)| format!("{label:<9} {value}\n")).collect()
    })
}

fn untold(root: &Root) -> Status {
    let (state, reason, fix) = if root.follow(BOOT_CONFIG).exists() {
        (
            State::Waiting,
            "keelson has not run since the machine started",
            "see `systemctl status keelson keelson-fetch`",
        )
    } else {
        (State::Failed, "this machine is no keelson node: it has no boot config", "run `keelson up --conf FILE`")
    };
    Status { state, reason: reason.into(), fix: Some(fix.into()), ..Status::default() }
}

pub async fn members(output: Output) -> Result<()> {
    let is_running =
        systemd::states(&["keelson"]).await.is_ok_and(|states| states.values().all(systemd::UnitState::is_running));
    let Some(Members { members, .. }) = Members::load(&Root::live())?.filter(|_| is_running) else {
        return Err(Error::lasting("gossip is not running on this machine")
            .fix("`keelson status` tells what the node waits for"));
    };
    output.print(&members, || {
        let name_width = members.iter().map(|member| member.name.len()).fold(4, usize::max);
        let address_width = members.iter().map(|member| member.address.to_string().len()).fold(7, usize::max);
        let row = |name: &str, address: &str, role: &str, state: &str| {
            format!("{name:<name_width$}  {address:<address_width$}  {role:<13}  {state}\n")
        };
        let rows =
            members.iter().map(|member| row(&member.name, &member.address.to_string(), &member.role, &member.state));
        [row("NAME", "ADDRESS", "ROLE", "STATE")].into_iter().chain(rows).collect()
    })
}
