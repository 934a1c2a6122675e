//! A master's side of the protocol: HTTP, and its limits.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::assets::Assets;
use crate::api::assets;
use crate::api::http::{self, Answer, PATIENCE, answer};
use crate::api::limits::Limits;
use crate::base::{Digest, Document, Error, Result, Secret};
use crate::cluster::admission::decision::{Admission, Answering, identify};
use crate::cluster::etcd::Witness;
use crate::model::join::protocol::{self, MESSAGE_LIMIT, Refusal};
use crate::model::state::{ControlPlaneKeys, Object, POINTER_KEY};
use crate::node::Desired;
use crate::platform::pki::{CaName, Profile, tls};

/// Joins and wrong tokens from one address: this many at once, and then one each `REFILL`.
const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(2);

/// Serves until it is dropped.
pub async fn serve(
    listener: TcpListener,
    cluster: &str,
    keys: &ControlPlaneKeys,
    admission: Arc<Admission>,
) -> Result<Infallible> {
    let own =
        keys.cas.issue_in_memory(&Profile::server(CaName::Cluster, "keelson", [protocol::server_name(cluster)]))?;
    let (acceptor, limits) = (TlsAcceptor::from(tls::server(&own, None)?), Arc::new(Limits::new(BURST, REFILL)));
    let assets = Arc::new(Assets::default());
    let handle = |stream, source| {
        let (acceptor, admission, assets, limits) =
            (acceptor.clone(), admission.clone(), assets.clone(), limits.clone());
        async move {
            let Ok(Ok(stream)) = timeout(PATIENCE, acceptor.accept(stream)).await else { return };
            http::converse(stream, |request| async {
                route(&admission, &assets, &limits, source, request).await.unwrap_or_else(refuse)
            })
            .await;
        }
    };
    Ok(http::accept(listener, &limits, handle).await)
}

async fn route(
    admission: &Admission,
    assets: &Assets,
    limits: &Limits,
    source: IpAddr,
    request: Request<Incoming>,
) -> Result<Answer> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    if path == protocol::HELLO {
        let settled = admission.revisions.settled()?.map(|settled| settled.to_json());
        let mut hello = answer(StatusCode::OK, settled.transpose()?.unwrap_or_default());
        hello.headers_mut().insert(protocol::EPOCH_HEADER, admission.epoch().into());
        return Ok(hello);
    }
    if let Some(question) = path.strip_prefix(Witness::PATH) {
        return Ok(answer(StatusCode::OK, admission.witness.answer(question)?));
    }
    let unreadable = |_| Error::invalid("the request cannot be read");
    if head.method == Method::POST && path == protocol::RETIRED {
        let found = admission.retirement_of(&serde_json::from_slice(&read(body).await).map_err(unreadable)?)?;
        return Ok(answer(StatusCode::OK, serde_json::to_vec(&found).unwrap_or_default()));
    }
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (group, token) = (header(protocol::GROUP_HEADER), header(AUTHORIZATION.as_str()).trim_start_matches("Bearer "));
    let pass = Some(header(protocol::BOUND_PASS_HEADER)).filter(|pass| !pass.is_empty());
    let (newest, pass) = (admission.revisions.newest().await, pass.unwrap_or_else(|| header(protocol::PASS_HEADER)));
    let known = Answering { first: admission.revisions.first_for(group, &newest, !pass.is_empty()).await?, newest };
    let identify = |desired: &Desired| identify(desired, group, &Secret::new(token), pass);
    let admitted = identify(&known.first).or_else(|_| identify(&known.newest));
    let spend = || match limits.spend(source, Instant::now()) {
        true => Ok(()),
        false => Err(Error::transient(format!("it has had too many requests from {source}"))),
    };
    if admitted.is_err() || head.method == Method::POST {
        spend()?;
    }
    let (caller, offset) = (admitted?, assets::offset_in(&head.headers));

    if let (&Method::GET, Some(sha256)) = (&head.method, assets::named_by(path)) {
        admission.check_machine(group, &caller, source, header(protocol::MACHINE_HEADER), spend).await?;
        return assets.answer(admission, source, sha256, offset).await;
    }
    if let (&Method::GET, Some(key)) = (&head.method, path.strip_prefix(protocol::STORE)) {
        admission.check_reader(&caller, group).await?;
        if key == POINTER_KEY {
            // A machine that has not joined is told only of the revision that it is to boot on.
            let told = if pass.is_empty() { &known.first } else { &known.newest };
            return Ok(answer(StatusCode::OK, told.pointer.to_json()?));
        }
        if is_an_asset(key) {
            admission.check_source(group, &caller, source).await?;
        }
        return object(admission, key, offset).await;
    }
    if head.method != Method::POST || ![protocol::JOIN, protocol::LEAVE].contains(&path) {
        return Err(Error::invalid("this master does not know that request").fix("run the same keelson on all nodes"));
    }
    let body = read(body).await;
    if path == protocol::LEAVE {
        admission.release(group, &caller, source, serde_json::from_slice(&body).map_err(unreadable)?).await?;
        return Ok(answer(StatusCode::OK, Vec::new()));
    }
    let request = serde_json::from_slice(&body).map_err(unreadable)?;
    let granted = admission.admit(&known, group, &caller, source, request).await.inspect_err(|error| {
        if !error.is_transient() {
            tracing::warn!("refused a join from {source}: {}", error.message);
        }
    })?;
    Ok(answer(StatusCode::OK, serde_json::to_vec(&granted).unwrap_or_default()))
}

