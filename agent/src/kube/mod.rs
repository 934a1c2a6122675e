//! The little that keelson asks of the Kubernetes API.

mod client;
mod events;
mod lease;
mod nodes;
mod roles;

pub use client::{Kube, readiness};
pub use events::warn_of;
pub use lease::Lease;
pub use nodes::{Registration, give_up_node, has_reported_since, is_node_ready, remove_node, unready_nodes};
pub use roles::grant_roles;
