//! keelson in the place of kOps' nodeup: one more planner, over the same stores, assets, certificates and `apply`.
//!
//! ```text
//! kube_env.yaml -> nodeupconfig.yaml (kops-controller or the store) -> plan -> assets, certificates -> apply
//! ```
//!
//! Only the command line's dispatch knows this folder. docs/reference/kops.md has what differs from nodeup.

mod apply;
mod arguments;
mod attempt;
mod boot;
mod certificates;
mod controller;
mod diagnosis;
mod environment;
mod field;
mod host;
mod launch;
mod nodeup;
mod plan;
mod record;
mod run;
mod sources;
mod task;

use std::path::Path;

pub use apply::hosts::edit as edit_hosts;
pub use arguments::is_nodeup_call;
pub use diagnosis::{examine, explain};
pub use nodeup::nodeup;
pub use run::{Goal, Run};

use crate::base::{Error, Result, text};
use crate::model::paths::BOOT_CONFIG;
use crate::platform::host::{Root, Saved};

/// Whether kOps made this machine a node, or is about to. Needs no privilege.
pub fn is_node(root: &Root) -> bool {
    let has = |path| root.follow(path).exists();
    !has(BOOT_CONFIG) && [launch::BOOT_CONFIG, launch::ENVIRONMENT, record::Record::PATH].into_iter().any(has)
}

/// A pipe is left unread, for the reader of keelson's own boot config.
pub fn is_boot_config(path: &Path) -> bool {
    path.is_file() && text::read(path, sources::LARGEST).is_ok_and(|text| boot::resembles(&text))
}

/// For a command that would do harm on such a node; `what` says what cannot be done.
pub fn refuse_on_node(root: &Root, what: &str) -> Result<()> {
    if !is_node(root) {
        return Ok(());
    }
    Err(Error::invalid(format!("this is a node of a kOps cluster, and {what}"))
        .fix("`keelson repair` fixes it, and `kops delete instance` replaces it"))
}
