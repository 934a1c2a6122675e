//! A worker's side of the protocol. To it the control plane is one more store.

use std::net::IpAddr;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keelson_gossip::NodeKey;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use time::OffsetDateTime;

use super::{GossipPass, Grant, Greeter, MachineKey, Masters, Unverified, pass};
use crate::base::{Error, Kind, Result, Secret, text};
use crate::machine::identity::Identity;
use crate::machine::plan::NodeProfiles;
use crate::model::boot::{BootConfig, Privilege};
use crate::model::join::protocol::{self, JoinRequest, JoinResponse, LeaveRequest, MESSAGE_LIMIT, Refusal};
use crate::model::state::Settled;
use crate::node::Desired;
use crate::platform::host::{Root, Saved};
use crate::platform::net::{self, Body};
use crate::platform::pki::{self, Issued, Validity};
use crate::platform::store::Store;

pub struct ControlPlane {
    root: Root,
    pub greeter: Greeter,
    gossip_port: u16,
    group: String,
    token: Secret,
    pass: Option<Secret>,
    seeds: Vec<IpAddr>,
}

impl ControlPlane {
    /// `None` on a master.
    pub fn new(root: &Root, boot: &BootConfig) -> Option<Self> {
        let Privilege::Worker { cas, join_token, seeds } = &boot.privilege else { return None };
        Some(Self {
            root: root.clone(),
            greeter: Greeter::new(
                &boot.cluster,
                boot.join_port,
                Desired::saved_cas(root, boot).as_ref().unwrap_or(cas),
            ),
            gossip_port: boot.gossip_port,
            group: boot.group.clone(),
            token: join_token.clone(),
            pass: Grant::peek(root).and_then(|grant| grant.pass),
            seeds: seeds.clone(),
        })
    }

    /// Those last known first, in any order, so that workers spread over them.
    pub fn candidates(&self) -> Vec<IpAddr> {
        let mut known = Masters::known(&self.root);
        fastrand::shuffle(&mut known);
        let seeds: Vec<_> = self.seeds.iter().filter(|seed| !known.contains(seed)).copied().collect();
        [known, seeds].concat()
    }

