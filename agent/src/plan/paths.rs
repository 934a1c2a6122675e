//! Where things are on a node. Kubernetes' files have kubeadm's names where it has one.

use crate::base::Digest;

pub const BOOT_CONFIG: &str = "/etc/keelson/boot.yaml";
pub const FETCH_SCRIPT: &str = "/etc/keelson/fetch.sh";
pub const NETWORK_ENV: &str = "/etc/keelson/network.env";
pub const TRUST: &str = "/etc/keelson/trust";
pub const STATE: &str = "/var/lib/keelson";
/// Apart from the state, so that a reset leaves it.
pub const OWN_BACKUPS: &str = "/var/backups/keelson";
pub const ETCD_DATA: &str = "/var/lib/etcd";
/// On the volume: how this member starts.
pub const ETCD_ENV: &str = "/var/lib/etcd/keelson.env";
/// On the volume, for as long as this member is known to vote.
pub const ETCD_VOTER: &str = "/var/lib/etcd/keelson.voter";
/// Gone at each boot, until keelson has asked whether etcd was restored meanwhile.
pub const ETCD_CLEARED: &str = "/run/keelson/etcd-cleared";
pub const UNITS: &str = "/etc/systemd/system";
pub const KUBERNETES: &str = "/etc/kubernetes";
pub const STATIC_PODS: &str = "/etc/kubernetes/manifests";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const ETCD_CA: &str = "/etc/kubernetes/pki/etcd/ca.crt";
pub const CNI_PROGRAMS: &str = "/opt/cni/bin";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// A certificate's path without `.crt` or `.key`.
pub fn stem(name: &str) -> String {
    format!("{PKI}/{name}")
}

pub fn certificate(name: &str) -> String {
    format!("{PKI}/{name}.crt")
}

pub fn key(name: &str) -> String {
    format!("{PKI}/{name}.key")
}

pub fn kubeconfig(name: &str) -> String {
    format!("{KUBERNETES}/{name}.conf")
}

/// The paths that follow `host.installDir`.
#[derive(Debug, Clone)]
pub struct Paths {
    install_dir: String,
}

impl Paths {
    pub fn new(install_dir: &str) -> Self {
        Self { install_dir: install_dir.trim_end_matches('/').into() }
    }

    pub fn install_dir(&self) -> &str {
        &self.install_dir
    }

    pub fn programs(&self) -> String {
        format!("{}/bin", self.install_dir)
    }

    pub fn program(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.install_dir)
    }

    pub fn packages(&self) -> String {
        format!("{}/pkg", self.install_dir)
    }

    pub fn package(&self, digest: &Digest) -> String {
        format!("{}/{digest}", self.packages())
    }

    /// Where other CNI installers expect it, unless /opt is of no use on this host.
    pub fn cni_programs(&self) -> String {
        if self.install_dir.starts_with("/opt/") { CNI_PROGRAMS.into() } else { format!("{}/cni", self.install_dir) }
    }
}
