//! What the conductor and a node tell each other. Two releases speak while one replaces the other, so fields may
//! be added, with defaults; none may go or change.
//!
//! Neither is trusted far: an order's pointer is signed, its reboot ends one boot only, and an account speaks for its
//! own node alone.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::base::{Digest, Document, Result};
use crate::cluster::nodes::NotedNode;
use crate::model::spec::Period;
use crate::model::state::Pointer;
use crate::node::Progress;
use crate::platform::kube::Kube;

/// What a turn is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    #[default]
    Update,
    /// An update to a stage of a rotation.
    Rotation,
    Reboot,
    Retirement,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether it takes the node to another revision. The others are jobs.
    pub fn is_update(self) -> bool {
        matches!(self, Self::Update | Self::Rotation)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub turn: String,
    pub pointer: Pointer,
    /// Until then the node only prepares.
    pub may_begin: bool,
    #[serde(default)]
    pub kind: Kind,
    /// The boot that a reboot is to end. So an order that is read again, or restored from a backup, does nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<u64>,
    /// For how long the node must stay well afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    /// Why a node that soaks must go back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recall: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub sequence: u64,
    pub revision: Digest,
    pub kubernetes: String,
    /// It has been ready on that revision, and no update is under way.
    pub is_settled: bool,
    /// Its present or last turn, and how far that got.
    pub turn: Option<String>,
    pub progress: Option<Progress>,
    /// It has the revision of its turn, and watches whether it stays well.
    #[serde(default)]
    pub is_soaking: bool,
    /// `None` from a keelson that knows no turn but an update.
    pub boot: Option<Boot>,
}

/// The node's present boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    pub id: u64,
    /// keelson has found the node ready in this boot, and is not ending it.
    pub is_ready: bool,
    /// It has been told to reboot.
    pub is_ending: bool,
    /// Why the host asks for a reboot.
    pub reboot_required: Option<String>,
}

impl Account {
    pub fn progress_in(&self, turn: &str) -> Option<&Progress> {
        self.progress.as_ref().filter(|_| self.turn.as_deref() == Some(turn))
    }
}

pub(super) fn on_one_line(document: &impl Document) -> Result<String> {
    Ok(serde_json::from_slice::<serde_json::Value>(&document.to_json()?).unwrap_or_default().to_string())
}

pub trait Note: Document {
    const KEY: &str;

    fn on(node: &NotedNode) -> Option<Self> {
        Self::from_json(node.notes.get(Self::KEY)?.as_bytes(), Self::KEY).ok()
    }

    async fn leave(note: Option<&Self>, kube: &Kube, node: &NotedNode) -> Result<()> {
        node.note(kube, Self::KEY, note.map(on_one_line).transpose()?.as_deref()).await
    }
}

impl Document for Order {}

impl Note for Order {
    const KEY: &str = "keelson/order";
}

impl Document for Account {}

impl Note for Account {
    const KEY: &str = "keelson/account";
}
