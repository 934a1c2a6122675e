//! A master's decisions: who may read the store, and who becomes a node.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_gossip::PublicKey;
use tokio::sync::Semaphore;
use url::Url;

use super::machines::Shown;
use super::revisions::Revisions;
use super::stock::Stock;
use crate::base::{Error, Result, Secret};
use crate::cluster::etcd::{self, Witness};
use crate::cluster::nodes::{self, Marker, Registration};
use crate::cluster::retired::{self, Question};
use crate::machine::identity::{Pass, Proof};
use crate::machine::plan::NodeProfiles;
use crate::model::join::protocol::{JoinRequest, JoinResponse, LeaveRequest};
use crate::model::spec::{self, Cloud, Cluster, Role};
use crate::model::state::{POINTER_KEY, Pointer, RENEW, Sealed};
use crate::node::join::grant::certify_for_gossip;
use crate::node::join::pass::{self, Caller};
use crate::node::{Access, Desired, Sessions};
use crate::platform::host::{Root, Saved};
use crate::platform::kube::Kube;
use crate::platform::openstack::{CLUSTER_TAG, GROUP_TAG, Server, Service};

const JOINS_AT_ONCE: usize = 8;
/// In a serving certificate these would let a worker pose as the API server.
const RESERVED_NAMES: [&str; 2] = ["kubernetes", "localhost"];

pub struct Admission {
    pub(crate) root: Root,
    kube: Kube,
    pub(crate) witness: Witness,
    pub(crate) revisions: Revisions,
    /// Joins queue here, so that a whole group booting at once is no storm for Nova or the API.
    turns: Semaphore,
    pub(super) shown: Shown,
    pub(super) stock: Stock,
}

/// The revisions by which one request is answered.
pub(crate) struct Answering {
    /// The one that a new machine of its group boots on.
    pub first: Arc<Desired>,
    pub newest: Arc<Desired>,
}

impl Admission {
    pub fn new(root: &Root, desired: Desired, sessions: &Sessions) -> Result<Self> {
        let kube = Kube::as_master(&desired.revision, &secrets_of(&desired)?.keys)?;
        let witness = Witness::new(root, &desired);
        let revisions = Revisions::new(root, desired, sessions);
        Ok(Self {
            root: root.clone(),
            kube,
            witness,
            revisions,
            turns: Semaphore::new(JOINS_AT_ONCE),
            shown: Shown::default(),
            stock: Stock::default(),
        })
    }

    /// Returns the worker's revision, for its passwords and labels, and the one for its keys: never one from before
    /// `first`, whose keys may have been retired.
    async fn revisions_for(&self, known: &Answering, request: &JoinRequest) -> Result<[Arc<Desired>; 2]> {
        let Answering { first, newest } = known;
        let (theirs, ours) = (request.sequence, first.pointer.sequence);
        // A node that has joined before may stay on its revision. A new one must not begin on a replayed pointer,
        // nor on a revision that is still on trial.
        if request.is_first && theirs < ours {
            let message = format!("the node's pointer has sequence {theirs}, older than the master's {ours}");
            return Err(Error::transient(message).fix(Pointer::fix_for_older_than(ours)));
        }
        if request.is_first && theirs > ours && !Arc::ptr_eq(first, newest) {
            let message = format!("the node has sequence {theirs}, and the cluster has settled on {ours}");
            return Err(Error::transient(message).fix("it takes the settled revision by itself; see `keelson rollout`"));
        }
        let own = match self.revisions.named(request.pointer.as_ref(), theirs, newest).await {
            Err(error) if theirs > ours => return Err(error),
            named => named.unwrap_or_default().unwrap_or_else(|| first.clone()),
        };
        let keys = if own.pointer.sequence < ours { first.clone() } else { own.clone() };
        Ok([own, keys])
    }

