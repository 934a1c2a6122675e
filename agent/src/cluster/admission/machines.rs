//! Which machines are given assets: the cluster's nodes, and machines that may join it.
//!
//! It needs no API server, so workers fetch while the first master is still starting.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::Admission;
use super::decision::{check_server, is_instance_id, novas_trouble, wrong_token};
use crate::base::{Error, Result};
use crate::cluster::retired;
use crate::model::spec::{self, Cloud};
use crate::node::join::pass::Caller;
use crate::platform::host::Saved;
use crate::platform::openstack::{AT_REST, CLUSTER_TAG, GROUP_TAG, Server};

const API_PATIENCE: Duration = Duration::from_secs(2);
/// The age of a list that may be trusted to lack no server. Strangers cannot make a master list more often.
const FOR_A_NEW_SERVER: Duration = Duration::from_secs(5);
const KEPT_FOR: Duration = Duration::from_mins(1);

/// What Nova has said of servers that asked for assets, so that their join need not ask again.
#[derive(Default)]
pub(super) struct Shown(Mutex<HashMap<String, (Server, Instant)>>);

impl Shown {
    pub fn take(&self, id: &str) -> Option<Server> {
        self.recent().remove(id).map(|(server, _)| server)
    }

    fn recent(&self) -> MutexGuard<'_, HashMap<String, (Server, Instant)>> {
        let mut servers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        servers.retain(|_, (_, when)| when.elapsed() < KEPT_FOR);
        servers
    }
}

impl Admission {
    /// `claim` is a name and an instance. `before_nova` may refuse the question to Nova.
    pub(crate) async fn check_machine(
        &self,
        group: &str,
        caller: &Caller,
        source: IpAddr,
        claim: &str,
        before_nova: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let named = claim.split_once(' ').filter(|(name, id)| spec::is_label(name) && is_instance_id(id));
        let (name, id) = named.ok_or_else(|| Error::invalid("the request names no machine"))?;
        retired::List::peek(&self.root).unwrap_or_default().check(name, id, &[source])?;
        if let Some(pass) = caller.pass.clone().filter(|pass| pass.name == name && pass.instance_id == id) {
            let holder = Caller { has_token: false, pass: Some(pass) };
            if timeout(API_PATIENCE, self.check_reader(&holder, group)).await.unwrap_or(Ok(())).is_ok() {
                return Ok(());
            }
        }
        if !caller.has_token {
            return Err(wrong_token());
        }
        let spec = &self.revisions.own().revision.spec;
        if spec.cloud != Cloud::OpenStack {
            return Ok(());
        }
        let access = self.revisions.access()?;
        let cloud = access.required_cloud().map_err(novas_trouble)?;
        let check = |server: Option<&Server>| check_server(server, &spec.name, group, id, &[source]);
        let shown = self.shown.recent().get(id).map(|(server, _)| server.clone());
        if check(shown.or_else(|| cloud.listed_server(&spec.name, id, AT_REST)).as_ref()).is_ok() {
            return Ok(());
        }
        before_nova()?;
        let server = cloud.server(id).await.map_err(novas_trouble)?;
        check(server.as_ref())?;
        self.shown.recent().extend(server.map(|server| (id.to_owned(), (server, Instant::now()))));
        Ok(())
    }

    /// For the store's copies. Such a request names no machine, so a machine without a pass is known by its address.
    pub(crate) async fn check_source(&self, group: &str, caller: &Caller, source: IpAddr) -> Result<()> {
        let (spec, retired) =
            (&self.revisions.own().revision.spec, retired::List::peek(&self.root).unwrap_or_default());
        if let Some(pass) = &caller.pass {
            return retired.check(&pass.name, &pass.instance_id, &[source]);
        }
        if spec.cloud != Cloud::OpenStack {
            return Ok(());
        }
        let access = self.revisions.access()?;
        let cloud = access.required_cloud().map_err(novas_trouble)?;
        let is_there = |server: &Server| check_server(Some(server), &spec.name, group, &server.id, &[source]).is_ok();
        for max_age in [AT_REST, FOR_A_NEW_SERVER] {
            let servers = cloud.cluster_servers(&spec.name, max_age).await.map_err(novas_trouble)?;
            if let Some(server) = servers.into_iter().find(is_there) {
                return retired.check("", &server.id, &[source]);
            }
        }
        Err(Error::transient(format!("Nova lists no server of the group {group} at {source}"))
            .fix(format!("give the server the metadata {CLUSTER_TAG}={} and {GROUP_TAG}={group}", spec.name)))
    }
}
