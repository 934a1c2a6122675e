//! The one queue in which nodes take turns: for a published revision, a reboot or a retirement.
//!
//! ```text
//! store --pointer--> conductor (one master) --rules--> board (a ConfigMap) <--requests-- the operator
//!                      | order   ^ account      both are notes on the node's own Node
//!                      v         |
//!                    each node (`tasks::update`)
//! ```
//!
//! `rules` decides and does no I/O, so `simulation` can run it through thousands of failures.

mod board;
mod conductor;
mod findings;
pub(crate) mod messages;
mod requests;
mod retirement;
mod roll;
mod rules;
mod scope;
mod settlement;
#[cfg(test)]
mod simulation;
mod view;

pub use board::{Command, Failure, State};
pub use conductor::conduct;
pub use messages::Kind;
pub use requests::{Job, Request, Waivers};
pub use retirement::Means;
pub use settlement::{keep_copy, settled_on_board};
pub use view::{NodeState, Row, View};
