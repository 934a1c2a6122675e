//! A node's watches of the API: of the Nodes or their shards for its routes, and of what its policies select.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep};

use crate::base::Error;
use crate::model::state::Revision;
use crate::node::Trouble;
use crate::platform::host::Root;
use crate::platform::kube::{Feed, Follower, Kube, Object};
use crate::platform::net::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// While a new node or new pods wait for the watch.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// All nodes may be retrying at once.
const LONG_PAUSE: Duration = Duration::from_secs(10);
/// Shorter outages are part of every boot.
pub(super) const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Nodes { is_master: bool },
    Shards { is_master: bool },
    Policies,
}

pub(super) async fn follow<T: Object>(
    root: &Root,
    revision: &Revision,
    purpose: Purpose,
    path: &str,
    feed: &Sender<Feed<T>>,
) -> Infallible {
    let kind = path.rsplit('/').next().unwrap_or(path);
    // New workers wait for what masters publish.
    let pause = |is_master| if is_master { SHORT_PAUSE } else { LONG_PAUSE };
    let (topic, effect, longest_pause) = match purpose {
        Purpose::Nodes { is_master } => {
            ("pod routes".into(), "they stay as they are, since the Nodes cannot be watched", pause(is_master))
        }
        Purpose::Shards { is_master } => {
            ("watching the routes".into(), "what masters publish of them cannot be read", pause(is_master))
        }
        Purpose::Policies => (format!("watching {kind}"), "the rules of NetworkPolicy stay as they are", SHORT_PAUSE),
    };
    let (trouble, mut follower) = (Trouble::new(root, topic), Follower::new(path, feed));
    let (mut backoff, has_list) = (Backoff::new(FIRST_PAUSE, SHORT_PAUSE), || feed.borrow().objects.is_some());
    loop {
        let (started, had_list) = (Instant::now(), has_list());
        let session = async {
            // Made for each session, since the certificate is renewed, and at first is not there.
            let kube = Kube::as_kube_proxy(root, revision)?;
            if purpose == Purpose::Policies && !had_list && kube.is_forbidden(&format!("{path}?limit=1")).await? {
                feed.send_if_modified(|feed| !std::mem::replace(&mut feed.is_forbidden, true));
                return Err(Error::transient(format!("this node may not list {path}"))
                    .fix("run this version of keelson on the masters, and see their `keelson status`"));
            }
            let outcome = follower.follow(&kube, || trouble.set(None)).await;
            if outcome.is_err() && matches!(purpose, Purpose::Shards { .. }) {
                let is_forbidden = kube.is_forbidden(&format!("{path}?limit=1")).await.unwrap_or(false);
                feed.send_if_modified(|feed| std::mem::replace(&mut feed.is_forbidden, is_forbidden) != is_forbidden);
                // No problem: masters of 0.1.0 grant no such right, and the Nodes are watched instead.
                if is_forbidden {
                    follower.heard = Instant::now();
                    trouble.set(None);
                }
            }
            outcome
        };
        let outcome = session.await;
        if has_list() && (!had_list || started.elapsed() > LONG_PAUSE) {
            backoff = Backoff::new(FIRST_PAUSE, longest_pause);
        }
        if let Some(error) = outcome.err().filter(|_| follower.heard.elapsed() > GRACE) {
            trouble.set(Some(&error.context(effect)));
        }
        // Such a worker watches the Nodes, so nothing waits, and the refusal may last for days.
        let is_refused = purpose == Purpose::Shards { is_master: false } && !has_list() && feed.borrow().is_forbidden;
        sleep(if is_refused { LONG_PAUSE } else { backoff.next_delay() }).await;
    }
}
