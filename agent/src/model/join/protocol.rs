//! The messages of version 1. Fields may be added, with defaults; none may go or change.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::base::Secret;
use crate::model::state::{Logins, Pointer};
use crate::platform::pki::Issued;

pub(crate) const HELLO: &str = "/v1/hello";
pub(crate) const STORE: &str = "/v1/store/";
/// Followed by a SHA-256. Workers answer it too, on the agent's port.
pub(crate) const ASSETS: &str = "/v1/assets/";
pub(crate) const JOIN: &str = "/v1/join";
pub(crate) const LEAVE: &str = "/v1/leave";
/// A machine asks whether it has been retired.
pub(crate) const RETIRED: &str = "/v1/retired";
pub(crate) const GROUP_HEADER: &str = "keelson-group";
pub(crate) const PASS_HEADER: &str = "keelson-pass";
/// The whole pass. The other header has it without its binding, as every master can read it.
pub(crate) const BOUND_PASS_HEADER: &str = "keelson-bound-pass";
/// The name and the instance of a machine that asks for an asset.
pub(crate) const MACHINE_HEADER: &str = "keelson-machine";
pub(crate) const EPOCH_HEADER: &str = "keelson-epoch";
pub(crate) const MESSAGE_LIMIT: usize = 256 * 1024;

/// The name in a master's certificate. A node's name has no dot, so no worker can be given it.
pub fn server_name(cluster: &str) -> String {
    format!("join.internal.{cluster}")
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    pub name: String,
    pub instance_id: String,
    pub addresses: Vec<IpAddr>,
    /// Of the worker's pointer, so that a master can tell it of a stale one.
    pub sequence: u64,
    /// Of the revision that it is to be answered from.
    pub pointer: Option<Pointer>,
    /// The worker has never joined before.
    pub is_first: bool,
    /// PEM, for kubelet's client and serving certificates and for kube-proxy's.
    pub public_keys: [String; 3],
    pub gossip_key: String,
    pub machine_key: Option<Secret>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JoinResponse {
    pub certificates: [String; 3],
    pub gossip_certificate: String,
    pub gossip_keys: Vec<Secret>,
    pub logins: Logins,
    pub pass: Option<Secret>,
    pub epoch: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaveRequest {
    pub name: String,
    pub instance_id: String,
    pub machine_key: Option<Secret>,
}

/// The body of a 429 from a master that has an asset, and no room to send it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Referral {
    pub size: u64,
    /// The agents of some workers that may have it.
    pub workers: Vec<SocketAddr>,
    /// What those agents want to be shown.
    pub ticket: Issued,
}

/// The body of any other answer but a success.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub message: String,
    pub fix: Option<String>,
}
