//! How a worker, which holds only a token, gets its revision, its assets and its certificates from a master.
//!
//! HTTP over TLS that is pinned to the cluster's CA. The path's first part is the protocol's version.
//!
//! ```text
//! GET  /v1/hello        proves that this is a master, and tells etcd's epoch and the settled revision; needs no token
//! GET  /v1/store/KEY    the pointer, revisions and assets; never what is sealed
//! GET  /v1/etcd/ASK     from another master: whether this one is blank
//! POST /v1/join         public keys and the machine's key in, certificates out
//! POST /v1/leave        a worker that is being reset gives up its Node
//! ```

pub mod hint;
pub(crate) mod protocol;

pub use protocol::{JoinRequest, server_name};
