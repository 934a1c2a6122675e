//! What the state store holds, and the secrets that sign and seal it.
//!
//! ```text
//! current                        the signed pointer to the newest revision
//! history/SEQUENCE-HASH.json     a copy of each pointer
//! revisions/HASH.json            a spec and the cluster's public keys; immutable
//! sealed/HASH.age                what only masters may read; immutable
//! assets/HASH                    copies made by `publish --with-assets`
//! ```

mod copies;
mod pointer;
mod publish;
mod revision;
mod sealing;
mod secrets;
mod signing;

pub use copies::{agent_key, copy_assets};
pub use pointer::{Anchor, POINTER_KEY, Pointer};
pub use publish::{Draft, Published, publish};
pub use revision::{Object, Revision, Sealed};
pub use secrets::{ClusterSecrets, ControlPlaneKeys, Login, Logins, RecoveryKey};
