//! An operator's side of the agent's API: finding a master that answers, and asking it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::base::{Code, Error, IoContext, Kind, Result, text};
use crate::cluster::health::Health;
use crate::model::agent::{self as protocol, Credential, Frame, Hello, NODE_PARAMETER, Order, Refusal, Request};
use crate::platform::net::{self, Body, Policy};
use crate::platform::pki::tls;

/// How long the addresses at hand have before others are looked for, and a master that is not ready before it is taken.
const HEAD_START: Duration = Duration::from_millis(500);
const HELLO_LIMIT: Duration = Duration::from_secs(4);
/// For an answer to begin, and from one frame to the next.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// A job may restart the daemon that passes its output on.
const RESUME_LIMIT: Duration = Duration::from_secs(120);
const RESUME_PAUSE: Duration = Duration::from_secs(1);

/// The way to a cluster's masters.
#[derive(Clone)]
pub struct Masters {
    http: reqwest::Client,
    policy: Policy,
}

/// Of one master, which passes on what is meant for another node.
pub struct Client {
    masters: Masters,
    address: String,
    pub hello: Hello,
}

impl Masters {
    pub fn new(credential: &Credential, policy: Policy) -> Result<Self> {
        let builder = tls::client_builder_for(protocol::SERVER_NAME, &credential.cas, &credential.own)?;
        // A snapshot takes long to send, so each call limits its own wait. An agent closes an idle connection.
        let builder = builder.read_timeout(Duration::from_hours(24)).pool_idle_timeout(Duration::from_secs(5));
        Ok(Self { http: tls::finish(builder.proxy(policy.as_proxy()?))?, policy })
    }

    /// To the first master that is ready, or else to any that answers. Addresses are HOST:PORT. `more` is slow, so it
    /// is awaited only if those `at_hand` do not serve at once.
    pub async fn connect(&self, at_hand: &[String], more: impl Future<Output = Result<Vec<String>>>) -> Result<Client> {
        let mut asked = BTreeSet::from_iter(at_hand.iter().cloned());
        let mut tries = FuturesUnordered::from_iter(asked.iter().map(|address| self.greet(address.clone())));
        let (mut unready, mut errors, mut more) = (None, Vec::new(), std::pin::pin!(more.fuse()));
        let (mut look_from, mut deadline, mut has_looked) = (Instant::now() + HEAD_START, None, false);
        while !(tries.is_empty() && has_looked) {
            if tries.is_empty() {
                look_from = Instant::now();
            }
            tokio::select! {
                Some(outcome) = tries.next() => match outcome {
                    Ok(client) if client.hello.ready => return Ok(client),
                    Ok(client) => (unready, deadline) = (unready.or(Some(client)), deadline.or(Some(Instant::now() + HEAD_START * 4))),
                    Err(error) => errors.push(error),
                },
                found = sleep_until(look_from).then(|()| &mut more), if !has_looked => {
                    has_looked = true;
                    let found = found.unwrap_or_else(|error| {
                        errors.push(error);
                        Vec::new()
                    });
                    tries.extend(found.into_iter().filter(|address| asked.insert(address.clone())).map(|address| self.greet(address)));
                }
                () = sleep_until(deadline.unwrap_or(look_from)), if deadline.is_some() => break,
            }
        }
        unready.ok_or_else(|| no_master(errors))
    }

    async fn greet(&self, address: String) -> Result<Client> {
        let asking = self.read(self.http.get(format!("https://{address}{}", protocol::HELLO)).timeout(HELLO_LIMIT));
        Ok(Client { masters: self.clone(), hello: asking.await?, address })
    }

    async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&whole(self.send(request).await?).await?).map_err(|_| {
            Error::permanent("the master's answer cannot be read").fix("use the keelson that the cluster runs")
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|cause| self.explain(&cause))?;
        let kind = match response.status() {
            status if status.is_success() => return Ok(response),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Kind::Invalid,
            status if net::is_transient_status(status) => Kind::Transient,
            _ => Kind::Permanent,
        };
        let unreadable = Refusal { message: format!("the master answered {}", response.status()), fix: None };
        let Refusal { message, fix } =
            serde_json::from_slice(&whole(response).await.unwrap_or_default()).unwrap_or(unreadable);
        Err(Error { fix: fix.as_deref().map(text::printable), ..Error::new(kind, text::printable(&message)) })
    }

    fn explain(&self, cause: &reqwest::Error) -> Error {
        let (error, peer) = (self.policy.explain(cause), cause.url().map_or("", |url| url.authority()));
        if net::is_certificate_refused(cause) {
            let fix = "after `keelson rotate signer` or `all`, use today's cluster.secrets or a new credential; else check the clocks";
            Error::permanent(format!("{peer} refuses this credential")).fix(fix)
        } else if error.is_transient() {
            error
        } else {
            // A deleted master's address may have gone to any other machine.
            Error::transient(format!(
                "{peer} is no master of this cluster, or this credential predates a rotation ({})",
                error.message
            ))
        }
    }
}

