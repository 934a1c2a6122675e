//! A thin JSON client of the API server on this machine's loopback, or for an operator at any address.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::base::{Error, Result, Secret};
use crate::host::Root;
use crate::net;
use crate::pki::{CaName, Issued, Profile, tls};
use crate::plan::paths;
use crate::state::{ControlPlaneKeys, Revision};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Less than a connection may be silent.
const WATCH_SECONDS: u32 = 25;

#[derive(Clone)]
pub struct Kube {
    client: reqwest::Client,
    server: String,
}

impl Kube {
    pub fn new(port: u16, cas: &[String], own: Option<&Issued>) -> Result<Self> {
        Ok(Self { client: tls::client(cas, own)?, server: format!("https://127.0.0.1:{port}") })
    }

    /// The certificate is checked for `name`, so any tunnel or floating address will do.
    pub fn at(addresses: &[SocketAddr], name: &str, cas: &[String], own: &Issued) -> Result<Self> {
        let client = tls::finish(tls::client_builder(cas, Some(own))?.resolve_to_addrs(name, addresses))?;
        Ok(Self { client, server: format!("https://{name}:{}", addresses.first().map_or(0, SocketAddr::port)) })
    }

    pub fn as_master(revision: &Revision, keys: &ControlPlaneKeys) -> Result<Self> {
        Self::as_master_at(revision.spec.ports.api, revision, keys)
    }

    pub fn as_master_at(port: u16, revision: &Revision, keys: &ControlPlaneKeys) -> Result<Self> {
        Self::new(port, &revision.cas.cluster, Some(&master_certificate(keys, "keelson")?))
    }

    /// With kubelet's certificate, through the loopback proxy.
    pub fn as_node(root: &Root, revision: &Revision) -> Result<Self> {
        Self::new(revision.spec.ports.api_proxy, &revision.cas.cluster, Some(&kubelet_certificate(root)?))
    }

    /// The same caller, to the API server at another URL.
    #[must_use]
    pub fn to(&self, server: &str) -> Self {
        Self { client: self.client.clone(), server: server.trim_end_matches('/').into() }
    }

    pub async fn is_ready(&self) -> Result<()> {
        self.is_ready_within(TIME_LIMIT).await
    }

    pub async fn is_ready_within(&self, limit: Duration) -> Result<()> {
        judge_readyz(ask_readyz(&self.client, &self.server, limit).await?).await
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.call(Method::GET, path, None).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.call(Method::POST, collection, Some(("application/json", object))).await.map(drop)
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        self.call(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await.map(drop)
    }

    /// Server-side apply, as the owner of every field that it names.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        let path = format!("{path}?fieldManager=keelson&force=true");
        self.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await.map(drop)
    }

    /// Deletes the object with that uid, and never a later one of the same name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<()> {
        let options = serde_json::json!({"preconditions": {"uid": uid}});
        self.call(Method::DELETE, path, Some(("application/json", &options))).await.map(drop)
    }

    /// A collection as the columns that kubectl shows, a hundredth of its whole size.
    pub async fn rows(&self, collection: &str) -> Result<Vec<Value>> {
        let table = self.get_as("Table", &format!("{collection}?includeObject=None&resourceVersion=0")).await?;
        Ok(table["rows"].as_array().into_iter().flatten().map(|row| row["cells"].clone()).collect())
    }

    /// In one of the API's reduced forms.
    pub async fn get_as(&self, form: &str, path: &str) -> Result<Value> {
        let url = parse(&format!("{}{path}", self.server))?;
        let request =
            self.client.get(url.clone()).header("accept", format!("application/json;as={form};v=v1;g=meta.k8s.io"));
        let answer = async { request.timeout(TIME_LIMIT).send().await?.error_for_status()?.json::<Value>().await };
        answer.await.map_err(|cause| Error::passing(net::explain(&cause, &url).message))
    }

    /// Returns when what `query` lists has changed since `version`, or may have.
    pub async fn until_changed(&self, query: &str, version: &str) {
        let url = format!("{}{query}&watch=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}", self.server);
        if let Ok(mut events) = self.client.get(url).send().await {
            let _ = events.chunk().await;
        }
    }

    /// `None` if a read or a deletion finds nothing there.
    async fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Option<Value>> {
        let url = parse(&format!("{}{path}", self.server))?;
        let mut request = self.client.request(method.clone(), url.clone()).timeout(TIME_LIMIT);
        if let Some((content_type, object)) = body {
            request = request.header("content-type", content_type).body(object.to_string());
        }
        let response = request.send().await.map_err(|cause| Error::passing(net::explain(&cause, &url).message))?;
        let status = response.status();
        let answer: Result<Value, _> = response.json().await;
        match answer {
            _ if status == StatusCode::NOT_FOUND && matches!(method, Method::GET | Method::DELETE) => Ok(None),
            Ok(object) if status.is_success() => Ok(Some(object)),
            answer => {
                let said =
                    answer.ok().and_then(|answer| answer["message"].as_str().map(str::to_owned)).unwrap_or_default();
                let message = format!("the Kubernetes API answered {status} to {method} {path}: {}", abridged(&said));
                // While it starts, the API also refuses what RBAC will soon allow.
                Err(if status == StatusCode::UNPROCESSABLE_ENTITY {
                    Error::lasting(message)
                } else {
                    Error::passing(message)
                })
            }
        }
    }
}

/// All-powerful, so that it can set RBAC up and no binding can lock it out. Its key must stay in memory.
pub fn master_certificate(keys: &ControlPlaneKeys, user: &str) -> Result<Issued> {
    keys.cas.issue_in_memory(&Profile::client(CaName::Cluster, user, Some("system:masters")))
}

pub fn kubelet_certificate(root: &Root) -> Result<Issued> {
    let pair = root.text(paths::certificate("kubelet-client")).zip(root.text(paths::key("kubelet-client")));
    let (certificate, key) = pair.ok_or_else(|| Error::passing("kubelet has no certificate yet"))?;
    Ok(Issued { certificate, key: Secret::new(key) })
}

pub(super) async fn ask_readyz(client: &reqwest::Client, server: &str, limit: Duration) -> Result<Response> {
    let url = parse(&format!("{server}/readyz"))?;
    let sent = client.get(url.clone()).timeout(limit).send().await;
    sent.map_err(|cause| Error::passing(net::explain(&cause, &url).message))
}

/// The error names the checks that fail. A refusal is one too: a server that has lost its etcd gives the same.
pub(super) async fn judge_readyz(response: Response) -> Result<()> {
    let (status, url) = (response.status(), response.url().clone());
    let text = response.text().await.unwrap_or_default();
    if status.is_success() {
        return Ok(());
    }
    let failing: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).take(3).collect();
    Err(Error::passing(format!("{url} answers {status} {}", failing.join(", ")).trim_end()))
}

/// The API quotes a whole value that it refuses, and only then says why.
fn abridged(said: &str) -> String {
    const EACH_END: usize = 200;
    match said.len() > 2 * EACH_END {
        true => {
            let (start, end) = (said.floor_char_boundary(EACH_END), said.ceil_char_boundary(said.len() - EACH_END));
            format!("{} ... {}", &said[..start], &said[end..])
        }
        false => said.into(),
    }
}

fn parse(url: &str) -> Result<Url> {
    url.parse().map_err(|cause| Error::invalid(format!("{url} is not a URL: {cause}")))
}
