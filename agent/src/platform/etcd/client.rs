//! A thin client of etcd's JSON gateway, which sends 64-bit numbers as strings and leaves out zeroes.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::roster::{Entry, Roster};
use crate::base::{Error, Result, Version};
use crate::platform::net::{self, Body};
use crate::platform::pki::{Issued, tls};

/// A member with no quorum, or a machine that is gone, answers nothing, so a survey may take this long.
pub(crate) const READ_LIMIT: Duration = Duration::from_secs(3);
const CHANGE_LIMIT: Duration = Duration::from_secs(10);
const HASH_LIMIT: Duration = Duration::from_secs(30);
const MAINTENANCE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct Etcd {
    client: reqwest::Client,
    address: SocketAddr,
}

/// As etcd gave them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub cluster: u64,
    pub member: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Status {
    pub(crate) ids: Ids,
    pub leader: u64,
    pub is_learner: bool,
    pub version: String,
    pub revision: u64,
    /// The index of the last entry of its log that it has applied.
    pub applied: u64,
    pub size: u64,
    pub size_in_use: u64,
    /// The cluster takes no writes, because some member has reached its quota.
    pub is_out_of_space: bool,
    /// The cluster serves nothing, because a check of etcd's own has found members that differ.
    pub is_corrupt: bool,
}

/// Of the history from the last compaction up to some revision.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hash {
    pub compacted: u64,
    pub value: u64,
}

#[derive(derive_more::Display, Clone, Copy)]
pub(crate) enum Alarm {
    #[display("NOSPACE")]
    NoSpace,
    #[display("CORRUPT")]
    Corrupt,
}

impl Etcd {
    pub fn new(address: SocketAddr, cas: &[String], own: &Issued) -> Result<Self> {
        Ok(Self { client: tls::finish(tls::client_builder(cas, Some(own))?.read_timeout(MAINTENANCE_LIMIT))?, address })
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self { client: self.client.clone(), address }
    }

    pub async fn status(&self) -> Result<Status> {
        let status = self.call("maintenance/status", json!({}), READ_LIMIT).await?;
        let has =
            |alarm: Alarm| list(&status["errors"]).filter_map(Value::as_str).any(|e| e.contains(&alarm.to_string()));
        Ok(Status {
            ids: ids(&status),
            leader: number(&status["leader"]),
            is_learner: status["isLearner"] == true,
            version: status["version"].as_str().unwrap_or_default().into(),
            revision: number(&status["header"]["revision"]),
            applied: number(&status["raftAppliedIndex"]),
            size: number(&status["dbSize"]),
            size_in_use: number(&status["dbSizeInUse"]),
            is_out_of_space: has(Alarm::NoSpace),
            is_corrupt: has(Alarm::Corrupt),
        })
    }

