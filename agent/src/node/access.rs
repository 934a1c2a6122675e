//! A node's ways to the outside: HTTP, the cloud and the state store.

use std::sync::{Arc, Mutex, PoisonError};

use super::Desired;
use crate::assets::{Fetcher, Progress};
use crate::base::{Error, Result, Secret};
use crate::boot::{BootConfig, Privilege};
use crate::host::Root;
use crate::join::ControlPlane;
use crate::net::{Http, Policy};
use crate::openstack::{Credentials, Session};
use crate::plan::no_proxy_list;
use crate::spec::Cluster;
use crate::state::{Login, Logins};
use crate::store::{self, S3Credentials, Store, StoreUrl};

/// Outlives the attempts, since a session remembers a refused password and so never locks its account.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<Vec<(Credentials, Policy, Session)>>>);

impl Sessions {
    fn get(&self, credentials: Credentials, policy: &Policy) -> Result<Session> {
        let mut sessions = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., session)) = sessions.iter().find(|(known, route, _)| *known == credentials && route == policy)
        {
            return Ok(session.clone());
        }
        let session = Session::new(credentials.clone(), policy)?;
        sessions.push((credentials, policy.clone(), session.clone()));
        Ok(session)
    }
}

#[derive(Clone)]
pub struct Access {
    pub policy: Policy,
    pub http: Http,
    pub cloud: Option<Session>,
    /// A worker has it only if it needs no credentials.
    pub store: Option<Arc<dyn Store>>,
}

impl Access {
    /// By what user-data said.
    pub fn at_boot(boot: &BootConfig, sessions: &Sessions) -> Result<Self> {
        let (openstack, s3) = boot_credentials(boot);
        Self::new(boot, boot.network.clone(), openstack, s3, sessions)
    }

    /// By the revision, which supersedes user-data. `logins` are unknown to a worker that has not joined.
    pub fn under(desired: &Desired, logins: Option<&Logins>, sessions: &Sessions) -> Result<Self> {
        let (boot, spec, sealed) = (&desired.boot, &desired.revision.spec, desired.sealed.as_ref());
        let logins = sealed.map(|sealed| &sealed.logins).or(logins);
        let mut policy = network_policy(spec, logins.and_then(|logins| logins.proxy.as_ref()));
        policy.no_proxy = no_proxy_list(spec);
        if logins.is_none() && policy.proxy.is_some() && boot.network.proxy.is_some() {
            policy.proxy.clone_from(&boot.network.proxy);
        }
        let (openstack, s3) = boot_credentials(boot);
        let published = sealed.and_then(|sealed| sealed.openstack.clone());
        let openstack =
            published.map(|credentials| credentials.with_source("the last `keelson publish`")).or(openstack);
        Self::new(boot, policy, openstack, sealed.and_then(|sealed| sealed.s3.as_ref()).or(s3), sessions)
    }

    fn new(
        boot: &BootConfig,
        policy: Policy,
        openstack: Option<Credentials>,
        s3: Option<&S3Credentials>,
        sessions: &Sessions,
    ) -> Result<Self> {
        let http = Http::new(&policy)?;
        let cloud = openstack.map(|credentials| sessions.get(credentials, &policy)).transpose()?;
        let store = boot.state.as_ref().map(|url| store::open(url, &http, cloud.as_ref(), s3)).transpose()?;
        Ok(Self { policy, http, cloud, store })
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

    /// For the revision's assets.
    pub fn fetcher(&self, root: &Root, desired: &Desired, progress: Progress) -> Fetcher {
        let stores = if desired.revision.assets_in_store { self.stores(root, &desired.boot) } else { Vec::new() };
        Fetcher::new(self.http.clone(), stores, progress)
    }

    pub fn required_cloud(&self) -> Result<&Session> {
        self.cloud.as_ref().ok_or_else(|| {
            Error::lasting("this master has no OpenStack credentials, and `cloud: openstack` needs them")
                .fix("publish again with OS_* set, or with --os-cloud or --openrc")
        })
    }
}

fn boot_credentials(boot: &BootConfig) -> (Option<Credentials>, Option<&S3Credentials>) {
    match &boot.privilege {
        Privilege::ControlPlane { openstack, s3, .. } => {
            (openstack.clone().map(|credentials| credentials.with_source("this node's user-data")), s3.as_ref())
        }
        Privilege::Worker { .. } => (None, None),
    }
}

/// The proxy and the CAs as cluster.yaml gives them.
pub fn network_policy(spec: &Cluster, login: Option<&Login>) -> Policy {
    let proxy = spec.proxy.url.clone().map(|mut url| {
        if let Some(login) = login {
            let encoded =
                |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
            // These fail only for a URL with no host, which the spec refuses.
            let _ = url.set_username(&encoded(&login.username));
            let _ = url.set_password(Some(&encoded(login.password.expose())));
        }
        Secret::new(url.as_str().trim_end_matches('/'))
    });
    Policy { proxy, no_proxy: spec.proxy.no_proxy.clone(), certificates: spec.trust.certificates.clone() }
}
