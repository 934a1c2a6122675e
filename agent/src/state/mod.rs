//! What the state store holds, and the secrets that sign and seal it.
//!
//! ```text
//! current                        the signed pointer to the newest revision
//! history/SEQUENCE-HASH.json     a copy of each pointer
//! revisions/HASH.json            a spec and the cluster's public keys; immutable
//! sealed/HASH.age                what only masters may read; immutable
//! assets/HASH                    copies made by `publish --with-assets`
//! etcd/founded.json              that etcd has been founded, and its epoch
//! backups/NAME.age, NAME.json    etcd's backups, unless they have a store of their own
//! ```

mod copies;
mod history;
mod pointer;
mod publish;
mod recovery;
mod revision;
mod rotation;
pub mod sealing;
mod secrets;
mod secrets_file;
mod signing;
mod succession;
mod voucher;

pub use copies::{agent_key, check_assets, copy_assets};
pub use history::{History, delete_sealed_but};
pub use pointer::{Anchor, POINTER_KEY, Pointer};
pub use publish::{Draft, Published, publish};
pub use recovery::RecoveryKey;
pub use revision::{Object, Revision, Sealed};
pub use rotation::{Lineage, Rotatable, Rotation, Stage};
pub use secrets::{ClusterSecrets, ControlPlaneKeys, Login, Logins};
pub use secrets_file::SecretsFile;
pub use voucher::Voucher;
