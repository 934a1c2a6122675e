//! Runs the protocol on tokio, with real sockets, files and time.

mod keepers;
mod network;
mod saved;
mod stream;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::protocol::{Node, Output, Retention, Start};
use crate::trust::random;
use crate::wire::card::Verifier;
use crate::{Config, Error, Key, Record, Result, Stats, View};

/// Long enough for every round of the rumor.
const FAREWELL: Duration = Duration::from_millis(250);

/// A running node. Clones are handles on the same node, which stops when the last one is dropped.
#[derive(Clone)]
pub struct Gossip {
    shared: Arc<Shared>,
    tasks: Arc<tokio::sync::Mutex<JoinSet<()>>>,
    address: SocketAddr,
}

impl Gossip {
    /// Opens the port, writes the hosts block from the saved state, and looks for peers in the background.
    ///
    /// A file that cannot be written does not stop the node: it is tried again, and shows in [`Gossip::stats`].
    pub async fn start(config: Config) -> Result<Self> {
        let sockets = network::Sockets::bind(config.bind).await?;
        let address = sockets.advertised(&config)?;
        let start = Start {
            address,
            seed: random(),
            memory: config.state_dir.as_deref().map(saved::load).unwrap_or_default(),
            verifier: Arc::new(Verifier::new(&config.cluster, &config.trust)),
            retention: Retention::default(),
        };
        let mut node = Node::new(&config, start)?;
        let shared = Arc::new(Shared {
            view: watch::Sender::new(Arc::new(node.view())),
            changes_seen: Mutex::new([node.changes(), node.publishers_changes()]),
            node: Mutex::new(node),
            began: Instant::now(),
            wake: Notify::new(),
            beat: Notify::new(),
            changed: Notify::new(),
            publisher_changed: Notify::new(),
            state_dir: config.state_dir,
            files: Mutex::default(),
            writing_state: Mutex::default(),
            crash: watch::Sender::new(None),
        });
        let mut tasks = JoinSet::new();
        if let Some(path) = config.hosts_file {
            let _ = keepers::write_hosts(&shared, &path).await;
            tasks.spawn(shared.watched("the hosts file", keepers::keep_hosts(shared.clone(), path)));
        }
        if shared.state_dir.is_some() {
            keepers::save_state(&shared).await;
            tasks.spawn(shared.watched("the saved state", keepers::keep_state(shared.clone())));
        }
        tasks.spawn(shared.watched("the network", sockets.run(shared.clone(), config.foreign)));
        tasks.spawn(shared.watched("the view", keepers::keep_view(shared.clone())));
        tasks.spawn(shared.watched("the log", keepers::keep_log(shared.clone())));
        Ok(Self { shared, tasks: Arc::new(tasks.into()), address })
    }

    /// Where peers reach this node.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Replaces this node's records; repeating the same ones costs nothing.
    /// If a name is invalid, or not this node's to publish, nothing changes.
    pub fn publish(&self, records: Vec<Record>) -> Result<()> {
        self.shared.change(|node| node.publish(records))
    }

    /// Tries these addresses now, and again from time to time while they are not members.
    pub fn join(&self, addresses: Vec<SocketAddr>) {
        self.shared.change(|node| node.join(&addresses));
    }

    /// Replaces the key ring. To rotate without an outage, give every node `[old, new]`,
    /// then every node `[new, old]`, then `[new]`.
    pub fn set_keys(&self, keys: Vec<Key>) -> Result<()> {
        self.shared.node().set_keys(&keys)
    }

    /// What this node knows now.
    pub fn view(&self) -> Arc<View> {
        self.shared.view.borrow().clone()
    }

    /// Follows the view as it changes.
    pub fn watch(&self) -> watch::Receiver<Arc<View>> {
        self.shared.view.subscribe()
    }

    /// Counters, and what an operator should know.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Returns if one of the node's tasks has panicked. Then [`Gossip::stop`] it, and start another.
    pub async fn crashed(&self) -> Error {
        let mut crash = self.shared.crash.subscribe();
        // It cannot fail, since this handle keeps the sender.
        let job = crash.wait_for(Option::is_some).await.ok().and_then(|job| *job);
        Error::Crashed(job.unwrap_or_default())
    }

    /// Tells the cluster to drop this node's names at once, and stops. The hosts file stays as it is.
    pub async fn leave(&self) {
        self.shared.change(Node::leave);
        tokio::time::sleep(FAREWELL).await;
        self.stop().await;
    }

