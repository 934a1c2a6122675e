//! Which request is answered by what, who may make it, and when a master passes it on.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_LENGTH, HOST};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::orders::Slots;
use super::reply::{self, Refused};
use super::server::Agent;
use super::{jobs, retirement, scrape, standstill};
use crate::api::http::{Answer, PATIENCE};
use crate::base::{Error, Result, text};
use crate::cluster::health::{Report, Surveyor};
use crate::model::agent::{self as protocol, CALLER_HEADER, Caller, Hello, NODE_PARAMETER, Order, Request, Role};
use crate::node::{State, Status};
use crate::platform::net;

/// For a node to begin its answer.
const RELAY_LIMIT: Duration = Duration::from_secs(20);

type Reply = Result<Answer, Refused>;

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Question,
    Order,
    Snapshot(u64),
    OwnKey,
    Retire,
    BeginStandstill,
    EndStandstill,
}

impl Route {
    /// What masters ask of each other's nodes is never passed on.
    pub fn of(head: &Parts, is_for_another: bool) -> Option<Self> {
        Some(match (&head.method, head.uri.path(), is_for_another) {
            (&Method::GET, ..) => Self::Question,
            (&Method::POST, protocol::ORDERS, _) => Self::Order,
            (&Method::POST, protocol::OWN_KEY, _) => Self::OwnKey,
            (&Method::POST, protocol::RETIRE, false) => Self::Retire,
            (&Method::PUT, protocol::STANDSTILL, false) => Self::BeginStandstill,
            (&Method::DELETE, protocol::STANDSTILL, false) => Self::EndStandstill,
            (&Method::PUT, path, _) => Self::Snapshot(path.strip_prefix(protocol::SNAPSHOTS)?.parse().ok()?),
            _ => return None,
        })
    }

    /// An order may need a higher one.
    pub fn role(self) -> Role {
        match self {
            Self::Question | Self::Order => Role::Read,
            Self::Snapshot(_) | Self::OwnKey => Role::Admin,
            Self::Retire | Self::BeginStandstill | Self::EndStandstill => Role::Master,
        }
    }
}

pub(super) async fn route(agent: &Agent, slots: &Slots, peer: Caller, request: hyper::Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let (caller, other) = parties(peer, &head, &agent.known.identity.name)?;
    let route = Route::of(&head, other.is_some()).ok_or_else(unknown)?;
    permit(&caller, route.role())?;

    match (route, other) {
        (Route::Order, other) => {
            let (request, bytes) = read_order::<Request>(body).await?;
            permit(&caller, request.order.role())?;
            request.order.check()?;
            if matches!(request.order, Order::Restore(_)) {
                only_for_a_master(agent, other.as_deref()).await?;
            }
            match other {
                Some(node) => within(relay(agent, &caller, &node, &head, bytes.into())).await,
                None => slots.give(agent, caller, request).await,
            }
        }
        (Route::Snapshot(id), other) => {
            let size = body.size_hint().exact().filter(|size| *size <= protocol::SNAPSHOT_LIMIT);
            let size = size.ok_or_else(|| too_large("a snapshot", protocol::SNAPSHOT_LIMIT))?;
            only_for_a_master(agent, other.as_deref()).await?;
            if let Some(node) = other {
                return relay(agent, &caller, &node, &head, reqwest::Body::wrap_stream(body.into_data_stream())).await;
            }
            tracing::info!("{caller} sends a snapshot of {size} bytes");
            Ok(jobs::receive_snapshot(&agent.root, id, size, body).await.map(|()| reply::json(&()))?)
        }
        (Route::Question | Route::OwnKey, Some(node)) => {
            within(relay(agent, &caller, &node, &head, Bytes::new().into())).await
        }
        (Route::Question, None) => question(agent, caller, &head).await,
        (Route::OwnKey, None) => {
            agent.as_master()?;
            let recipient = crate::node::make_own_key(&agent.root)?;
            tracing::info!("made a key for a rotation, at the request of {caller}");
            Ok(reply::json(&protocol::OwnKey { recipient }))
        }
        (Route::Retire, _) => Ok(reply::json(&retirement::accept(agent, &read_order(body).await?.0)?)),
        (Route::BeginStandstill, _) => Ok(reply::json(&standstill::begin().await?)),
        (Route::EndStandstill, _) => {
            standstill::end();
            Ok(reply::json(&()))
        }
    }
}

/// Every role may ask these.
async fn question(agent: &Agent, caller: Caller, head: &Parts) -> Reply {
    Ok(match head.uri.path() {
        protocol::HELLO => {
            let ready = Status::peek(&agent.root).is_some_and(|status| status.state == State::Ready);
            reply::json(&Hello { node: agent.known.identity.name.clone(), ready, caller })
        }
        protocol::REPORT => {
            let (report, restore) = tokio::join!(agent.reporter.report(), jobs::unacknowledged(&agent.root));
            reply::json(&Report { restore, ..report? })
        }
        protocol::HEALTH => reply::json(&agent.as_master()?.health().await),
        protocol::TARGETS => {
            let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
            reply::json(&scrape::targets(agent, host).await?)
        }
        path => scrape::metrics(agent, path.strip_prefix(protocol::METRICS).ok_or_else(unknown)?).await?,
    })
}

