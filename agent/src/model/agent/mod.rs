//! The agent's API as both ends know it: who may call, and what can be asked.
//!
//! ```text
//! operator, Prometheus --mutual TLS--> any master --mutual TLS, in the caller's name--> the node that is meant
//! ```

mod credential;
mod protocol;

pub use credential::{
    Caller, Credential, Role, SERVER_NAME, is_peers_ticket, masters_anchors, masters_server, operators_anchors,
    peers_ticket,
};
pub use protocol::*;
