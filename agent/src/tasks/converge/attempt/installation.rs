//! The part of an attempt that changes the machine, from the downloads to healthy services.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared, select};
use tokio::time::Instant;

use super::{Attempt, DAEMON};
use crate::base::{Code, Error, Result};
use crate::cluster::etcd;
use crate::machine::identity::Identity;
use crate::machine::plan;
use crate::model::{Paths, paths};
use crate::node::join::ControlPlane;
use crate::node::{Access, Desired, Drift, Update};
use crate::platform::host::{Saved, own_digest};
use crate::tasks::converge::Run;
use crate::tasks::converge::announcer::Stage;
use crate::tasks::converge::volumes::Volumes;

type Downloads<'d> = Shared<LocalBoxFuture<'d, Result<()>>>;

impl Attempt<'_> {
    pub(super) async fn install(
        &mut self,
        desired: &Desired,
        identity: Option<&Identity>,
        access: &Access,
    ) -> Result<()> {
        let (run, applier, role) = (self.run, self.applier, self.boot.role());
        run.announcer.progress(Stage::Install, "fetching assets and mounting volumes");
        let paths = Paths::new(&self.boot.install_dir);
        let assets = plan::asset_steps(&desired.revision.spec, role, &paths, &plan::own_binary(own_digest()?))?;
        let fetcher = access.fetcher(&run.root, desired, identity, run.progress.clone());
        let overlaps = identity.is_some() && self.has_nothing_to_lose(desired);
        let downloads = match overlaps {
            true => applier.download_beside(&assets, &fetcher, role).boxed_local().shared(),
            false => applier.download(&assets, &fetcher, run.policy.depth).boxed_local().shared(),
        };
        // Boxed, since it is most of the attempt's size.
        let building = Box::pin(self.build(desired, identity, access, downloads.clone(), overlaps));
        // The downloads run to their end, whatever else fails: what has arrived need not come again.
        let (downloaded, built) = tokio::join!(downloads, building);
        built.map_err(|error| downloaded.err().filter(|_| overlaps).unwrap_or(error))
    }

    /// Only such a machine is changed before all its assets have arrived. A member that joins other masters waits
    /// too, since their quorum would count on a master that may never be whole.
    fn has_nothing_to_lose(&self, desired: &Desired) -> bool {
        let has_peers = desired.keys().is_some() && desired.revision.spec.etcd.members.len() > 1;
        self.run.policy.is_a_boot() && !self.run.dry_run && self.is_new() && self.applier.is_first() && !has_peers
    }

    async fn build(
        &mut self,
        desired: &Desired,
        identity: Option<&Identity>,
        access: &Access,
        downloads: Downloads<'_>,
        overlaps: bool,
    ) -> Result<()> {
        let (run, root) = (self.run, &self.run.root);
        let acts = root.is_live() && !run.dry_run;
        let volumes = Volumes { run, desired, identity, access };
        let (volume_member, mounted) = (volumes.for_etcd().await, volumes.further().await);
        // A volume may bring etcd's data with it.
        let goes_ahead = overlaps && etcd::is_blank(root);
        let (downloaded, downloads) = if goes_ahead { (Ok(()), Some(downloads)) } else { (downloads.await, None) };
        if volume_member.as_ref().is_err_and(|error| error.code == Some(Code::VolumesInUse)) {
            run.stuck_since.set(Instant::now());
        }
        if volume_member.is_ok() {
            self.confirm_first_revision(desired, false).await?;
        }
        self.go_on_if_settled(downloaded)?;
        let member = volume_member?.or_else(|| self.boot.etcd_member.clone());
        self.go_on_if_settled(mounted)?;
        if acts {
            self.cross_to(desired, access).await?;
        }
        self.adopt(desired, identity)?;

        if let Some(identity) = identity.filter(|_| root.is_live()) {
            if let Some((downloads, masters)) = downloads.clone().zip(ControlPlane::new(root, &self.boot)) {
                // A join that fails is tried again only when the downloads have ended.
                select(downloads, pin!(masters.until_one_is_known())).await;
            }
            self.join(desired, identity).await?;
            let fetched = self.fetch_private_files(desired, identity).await;
            self.go_on_if_settled(fetched)?;
            if acts && desired.keys().is_some() {
                run.announcer.progress(Stage::Etcd, "preparing the etcd member");
                let etcd = etcd::Member::new(root, desired, identity, access, &run.report)?;
                etcd.prepare(member.as_deref(), |error| run.setback(error)).await?;
                self.confirm_first_revision(desired, true).await?;
            }
        }

        run.announcer.progress(Stage::Services, "starting the services");
        let member = member.or(etcd::NodeRecord::load(root)?.map(|node_record| node_record.member));
        let steps = self.plan(desired, identity, member.as_deref())?;
        self.applier.configure(&steps, &self.issuer(desired)).await?;
        self.applier.report_strays(&steps);
        let Some(identity) = identity else {
            run.report.warn(match root.follow(paths::BOOT_CONFIG).exists() && !run.dry_run {
                true => {
                    format!("this is an image, and the {} that was in it has secrets: delete it", paths::BOOT_CONFIG)
                }
                false => "no identity was given, so this is an image".into(),
            });
            run.announcer.baked();
            return Ok(());
        };
        let checks = self.checks(desired, identity, access);
        let starting = self.applier.start(&steps, &checks, run.policy.is_the_daemons().then_some(DAEMON));
        let (downloaded, started) = tokio::join!(rest_of(run, downloads), starting);
        downloaded?;
        self.put_off.clone().map_or(started, Err)?;
        let failed_setting = self.applier.failed_setting();
        match &failed_setting {
            // After a reboot it is only drift, or the daemon would never get to its upkeep of etcd's data.
            Some(error) if self.ledger.settled && run.policy.is_a_boot() => run.report.warn(error.on_one_line()),
            Some(error) => return Err(error.clone()),
            None => {}
        }
        if acts {
            checks.all_running().await?;
            self.ledger.settled = true;
            self.save_ledger()?;
            if run.policy.manages_etcd && desired.keys().is_some() {
                etcd::Member::new(root, desired, identity, access, &run.report)?.shrink().await?;
            }
        }
        // A daemon that an update has just brought would remove the keelson that may have to undo it.
        if !run.dry_run
            && (run.policy.is_the_updaters() || Update::under_way(root).is_none())
            && let Err(error) = self.prune(desired)
        {
            run.report.warn(format!("old revisions stay: {}", error.message));
        }
        self.record_drift(failed_setting);
        run.announcer.ready();
        if acts && run.policy.is_the_daemons() {
            self.applier.restart_itself(DAEMON).await?;
        }
        Ok(())
    }

    fn record_drift(&self, failed_setting: Option<Error>) {
        let Run { root, policy, dry_run, report, .. } = self.run;
        if root.is_live() && !(*dry_run && policy.is_by_hand()) {
            let repaired = || Drift {
                changes: Vec::from_iter(failed_setting.map(|error| error.message)),
                strays: report.strays(),
            };
            // Failing to tell must not fail the run.
            let _ = if *dry_run { Drift::found_by(report) } else { repaired() }.save(root);
        }
    }
}

/// Waits for the downloads that are still running, and has the status say so meanwhile.
async fn rest_of(run: &Run, downloads: Option<Downloads<'_>>) -> Result<()> {
    let Some(downloads) = downloads else { return Ok(()) };
    if downloads.peek().is_some_and(Result::is_ok) {
        return Ok(());
    }
    run.announcer.progress(Stage::Install, "fetching assets while the first services start");
    downloads.await.map(|()| run.announcer.progress(Stage::Services, "starting the last services"))
}
