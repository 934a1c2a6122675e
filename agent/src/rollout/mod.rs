//! Rolling a published revision through the cluster, in place, masters first.
//!
//! ```text
//! store --pointer--> conductor (one master) --rules--> board (a ConfigMap) --> `keelson rollout`
//!                      | order   ^ account      both are notes on the node's own Node
//!                      v         |
//!                    follower (every daemon) --> prepare, then the updater (a unit of its own)
//! ```
//!
//! `rules` decides and does no I/O, so `simulation` can run it through thousands of failures.

mod board;
mod conductor;
mod follower;
mod messages;
mod preparation;
mod reserve;
mod rules;
mod settlement;
#[cfg(test)]
mod simulation;
pub mod updater;
mod view;

pub use board::{Command, State};
pub use conductor::conduct;
pub use follower::follow;
pub use reserve::Reserve;
pub use settlement::{keep_copy, settled_on_board};
pub use view::{NodeState, View};