    /// With `needs_quorum`, only a voter that is part of one answers, and it is marked live.
    pub(crate) async fn roster(&self, needs_quorum: bool) -> Result<Roster> {
        let answer = self.call("cluster/member/list", json!({"linearizable": needs_quorum}), READ_LIMIT).await?;
        let ids = ids(&answer);
        let entry = |member: &Value| {
            let (id, peer_url) = (number(&member["ID"]), member["peerURLs"][0].as_str().unwrap_or_default());
            // etcd learns a member's name only once that has started.
            let name = peer_url.strip_prefix("https://etcd-").and_then(|rest| rest.split('.').next());
            Entry {
                id,
                name: name.or(member["name"].as_str()).map_or_else(|| format!("{id:x}"), str::to_owned),
                peer_url: peer_url.into(),
                address: member["clientURLs"][0].as_str().and_then(|url| url.strip_prefix("https://")?.parse().ok()),
                is_learner: member["isLearner"] == true,
                is_live: needs_quorum && id == ids.member,
            }
        };
        let mut entries: Vec<_> = list(&answer["members"]).map(entry).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Roster { cluster: ids.cluster, entries })
    }

    /// Waits while the member defragments.
    pub async fn read(&self) -> Result<()> {
        self.call("kv/range", json!({"key": "AA==", "count_only": true}), READ_LIMIT).await.map(drop)
    }

    pub(crate) async fn add_learner(&self, peer_url: &str) -> Result<Ids> {
        let request = json!({"peerURLs": [peer_url], "isLearner": true});
        let added = self.call("cluster/member/add", request, CHANGE_LIMIT).await?;
        Ok(Ids { member: number(&added["member"]["ID"]), ..ids(&added) })
    }

    pub async fn promote(&self, id: u64) -> Result<()> {
        self.call("cluster/member/promote", json!({"ID": id.to_string()}), CHANGE_LIMIT).await.map(drop)
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.call("cluster/member/remove", json!({"ID": id.to_string()}), CHANGE_LIMIT).await.map(drop)
    }

    /// To be asked of the leader.
    pub async fn hand_over(&self, heir: u64) -> Result<()> {
        let request = json!({"targetID": heir.to_string()});
        self.call("maintenance/transfer-leadership", request, CHANGE_LIMIT).await.map(drop)
    }

    pub async fn compact(&self, revision: u64) -> Result<()> {
        let request = json!({"revision": revision.to_string(), "physical": true});
        match self.call("kv/compaction", request, MAINTENANCE_LIMIT).await {
            Err(error) if error.message.contains("has been compacted") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub async fn defragment(&self) -> Result<()> {
        self.call("maintenance/defragment", json!({}), MAINTENANCE_LIMIT).await.map(drop)
    }

    pub(crate) async fn hash(&self, revision: u64) -> Result<Hash> {
        let answer = self.call("maintenance/hashkv", json!({"revision": revision.to_string()}), HASH_LIMIT).await?;
        Ok(Hash { compacted: number(&answer["compact_revision"]), value: answer["hash"].as_u64().unwrap_or(0) })
    }

    /// For every member that has raised it.
    pub(crate) async fn disarm(&self, kind: Alarm) -> Result<()> {
        let raised = self.call("maintenance/alarm", json!({"action": "GET"}), CHANGE_LIMIT).await?;
        for alarm in list(&raised["alarms"]).filter(|alarm| alarm["alarm"] == kind.to_string()) {
            let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": kind.to_string()});
            self.call("maintenance/alarm", request, CHANGE_LIMIT).await?;
        }
        Ok(())
    }

    /// The oldest version among the members, to which the data has been raised.
    pub async fn cluster_version(&self) -> Option<Version> {
        let asking = self.client.get(format!("https://{}/version", self.address)).timeout(READ_LIMIT).send();
        Version::find(asking.await.ok()?.json::<Value>().await.ok()?["etcdcluster"].as_str()?)
    }

    /// Lines of JSON, each with a piece of the database.
    pub async fn snapshot(&self) -> Result<Body> {
        let url = self.url("maintenance/snapshot")?;
        let sent = self.client.post(url.clone()).json(&json!({})).send().await;
        sent.map(Body::from_response).map_err(|cause| Error::transient(net::explain(&cause, &url).message))
    }

    pub(crate) fn metrics(&self) -> reqwest::RequestBuilder {
        self.client.get(format!("https://{}/metrics", self.address))
    }

    fn url(&self, path: &str) -> Result<Url> {
        Url::parse(&format!("https://{}/v3/{path}", self.address)).map_err(|cause| Error::invalid(cause.to_string()))
    }

    pub(crate) async fn call(&self, path: &str, request: Value, limit: Duration) -> Result<Value> {
        let url = self.url(path)?;
        let explain = |cause| Error::transient(net::explain(&cause, &url).message);
        let response = self.client.post(url.clone()).json(&request).timeout(limit).send().await.map_err(explain)?;
        let status = response.status();
        let answer: Value = response.json().await.map_err(explain)?;
        if status.is_success() {
            return Ok(answer);
        }
        Err(Error::transient(
            answer["message"].as_str().map_or_else(|| format!("{url} answers {status}"), str::to_owned),
        ))
    }
}

fn ids(answer: &Value) -> Ids {
    Ids { cluster: number(&answer["header"]["cluster_id"]), member: number(&answer["header"]["member_id"]) }
}

pub(crate) fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