    pub async fn until_one_is_known(&self) {
        while self.candidates().is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    /// The keys are made here and never leave.
    pub async fn join(&self, desired: &Desired, identity: &Identity, is_first: bool) -> Result<Grant> {
        let keys = [pki::new_key()?, pki::new_key()?, pki::new_key()?];
        let gossip_key = NodeKey::generate();
        let request = JoinRequest {
            name: identity.name.clone(),
            instance_id: identity.instance_id.clone(),
            addresses: identity.addresses.clone(),
            sequence: desired.pointer.sequence,
            pointer: Some(desired.pointer.clone()),
            is_first,
            public_keys: [pki::public_key_of(&keys[0])?, pki::public_key_of(&keys[1])?, pki::public_key_of(&keys[2])?],
            gossip_key: gossip_key.public().to_base64(),
            machine_key: Some(MachineKey::ensure(&self.root, identity)?),
        };
        let response =
            self.ask(&identity.addresses, Method::POST, protocol::JOIN, |builder| builder.json(&request)).await?;
        let bytes = Body::from_response(response).read_all(MESSAGE_LIMIT, "a master's answer").await?;
        let answer: JoinResponse =
            serde_json::from_slice(&bytes).map_err(|_| Error::transient("a master's answer cannot be read"))?;

        if let Some(validity) = Validity::of(&answer.certificates[0]) {
            validity.check_fresh("the certificate that a master has just issued", OffsetDateTime::now_utc())?;
        }
        let profiles = NodeProfiles::new(&identity.name, &identity.addresses).into_array();
        let issued = answer.certificates.into_iter().zip(keys).map(|(certificate, key)| Issued { certificate, key });
        let node_key = Secret::new(gossip_key.to_base64());
        Ok(Grant {
            instance_id: identity.instance_id.clone(),
            secrets: desired.revision.sealed,
            certificates: profiles.into_iter().zip(issued).collect(),
            gossip: GossipPass { keys: answer.gossip_keys, node_key, certificate: answer.gossip_certificate },
            logins: answer.logins,
            pass: answer.pass,
            epoch: answer.epoch,
        })
    }

    /// By the first master that knows of one.
    pub async fn settled(&self) -> Option<Settled> {
        let answers: FuturesUnordered<_> =
            self.candidates().into_iter().map(|master| self.greeter.settled(master)).collect();
        answers.filter_map(|answer| std::future::ready(answer.ok().flatten())).next().await
    }

    /// That of etcd, by the first master that tells it.
    pub async fn epoch(&self) -> Option<u64> {
        for master in self.candidates() {
            if let Ok(answer) = self.greeter.hello(master, 0).await {
                return answer.headers().get(protocol::EPOCH_HEADER)?.to_str().ok()?.parse().ok();
            }
        }
        None
    }

    /// A kubelet may not delete its own Node, so a master does.
    pub async fn leave(&self, identity: &Identity) -> Result<()> {
        let (name, instance_id) = (identity.name.clone(), identity.instance_id.clone());
        let request = LeaveRequest { name, instance_id, machine_key: MachineKey::of(&self.root, identity)? };
        self.ask(&identity.addresses, Method::POST, protocol::LEAVE, |builder| builder.json(&request)).await.map(drop)
    }

    /// Tries each master until one answers with a success, a 404 or a 416.
    async fn ask(
        &self,
        own_addresses: &[IpAddr],
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let mut errors = Vec::new();
        for master in self.candidates() {
            let request = self.request(master, own_addresses, method.clone(), path)?;
            match complete(request).send().await {
                Ok(response) if is_an_answer(response.status()) => return Ok(response),
                Ok(response) => errors.push(refusal(response).await.context(format_args!("the master {master}"))),
                Err(cause) => errors.push(self.greeter.explain(master, &cause)),
            }
        }
        Err(self.failure(errors))
    }

    /// With this node's token and pass.
    pub(super) fn request(
        &self,
        master: IpAddr,
        own_addresses: &[IpAddr],
        method: Method,
        path: &str,
    ) -> Result<RequestBuilder> {
        // A master believes only the address that the request really comes from.
        let from = own_addresses.iter().find(|own| own.is_ipv4() == master.is_ipv4()).copied();
        let request = self.greeter.request(master, from, method, path)?;
        let request = request.bearer_auth(self.token.expose()).header(protocol::GROUP_HEADER, &self.group);
        Ok(self.pass.iter().map(Secret::expose).fold(request, |request, whole| {
            request
                .header(protocol::PASS_HEADER, pass::without_binding(whole))
                .header(protocol::BOUND_PASS_HEADER, whole)
        }))
    }

    /// Why no master has served a request, from the error of each.
    pub(super) fn failure(&self, mut errors: Vec<Error>) -> Error {
        if errors.is_empty() {
            errors.extend(Unverified::peek(&self.root).map(Unverified::into_error));
        }
        Error::all(errors).unwrap_or_else(|| {
            Error::transient("no master is known yet").fix(format!(
                "on OpenStack, tag this server keelson-cluster and keelson-group, and open UDP port {} to it; \
                 elsewhere set gossip.seeds before you make user-data",
                self.gossip_port
            ))
        })
    }
}

fn is_an_answer(status: StatusCode) -> bool {
    status.is_success() || matches!(status, StatusCode::NOT_FOUND | StatusCode::RANGE_NOT_SATISFIABLE)
}

pub(super) async fn refusal(response: Response) -> Error {
    let status = response.status();
    let bytes = Body::from_response(response).read_all(MESSAGE_LIMIT, "a master's answer").await.unwrap_or_default();
    let said =
        serde_json::from_slice(&bytes).unwrap_or(Refusal { message: format!("it answered {status}"), fix: None });
    let kind = if net::is_transient_status(status) { Kind::Transient } else { Kind::Permanent };
    Error { fix: said.fix.as_deref().map(text::printable), ..Error::new(kind, text::printable(&said.message)) }
}

#[async_trait]
impl Store for ControlPlane {
    fn describe(&self) -> String {
        "the control plane".into()
    }

    fn is_writable(&self) -> bool {
        false
    }

    async fn open(&self, key: &str, offset: u64) -> Result<Option<Body>> {
        let path = format!("{}{key}", protocol::STORE);
        let get =
            |headers: HeaderMap| self.ask(&[], Method::GET, &path, move |request| request.headers(headers.clone()));
        let response = net::from_offset(offset, get).await?;
        Ok((response.status() != StatusCode::NOT_FOUND).then(|| Body::from_response(response)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refusal_cannot_steer_the_console() {
        let answer = hyper::Response::builder().status(403).body(r#"{"message": "a\u001b[2J", "fix": "b\nready"}"#);
        assert_eq!(refusal(answer.unwrap().into()).await, Error::permanent("a [2J").fix("b ready"));
    }
}
