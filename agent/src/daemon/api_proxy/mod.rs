//! The loopback proxy through which kubelet and kube-proxy reach the API.
//!
//! A hosts file cannot rescue an open connection. This can: it checks each master's /readyz,
//! and closes the connections to one that has failed, so that their clients dial again at once.
//! A master that says it is stopping gets no new connection, and keeps those that have requests to finish.

mod relay;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::base::{Error, IoContext, Result};
use crate::node::Probe;
use crate::node::join::Masters;
use crate::platform::host::Root;
use crate::platform::kube::client::Readiness;

/// A silent master loses its clients within the interval, two limits and the recheck: 3 s.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_millis(100);
const CHECK_LIMIT: Duration = Duration::from_millis(1200);
const FAILURES_TO_DROP: u32 = 2;
/// A server that stops closes its port first, and then finishes its requests.
const TO_FINISH: Duration = Duration::from_secs(15);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Until the checks notice that a master is gone, this is all that it costs a new connection.
const HEAD_START: Duration = Duration::from_millis(200);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Default)]
struct Backend {
    /// Checks failed in a row.
    failures: u32,
    /// When it last said that it is stopping, unless it has been ready since.
    stopping: Option<Instant>,
    signals: Signals,
}

/// For the connections that a backend has now.
#[derive(Clone, Default)]
struct Signals {
    /// Closes each as soon as that loses no request.
    leave: CancellationToken,
    /// Closes them at once.
    cut: CancellationToken,
}

#[derive(Clone, Default)]
struct Pool(Arc<Mutex<BTreeMap<IpAddr, Backend>>>);

impl Pool {
    fn backends(&self) -> MutexGuard<'_, BTreeMap<IpAddr, Backend>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those that are ready, or else those that are not. This machine's own comes first.
    fn in_order(&self, ready: bool) -> Vec<(IpAddr, Signals)> {
        let mut all: Vec<_> = self
            .backends()
            .iter()
            .filter(|(_, backend)| (backend.failures < FAILURES_TO_DROP) == ready)
            .map(|(address, backend)| (*address, backend.failures, backend.signals.clone()))
            .collect();
        fastrand::shuffle(&mut all);
        all.sort_by_key(|(address, failures, _)| (*address != LOOPBACK, *failures > 0));
        all.into_iter().map(|(address, _, signals)| (address, signals)).collect()
    }

    /// `found` is `None` after a failed check. Returns whether the backend is still worth checking.
    fn note(&self, address: IpAddr, found: Option<Readiness>, is_listed: bool) -> bool {
        let mut backends = self.backends();
        let has_other = backends.iter().any(|(other, backend)| *other != address && backend.failures == 0);
        let Some(backend) = backends.get_mut(&address) else { return false };
        match found {
            Some(Readiness::Ready) => {
                (backend.failures, backend.stopping) = (0, None);
                if backend.signals.leave.is_cancelled() {
                    backend.signals.leave = CancellationToken::new();
                }
            }
            Some(Readiness::Stopping) => {
                (backend.failures, backend.stopping) = (FAILURES_TO_DROP, Some(Instant::now()));
                if has_other {
                    backend.signals.leave.cancel();
                }
            }
            None => backend.failures = backend.failures.saturating_add(1),
        }
        let is_finishing = backend.stopping.is_some_and(|said| said.elapsed() < TO_FINISH);
        let has_failed = backend.failures >= FAILURES_TO_DROP && !is_finishing;
        // A lone master that is merely slow keeps its clients: they have nowhere better to go.
        if has_failed && (has_other || !is_listed) {
            std::mem::take(&mut backend.signals).cut.cancel();
        }
        if has_failed && !is_listed {
            backends.remove(&address);
        }
        is_listed || !has_failed
    }
}

/// A probe that follows the file of CAs, so that their rotation costs the proxy no restart.
struct Checker<'a> {
    root: Root,
    file: &'a Path,
    current: Mutex<(String, Arc<Probe>)>,
}

impl<'a> Checker<'a> {
    fn new(root: &Root, file: &'a Path) -> Result<Self> {
        let cas = std::fs::read_to_string(file).at("read", file)?;
        let probe = Probe::new(root, std::slice::from_ref(&cas))?;
        Ok(Self { root: root.clone(), file, current: Mutex::new((cas, probe.into())) })
    }

    /// A file that is missing or damaged leaves the last CAs in force.
    fn probe(&self) -> Arc<Probe> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cas) = std::fs::read_to_string(self.file).ok().filter(|cas| *cas != current.0)
            && let Ok(probe) = Probe::new(&self.root, std::slice::from_ref(&cas))
        {
            *current = (cas, probe.into());
        }
        current.1.clone()
    }
}

/// A master has `prefer_local`: its kubelet must never be newer than the API server that it talks to.
pub async fn run(root: Root, port: u16, api_port: u16, cas: &Path, prefer_local: bool) -> Result<Infallible> {
    let listener = TcpListener::bind((LOOPBACK, port)).await.map_err(|cause| {
        Error::permanent(format!("cannot listen on {LOOPBACK}:{port}: {cause}"))
            .fix("free that port, or change ports.apiProxy")
    })?;
    let checker = Checker::new(&root, cas)?;
    let listed = move || Masters::known(&root).into_iter().chain(prefer_local.then_some(LOOPBACK)).collect::<Vec<_>>();
    let pool = Pool::default();
    let watching = watch_masters(&pool, listed, &checker, api_port);
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(forward(client, pool.clone(), api_port))),
                Err(_) => sleep(CHECK_INTERVAL).await,
            }
        }
    };
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    // None of these is a task of its own, so a panic in one ends the process, and systemd starts it again.
    tokio::select! {
        never = watching => Ok(never),
        never = accepting => Ok(never),
        never = crate::platform::host::systemd::feed_watchdog() => Ok(never),
    }
}

