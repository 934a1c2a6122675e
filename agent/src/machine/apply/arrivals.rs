//! Assets that are still on their way while a new machine is configured. Each service waits only for its own.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch::Sender;

use super::{Applier, Issuer};
use crate::base::Result;
use crate::machine::plan::{self, Step};
use crate::model::spec::Role;

/// How long the assets that are needed first may have the cores and the link to themselves. On a slow link, more
/// connections are worth more.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Coming,
    /// Verified and in its package, but not yet linked.
    Fetched,
    Failed,
}

/// By name. An asset that is not listed is in place.
#[derive(Default)]
pub(super) struct Arrivals {
    stages: Sender<BTreeMap<String, Stage>>,
}

impl Arrivals {
    pub fn expect(&self, steps: &[Step]) {
        let names =
            steps.iter().filter_map(|step| if let Step::Asset { asset, .. } = step { Some(asset) } else { None });
        self.stages.send_replace(names.map(|asset| (asset.name.clone(), Stage::Coming)).collect());
    }

    pub fn has_lost_one(&self) -> bool {
        self.stages.borrow().values().any(|stage| *stage == Stage::Failed)
    }

    pub fn tell(&self, asset: &str, is_fetched: bool) {
        self.stages.send_modify(|stages| {
            if let Some(stage) = stages.get_mut(asset) {
                *stage = if is_fetched { Stage::Fetched } else { Stage::Failed };
            }
        });
    }

    /// Whether the step must wait for [`install`].
    pub fn holds_back(&self, step: &Step) -> bool {
        step.linked_asset().is_some_and(|asset| self.stages.borrow().contains_key(asset))
    }

    /// Returns when the download of `asset` may begin.
    pub async fn give_way(&self, asset: &str, role: Role) {
        let wave = plan::wave_of(asset, role);
        let is_ahead = |(name, stage): (&String, &Stage)| *stage == Stage::Coming && plan::wave_of(name, role) < wave;
        let mut stages = self.stages.subscribe();
        _ = tokio::time::timeout(HEAD_START, stages.wait_for(|stages| !stages.iter().any(is_ahead))).await;
    }

    /// Waits for the assets of `service`, and returns whether it has them all.
    pub async fn has_all_for(&self, service: &str) -> bool {
        let own = |stages: &BTreeMap<String, Stage>| {
            Vec::from_iter(stages.iter().filter(|(asset, _)| plan::waits_for(service, asset)).map(|(_, stage)| *stage))
        };
        let mut stages = self.stages.subscribe();
        let ended = stages.wait_for(|stages| own(stages).iter().all(|stage| *stage == Stage::Failed)).await;
        ended.is_ok_and(|stages| own(&stages).is_empty())
    }
}

/// Carries out the steps that were held back, as their assets arrive. A download reports its own failure.
pub(super) async fn install(applier: &Applier<'_>, steps: &[Step]) -> Result<()> {
    let (stages, mut outcome) = (&applier.arrivals.stages, Ok(()));
    let mut news = stages.subscribe();
    loop {
        let at = |wanted| {
            Vec::from_iter(stages.borrow().iter().filter(|(_, stage)| **stage == wanted).map(|(name, _)| name.clone()))
        };
        let fetched = at(Stage::Fetched);
        if fetched.is_empty() {
            if at(Stage::Coming).is_empty() || news.changed().await.is_err() {
                return outcome;
            }
            continue;
        }
        let is_due = |step: &&Step| step.linked_asset().is_some_and(|asset| fetched.iter().any(|name| name == asset));
        let due = Vec::from_iter(steps.iter().filter(is_due).cloned());
        let linked = applier.write_steps(&due, &Issuer::Nobody).await;
        stages.send_modify(|stages| {
            for name in fetched {
                _ = if linked.is_ok() { stages.remove(&name) } else { stages.insert(name, Stage::Failed) };
            }
        });
        outcome = outcome.and(linked);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_service_waits_for_its_own_assets_and_does_not_start_without_one() {
        let arrivals = Arrivals::default();
        let coming = ["etcd", "kubelet", "cni-plugins", "kubectl", "image-0123.tar"];
        arrivals.stages.send_replace(coming.map(|name| (name.into(), Stage::Coming)).into());
        let may_start = |service| arrivals.has_all_for(service).now_or_never();
        let link = |name| arrivals.stages.send_modify(|stages| _ = stages.remove(name));

        assert_eq!((may_start("keelson-api-proxy"), may_start("etcd")), (Some(true), None));
        arrivals.tell("etcd", true);
        assert_eq!(may_start("etcd"), None);
        link("etcd");
        link("kubelet");
        assert_eq!((may_start("etcd"), may_start("kubelet"), may_start("containerd")), (Some(true), None, None));
        arrivals.tell("cni-plugins", false);
        assert_eq!(may_start("kubelet"), Some(false));
    }
}
