//! The reboots so far, in one ConfigMap.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::{Document, Error, Result};
use crate::platform::kube::{ConfigMap, Kube};

const NAME: &str = "keelson-healing";
const KEY: &str = "healing.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Ledger {
    /// Of all workers. By it each master times the last reboot on its own clock.
    pub(super) total: u64,
    /// Too many nodes are not Ready.
    pub(super) is_held: bool,
    pub(super) workers: BTreeMap<String, Entry>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Entry {
    pub reboots: u16,
    /// It has had its last reboot, and has failed again.
    pub is_given_up: bool,
}

impl Document for Ledger {}

impl Ledger {
    /// With the ConfigMap that it is from.
    pub(crate) async fn read(kube: &Kube) -> Result<(Self, ConfigMap)> {
        let map = ConfigMap::read(kube, NAME).await?;
        if !map.exists() {
            return Ok((Self::default(), map));
        }
        let ledger =
            Self::from_json(map.text(KEY).as_bytes(), format_args!("the ConfigMap {NAME}")).map_err(|error| {
                error.fix(format!("run `kubectl -n kube-system delete configmap {NAME}`, which forgets past reboots"))
            })?;
        Ok((ledger, map))
    }

    /// Fails if another master has written it since.
    pub(super) async fn replace(&self, kube: &Kube, map: &ConfigMap) -> Result<()> {
        map.swap(kube, json!({KEY: String::from_utf8_lossy(&self.to_json()?)})).await
    }

    /// For `health`: each with its node, if it is about one.
    pub(crate) fn remarks(&self, most: u16) -> Vec<(Option<&str>, Error)> {
        let of_workers = self.workers.iter().map(|(name, Entry { reboots, is_given_up })| {
            let remark = match is_given_up {
                true => Error::permanent(format!("healing has given up on it, after reboot {reboots} of {most}"))
                    .fix("read its console, and repair or replace the server"),
                false => Error::permanent(format!("healing has ordered reboot {reboots} of {most}"))
                    .fix(format!("look for the cause with `keelson logs {name} kubelet`")),
            };
            (Some(name.as_str()), remark)
        });
        let held = Error::permanent("healing reboots nothing, because too many nodes are not Ready")
            .fix("look for a common cause, such as the network or the last revision");
        self.is_held.then_some((None, held)).into_iter().chain(of_workers).collect()
    }
}
