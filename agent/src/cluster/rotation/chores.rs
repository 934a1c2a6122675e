//! The masters' duty: does the chores of the stage that all masters are on, and posts how far it has got.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Progress, Wait, pods, progress, renewal, secrets, stage_of, tokens, trust};
use crate::base::{Error, Result};
use crate::cluster::etcd;
use crate::cluster::nodes::{NotedNode, listing_pause};
use crate::cluster::rollout::messages::{Account, Note};
use crate::model::spec::ComponentName::KubeApiserver;
use crate::model::state::{ControlPlaneKeys, Rotatable, Stage};
use crate::node::{Access, Desired, Known, Trouble};
use crate::platform::host::Root;
use crate::platform::kube::{Kube, Lease};

const POLL: Duration = Duration::from_secs(2);
/// A failed chore may read every Secret again.
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Once all is done: how soon a restore is noticed.
const REST: Duration = Duration::from_secs(10);
/// client-go reads its token file again once a minute.
const REREADING: Duration = Duration::from_secs(60);
const FAILURES_TO_TELL: u64 = 4;

/// Never fails: what goes wrong is reported and tried again.
pub async fn do_chores(
    root: &Root,
    known: &Known,
    keys: &ControlPlaneKeys,
    access: &Access,
    kube: &Kube,
) -> Infallible {
    let desired = &known.desired;
    if desired.revision.lineage.generation == 0 {
        return std::future::pending().await;
    }
    let trouble = Trouble::new(root, "the rotation of keys").after(FAILURES_TO_TELL);
    let chores = Chores { root, desired, keys, access, kube, trouble };
    loop {
        match chores.standing().await {
            Ok(Standing::Due { .. }) => {
                let mut lease = Lease::new(kube, progress::NAME, &known.identity.name);
                lease.acquire().await;
                tokio::select! {
                    () = lease.until_lost() => {}
                    () = chores.run() => {}
                }
                lease.release().await;
            }
            standing => {
                chores.tell(standing.as_ref().err()).await;
                let pause = match standing {
                    Ok(Standing::Done) => REST,
                    Ok(Standing::TooEarly { nodes }) => POLL.max(listing_pause(nodes)),
                    _ => POLL,
                };
                sleep(pause).await;
            }
        }
    }
}

enum Standing {
    Done,
    /// Some API server may still write, sign or trust with an old key.
    TooEarly {
        nodes: usize,
    },
    Due {
        posted: Option<Progress>,
        nodes: Vec<NotedNode>,
    },
}

/// What one master has achieved while it holds the Lease.
#[derive(Default)]
struct Achieved {
    /// Nothing that is stored needs an old key any more.
    data: bool,
    /// Since when every pod has had a new token.
    tokens: Option<Instant>,
}

struct Chores<'a> {
    root: &'a Root,
    desired: &'a Desired,
    keys: &'a ControlPlaneKeys,
    access: &'a Access,
    kube: &'a Kube,
    trouble: Trouble,
}

impl Chores<'_> {
    fn generation(&self) -> u64 {
        self.desired.revision.lineage.generation
    }

    fn has_stage(&self, node: &NotedNode) -> bool {
        Account::on(node).is_some_and(|account| account.is_settled && account.revision == self.desired.pointer.revision)
    }

    /// That the API is away has a problem line of its own.
    async fn tell(&self, failure: Option<&Error>) {
        let is_own = failure.is_some() && self.kube.is_ready().await.is_ok();
        self.trouble.set(failure.filter(|_| is_own));
    }

    async fn standing(&self) -> Result<Standing> {
        let posted = Progress::read(self.kube).await?;
        if Progress::wait_at(posted.as_ref(), self.generation()).is_none() {
            return Ok(Standing::Done);
        }
        let nodes = NotedNode::all(self.kube).await?;
        // A restore brings retired CAs back, and their removal must wait neither for the Lease nor for a lost master.
        trust::remove_retired(self.kube, &self.desired.revision.lineage).await?;
        let mut masters = nodes.iter().filter(|node| node.is_master).peekable();
        let is_due = masters.peek().is_some() && masters.all(|master| self.has_stage(master));
        Ok(if is_due { Standing::Due { posted, nodes } } else { Standing::TooEarly { nodes: nodes.len() } })
    }

    /// For as long as the chores are due.
    async fn run(&self) {
        let mut achieved = Achieved::default();
        while let Ok(Standing::Due { posted, nodes }) = self.standing().await {
            if posted.as_ref().is_none_or(|posted| posted.generation != self.generation()) {
                // etcd may have been restored since the last round.
                achieved = Achieved::default();
            }
            let least_pause = listing_pause(nodes.len());
            let outcome = self.round(nodes, &mut achieved).await;
            let mut failure = outcome.as_ref().err().cloned();
            let waits_for = outcome.unwrap_or_else(|Error { message, fix, .. }| {
                Some(Wait::new(message, fix.unwrap_or_else(|| "see `keelson health`".into())))
            });
            let progress =
                Progress { generation: self.generation(), revision: self.desired.pointer.revision, waits_for };
            if posted.as_ref() != Some(&progress) {
                // The next round reads what has been posted, and so tries again.
                failure = failure.or(progress.post(self.kube).await.err());
            }
            self.tell(failure.as_ref()).await;
            sleep(least_pause.max(if failure.is_none() { POLL } else { AFTER_FAILURE })).await;
        }
    }

    /// `None` if all is done.
    async fn round(&self, nodes: Vec<NotedNode>, achieved: &mut Achieved) -> Result<Option<Wait>> {
        let Self { root, desired, keys, access, kube, .. } = *self;
        let lineage = &desired.revision.lineage;
        if !achieved.data {
            etcd::sign_founding_again(root, desired, access).await?;
            let has_others = keys.encryption_keys.len() + keys.retired.encryption_keys.len() > 1;
            if let Some(key) = keys.encryption_keys.first().filter(|_| has_others) {
                secrets::rewrite(kube, desired, key).await?;
            }
            achieved.data = true;
        }
        match self.renew_tokens(nodes, &mut achieved.tokens).await? {
            None => pods::await_addons(kube, lineage).await,
            wait => Ok(wait),
        }
    }

    async fn renew_tokens(&self, mut nodes: Vec<NotedNode>, renewed: &mut Option<Instant>) -> Result<Option<Wait>> {
        let (revision, of) = (&self.desired.revision, Rotatable::ServiceAccountKey);
        // With a signing key of the operator's own, no token would ever be of keelson's.
        let is_keelsons = self.desired.flag(KubeApiserver, "service-account-signing-key-file").is_none();
        // Also after a later rotation of another key, since a restore may bring old tokens back.
        let is_due = is_keelsons && revision.lineage.made.contains_key(&of);
        let Some(key) = self.keys.service_account_keys.first().filter(|_| is_due) else { return Ok(None) };
        let (key, is_before_retirement) = (tokens::key_id(key)?, stage_of(&revision.lineage, of) == Some(Stage::Used));
        let mut wait = tokens::renew_secrets(self.kube, &key).await?;
        if renewal::is_due(revision) {
            // With the old key gone, a node that is off has nothing more to lose.
            nodes.retain(|node| is_before_retirement || self.has_stage(node));
            wait = renewal::order(self.kube, &nodes, self.generation(), &key).await?.or(wait);
        }
        if wait.is_some() {
            *renewed = None;
        } else if is_before_retirement && renewed.get_or_insert_with(Instant::now).elapsed() < REREADING {
            wait = Some(Wait::new("pods get a minute to read their new tokens", "run the command again"));
        }
        Ok(wait)
    }
}