/// Empty if it is too long or too slow.
async fn read(body: Incoming) -> bytes::Bytes {
    let collected =
        timeout(PATIENCE, Limited::new(body, MESSAGE_LIMIT).collect()).await.ok().and_then(|body| body.ok());
    collected.map(|body| body.to_bytes()).unwrap_or_default()
}

async fn object(admission: &Admission, key: &str, offset: u64) -> Result<Answer> {
    if let Some(digest) = digest_in(key).filter(|digest| key == Object::Revision(*digest).key())
        && let Some(desired) = admission.revisions.at_hand(digest).await
    {
        return Ok(answer(StatusCode::OK, desired.revision_bytes().to_vec()));
    }
    let store = admission.revisions.access()?.store.filter(|_| is_for_workers(key));
    let opened = match store {
        // The master's trouble with its store is, to the worker, something to wait out.
        Some(store) => store.open(key, offset).await.map_err(|error| Error::transient(error.message))?,
        None => None,
    };
    let Some(body) = opened else { return Ok(answer(StatusCode::NOT_FOUND, Vec::new())) };

    let mut response = Response::new(StreamBody::new(body.stream.map_ok(Frame::data)).boxed_unsync());
    match body.total {
        Some(total) if body.offset == 0 => drop(response.headers_mut().insert(CONTENT_LENGTH, total.into())),
        None if body.offset == 0 => {}
        Some(total) if body.offset < total => {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            let range = HeaderValue::from_str(&format!("bytes {}-{}/{total}", body.offset, total - 1));
            response.headers_mut().extend(range.ok().map(|range| (CONTENT_RANGE, range)));
            response.headers_mut().insert(CONTENT_LENGTH, (total - body.offset).into());
        }
        _ => return Ok(answer(StatusCode::RANGE_NOT_SATISFIABLE, Vec::new())),
    }
    Ok(response)
}

/// Revisions and assets, spelled exactly so. Never what is sealed, nor anything else in the store.
fn is_for_workers(key: &str) -> bool {
    is_an_asset(key) || digest_in(key).is_some_and(|digest| key == Object::Revision(digest).key())
}

fn is_an_asset(key: &str) -> bool {
    digest_in(key).is_some_and(|digest| key == crate::platform::fetch::store_key(&digest))
}

fn digest_in(key: &str) -> Option<Digest> {
    key.rsplit('/').next()?.trim_end_matches(".json").parse().ok()
}

fn refuse(error: Error) -> Answer {
    let status = if error.is_transient() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::FORBIDDEN };
    answer(status, serde_json::to_vec(&Refusal { message: error.message, fix: error.fix }).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_may_read_revisions_and_assets_and_nothing_else() {
        let hash = Digest::of("anything");
        for key in [format!("revisions/{hash}.json"), format!("assets/{hash}")] {
            assert!(is_for_workers(&key), "{key}");
        }
        for key in [
            format!("sealed/{hash}.age"),
            format!("sealed/{hash}"),
            format!("assets/../sealed/{hash}"),
            format!("backups/{hash}.json"),
            "etcd/founded.json".into(),
        ] {
            assert!(!is_for_workers(&key), "{key}");
        }
    }
}
