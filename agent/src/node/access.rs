//! A node's ways to the outside: HTTP, the cloud and the state store.

use std::sync::{Arc, Mutex, PoisonError};

use super::Desired;
use crate::base::{Error, Result};
use crate::machine::identity::Identity;
use crate::machine::plan::{network_policy, no_proxy_list};
use crate::model::boot::{BootConfig, Privilege};
use crate::model::spec::AssetName;
use crate::model::state::Logins;
use crate::node::join::{ControlPlane, PeerSearch};
use crate::platform::fetch::{Fetcher, Peers, Progress};
use crate::platform::host::Root;
use crate::platform::net::{Http, Policy};
use crate::platform::openstack::{Credentials, Rejections, Session};
use crate::platform::store::{self, S3Credentials, Store, StoreUrl};

const PUBLISHED: &str = "the first publish or the last `keelson rotate cloud-credentials`";

/// Outlives the attempts, since a session remembers a refused password and so never locks its account.
#[derive(Clone, Default)]
pub struct Sessions {
    sessions: Arc<Mutex<Vec<(Credentials, Policy, Session)>>>,
    rejections: Arc<Mutex<Vec<(CloudCredentials, Rejections)>>>,
}

impl Sessions {
    fn get(&self, credentials: Credentials, policy: &Policy) -> Result<Session> {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., session)) = sessions.iter().find(|(known, route, _)| *known == credentials && route == policy)
        {
            return Ok(session.clone());
        }
        let session = Session::new(credentials.clone(), policy)?;
        sessions.push((credentials, policy.clone(), session.clone()));
        Ok(session)
    }

    /// Shared by all who use these credentials, so that `status` hears of a refusal whichever duty met it.
    fn rejections_of(&self, credentials: &CloudCredentials) -> Rejections {
        let mut all = self.rejections.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, rejections)) = all.iter().find(|(known, _)| known == credentials) {
            return rejections.clone();
        }
        let rejections = Rejections::default();
        all.push((credentials.clone(), rejections.clone()));
        rejections
    }
}

#[derive(Clone, Default, PartialEq)]
struct CloudCredentials {
    openstack: Option<Credentials>,
    s3: Option<S3Credentials>,
}

impl CloudCredentials {
    fn of_user_data(boot: &BootConfig) -> Self {
        let Privilege::ControlPlane { openstack, s3, .. } = &boot.privilege else { return Self::default() };
        let openstack = openstack.clone().map(|credentials| credentials.with_source("this node's user-data"));
        Self { openstack, s3: s3.clone() }
    }

    /// The revision's, and those of user-data where it has none.
    fn of_revision(desired: &Desired) -> Self {
        let (sealed, boot) = (desired.sealed.as_ref(), Self::of_user_data(&desired.boot));
        let published = sealed.and_then(|sealed| sealed.openstack.clone());
        Self {
            openstack: published.map(|credentials| credentials.with_source(PUBLISHED)).or(boot.openstack),
            s3: sealed.and_then(|sealed| sealed.s3.clone()).or(boot.s3),
        }
    }
}

#[derive(Clone)]
pub struct Access {
    pub policy: Policy,
    pub http: Http,
    pub cloud: Option<Session>,
    /// A worker has it only if it needs no credentials.
    pub store: Option<Arc<dyn Store>>,
    /// Of the revision's credentials.
    pub rejections: Rejections,
    s3: Option<S3Credentials>,
    s3_fallback: Option<S3Credentials>,
}

impl Access {
    /// By what user-data said.
    pub fn at_boot(boot: &BootConfig, sessions: &Sessions) -> Result<Self> {
        Self::new(boot, boot.network.clone(), CloudCredentials::of_user_data(boot), None, sessions)
    }

    /// By the revision, which supersedes user-data. Where its credentials are refused those of user-data are tried,
    /// so that the master can read the revision that repairs them. `logins` are unknown to a worker that has not
    /// joined.
    pub fn under(desired: &Desired, logins: Option<&Logins>, sessions: &Sessions) -> Result<Self> {
        let (own, fallback) = (CloudCredentials::of_revision(desired), CloudCredentials::of_user_data(&desired.boot));
        Self::new(&desired.boot, policy_under(desired, logins), own, Some(fallback), sessions)
    }

