//! The tasks that follow the protocol's state: the view, the hosts file, the saved state and the log.
//! Each acts at once on a change and then rests, so a burst of changes costs only a few runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{Shared, lock, saved};
use crate::{Problem, View, hosts};

const VIEW_REST: Duration = Duration::from_millis(10);
const LONGEST_VIEW_REST: Duration = Duration::from_secs(4);
const HOSTS_REST: Duration = Duration::from_millis(50);
const HOSTS_RETRY: Duration = Duration::from_millis(500);
/// A program that rewrites the file empties it first. Let it finish.
const HOSTS_SETTLE: Duration = Duration::from_millis(50);
const SAVE_REST: Duration = Duration::from_secs(1);
const LOG_REST: Duration = Duration::from_secs(60);
const BEATS_PER_LOG: u32 = 3;
const MAX_CONFLICTS: usize = 16;

/// What the keepers have to report.
#[derive(Default)]
pub struct Files {
    pub hosts_writes: u64,
    pub hosts_problems: Vec<Problem>,
    pub state_problem: Option<Problem>,
}

pub async fn keep_view(shared: Arc<Shared>) {
    loop {
        shared.changed.notified().await;
        let began = Instant::now();
        shared.refresh_view();
        // In a large cluster a view takes a while to build. Spend a tenth of the time on it at most.
        sleep((began.elapsed() * 9).clamp(VIEW_REST, VIEW_REST * 20)).await;
        let rest = rest_among(shared.view.borrow().members.len());
        let _ = timeout(rest, shared.publisher_changed.notified()).await;
    }
}

/// Members come, go and are suspected more often in a large cluster, and each new view costs every reader more.
/// So such changes wait for each other. A published name does not wait, since a failover may hang on it.
fn rest_among(members: usize) -> Duration {
    Duration::from_secs(members as u64 / 100).min(LONGEST_VIEW_REST)
}

pub async fn keep_hosts(shared: Arc<Shared>, path: PathBuf) {
    let mut views = shared.view.subscribe();
    let mut written: Option<(Arc<View>, Option<Fingerprint>)> = None;
    loop {
        let found = fingerprint(&path);
        let is_disturbed = written.as_ref().is_some_and(|(_, left)| *left != found);
        if is_disturbed {
            sleep(HOSTS_SETTLE).await;
        }
        let view = views.borrow_and_update().clone();
        // The names are compared once for each view, so a node at rest does no more in a large cluster.
        let is_news = written.as_mut().is_none_or(|(last, _)| {
            !Arc::ptr_eq(last, &view) && std::mem::replace(last, view.clone()).names != view.names
        });
        if is_disturbed || is_news {
            let before = fingerprint(&path);
            written = None;
            match write_hosts(&shared, &path).await {
                // Somebody may write right after us, so a fingerprint counts only once a pass found all in order.
                Ok(true) => {
                    sleep(HOSTS_REST).await;
                    continue;
                }
                Ok(false) => written = Some((view, before)),
                Err(_) => sleep(HOSTS_RETRY).await,
            }
        }
        // At each beat the file is looked at, never written, in case something else changed it.
        tokio::select! {
            _ = views.changed() => {}
            () = shared.beat.notified() => {}
        }
    }
}

/// Returns whether the file had to change.
pub async fn write_hosts(shared: &Arc<Shared>, path: &Path) -> crate::Result<bool> {
    let (shared, path) = (shared.clone(), path.to_owned());
    blocking(move || {
        let view = shared.view.borrow().clone();
        let result = hosts::update(&path, &view.names);
        let mut files = lock(&shared.files);
        files.hosts_problems = match &result {
            Ok(outcome) => {
                let conflicts = outcome.conflicts.iter().take(MAX_CONFLICTS).cloned();
                conflicts.map(|(name, address)| Problem::DefinedOutside { name, address }).collect()
            }
            Err(error) => vec![Problem::File { message: error.to_string() }],
        };
        let written = result?.written;
        files.hosts_writes += u64::from(written);
        Ok(written)
    })
    .await
}

type Fingerprint = (u64, u64, i64, i64);

fn fingerprint(path: &Path) -> Option<Fingerprint> {
    path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub async fn keep_state(shared: Arc<Shared>) {
    let mut views = shared.view.subscribe();
    loop {
        let is_saved = save_state(&shared).await;
        let members = views.borrow().members.len() as u32;
        sleep(SAVE_REST * (1 + members / 100)).await;
        if is_saved {
            let _ = views.changed().await;
        }
    }
}

pub async fn save_state(shared: &Arc<Shared>) -> bool {
    let Some(folder) = shared.state_dir.clone() else { return true };
    let shared = shared.clone();
    blocking(move || {
        let _writing = lock(&shared.writing_state);
        let memory = shared.node().memory();
        let problem = saved::store(&folder, &memory).err().map(|error| Problem::File { message: error.to_string() });
        let is_saved = problem.is_none();
        lock(&shared.files).state_problem = problem;
        is_saved
    })
    .await
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and takes this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Says each problem when it appears, and sums up what was dropped once a minute at most.
pub async fn keep_log(shared: Arc<Shared>) {
    let (mut problems, mut dropped, mut quiet_until) = (Vec::new(), 0, Instant::now());
    loop {
        let stats = shared.stats();
        for problem in stats.problems.iter().filter(|problem| !problems.contains(*problem)) {
            tracing::warn!("{problem}");
        }
        problems = stats.problems;
        if stats.dropped.total() > dropped && Instant::now() >= quiet_until {
            tracing::warn!("gossip has dropped packets: {}", stats.dropped);
            (dropped, quiet_until) = (stats.dropped.total(), Instant::now() + LOG_REST);
        }
        for _ in 0..BEATS_PER_LOG {
            shared.beat.notified().await;
        }
    }
}
