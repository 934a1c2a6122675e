//! systemd, through `systemctl`, which works where D-Bus is missing or not yet up.

use std::collections::BTreeMap;

use super::command;
use crate::base::Result;

#[derive(Debug, Clone, Default)]
pub struct UnitState {
    /// `active`, `activating`, `inactive`, `failed` and so on.
    pub active: String,
    /// Its file has changed since systemd read it, or has never been read.
    pub needs_reload: bool,
}

impl UnitState {
    pub fn is_running(&self) -> bool {
        self.active == "active"
    }
}

/// By service name, without `.service`.
pub async fn states(services: &[&str]) -> Result<BTreeMap<String, UnitState>> {
    let mut arguments = vec!["show".to_owned(), "--property=Id,ActiveState,LoadState,NeedDaemonReload".to_owned()];
    arguments.extend(services.iter().map(|name| unit(name)));
    let shown = command::run("systemctl", &arguments).await?;
    let state = |paragraph: &str| {
        let value = |key: &str| paragraph.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        let needs_reload = value("NeedDaemonReload=") == "yes" || value("LoadState=") != "loaded";
        (
            value("Id=").trim_end_matches(".service").to_owned(),
            UnitState { active: value("ActiveState=").into(), needs_reload },
        )
    };
    Ok(shown.split("\n\n").map(state).collect())
}

pub async fn reload() -> Result<()> {
    command::run("systemctl", &["daemon-reload"]).await.map(drop)
}

/// Starts it, or stops and starts it.
pub async fn restart(service: &str) -> Result<()> {
    command::run("systemctl", &["restart", &unit(service)]).await.map(drop)
}

/// Joins a start that is already under way.
pub async fn start(service: &str) -> Result<()> {
    command::run("systemctl", &["start", &unit(service)]).await.map(drop)
}

pub async fn stop(service: &str) -> Result<()> {
    command::run("systemctl", &["stop", &unit(service)]).await.map(drop)
}

pub async fn restart_later(service: &str) -> Result<()> {
    command::run("systemctl", &["restart", "--no-block", &unit(service)]).await.map(drop)
}

/// What the service itself last logged, on one line, for somebody who has only the console.
pub async fn last_words(service: &str) -> Option<String> {
    let unit = format!("_SYSTEMD_UNIT={}", unit(service));
    let log = command::run("journalctl", &["--boot", "--lines=1", "--output=cat", "--quiet", &unit]).await.ok()?;
    let line: String = log.trim().chars().filter(|c| !c.is_control()).take(400).collect();
    (!line.is_empty()).then_some(line)
}

fn unit(service: &str) -> String {
    format!("{service}.service")
}