    /// `group` has been shown by a token or a pass; `source` is where the request comes from.
    pub(crate) async fn admit(
        &self,
        known: &Answering,
        group_name: &str,
        caller: &Caller,
        source: IpAddr,
        request: JoinRequest,
    ) -> Result<JoinResponse> {
        check_request(&known.first.revision.spec, source, &request)?;
        let retired = retired::List::current(&self.root, &self.kube, &secrets_of(&known.first)?.keys).await;
        retired.check(&request.name, &request.instance_id, &request.addresses)?;
        self.check_pass(caller, group_name, &request.name, &request.instance_id).await?;
        let [own, desired] = &self.revisions_for(known, &request).await?;
        let (spec, sealed) = (&desired.revision.spec, secrets_of(desired)?);
        let group = own.revision.spec.groups.get(group_name).ok_or_else(wrong_token)?;
        let gossip_key =
            PublicKey::from_base64(&request.gossip_key).map_err(|_| Error::invalid("the gossip key cannot be read"))?;
        let [client, server, proxy] = NodeProfiles::new(&request.name, &request.addresses).into_array();
        let [client_key, server_key, proxy_key] = &request.public_keys;
        let certify = |profile, key| sealed.keys.cas.certify(profile, key, spec.certificates.lifetime.0);
        let certificates = [certify(&client, client_key)?, certify(&server, server_key)?, certify(&proxy, proxy_key)?];

        let _turn = self.turns.acquire().await;
        let access = self.revisions.access()?;
        if names_in_use(desired, &access).await.contains(&request.name) {
            return Err(Error::permanent(format!(
                "{} cannot be a node's name: the cluster calls a server so",
                request.name
            ))
            .fix("rename the machine, or use --node-name"));
        }
        let (name, instance_id) = (request.name.as_str(), request.instance_id.as_str());
        let has_controller = spec.openstack.cloud_controller.enabled;
        let mut registration = Registration {
            name,
            instance_id,
            addresses: &request.addresses,
            provider_id: None,
            zone: None,
            group_name,
            group,
            has_controller,
        };
        let nova = access.cloud.as_ref().filter(|_| spec.cloud == Cloud::OpenStack);
        if spec.cloud == Cloud::OpenStack {
            let server = match self.shown.take(instance_id) {
                None => {
                    access.required_cloud().map_err(novas_trouble)?.server(instance_id).await.map_err(novas_trouble)?
                }
                shown => shown,
            };
            check_server(server.as_ref(), &spec.name, group_name, instance_id, &request.addresses)?;
            registration.provider_id = Some(format!("openstack:///{instance_id}"));
            registration.zone = server.and_then(|server| server.zone);
        }
        self.kube.is_ready().await.map_err(|_| Error::transient("its API server is not ready yet"))?;
        let marker = Marker::new(desired.keys());
        let proof = self.proof(caller, instance_id, request.machine_key.as_ref());
        let binding = registration.admit(&self.kube, nova, &marker, &proof).await?;
        let pass = Pass { name: name.into(), instance_id: instance_id.into(), binding };

        tracing::info!("{name} ({source}) has joined the group {group_name}");
        Ok(JoinResponse {
            certificates,
            gossip_certificate: certify_for_gossip(&sealed.keys, &spec.name, name, Role::Worker, &gossip_key)?,
            gossip_keys: sealed.keys.gossip_keys.clone(),
            logins: own.logins_for(group_name).unwrap_or_default(),
            pass: Some(pass::issue(&pass::mac_key(desired), group_name, &pass)),
            epoch: self.epoch(),
        })
    }

    fn proof<'a>(&self, caller: &'a Caller, instance_id: &str, key: Option<&'a Secret>) -> Proof<'a> {
        Proof { key, pass: caller.pass.as_ref().filter(|pass| pass.instance_id == instance_id), epoch: self.epoch() }
    }

    /// Anybody may ask, so it goes by this master's own copy.
    pub(crate) fn retirement_of(&self, asker: &Question) -> Result<Option<retired::Machine>> {
        let list = retired::List::load(&self.root)?.unwrap_or_default();
        Ok(list.find(&asker.name, &asker.instance_id, &asker.addresses).cloned())
    }

    pub(crate) fn epoch(&self) -> u64 {
        etcd::own_epoch(&self.root)
    }

    /// While the API is down a pass is taken at its word, so that a worker can still be repaired.
    pub(crate) async fn check_reader(&self, caller: &Caller, group: &str) -> Result<()> {
        let Some(Pass { name, instance_id, .. }) = &caller.pass else { return Ok(()) };
        self.check_pass(caller, group, name, instance_id)
            .await
            .or_else(|error| if error.is_transient() { Ok(()) } else { Err(error) })
    }

    /// A pass admits no new machine, and deleting a Node revokes it.
    async fn check_pass(&self, caller: &Caller, group: &str, name: &str, instance_id: &str) -> Result<()> {
        let is_its_own = caller.pass.as_ref().is_some_and(|pass| pass.name == name && pass.instance_id == instance_id);
        match caller.has_token || (is_its_own && nodes::is_registered(&self.kube, name, instance_id, group).await?) {
            true => Ok(()),
            false => Err(wrong_token()),
        }
    }

    pub(crate) async fn release(
        &self,
        group: &str,
        caller: &Caller,
        source: IpAddr,
        request: LeaveRequest,
    ) -> Result<()> {
        if !spec::is_label(&request.name) {
            return Err(Error::invalid("that cannot be a node's name"));
        }
        self.check_pass(caller, group, &request.name, &request.instance_id).await?;
        let proof = self.proof(caller, &request.instance_id, request.machine_key.as_ref());
        nodes::give_up_node(&self.kube, &request.name, &request.instance_id, Some(&proof)).await?;
        tracing::info!("{} ({source}) has left the cluster", request.name);
        Ok(())
    }
}

