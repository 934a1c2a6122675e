//! A thin client of etcd's HTTP interface.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use crate::base::{Error, Result};
use crate::net;

const TIME_LIMIT: Duration = Duration::from_secs(5);

pub struct Etcd {
    pub(super) client: reqwest::Client,
    pub(super) address: SocketAddr,
}

impl Etcd {
    /// Whether it can serve a read with a quorum.
    pub async fn is_healthy(&self) -> Result<()> {
        let url = Url::parse(&format!("https://{}/health", self.address))
            .map_err(|cause| Error::invalid(cause.to_string()))?;
        let explain = |cause| Error::passing(net::explain(&cause, &url).message);
        let response = self.client.get(url.clone()).timeout(TIME_LIMIT).send().await.map_err(explain)?;
        let health: Value = response.json().await.map_err(explain)?;
        if health["health"] == "true" {
            return Ok(());
        }
        Err(Error::passing(format!(
            "it calls itself unhealthy: {}",
            health["reason"].as_str().unwrap_or("no reason given")
        )))
    }
}
