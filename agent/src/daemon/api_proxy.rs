//! The loopback proxy through which kubelet and kube-proxy reach the API.
//!
//! A hosts file cannot rescue an open connection. This can: it checks each master's /readyz,
//! and closes the connections to one that has failed, so that their clients dial again at once.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::base::{Error, Result};
use crate::host::Root;
use crate::join::Masters;
use crate::{kube, pki};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_LIMIT: Duration = Duration::from_millis(1200);
const FAILURES_TO_DROP: u32 = 2;
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub struct Settings {
    pub port: u16,
    pub api_port: u16,
    pub cas: Vec<String>,
    /// On a master: its kubelet must never be newer than the API server that it talks to.
    pub prefer_local: bool,
}

struct Backend {
    /// Checks failed in a row.
    failures: u32,
    /// Closes the connections that it has now.
    cut: CancellationToken,
}

#[derive(Clone, Default)]
struct Pool(Arc<Mutex<BTreeMap<IpAddr, Backend>>>);

impl Pool {
    fn backends(&self) -> MutexGuard<'_, BTreeMap<IpAddr, Backend>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The healthy first, this machine's own before them. With none healthy, any is better than none.
    fn in_order(&self) -> Vec<(IpAddr, CancellationToken)> {
        let mut all: Vec<_> = self
            .backends()
            .iter()
            .map(|(address, backend)| (*address, backend.failures, backend.cut.clone()))
            .collect();
        fastrand::shuffle(&mut all);
        all.sort_by_key(|(address, failures, _)| (*failures >= FAILURES_TO_DROP, *address != LOOPBACK, *failures > 0));
        all.into_iter().map(|(address, _, cut)| (address, cut)).collect()
    }

    /// Returns whether the backend is still worth checking.
    fn note(&self, address: IpAddr, is_ready: bool, is_listed: bool) -> bool {
        let mut backends = self.backends();
        let has_other = backends.iter().any(|(other, backend)| *other != address && backend.failures == 0);
        let Some(backend) = backends.get_mut(&address) else { return false };
        backend.failures = if is_ready { 0 } else { backend.failures.saturating_add(1) };
        let has_failed = backend.failures >= FAILURES_TO_DROP;
        // A lone master that is merely slow keeps its clients: they have nowhere better to go.
        if has_failed && (has_other || !is_listed) {
            std::mem::take(&mut backend.cut).cancel();
        }
        if has_failed && !is_listed {
            backends.remove(&address);
        }
        is_listed || !has_failed
    }
}

pub async fn run(root: Root, settings: Settings) -> Result<Infallible> {
    let Settings { port, api_port, cas, prefer_local } = settings;
    let listener = TcpListener::bind((LOOPBACK, port)).await.map_err(|cause| {
        Error::lasting(format!("cannot listen on {LOOPBACK}:{port}: {cause}"))
            .fix("free that port, or change ports.apiProxy")
    })?;
    let listed = move || Masters::known(&root).into_iter().chain(prefer_local.then_some(LOOPBACK)).collect::<Vec<_>>();
    let pool = Pool::default();
    tokio::spawn(watch_masters(pool.clone(), listed, pki::tls::client(&cas, None)?, api_port));
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(forward(client, pool.clone(), api_port))),
            Err(_) => sleep(CHECK_INTERVAL).await,
        }
    }
}

/// A master that gossip has dropped stays for as long as it answers.
async fn watch_masters(
    pool: Pool,
    listed: impl Fn() -> Vec<IpAddr> + Clone + Send + 'static,
    client: reqwest::Client,
    port: u16,
) {
    loop {
        for address in listed() {
            if pool.backends().contains_key(&address) {
                continue;
            }
            pool.backends().insert(address, Backend { failures: FAILURES_TO_DROP, cut: CancellationToken::new() });
            let (pool, listed, client) = (pool.clone(), listed.clone(), client.clone());
            tokio::spawn(async move {
                let (server, mut was_ready) = (format!("https://{}", SocketAddr::new(address, port)), None);
                loop {
                    let outcome = kube::readiness(&client, &server, CHECK_LIMIT).await;
                    match (&outcome, was_ready.replace(outcome.is_ok())) {
                        (Ok(()), None | Some(false)) => tracing::info!("{server} is ready"),
                        (Err(error), None | Some(true)) => tracing::warn!("{}", error.message),
                        _ => {}
                    }
                    if !pool.note(address, outcome.is_ok(), outcome.is_ok() || listed().contains(&address)) {
                        return;
                    }
                    sleep(CHECK_INTERVAL).await;
                }
            });
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn forward(mut client: TcpStream, pool: Pool, port: u16) {
    for (address, cut) in pool.in_order() {
        let Ok(Ok(mut server)) = timeout(CONNECT_LIMIT, TcpStream::connect((address, port))).await else { continue };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        cut.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server)).await;
        return;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_moved_off_a_failed_master_only_if_another_is_ready() {
        let (a, b) = ("10.0.0.1".parse().unwrap(), "10.0.0.2".parse().unwrap());
        let pool = Pool::default();
        pool.backends().extend([a, b].map(|address| (address, Backend { failures: 0, cut: CancellationToken::new() })));
        let [on_a, on_b] = [a, b].map(|address| pool.backends()[&address].cut.clone());

        pool.note(a, false, true);
        assert!(!on_a.is_cancelled(), "one missed check is forgiven");
        pool.note(a, false, true);
        assert!(on_a.is_cancelled());
        assert_eq!(pool.in_order()[0].0, b);

        (0..5).for_each(|_| assert!(pool.note(b, false, true)));
        assert!(!on_b.is_cancelled(), "the last master keeps its clients");
        assert!(!pool.note(b, false, false), "unlisted and failing, it is forgotten");
        assert!(on_b.is_cancelled());
    }
}
