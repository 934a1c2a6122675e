//! The little that keelson asks of the Kubernetes API.

pub(crate) mod client;
mod config_map;
mod events;
mod feed;
mod lease;

pub use client::{Form, Kube};
pub use config_map::ConfigMap;
pub use events::warn_of;
pub use feed::{Feed, Follower, Object};
pub use lease::Lease;
