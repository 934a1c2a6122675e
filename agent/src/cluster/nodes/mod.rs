//! Kubernetes' Node objects as keelson keeps them, and the RBAC bindings that its certificates rely on.

mod addresses;
mod condition;
mod drain;
mod listing;
mod marks;
mod notes;
mod pace;
mod registration;
mod roles;

pub use condition::{awaits_kubelet, is_master, is_ready, last_renewal, readiness, server_of_own};
pub use drain::{drain, end_drain, is_draining};
pub use listing::{ListedNode, get, list};
pub use marks::Marker;
pub use notes::NotedNode;
pub use pace::listing_pause;
pub(super) use registration::NODES;
pub use registration::{Registration, give_up_node, has_reported_since, is_node_ready, is_registered, remove_node};
pub use roles::{admin_group, can_revoke, check_admins, grant_roles, role_faults};
