//! What a node remembers of its own past.

use serde::{Deserialize, Serialize};

use crate::base::Digest;
use crate::machine::identity::Overrides;
use crate::model::spec::Role;
use crate::model::state::Pointer;
use crate::platform::host::{Care, Saved};

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// The revision that the node is on.
    pub pointer: Option<Pointer>,
    /// Fixed once the machine has an identity.
    pub role: Option<Role>,
    /// The node has been ready on that revision. Until then another may heal it.
    pub settled: bool,
    /// The revision that it was ready on before this one, whose programs it keeps.
    pub previous: Option<Digest>,
    /// No pointer with a lower number is believed.
    pub highest_sequence: u64,
    /// What `up` was told, for the daemon and for later runs.
    pub overrides: Overrides,
}

impl Ledger {
    /// The machine has never been ready. An image that was baked for the cluster has a revision, but no role yet.
    pub fn is_new(&self) -> bool {
        self.role.is_none() || (!self.settled && self.previous.is_none())
    }
}

impl Saved for Ledger {
    const PATH: &str = "/var/lib/keelson/node.json";
    const CARE: Care = Care::Spared;
}
