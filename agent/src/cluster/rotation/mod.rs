//! The chores that a running cluster does between the stages of a rotation, so that no old key is still needed.
//!
//! ```text
//! one master (`chores`)   trust      takes retired CAs from the extension API servers
//!                         secrets    writes each Secret again, and checks etcd's own bytes
//!                         tokens     has each node renew its pods' tokens, and renews long-lived ones
//!                            leaves: `Progress` in a ConfigMap, which `keelson rotate` and `keelson health` read
//! each node (`renewal`)   reads the tokens of its pods, and restarts kubelet if one is old
//! ```
//!
//! Every chore looks first, and changes only what is old. `Progress` is in etcd, so a restore takes it back, and
//! the chores are then done again on the restored data.

mod chores;
mod pods;
mod progress;
mod renewal;
mod secrets;
mod tokens;
mod trust;

pub use chores::do_chores;
pub use pods::with_older_cas;
pub use progress::{Progress, Wait};
pub use renewal::renew_tokens;
pub use tokens::{TokenSecret, key_id};

use serde::Deserialize;

use crate::base::text;
use crate::model::state::{Lineage, Rotatable, Stage};

const MOST_NAMED: usize = 3;

/// That of the last rotation, if that replaces the keys of `kind`.
pub fn stage_of(lineage: &Lineage, kind: Rotatable) -> Option<Stage> {
    lineage.rotation.as_ref().filter(|last| last.of.covers(kind)).map(|last| last.stage)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: String,
    deletion_timestamp: Option<String>,
    annotations: Notes,
}

/// Only keelson's own, since others may be large.
#[derive(Debug, Default, Deserialize)]
struct Notes {
    #[serde(rename = "keelson/cas")]
    cas: Option<String>,
    #[serde(rename = "keelson/renewed-for")]
    renewed_for: Option<String>,
}

impl Metadata {
    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// The first few, for a message of one line.
pub fn some_of(names: &[String]) -> String {
    text::first_few(names, MOST_NAMED)
}
