//! A thin JSON client of the API server on this machine's loopback, or for an operator at any address.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::TryStreamExt as _;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, Lines};
use tokio_util::io::StreamReader;
use url::Url;

use crate::base::{Error, Result};
use crate::platform::net;
use crate::platform::pki::{Issued, tls};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Less than a connection may be silent.
const WATCH_SECONDS: u32 = 25;
/// A watch that asks for bookmarks gets one each minute.
const BOOKMARK_LIMIT: Duration = Duration::from_secs(150);
/// Bounds the memory that a list takes.
const PAGE: u32 = 100;

/// How much of each object a list holds.
#[derive(Clone, Copy)]
pub enum Form {
    Whole,
    Metadata,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Position,
    items: Option<Vec<T>>,
}

/// How far a list or a watch has got.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Position {
    pub resource_version: String,
    r#continue: String,
}

#[derive(Clone)]
pub struct Kube {
    client: reqwest::Client,
    server: String,
    is_discreet: bool,
}

impl Kube {
    pub fn new(port: u16, cas: &[String], own: Option<&Issued>) -> Result<Self> {
        Ok(Self { client: tls::client(cas, own)?, server: format!("https://127.0.0.1:{port}"), is_discreet: false })
    }

    /// The certificate is checked for `name`, so any tunnel or floating address will do.
    pub fn at(addresses: &[SocketAddr], name: &str, cas: &[String], own: &Issued) -> Result<Self> {
        let client = tls::finish(tls::client_builder(cas, Some(own))?.resolve_to_addrs(name, addresses))?;
        Ok(Self {
            client,
            server: format!("https://{name}:{}", addresses.first().map_or(0, SocketAddr::port)),
            is_discreet: false,
        })
    }

    /// Like [`Self::new`], but its connection may be silent from one bookmark to the next.
    pub fn for_watch(port: u16, cas: &[String], own: &Issued) -> Result<Self> {
        let client = tls::finish(tls::client_builder(cas, Some(own))?.read_timeout(BOOKMARK_LIMIT))?;
        Ok(Self { client, server: format!("https://127.0.0.1:{port}"), is_discreet: false })
    }

    /// The same caller, to the API server at another URL.
    #[must_use]
    pub fn to(&self, server: &str) -> Self {
        Self { server: server.trim_end_matches('/').into(), ..self.clone() }
    }

    /// For secret objects. The API quotes what it refuses, so errors name only the fields at fault.
    #[must_use]
    pub fn discreet(&self) -> Self {
        Self { is_discreet: true, ..self.clone() }
    }

    pub async fn is_ready(&self) -> Result<()> {
        self.is_ready_within(TIME_LIMIT).await
    }

    pub async fn is_ready_within(&self, limit: Duration) -> Result<()> {
        read_readyz(ask(&self.client, &format!("{}/readyz", self.server), limit).await?).await.1
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.call(Method::GET, path, None).await
    }

    /// Whether the caller lacks the right to read it.
    pub async fn is_forbidden(&self, path: &str) -> Result<bool> {
        let answer = self.exchange(&Method::GET, path, None).await?;
        Ok(answer.is_err_and(|refusal| refusal.status == StatusCode::FORBIDDEN))
    }

    /// The server's own, in Prometheus' text format.
    pub async fn metrics(&self) -> Result<String> {
        let response = ask(&self.client, &format!("{}/metrics", self.server), TIME_LIMIT).await?;
        let url = response.url().clone();
        async { response.error_for_status()?.text().await }.await.map_err(|cause| failed(&cause, &url))
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.call(Method::POST, collection, Some(("application/json", object))).await.map(drop)
    }

    /// Returns the API's reason if it refuses.
    pub async fn evict(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let eviction = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let answer = self.exchange(&Method::POST, &path, Some(("application/json", &eviction))).await?;
        Ok(answer.err().map(|refusal| refusal.said))
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        self.call(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await.map(drop)
    }

    /// Server-side apply, as the owner of every field that it names.
    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        self.apply_for_metadata(path, object).await.map(drop)
    }

    /// Returns what [`Self::metadata`] would afterwards.
    pub async fn apply_for_metadata(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=keelson&force=true");
        let applied = self.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await?;
        Ok(only_metadata(applied.unwrap_or_default()))
    }