    /// Saves the state and frees the port, telling nobody. A restart within two seconds goes unnoticed.
    pub async fn stop(&self) {
        self.tasks.lock().await.shutdown().await;
        keepers::save_state(&self.shared).await;
    }
}

impl fmt::Debug for Gossip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gossip").field("address", &self.address).finish_non_exhaustive()
    }
}

/// What the tasks of one node share.
struct Shared {
    node: Mutex<Node>,
    began: Instant,
    /// Wakes the network loop, because the node may have something to send.
    wake: Notify,
    /// Sounds a few times a second, when the network loop is awake anyway, so that polling wakes nobody.
    beat: Notify,
    /// Wakes the keeper of the view.
    changed: Notify,
    /// Ends the rest that it takes in a large cluster.
    publisher_changed: Notify,
    changes_seen: Mutex<[u64; 2]>,
    view: watch::Sender<Arc<View>>,
    state_dir: Option<PathBuf>,
    files: Mutex<keepers::Files>,
    writing_state: Mutex<()>,
    /// The job of a task that has panicked.
    crash: watch::Sender<Option<&'static str>>,
}

impl Shared {
    fn node(&self) -> MutexGuard<'_, Node> {
        lock(&self.node)
    }

    /// Makes a panic in `task` known to [`Gossip::crashed`].
    fn watched<F: Future>(&self, job: &'static str, task: F) -> impl Future<Output = F::Output> + use<F> {
        let crash = self.crash.clone();
        async move {
            let _witness = PanicWitness { job, crash };
            task.await
        }
    }

    fn reading(&self) -> Duration {
        self.began.elapsed()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Node) -> T) -> T {
        let result = change(&mut self.node());
        self.wake.notify_one();
        result
    }

    /// What to send, and when to tick again.
    fn tick(&self) -> (Vec<Output>, Duration) {
        let mut node = self.node();
        node.tick(self.reading());
        let [any, of_publishers] =
            std::mem::replace(&mut *lock(&self.changes_seen), [node.changes(), node.publishers_changes()]);
        if any != node.changes() {
            self.changed.notify_one();
        }
        if of_publishers != node.publishers_changes() {
            self.publisher_changed.notify_one();
        }
        (node.take_outputs(), node.timeout())
    }

    fn refresh_view(&self) {
        let view = self.node().view();
        if **self.view.borrow() != view {
            self.view.send_replace(Arc::new(view));
        }
    }

    fn stats(&self) -> Stats {
        let mut stats = self.node().stats();
        let files = lock(&self.files);
        stats.hosts_writes = files.hosts_writes;
        stats.problems.extend(files.hosts_problems.iter().chain(&files.state_problem).cloned());
        stats
    }
}

struct PanicWitness {
    job: &'static str,
    crash: watch::Sender<Option<&'static str>>,
}

impl Drop for PanicWitness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.crash.send_replace(Some(self.job));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trust;

    #[tokio::test]
    async fn a_published_name_and_its_withdrawal_are_urgent_and_a_plain_member_is_not() {
        let (key, address) = (Key::generate(), "127.0.0.1:0".parse().unwrap());
        let start =
            async |name| Gossip::start(Config::new("test", name, address, vec![key.clone()], Trust::SharedKey)).await;
        let (watcher, other) = (start("watcher").await.unwrap(), start("other").await.unwrap());
        let urgent_changes_until = async |names: usize| {
            watcher.watch().wait_for(|view| view.names.len() == names).await.unwrap();
            watcher.shared.node().publishers_changes()
        };
        other.join(vec![watcher.address()]);
        assert_eq!(urgent_changes_until(2).await, 0);
        other.publish(vec![Record { name: "api".into(), address: address.ip(), claim: None }]).unwrap();
        let after_publishing = urgent_changes_until(3).await;
        other.publish(Vec::new()).unwrap();
        assert!(0 < after_publishing && after_publishing < urgent_changes_until(2).await);
    }

    #[tokio::test]
    async fn a_task_that_panics_is_named_and_one_that_is_stopped_is_not() {
        let start = async || {
            let address = "127.0.0.1:0".parse().unwrap();
            Gossip::start(Config::new("test", "node", address, vec![Key::generate()], Trust::SharedKey)).await.unwrap()
        };
        let first = start().await;
        tokio::task::yield_now().await;
        first.stop().await;
        assert_eq!(*first.shared.crash.borrow(), None);

        let second = start().await;
        let bug = tokio::spawn(second.shared.watched("the view", async { panic!("a bug") }));
        assert!(matches!(second.crashed().await, Error::Crashed("the view")));
        assert!(bug.await.is_err());
    }
}