impl Agent {
    pub fn as_master(&self) -> Result<&Surveyor> {
        self.surveyor.as_ref().ok_or_else(|| Error::invalid("only a master answers that").fix("ask one"))
    }
}

/// Who calls, and the node that is meant unless that is this one, whose name is `own`.
pub fn parties(peer: Caller, head: &Parts, own: &str) -> Result<(Caller, Option<String>)> {
    let behind = on_behalf(&peer, head)?;
    let query = head.uri.query().unwrap_or_default();
    let node = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == NODE_PARAMETER);
    let other = node.map(|(_, node)| node.into_owned()).filter(|node| node != own);
    if let Some(other) = other.as_ref().filter(|_| behind.is_some()) {
        return Err(
            Error::permanent(format!("the machine at the address of {other:?} is {own}")).fix("see `keelson health`")
        );
    }
    Ok((behind.unwrap_or(peer), other))
}

/// Whom a master calls for. Anybody else's word counts for nothing.
fn on_behalf(peer: &Caller, head: &Parts) -> Result<Option<Caller>> {
    let Some(header) = head.headers.get(CALLER_HEADER).filter(|_| peer.role == Role::Master) else { return Ok(None) };
    let header = String::from_utf8_lossy(header.as_bytes());
    let (role, name) = header.split_once(' ').unwrap_or_default();
    Ok(Some(Caller { name: text::printable(name), role: role.parse()? }))
}

fn permit(caller: &Caller, needed: Role) -> Result<(), Refused> {
    if caller.role >= needed {
        return Ok(());
    }
    tracing::warn!("refused an order of {caller}, which needs the role {}", needed.as_str());
    let error = Error::permanent(format!(
        "that needs the role {}, and {} has {}",
        needed.as_str(),
        caller.name,
        caller.role.as_str()
    ));
    Err(Refused::forbidden(error.fix("ask an administrator to do it, or for a credential with `--role admin`")))
}

/// A snapshot or its key must not reach a worker.
async fn only_for_a_master(agent: &Agent, other: Option<&str>) -> Result<()> {
    let surveyor = agent.as_master()?;
    match other {
        Some(node) if !surveyor.find(node).await?.is_master => {
            Err(Error::invalid(format!("{node} is a worker, and only a master restores etcd"))
                .fix("name a master, or no node"))
        }
        _ => Ok(()),
    }
}

async fn read_order<T: DeserializeOwned>(body: Incoming) -> Result<(T, Bytes), Refused> {
    let refuse = || too_large("an order", protocol::ORDER_LIMIT as u64);
    if body.size_hint().lower() > protocol::ORDER_LIMIT as u64 {
        return Err(refuse());
    }
    let late = |_| Refused(StatusCode::REQUEST_TIMEOUT, Error::transient("the order took too long to arrive"));
    let collected = timeout(PATIENCE, Limited::new(body, protocol::ORDER_LIMIT).collect()).await.map_err(late)?;
    let bytes = collected.map_err(|_| refuse())?.to_bytes();
    // The parser's own words could quote a key.
    Ok((serde_json::from_slice(&bytes).map_err(|_| unknown())?, bytes))
}

async fn relay(agent: &Agent, caller: &Caller, node: &str, head: &Parts, body: reqwest::Body) -> Reply {
    let surveyor = agent.as_master()?;
    let mut request = surveyor.agents.request(surveyor.find(node).await?, head.method.clone(), head.uri.path());
    request = request
        .query(&[(NODE_PARAMETER, node)])
        .header(CALLER_HEADER, format!("{} {}", caller.role.as_str(), caller.name));
    if let Some(length) = head.headers.get(CONTENT_LENGTH).filter(|_| head.method == Method::PUT) {
        request = request.header(CONTENT_LENGTH, length);
    }
    let silent = |cause| {
        Error::transient(format!("the agent of {node} does not answer: {}", net::explain_briefly(&cause).message))
            .fix("`keelson health` tells why")
    };
    Ok(reply::passed_on(request.body(body).send().await.map_err(silent)?))
}

async fn within(relaying: impl Future<Output = Reply>) -> Reply {
    let silent = |_| Error::transient("that node's agent is silent").fix("`keelson health` tells why");
    timeout(RELAY_LIMIT, relaying).await.map_err(silent)?
}

fn too_large(what: &str, limit: u64) -> Refused {
    Refused(StatusCode::PAYLOAD_TOO_LARGE, Error::invalid(format!("{what} may have at most {}", text::size(limit))))
}

pub(super) fn unknown() -> Refused {
    let error =
        Error::invalid(format!("keelson {} on that node does not know this request", env!("CARGO_PKG_VERSION")));
    Refused(StatusCode::NOT_FOUND, error.fix("use the keelson that the cluster runs"))
}