/// A master passes a worker's answer on as it comes, however long that is.
async fn whole(response: Response) -> Result<Vec<u8>> {
    Body::from_response(response).read_all(protocol::FRAME_LIMIT, "the master's answer").await
}

/// A master's own refusal says more than the silence of the others.
fn no_master(mut errors: Vec<Error>) -> Error {
    errors.sort_by(|a, b| a.message.cmp(&b.message));
    errors.dedup();
    if let Some(refusal) = errors.iter().find(|error| !error.is_transient()) {
        return refusal.clone();
    }
    match Error::all(errors) {
        Some(error) => error.context("no master answers").fix(
            "check that a master runs, and that its port ports.agent is open to this machine; or give --server, or a bastion's proxy in HTTPS_PROXY",
        ),
        None => Error::invalid("no address of a master is known")
            .fix("give --server, or set api.names in cluster.yaml; with OpenStack, give its credentials")
            .code(Code::NoAddress),
    }
}

impl Client {
    fn request(&self, method: Method, path: &str, node: Option<&str>) -> RequestBuilder {
        let request = self.masters.http.request(method, format!("https://{}{path}", self.address));
        request.query(node.map(|node| (NODE_PARAMETER, node)).as_slice())
    }

    pub async fn health(&self) -> Result<Health> {
        self.masters.read(self.request(Method::GET, protocol::HEALTH, None).timeout(SILENCE_LIMIT)).await
    }

    /// Has the master `node` make a key, and returns its recipient.
    pub async fn own_key(&self, node: &str) -> Result<String> {
        let request = self.request(Method::POST, protocol::OWN_KEY, Some(node)).timeout(SILENCE_LIMIT);
        self.masters.read(request).await.map(|key: protocol::OwnKey| key.recipient)
    }

    /// For the restore that will have that `id`.
    pub async fn send_snapshot(&self, node: &str, id: u64, path: &Path) -> Result<()> {
        let file = tokio::fs::File::open(path).await.at("open", path)?;
        let size = file.metadata().await.at("read", path)?.len();
        let request = self.request(Method::PUT, &format!("{}{id}", protocol::SNAPSHOTS), Some(node));
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
        self.masters.send(request.header(reqwest::header::CONTENT_LENGTH, size).body(body)).await.map(drop)
    }

    /// Returns the order's exit status. `take` gets each frame of its output once, also if a job is found again after
    /// a lost connection.
    pub async fn order(&self, node: &str, request: &Request, mut take: impl FnMut(Frame) -> Result<()>) -> Result<u8> {
        let (mut request, mut taken) = (request.clone(), 0);
        let mut response = Ok(self.begin(node, &request).await?);
        let mut deadline = Instant::now();
        loop {
            let broken = match response {
                Ok(response) => {
                    let ending = Self::frames(response, &mut taken, &mut take).await?;
                    deadline = Instant::now() + RESUME_LIMIT;
                    match ending {
                        Some(status) => return Ok(status),
                        None => Error::transient(format!("the connection to {node} broke")),
                    }
                }
                Err(error) => error,
            };
            match request.order.job() {
                Some(job) if broken.is_transient() && Instant::now() < deadline => {
                    request.order = Order::Resume { job }
                }
                Some(job) if broken.is_transient() => {
                    return Err(broken.fix(format!("{} goes on there; see `keelson logs {node}`", job.service())));
                }
                _ => return Err(broken),
            }
            sleep(RESUME_PAUSE).await;
            response = self.begin(node, &request).await;
        }
    }

    async fn begin(&self, node: &str, request: &Request) -> Result<Response> {
        let sending = self.masters.send(self.request(Method::POST, protocol::ORDERS, Some(node)).json(request));
        timeout(SILENCE_LIMIT, sending)
            .await
            .unwrap_or_else(|_| Err(Error::transient(format!("{} is silent", self.address))))
    }

    /// `None` if they break off. The first `taken` are passed over.
    async fn frames(
        response: Response,
        taken: &mut usize,
        take: &mut impl FnMut(Frame) -> Result<()>,
    ) -> Result<Option<u8>> {
        let (mut lines, mut place) = (StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)), 0);
        loop {
            let (mut line, mut limited) = (Vec::new(), (&mut lines).take(protocol::FRAME_LIMIT as u64));
            let _ = timeout(SILENCE_LIMIT, limited.read_until(b'\n', &mut line)).await;
            match serde_json::from_slice(&line) {
                Err(_) => return Ok(None),
                Ok(Frame::Exit(status)) => return Ok(Some(status)),
                Ok(Frame::Alive) => {}
                Ok(frame) => {
                    place += 1;
                    if place > *taken {
                        *taken = place;
                        take(frame)?;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_with_no_end_is_given_up() {
        let piece = bytes::Bytes::from(vec![b' '; 1 << 20]);
        let endless = futures_util::stream::repeat(piece).map(Ok::<_, std::io::Error>);
        let error = whole(hyper::Response::new(reqwest::Body::wrap_stream(endless)).into()).await.unwrap_err();
        assert!(error.message.contains("is larger than"), "{error}");
    }
}
