//! The steps of a plan: plain data, each saying what should be true of the host.

use serde::{Serialize, Serializer};

use super::HostSetting;
use crate::base::Secret;
use crate::model::spec::Mode;
use crate::platform::fetch::Asset;
use crate::platform::pki::Profile;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    /// Verified and unpacked into `folder`. One with no URL is the running binary.
    Asset {
        asset: Asset,
        folder: String,
    },
    /// A relative link in `into` for each program in `from`.
    Programs {
        name: String,
        from: String,
        into: String,
    },
    /// A file in `into` for each program of the asset in `from`. A link would dangle in a pod that mounts only `into`.
    Plugins {
        #[serde(skip)]
        asset: Asset,
        from: String,
        into: String,
        /// A CNI's installer may replace them.
        replaceable: bool,
    },
    Directory {
        path: String,
        mode: Mode,
    },
    File {
        path: String,
        mode: Mode,
        contents: Contents,
    },
    /// A private file whose contents are not at hand. What is there stays as it is.
    Kept {
        path: String,
    },
    /// Something that an earlier plan had and this one has not.
    Absent {
        path: String,
    },
    Link {
        path: String,
        target: String,
    },
    /// `stem`.crt and `stem`.key, kept for as long as they fit the profile.
    Certificate {
        stem: String,
        profile: Profile,
    },
    Module {
        name: &'static str,
        required: bool,
    },
    Sysctl {
        key: String,
        value: &'static str,
        required: bool,
    },
    /// An archive that `ctr` loads, once containerd runs.
    Image {
        archive: String,
        ctr: String,
    },
    Service(Service),
    /// kube-proxy does not run, and its `program` has removed its rules.
    NoKubeProxy {
        program: String,
    },
    Host(HostSetting),
    /// A [`HostSetting`] that an earlier plan had and this one has not, by its label.
    Undo {
        kind: &'static str,
        name: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Service {
    pub name: &'static str,
    /// It is restarted when one of these paths changes.
    pub inputs: Vec<String>,
    /// It takes up a renewed certificate by itself, so renewal costs it no restart.
    #[serde(rename = "rereadsCertificates", skip_serializing_if = "std::ops::Not::not")]
    pub rereads_certificates: bool,
    /// Services that must be healthy first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<&'static str>,
    /// Services that should have had their turn first, whatever came of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Contents {
    Text(String),
    /// Never shown.
    Secret(Secret),
}

impl Contents {
    pub fn expose(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Secret(secret) => secret.expose(),
        }
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::Text(text) => text,
            Self::Secret(_) => "<secret>",
        })
    }
}

impl Step {
    /// What not everybody may read counts as a secret.
    pub fn file(path: impl Into<String>, mode: u32, text: String) -> Self {
        let contents = if mode & 0o004 == 0 { Contents::Secret(Secret::new(text)) } else { Contents::Text(text) };
        Self::File { path: path.into(), mode: Mode(mode), contents }
    }

    pub fn public(path: impl Into<String>, text: String) -> Self {
        Self::file(path, 0o644, text)
    }

    pub fn secret(path: impl Into<String>, text: String) -> Self {
        Self::file(path, 0o600, text)
    }

    pub fn directory(path: impl Into<String>, mode: u32) -> Self {
        Self::Directory { path: path.into(), mode: Mode(mode) }
    }

    pub fn certificate(name: &str, profile: Profile) -> Self {
        Self::Certificate { stem: crate::model::paths::stem(name), profile }
    }

    /// The asset whose programs it puts in place.
    pub fn linked_asset(&self) -> Option<&str> {
        match self {
            Self::Programs { name, .. } | Self::Plugins { asset: Asset { name, .. }, .. } => Some(name),
            _ => None,
        }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub fn certificate_file(&self) -> Option<String> {
        if let Self::Certificate { stem, .. } = self { Some(format!("{stem}.crt")) } else { None }
    }

    /// The kind and the name under which reports list it.
    pub fn label(&self) -> (&'static str, &str) {
        match self {
            Self::Asset { asset, .. } => ("asset", &asset.name),
            Self::Programs { name, .. } => ("programs", name),
            Self::Plugins { asset, .. } => ("programs", &asset.name),
            Self::NoKubeProxy { .. } => ("no-service", "kube-proxy"),
            Self::Directory { path, .. } => ("directory", path),
            Self::File { path, .. } | Self::Kept { path } | Self::Absent { path } => ("file", path),
            Self::Link { path, .. } => ("link", path),
            Self::Certificate { stem, .. } => ("certificate", stem),
            Self::Module { name, .. } => ("module", name),
            Self::Sysctl { key, .. } => ("sysctl", key),
            Self::Image { archive, .. } => ("image", archive.rsplit('/').next().unwrap_or(archive)),
            Self::Service(service) => ("service", service.name),
            Self::Host(setting) => setting.label(),
            Self::Undo { kind, name } => (kind, name),
        }
    }
}
