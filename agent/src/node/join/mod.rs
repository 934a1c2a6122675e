//! A worker's side of joining: it finds the masters, asks one for its certificates, and keeps what it is granted.

mod client;
pub(crate) mod grant;
mod greeting;
mod machine_key;
mod masters;
pub(crate) mod pass;
mod peers;

pub use client::ControlPlane;
pub use grant::{GossipPass, Grant, Reason, reason_to_join};
pub use greeting::{BRIEF_LIMIT, Greeter};
pub use machine_key::MachineKey;
pub use masters::{Masters, Unverified};
pub use peers::PeerSearch;
