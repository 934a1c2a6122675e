//! Listens, and finds out who calls. It outlives a change of revision, and so do its connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::orders::Slots;
use super::reply::Refused;
use super::routes;
use crate::api::assets::{self, Uploads};
use crate::api::http::{self, PATIENCE};
use crate::api::limits::Limits;
use crate::base::{Error, Result};
use crate::cluster::health::Surveyor;
use crate::model::agent::{self, Caller, Role};
use crate::node::{Known, Sessions};
use crate::platform::host::Root;
use crate::platform::pki::{Usage, tls};
use crate::tasks::diagnose::Reporter;

/// Handshakes and requests from one address: this many at once, and then one each `REFILL`.
const BURST: u32 = 200;
const REFILL: Duration = Duration::from_millis(10);
/// How long a caller who has been withdrawn keeps a connection that is open.
const RECHECK: Duration = Duration::from_secs(5);

/// All that follows from what the node knows now.
pub(super) struct Agent {
    pub root: Root,
    pub known: Arc<Known>,
    pub reporter: Reporter,
    /// On a master.
    pub surveyor: Option<Surveyor>,
    acceptor: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Agent {
    fn new(root: &Root, known: Arc<Known>, sessions: &Sessions) -> Result<Self> {
        let (revision, keys) = (&known.desired.revision, known.desired.keys());
        let mut anchors = agent::masters_anchors(revision)?;
        let own = match keys {
            // People call masters alone, which hear first that somebody has been withdrawn.
            Some(keys) => {
                anchors.extend(agent::operators_anchors(revision)?);
                agent::masters_server(keys)?
            }
            None => {
                let mut granted = known.grant.iter().flat_map(|grant| &grant.certificates);
                let kubelets = granted.find(|(profile, _)| profile.usage == Usage::Server);
                kubelets.ok_or_else(|| Error::transient("the node has not joined"))?.1.clone()
            }
        };
        let verifier = tls::client_verifier(&anchors)?;
        Ok(Self {
            root: root.clone(),
            reporter: Reporter::new(root, &known)?,
            surveyor: keys.map(|keys| Surveyor::new(root, &known, keys, sessions)).transpose()?,
            acceptor: tls::server(&own, Some(verifier.clone()))?.into(),
            verifier,
            known,
        })
    }

    /// Another worker. A master serves assets on its own port, where it knows who has been retired.
    fn is_peer(&self, certificate: &CertificateDer<'_>) -> bool {
        self.surveyor.is_none()
            && agent::is_peers_ticket(certificate)
            && self.verifier.verify_client_cert(certificate, &[], UnixTime::now()).is_ok()
    }

    /// A connection may outlive its certificate, its authority or its caller's access, so this is asked again and again.
    fn admit(&self, certificate: &CertificateDer<'_>) -> Result<Caller> {
        self.verifier.verify_client_cert(certificate, &[], UnixTime::now()).map_err(|_| {
            Error::permanent("the credential is not valid any more").fix("ask for a new one from `keelson credential`")
        })?;
        let (caller, spec) = (Caller::of(certificate)?, &self.known.desired.revision.spec);
        match caller.role != Role::Master && spec.access.withdrawn.contains(&caller.name) {
            true => Err(Error::permanent(format!("the access of {} has been withdrawn", caller.name))
                .fix("ask an administrator; cluster.yaml lists the name in access.withdrawn")),
            false => Ok(caller),
        }
    }
}

/// Serves until it is dropped.
pub struct Server {
    port: u16,
    shared: Arc<Shared>,
    _accepting: JoinSet<()>,
}

struct Shared {
    agent: watch::Sender<Arc<Agent>>,
    limits: Limits,
    slots: Slots,
    uploads: Arc<Uploads>,
}

impl Server {
    /// Goes on with `running`, unless the port has changed.
    pub async fn follow(running: Option<Self>, root: &Root, known: Arc<Known>, sessions: &Sessions) -> Result<Self> {
        let port = known.desired.revision.spec.ports.agent;
        let agent = Arc::new(Agent::new(root, known, sessions)?);
        if let Some(running) = running.filter(|running| running.port == port) {
            running.shared.agent.send_replace(agent);
            return Ok(running);
        }
        super::jobs::tidy(root).await;
        let listener = listen(port).map_err(|cause| {
            Error::transient(format!("cannot listen on port {port}: {cause}"))
                .fix("free that port, or change ports.agent")
        })?;
        let shared = Arc::new(Shared {
            agent: watch::Sender::new(agent),
            limits: Limits::new(BURST, REFILL),
            slots: Slots::new(),
            uploads: Arc::default(),
        });
        let (mut accepting, own) = (JoinSet::new(), shared.clone());
        accepting.spawn(async move {
            match http::accept(listener, &own.limits, |stream, source| own.clone().converse(stream, source)).await {}
        });
        Ok(Self { port, shared, _accepting: accepting })
    }
}

/// On both families whatever net.ipv6.bindv6only says, or on IPv4 if the kernel has no other.
fn listen(port: u16) -> io::Result<TcpListener> {
    let (socket, anywhere) = match TcpSocket::new_v6() {
        Ok(socket) => {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        }
        Err(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::new(anywhere, port))?;
    socket.listen(1024)
}

impl Shared {
    fn agent(&self) -> Arc<Agent> {
        self.agent.borrow().clone()
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, source: IpAddr) {
        if !self.limits.spend(source, Instant::now()) {
            return;
        }
        let Ok(Ok(stream)) = timeout(PATIENCE, self.agent().acceptor.accept(stream)).await else { return };
        let Some(certificate) = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned()) else {
            return;
        };
        let route = async |request: hyper::Request<hyper::body::Incoming>| {
            if !self.limits.spend(source, Instant::now()) {
                let error = Error::transient(format!("there have been too many requests from {source}"));
                return Err(Refused(StatusCode::TOO_MANY_REQUESTS, error.fix("send at most 100 a second")));
            }
            let agent = self.agent();
            if agent.is_peer(&certificate) {
                let (head, _) = request.into_parts();
                return Ok(assets::for_peer(&agent.root, &agent.known.desired, &self.uploads, source, head).await);
            }
            let caller = agent.admit(&certificate).map_err(Refused::forbidden)?;
            routes::route(&agent, &self.slots, caller, request).await
        };
        let until_refused = async {
            sleep(RECHECK).await;
            while self.agent().is_peer(&certificate) || self.agent().admit(&certificate).is_ok() {
                sleep(RECHECK).await;
            }
        };
        tokio::select! {
            () = http::converse(stream, |request| async { route(request).await.unwrap_or_else(Refused::into_answer) }) => {}
            () = until_refused => {}
        }
    }
}
