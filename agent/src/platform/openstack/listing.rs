//! A cluster's servers, kept up to date at little cost to Nova.
//!
//! Nova cannot filter by metadata, so the whole project is listed once. After that only what has changed is asked for,
//! which includes deleted servers. A floating IP that moves is no change of a server: ask Neutron for those.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::time::Instant;

use super::{CLUSTER_TAG, Server, Service, Session};
use crate::base::{Result, timestamp_of};

/// How old a listing may be for work at rest. The masters' turns keep it younger, so such work costs Nova nothing.
pub const AT_REST: Duration = Duration::from_mins(3);
/// The clocks of Nova's hosts may differ, and a change may be committed after the time that it bears.
const OVERLAP: Duration = Duration::from_mins(2);
/// Nova tells of a deleted server only until its row is archived.
const LONGEST_GAP: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Listing {
    last: Mutex<Option<Listed>>,
    /// Callers that wait together share one call.
    asking: tokio::sync::Mutex<()>,
}

struct Listed {
    cluster: String,
    asked: Instant,
    /// By Nova's clock.
    answered: SystemTime,
    servers: BTreeMap<String, Server>,
}

impl Listing {
    fn last(&self) -> MutexGuard<'_, Option<Listed>> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what Nova has just said of one server.
    pub fn note(&self, id: &str, server: Option<&Server>) {
        if let Some(listed) = self.last().as_mut() {
            listed.set(id, server);
        }
    }
}

impl Listed {
    fn set(&mut self, id: &str, server: Option<&Server>) {
        match server.filter(|it| !it.is_deleted() && it.tag(CLUSTER_TAG).as_ref() == Some(&self.cluster)) {
            Some(server) => self.servers.insert(id.into(), Server { host_status: None, ..server.clone() }),
            None => self.servers.remove(id),
        };
    }
}

impl Session {
    /// The servers that are tagged as `cluster`'s. Nova is asked only if its last answer is older than `max_age`.
    pub async fn cluster_servers(&self, cluster: &str, max_age: Duration) -> Result<Vec<Server>> {
        if let Some(servers) = self.listed_servers(cluster, max_age) {
            return Ok(servers);
        }
        let listing = self.listing();
        let _turn = listing.asking.lock().await;
        if let Some(servers) = self.listed_servers(cluster, max_age) {
            return Ok(servers);
        }
        let is_usable = |listed: &&Listed| listed.cluster == cluster && listed.asked.elapsed() < LONGEST_GAP;
        let since = listing.last().as_ref().filter(is_usable).and_then(|listed| listed.answered.checked_sub(OVERLAP));
        let asked = Instant::now();
        let (changed, answered) = self.servers_since(since.map(timestamp_of).as_deref()).await?;

        let mut last = listing.last();
        let servers = last.take().filter(|_| since.is_some()).map(|listed| listed.servers).unwrap_or_default();
        let listed = last.insert(Listed { cluster: cluster.into(), asked, answered, servers });
        changed.iter().for_each(|server| listed.set(&server.id, Some(server)));
        Ok(listed.servers.values().cloned().collect())
    }

    /// Like [`Self::cluster_servers`], but never asks Nova.
    pub fn listed_servers(&self, cluster: &str, max_age: Duration) -> Option<Vec<Server>> {
        let last = self.listing().last();
        let listed = last.as_ref().filter(|listed| listed.cluster == cluster && listed.asked.elapsed() < max_age)?;
        Some(listed.servers.values().cloned().collect())
    }

    /// One of [`Self::listed_servers`].
    pub fn listed_server(&self, cluster: &str, id: &str, max_age: Duration) -> Option<Server> {
        let last = self.listing().last();
        let listed = last.as_ref().filter(|listed| listed.cluster == cluster && listed.asked.elapsed() < max_age)?;
        listed.servers.get(id).cloned()
    }

    /// The floating IPs that these servers have now. Nova is asked only if Neutron does not tell.
    pub async fn floating_addresses(&self, servers: &[&str]) -> Result<BTreeSet<IpAddr>> {
        let of_neutron = async {
            let ports = self.neutrons_values("ports", "id", "device_id", servers).await?;
            let ports = Vec::from_iter(ports.iter().map(String::as_str));
            self.neutrons_values("floatingips", "floating_ip_address", "port_id", &ports).await
        };
        match of_neutron.await {
            Ok(addresses) => return Ok(addresses.iter().filter_map(|address| address.parse().ok()).collect()),
            Err(error) => tracing::debug!("asking Nova for floating IPs: {}", error.message),
        }
        let mut floating = BTreeSet::new();
        for id in servers {
            let addresses = self.server(id).await?.map(|server| server.addresses).unwrap_or_default();
            floating.extend(addresses.iter().filter(|address| address.floating).map(|address| address.ip));
        }
        Ok(floating)
    }

    /// `field` of each of `kind` whose `key` is one of `values`.
    async fn neutrons_values(&self, kind: &str, field: &str, key: &str, values: &[&str]) -> Result<Vec<String>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let query = Vec::from_iter(values.iter().map(|value| (key, *value)));
        let found: Vec<Value> = self.list_where(Service::Network, kind, kind, &query).await?;
        let fitting = found.iter().filter(|item| values.iter().any(|value| item[key] == *value));
        Ok(fitting.filter_map(|item| item[field].as_str()).map(String::from).collect())
    }
}
