//! What a service logged in its latest run, which for one that keeps crashing tells why.

use super::command;

/// Enough for a Go program's stack dump and the lines before it.
const LINES: &str = "--lines=5000";

/// It may hold a secret. Empty if the journal cannot be read.
pub async fn unscrubbed_log(service: &str) -> String {
    let unit = format!("{service}.service");
    // Between two runs, systemd still names the last.
    let Ok(run) = command::run("systemctl", &["show", "--value", "--property=InvocationID", &unit]).await else {
        return String::new();
    };
    let matching = format!("_SYSTEMD_INVOCATION_ID={}", run.trim());
    command::run("journalctl", &[LINES, "--output=cat", "--all", "--quiet", &matching]).await.unwrap_or_default()
}