    /// Like [`Self::under`], to find out whether the revision's own credentials work.
    pub fn without_fallback(desired: &Desired, logins: Option<&Logins>, sessions: &Sessions) -> Result<Self> {
        Self::new(&desired.boot, policy_under(desired, logins), CloudCredentials::of_revision(desired), None, sessions)
    }

    fn new(
        boot: &BootConfig,
        policy: Policy,
        own: CloudCredentials,
        fallback: Option<CloudCredentials>,
        sessions: &Sessions,
    ) -> Result<Self> {
        let session = |credentials: Option<Credentials>| credentials.map(|one| sessions.get(one, &policy)).transpose();
        let (mut cloud, mut s3_fallback, mut rejections) =
            (session(own.openstack.clone())?, None, Rejections::default());
        if let Some(fallback) = fallback {
            rejections = sessions.rejections_of(&own);
            let second = session(fallback.openstack)?;
            cloud = cloud.map(|cloud| cloud.with_fallback(second, &rejections));
            s3_fallback = fallback.s3.filter(|keys| Some(keys) != own.s3.as_ref());
        }
        let http = Http::new(&policy)?;
        let mut access = Self { policy, http, cloud, store: None, rejections, s3: own.s3, s3_fallback };
        access.store = boot.state.as_ref().map(|url| access.open(url)).transpose()?;
        Ok(access)
    }

    /// Any store, with this node's credentials.
    pub fn open(&self, url: &StoreUrl) -> Result<Arc<dyn Store>> {
        match (url, &self.s3, &self.s3_fallback) {
            (StoreUrl::S3(place), Some(keys), Some(fallback)) => {
                store::open_s3_with_fallback(place, &self.http, keys, fallback, &self.rejections)
            }
            _ => store::open(url, &self.http, self.cloud.as_ref(), self.s3.as_ref()),
        }
    }

    /// Where revisions come from, in order. To a worker the control plane is one more store.
    pub fn stores(&self, root: &Root, boot: &BootConfig) -> Vec<Arc<dyn Store>> {
        let masters = ControlPlane::new(root, boot);
        let has_masters = masters.as_ref().is_some_and(|masters| root.is_live() || !masters.candidates().is_empty());
        // A file:// store is on the operator's machine, unless it is on this one too.
        let is_elsewhere = has_masters && boot.state.as_ref().is_some_and(StoreUrl::is_missing_folder);
        let own = self.store.clone().filter(|_| !is_elsewhere);
        let masters = masters.filter(|_| has_masters || own.is_none());
        own.into_iter().chain(masters.map(|masters| Arc::new(masters) as Arc<dyn Store>)).collect()
    }

    /// For the revision's assets. A worker that knows its `identity` asks other nodes first.
    pub fn fetcher(&self, root: &Root, desired: &Desired, identity: Option<&Identity>, progress: Progress) -> Fetcher {
        let stores = if desired.revision.assets_in_store { self.stores(root, &desired.boot) } else { Vec::new() };
        let peers = identity.and_then(|identity| PeerSearch::new(root, desired, identity));
        let peers = peers.map(|peers| Arc::new(peers) as Arc<dyn Peers>);
        Fetcher::new(self.http.clone(), stores, progress).sharing(peers, |asset| asset.name != AssetName::Etcd.as_str())
    }

    pub fn required_cloud(&self) -> Result<&Session> {
        self.cloud.as_ref().ok_or_else(|| {
            Error::permanent("this master has no OpenStack credentials, and `cloud: openstack` needs them")
                .fix("run `keelson rotate cloud-credentials` with OS_* set, or with --os-cloud or --openrc")
        })
    }
}

fn policy_under(desired: &Desired, logins: Option<&Logins>) -> Policy {
    let (boot, spec) = (&desired.boot, &desired.revision.spec);
    let logins = desired.sealed.as_ref().map(|sealed| &sealed.logins).or(logins);
    let mut policy = network_policy(spec, logins.and_then(|logins| logins.proxy.as_ref()));
    policy.no_proxy = no_proxy_list(spec);
    if logins.is_none() && policy.proxy.is_some() && boot.network.proxy.is_some() {
        policy.proxy.clone_from(&boot.network.proxy);
    }
    policy
}