    /// An object with nothing but its metadata, and of its managers not the lists of fields.
    pub async fn metadata(&self, path: &str) -> Result<Option<Value>> {
        Ok(self.get(path).await?.map(only_metadata))
    }

    /// Deletes the object with that uid, and never a later one of the same name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<()> {
        // By default a Job would leave its pods behind.
        let options = serde_json::json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        self.call(Method::DELETE, path, Some(("application/json", &options))).await.map(drop)
    }

    /// Deletes a pod without waiting for its kubelet. One that has been replaced meanwhile is no error.
    pub async fn delete_at_once(&self, path: &str, uid: &str) -> Result<()> {
        let options = serde_json::json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": 0});
        match self.exchange(&Method::DELETE, path, Some(("application/json", &options))).await? {
            Err(Refusal { status, said }) if status != StatusCode::CONFLICT => {
                Err(Error::transient(format!("the Kubernetes API answered {status} to DELETE {path}: {said}")))
            }
            _ => Ok(()),
        }
    }

    /// A collection as the columns that kubectl shows, a hundredth of its whole size.
    pub async fn rows(&self, collection: &str) -> Result<Vec<Value>> {
        let table = self.get_as("Table", &format!("{collection}?includeObject=None&resourceVersion=0")).await?;
        Ok(table["rows"].as_array().into_iter().flatten().map(|row| row["cells"].clone()).collect())
    }

    /// In one of the API's reduced forms.
    pub async fn get_as(&self, form: &str, path: &str) -> Result<Value> {
        self.read(path, |request| reduced(request, form)).await
    }

    /// A whole collection as of now. `T` keeps the fields in use, which are mostly a small part.
    pub async fn list<T: DeserializeOwned>(&self, collection: &str, form: Form) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.pages(collection, form, |page| all.extend(page)).await.map(|_| all)
    }

    /// Returns the version that all the pages are of.
    pub(super) async fn pages<T: DeserializeOwned>(
        &self,
        collection: &str,
        form: Form,
        mut take: impl FnMut(Vec<T>),
    ) -> Result<String> {
        let mut next = String::new();
        loop {
            let adjust = |request: RequestBuilder| {
                let request = request.query(&[("limit", PAGE)]).query(&[("continue", &next)]);
                match form {
                    Form::Whole => request,
                    Form::Metadata => reduced(request, "PartialObjectMetadataList"),
                }
            };
            let Page { metadata, items } = self.read(collection, adjust).await?;
            take(items.unwrap_or_default());
            if metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version);
            }
            next = metadata.r#continue;
        }
    }

    /// The events since `version`, one a line. `None` if that is too old for the API, or after a restore too new.
    pub async fn watch(
        &self,
        query: &str,
        version: &str,
        seconds: u32,
    ) -> Result<Option<Lines<impl AsyncBufRead + Unpin + use<>>>> {
        let url = parse(&format!("{}{query}", self.server))?;
        let options = [("watch", "true"), ("resourceVersion", version), ("timeoutSeconds", &seconds.to_string())];
        let response = self.client.get(url.clone()).query(&options).send().await;
        let events = match response.and_then(Response::error_for_status) {
            Ok(response) => response.bytes_stream(),
            Err(cause) if matches!(cause.status(), Some(StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT)) => {
                return Ok(None);
            }
            Err(cause) => return Err(failed(&cause, &url)),
        };
        Ok(Some(StreamReader::new(events.map_err(move |cause| io::Error::other(failed(&cause, &url).message))).lines()))
    }

    /// Returns when what `query` lists has changed since `version`, or may have.
    pub async fn until_changed(&self, query: &str, version: &str) {
        if let Ok(Some(mut events)) = self.watch(query, version, WATCH_SECONDS).await {
            let _ = events.next_line().await;
        }
    }

    async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        adjust: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<T> {
        let url = parse(&format!("{}{path}", self.server))?;
        let request = adjust(self.client.get(url.clone()));
        let answer = async { request.send().await?.error_for_status()?.json().await };
        answer.await.map_err(|cause| failed(&cause, &url))
    }

    /// `None` if a read or a deletion finds nothing there.
    async fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Option<Value>> {
        self.exchange(&method, path, body).await?.map_err(|Refusal { status, said }| {
            let message = format!("the Kubernetes API answered {status} to {method} {path}: {said}");
            // While it starts, the API also refuses what RBAC will soon allow.
            if status == StatusCode::UNPROCESSABLE_ENTITY {
                Error::permanent(message)
            } else {
                Error::transient(message)
            }
        })
    }

    async fn exchange(
        &self,
        method: &Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Result<Option<Value>, Refusal>> {
        let url = parse(&format!("{}{path}", self.server))?;
        let mut request = self.client.request(method.clone(), url.clone()).timeout(TIME_LIMIT);
        if let Some((content_type, object)) = body {
            request = request.header("content-type", content_type).body(object.to_string());
        }
        let response = request.send().await.map_err(|cause| failed(&cause, &url))?;
        let status = response.status();
        let answer: Result<Value, _> = response.json().await;
        Ok(match answer {
            _ if status == StatusCode::NOT_FOUND && matches!(*method, Method::GET | Method::DELETE) => Ok(None),
            Ok(object) if status.is_success() => Ok(Some(object)),
            answer if self.is_discreet => Err(Refusal { status, said: without_values(&answer.unwrap_or_default()) }),
            answer => {
                let said = answer.ok().and_then(|answer| answer["message"].as_str().map(abridged));
                Err(Refusal { status, said: said.unwrap_or_default() })
            }
        })
    }
}

