//! Making this machine the node: `up`, `repair` and the daemon's first job are all this one path.
//!
//! ```text
//! boot config -> revision -> identity -> assets, volumes, join -> plan -> apply -> healthy
//! ```

mod access;
mod attempt;
mod desired;
mod health;
mod ledger;
mod lock;
mod preflight;
mod run;
mod status;
mod trouble;
mod volumes;

pub use access::{Access, Sessions, network_policy};
pub use desired::Desired;
pub use ledger::Ledger;
pub use run::{Goal, Run};
pub use status::{State, Status};
pub use trouble::{Trouble, Troubles};