pub(crate) fn identify(desired: &Desired, group: &str, token: &Secret, pass: &str) -> Result<Caller> {
    let is_for_workers = desired.revision.spec.groups.get(group).is_some_and(|group| group.role == Role::Worker);
    let has_token = secrets_of(desired)?.keys.join_tokens(group).any(|right| right == *token);
    let caller = Caller { has_token, pass: pass::verify(&pass::mac_key(desired), group, pass) };
    Some(caller).filter(|caller| is_for_workers && (has_token || caller.pass.is_some())).ok_or_else(wrong_token)
}

/// To the worker it is something to wait out.
pub(super) fn novas_trouble(error: Error) -> Error {
    Error { kind: crate::base::Kind::Transient, ..error.context("it cannot ask Nova") }
}

pub(super) fn wrong_token() -> Error {
    Error::permanent("the join token is refused: it is not that of a published group of workers, or has been rotated")
        .fix(format!("publish the group; if this machine predates a rotation, {RENEW}"))
}

fn secrets_of(desired: &Desired) -> Result<&Sealed> {
    desired.sealed.as_ref().ok_or_else(|| Error::invalid("only a master can admit workers"))
}

/// A node's name goes into every hosts file, where it would draw the traffic meant for these, passwords included.
async fn names_in_use(desired: &Desired, access: &Access) -> Vec<String> {
    let spec = &desired.revision.spec;
    let downloads = spec.downloads().flat_map(|download| &download.urls);
    let mirrors = spec.registries.values().flat_map(|registry| &registry.mirrors);
    let mut urls: Vec<Url> =
        downloads.chain(mirrors).chain(&spec.proxy.url).chain(&spec.openstack.metadata).cloned().collect();
    if let Some(store) = &access.store {
        urls.extend(store.public_url(POINTER_KEY).await);
    }
    if let Some(cloud) = &access.cloud {
        urls.push(cloud.credentials().auth_url().clone());
        for service in [Service::Compute, Service::Volumes] {
            urls.extend(cloud.url(service, "").await);
        }
    }
    let registries = spec.registries.keys().filter_map(|host| host.split(':').next());
    urls.iter().filter_map(Url::host_str).chain(registries).map(str::to_owned).chain(spec.api.names.clone()).collect()
}

pub fn check_request(spec: &Cluster, source: IpAddr, request: &JoinRequest) -> Result<()> {
    // A worker may truly have one of these, so only a bare claim is refused.
    let is_spoken_for = |address: &IpAddr| {
        spec.gossip.seeds.contains(address)
            || spec.api.names.iter().any(|name| name.parse() == Ok(*address))
            || spec.network.pods.iter().any(|range| range.contains(address))
    };
    let is_the_clusters = |address: &IpAddr| {
        address.is_loopback()
            || address.is_unspecified()
            // To Go's TLS, ::ffff:10.96.0.1 in a certificate is 10.96.0.1.
            || address.to_canonical() != *address
            || spec.api.shared_addresses().any(|shared| shared == *address)
            || spec.network.services.iter().any(|range| range.contains(address))
            || (spec.cloud == Cloud::None && *address != source && is_spoken_for(address))
    };
    let same_family = request.addresses.iter().filter(|address| address.is_ipv4() == source.is_ipv4());
    if !spec::is_label(&request.name) || RESERVED_NAMES.contains(&request.name.as_str()) {
        Err(Error::invalid(format!("{:.80?} cannot be a node's name", request.name))
            .fix("rename the machine, or use --node-name"))
    } else if !is_instance_id(&request.instance_id) {
        Err(Error::invalid("the instance id is malformed"))
    } else if request.addresses.len() > 2 || !same_family.eq([&source]) {
        Err(Error::permanent(format!("the request comes from {source}, which is not the node's address"))
            .fix("nodes must reach each other without NAT; set network.nodes to the range that they share"))
    } else if let Some(address) = request.addresses.iter().find(|address| is_the_clusters(address)) {
        Err(Error::permanent(format!("{address} cannot be a node's address"))
            .fix("keep network.pods, network.services and the masters' addresses apart from the workers' addresses"))
    } else {
        Ok(())
    }
}

pub(super) fn is_instance_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

pub(super) fn check_server(
    server: Option<&Server>,
    cluster: &str,
    group: &str,
    id: &str,
    addresses: &[IpAddr],
) -> Result<()> {
    let server = server.ok_or_else(|| {
        Error::permanent(format!("Nova knows no server {id}"))
            .fix("boot workers in the project that the masters' credentials are for")
    })?;
    for (tag, wanted) in [(CLUSTER_TAG, cluster), (GROUP_TAG, group)] {
        if server.tag(tag).as_deref() != Some(wanted) {
            return Err(Error::permanent(format!("the server {id} lacks the metadata {tag}={wanted}"))
                .fix(format!("openstack server set --property {tag}={wanted} {id}")));
        }
    }
    match addresses.iter().find(|address| !server.addresses.iter().any(|known| known.ip == **address)) {
        Some(address) => Err(Error::permanent(format!("Nova does not list {address} for the server {id}"))
            .fix("set network.nodes to the range of the servers' fixed addresses")),
        None => Ok(()),
    }
}
