//! Accepting connections within limits, and speaking HTTP on them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;

use super::limits::Limits;
use crate::base::Error;

const MOST_CONNECTIONS: usize = 512;
/// For a handshake, a request's head, or its body. An answer may take as long as it needs.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub type Answer = Response<UnsyncBoxBody<Bytes, Error>>;

/// Each connection gets a task of its own, which ends when this is dropped.
pub(super) async fn accept<F>(
    listener: TcpListener,
    limits: &Limits,
    handle: impl Fn(TcpStream, IpAddr) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let place = room.clone().acquire_owned().await;
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let source = peer.ip().to_canonical();
        let Some(own_place) = limits.connect(source, Instant::now()) else { continue };
        // A small answer must not wait for the acknowledgement of the one before.
        let _ = stream.set_nodelay(true);
        let handling = handle(stream, source);
        connections.spawn(async move {
            let _places = (place, own_place);
            handling.await;
        });
    }
}

pub(super) async fn converse<F>(stream: TlsStream<TcpStream>, route: impl Fn(Request<Incoming>) -> F)
where
    F: Future<Output = Answer>,
{
    let service =
        hyper::service::service_fn(|request| futures_util::FutureExt::map(route(request), Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    let _ = http
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

pub(super) fn answer(status: StatusCode, body: Vec<u8>) -> Answer {
    let mut response = Response::new(Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response
}
