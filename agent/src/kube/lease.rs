//! A job that one master does at a time: the holder of a Lease.
//!
//! The Lease also records the newest revision that has been applied, so a master that is still on an
//! older one never undoes it. Expiry goes by the watcher's own clock, so masters' clocks need not agree.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Kube;
use crate::base::{Result, timestamp};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const SEQUENCE: &str = "keelson/sequence";
const RENEWED: &str = "keelson/renewed";
const TERM: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(10);
/// While the API is starting.
const RETRY: Duration = Duration::from_secs(1);

pub struct Lease<'a> {
    kube: &'a Kube,
    name: &'a str,
    master: &'a str,
    sequence: u64,
    /// The Lease's last version, and since when it has been that.
    seen: (Value, Instant),
}

impl<'a> Lease<'a> {
    /// `sequence` is 0 for a job that does not depend on the revision.
    pub fn new(kube: &'a Kube, name: &'a str, master: &'a str, sequence: u64) -> Self {
        Self { kube, name, master, sequence, seen: (Value::Null, Instant::now()) }
    }

    pub async fn acquire(&mut self) {
        loop {
            match self.claim().await {
                Ok(true) => return,
                Ok(false) => sleep(RENEWAL / 2).await,
                Err(error) => {
                    tracing::debug!("the Lease {} cannot be had: {}", self.name, error.message);
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Also returns at a renewal that fails, well before another master may take over.
    pub async fn until_lost(&mut self) {
        loop {
            sleep(RENEWAL).await;
            if self.claim().await != Ok(true) {
                return;
            }
        }
    }

    /// Lets the next master begin at once. If that fails, the Lease runs out.
    pub async fn release(self) {
        let path = format!("{LEASES}/{}", self.name);
        if let Ok(Some(found)) = self.kube.get(&path).await
            && found["spec"]["holderIdentity"] == self.master
        {
            let version = &found["metadata"]["resourceVersion"];
            let freed = json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": null}});
            let _ = self.kube.merge(&path, &freed).await;
        }
    }

    async fn claim(&mut self) -> Result<bool> {
        let path = format!("{LEASES}/{}", self.name);
        let mut ours = json!({
            "metadata": {"name": self.name, "annotations": {SEQUENCE: self.sequence.to_string(), RENEWED: timestamp()}},
            "spec": {"holderIdentity": self.master, "leaseDurationSeconds": TERM.as_secs()},
        });
        let Some(found) = self.kube.get(&path).await? else {
            return self.kube.create(LEASES, &ours).await.map(|()| true);
        };
        let version = &found["metadata"]["resourceVersion"];
        if self.seen.0 != *version {
            self.seen = (version.clone(), Instant::now());
        }
        if !may_take(&found, self.master, self.sequence, self.seen.1.elapsed()) {
            return Ok(false);
        }
        // With the version in it, only one of two masters that try at once succeeds.
        ours["metadata"]["resourceVersion"] = version.clone();
        self.kube.merge(&path, &ours).await.map(|()| true)
    }
}

fn may_take(lease: &Value, master: &str, sequence: u64, unchanged_for: Duration) -> bool {
    let applied = lease["metadata"]["annotations"][SEQUENCE].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
    let holder = &lease["spec"]["holderIdentity"];
    let is_free = holder.is_null() || holder == master || unchanged_for >= TERM;
    sequence > applied || (sequence == applied && is_free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_revision_takes_over_at_once_an_equal_one_after_silence_and_an_older_one_never() {
        let lease = json!({"metadata": {"annotations": {SEQUENCE: "10"}}, "spec": {"holderIdentity": "a"}});
        for (master, sequence, silence, expected) in [
            ("a", 10, Duration::ZERO, true),
            ("b", 10, RENEWAL * 2, false),
            ("b", 10, TERM, true),
            ("b", 11, Duration::ZERO, true),
            ("b", 9, TERM * 100, false),
            ("a", 9, Duration::ZERO, false),
        ] {
            assert_eq!(may_take(&lease, master, sequence, silence), expected, "{master} {sequence} {silence:?}");
        }
    }
}
