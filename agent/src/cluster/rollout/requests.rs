//! What an operator asks of the queue beyond starting and pausing. Each request is a key of its own in the board's
//! ConfigMap, so that two operators lose nothing, and the conductor takes it off when it writes the board.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::board::NAME;
use super::messages::Kind;
use crate::base::{Error, Result};
use crate::platform::kube::{ConfigMap, Kube};

pub(super) const PREFIX: &str = "request.";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "camelCase", default)]
pub struct Waivers {
    /// Do not wait for a maintenance window
    #[arg(long)]
    pub now: bool,
    /// Do not wait for health, the soak or updates.workloads between turns
    #[arg(long)]
    pub skip_gates: bool,
    /// Delete the pods that still block a drain at its deadline
    #[arg(long)]
    pub force: bool,
}

impl Waivers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let (now, force) = (self.now || other.now, self.force || other.force);
        Self { now, skip_gates: self.skip_gates || other.skip_gates, force }
    }
}

/// One node's reboot or retirement.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub kind: Kind,
    /// The Node's, so that a new machine of the same name is left alone.
    pub uid: String,
    /// The boot that a reboot is to end. Any later one will do, whoever caused it.
    pub boot: Option<u64>,
    #[serde(default, skip_serializing_if = "Waivers::is_empty")]
    pub waivers: Waivers,
    /// The host has asked for it, and no operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_automatic: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// By node.
    Queue(BTreeMap<String, Job>),
    /// Lets paused or halted jobs go on. The waivers are for all that is queued, and for the present rollout.
    Resume(Waivers),
    /// For the rollout of one revision.
    Waive { sequence: u64, waivers: Waivers },
    /// Drops the jobs that have not begun.
    Cancel,
}

/// A request that has been posted.
pub struct Receipt(String);

impl Request {
    /// `None` while there is no board to post it on.
    pub async fn post(&self, kube: &Kube) -> Result<Option<Receipt>> {
        let map = ConfigMap::read(kube, NAME).await?;
        if !map.exists() {
            return Ok(None);
        }
        let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let key = format!("{PREFIX}{millis:015}.{:08x}", fastrand::u32(..));
        let text = serde_json::to_string(self).map_err(|cause| Error::permanent(cause.to_string()))?;
        map.add(kube, json!({&key: text})).await?;
        Ok(Some(Receipt(key)))
    }
}

impl Receipt {
    pub async fn is_taken_up(&self, kube: &Kube) -> Result<bool> {
        let map = ConfigMap::read(kube, NAME).await?;
        Ok(map.exists() && map.text(&self.0).is_empty())
    }
}
