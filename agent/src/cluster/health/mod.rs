//! The one view of a cluster's health: what Nova, gossip, Kubernetes, etcd and each agent say, compared.
//!
//! ```text
//! survey (asks all at once) -> census (which of their entries are one machine) -> rules -> Health
//! ```
//!
//! `census` and `rules` do no I/O.

mod census;
mod gossip_summary;
mod keys;
mod report;
mod rules;
mod servers;
mod survey;
mod view;
mod workloads;

pub use gossip_summary::GossipSummary;
pub use keys::{Key, Rotation};
pub use report::{Expiry, Member, Report, Unacknowledged};
pub use rules::for_operator;
pub use servers::from_outside;
pub use survey::Surveyor;
pub use view::{Health, NodeState, Problem, Row};
pub use workloads::{OwnAddons, shortfall_of};
