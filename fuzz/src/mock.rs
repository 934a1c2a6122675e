//! A server on loopback that has a master's certificate, and answers what the fuzzer says.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use keelson::platform::pki::{Issued, tls};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::fixture::block_on;

pub const OK: u8 = 0;
pub const FORBIDDEN: u8 = 1;
const STATUSES: [u16; 9] = [200, 403, 206, 400, 404, 409, 413, 416, 503];

pub struct Mock {
    pub address: SocketAddr,
    reply: Arc<Mutex<(StatusCode, Bytes)>>,
}

impl Mock {
    pub fn start(own: &Issued) -> Self {
        let acceptor = TlsAcceptor::from(tls::server(own, None).unwrap());
        let reply = Arc::new(Mutex::new((StatusCode::NOT_FOUND, Bytes::from("{}"))));
        block_on(async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            let mock = Self { address: listener.local_addr().unwrap(), reply: reply.clone() };
            tokio::spawn(async move {
                loop {
                    let (stream, _) = listener.accept().await.unwrap();
                    stream.set_nodelay(true).unwrap();
                    // Closed connections would linger until the machine has no port left.
                    stream.set_zero_linger().unwrap();
                    let (handshake, reply) = (acceptor.accept(stream), reply.clone());
                    tokio::spawn(async move {
                        let Ok(stream) = handshake.await else { return };
                        let service = service_fn(|request| answer(request, &reply));
                        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
                    });
                }
            });
            mock
        })
    }

    /// The first byte chooses the status, and the rest is the body.
    pub fn answer_with(&self, input: &[u8]) {
        let (choice, body) = input.split_first().unwrap_or((&OK, &[]));
        let status = StatusCode::from_u16(STATUSES[usize::from(*choice) % STATUSES.len()]).unwrap();
        *self.reply.lock().unwrap() = (status, Bytes::copy_from_slice(body));
    }
}

pub fn reply(status: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&[status], body.as_ref()].concat()
}

async fn answer(
    request: Request<Incoming>,
    reply: &Mutex<(StatusCode, Bytes)>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let _ = request.collect().await;
    let (status, body) = reply.lock().unwrap().clone();
    Ok(Response::builder().status(status).body(Full::new(body)).unwrap())
}
