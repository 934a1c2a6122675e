//! The little that keelson asks of the Kubernetes API.

mod client;
mod nodes;
mod roles;

pub use client::{Kube, readiness};
pub use nodes::{Registration, is_node_ready, remove_node, unready_nodes};
pub use roles::grant_roles;