fn reduced(request: RequestBuilder, form: &str) -> RequestBuilder {
    request.header("accept", format!("application/json;as={form};v=v1;g=meta.k8s.io")).timeout(TIME_LIMIT)
}

fn only_metadata(mut object: Value) -> Value {
    let mut metadata = object.get_mut("metadata").map(Value::take).unwrap_or_default();
    let managers = metadata.get_mut("managedFields").and_then(Value::as_array_mut).into_iter().flatten();
    managers.filter_map(Value::as_object_mut).for_each(|manager| _ = manager.remove("fieldsV1"));
    serde_json::json!({"metadata": metadata})
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It still serves, and nothing else is wrong with it.
    Stopping,
}

struct Refusal {
    status: StatusCode,
    said: String,
}

pub(crate) async fn ask(client: &reqwest::Client, url: &str, limit: Duration) -> Result<Response> {
    let url = parse(url)?;
    let sent = client.get(url.clone()).timeout(limit).send().await;
    sent.map_err(|cause| failed(&cause, &url))
}

/// The first checks that fail, and an error that names them. A refusal is one too: a server that has lost its etcd
/// gives the same.
pub(crate) async fn read_readyz(response: Response) -> (Vec<String>, Result<()>) {
    let (status, url) = (response.status(), response.url().clone());
    let text = response.text().await.unwrap_or_default();
    if status.is_success() {
        return (Vec::new(), Ok(()));
    }
    let failing = text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
    let failing = Vec::from_iter(failing.take(3).map(String::from));
    let error = Error::transient(format!("{url} answers {status} {}", failing.join(", ")).trim_end());
    (failing, Err(error))
}

fn without_values(status: &Value) -> String {
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let fields = Vec::from_iter(causes.filter_map(|cause| cause["field"].as_str()));
    let hint =
        "its words are left out, as they may quote a secret; `kubectl apply --server-side --dry-run=server` shows them";
    if fields.is_empty() { hint.into() } else { format!("check {}; {hint}", abridged(&fields.join(", "))) }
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

fn failed(cause: &reqwest::Error, url: &Url) -> Error {
    match cause.status() {
        Some(status) => Error::transient(format!("the Kubernetes API answered {status} to GET {}", url.path())),
        None => Error::transient(net::explain(cause, url).message),
    }
}

fn parse(url: &str) -> Result<Url> {
    url.parse().map_err(|cause| Error::invalid(format!("{url} is not a URL: {cause}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_discreet_refusal_names_the_field_and_not_its_value() {
        let cause = json!({"message": "Invalid value: \"hunter2\"", "field": "metadata.labels"});
        let said = without_values(&json!({"message": "Invalid value: \"hunter2\"", "details": {"causes": [cause]}}));
        assert!(said.starts_with("check metadata.labels;") && !said.contains("hunter2"), "{said}");
    }
}