/// A master that gossip has dropped stays for as long as it answers.
async fn watch_masters(pool: &Pool, listed: impl Fn() -> Vec<IpAddr>, checker: &Checker<'_>, port: u16) -> Infallible {
    let listed = &listed;
    let check = |address| async move {
        let (server, mut before) = (format!("https://{}", SocketAddr::new(address, port)), None);
        loop {
            let outcome = checker.probe().readiness(&server, CHECK_LIMIT).await;
            let found = outcome.as_ref().ok().copied();
            let has_just_failed = found.is_none() && before == Some(Some(Readiness::Ready));
            match outcome {
                _ if before.replace(found) == Some(found) => {}
                Ok(Readiness::Ready) => tracing::info!("{server} is ready"),
                Ok(Readiness::Stopping) => tracing::info!("{server} is stopping"),
                Err(error) => tracing::warn!("{}", error.message),
            }
            if !pool.note(address, found, found.is_some() || listed().contains(&address)) {
                return;
            }
            sleep(if has_just_failed { RECHECK } else { CHECK_INTERVAL }).await;
        }
    };
    let mut checks = FuturesUnordered::new();
    loop {
        for address in listed() {
            if let Entry::Vacant(place) = pool.backends().entry(address) {
                place.insert(Backend { failures: FAILURES_TO_DROP, ..Backend::default() });
                checks.push(check(address));
            }
        }
        // A new worker's kubelet is waiting for the first.
        let pause = if checks.is_empty() { RECHECK } else { CHECK_INTERVAL };
        tokio::select! {
            () = sleep(pause) => {}
            Some(()) = checks.next() => {}
        }
    }
}

async fn forward(mut client: TcpStream, pool: Pool, port: u16) {
    // With none ready, any is better than none.
    for ready in [true, false] {
        let Some((mut server, Signals { leave, cut })) = connect(pool.in_order(ready), port).await else { continue };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        cut.run_until_cancelled(relay::run(&mut client, &mut server, &leave)).await;
        return;
    }
}

/// To the first that accepts, each having a head start on the next.
async fn connect(backends: Vec<(IpAddr, Signals)>, port: u16) -> Option<(TcpStream, Signals)> {
    let attempt = |(place, (address, signals)): (u32, (IpAddr, Signals))| {
        Box::pin(async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            let server = timeout(CONNECT_LIMIT, TcpStream::connect((address, port))).await??;
            Ok::<_, std::io::Error>((server, signals))
        })
    };
    if backends.is_empty() {
        return None;
    }
    select_ok((0..).zip(backends).map(attempt)).await.ok().map(|(first, _)| first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_moved_off_a_failed_master_only_if_another_is_ready() {
        let (a, b) = ("10.0.0.1".parse().unwrap(), "10.0.0.2".parse().unwrap());
        let pool = Pool::default();
        pool.backends().extend([a, b].map(|address| (address, Backend::default())));
        let [on_a, on_b] = [a, b].map(|address| pool.backends()[&address].signals.cut.clone());

        pool.note(a, None, true);
        assert!(!on_a.is_cancelled(), "one missed check is forgiven");
        pool.note(a, None, true);
        assert!(on_a.is_cancelled());
        assert_eq!(pool.in_order(true).into_iter().map(|(address, _)| address).collect::<Vec<_>>(), [b]);

        (0..5).for_each(|_| assert!(pool.note(b, None, true)));
        assert!(!on_b.is_cancelled(), "the last master keeps its clients");
        assert!(!pool.note(b, None, false), "unlisted and failing, it is forgotten");
        assert!(on_b.is_cancelled());
    }

    #[test]
    fn a_master_that_stops_gets_no_new_client_and_is_not_cut_while_it_may_finish_requests() {
        let (a, b) = ("10.0.0.1".parse().unwrap(), "10.0.0.2".parse().unwrap());
        let pool = Pool::default();
        pool.backends().extend([a, b].map(|address| (address, Backend::default())));
        let [on_a, on_b] = [a, b].map(|address| pool.backends()[&address].signals.clone());
        let ready = || Vec::from_iter(pool.in_order(true).into_iter().map(|(address, _)| address));

        pool.note(a, Some(Readiness::Stopping), true);
        assert_eq!(ready(), [b]);
        (0..5).for_each(|_| assert!(pool.note(a, None, false)));
        assert!(on_a.leave.is_cancelled() && !on_a.cut.is_cancelled());

        pool.backends().get_mut(&a).unwrap().stopping = Instant::now().checked_sub(TO_FINISH);
        pool.note(a, None, true);
        assert!(on_a.cut.is_cancelled(), "a machine that has gone meanwhile closes nothing");

        pool.note(b, Some(Readiness::Stopping), true);
        assert!(!on_b.leave.is_cancelled(), "the last master keeps its clients");

        pool.note(a, Some(Readiness::Ready), true);
        pool.note(b, Some(Readiness::Stopping), true);
        pool.note(b, Some(Readiness::Ready), true);
        assert!(on_b.leave.is_cancelled() && !pool.backends()[&b].signals.leave.is_cancelled());
    }
}
