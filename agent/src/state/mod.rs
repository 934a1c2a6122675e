//! What the state store holds, and the secrets that sign and seal it.

mod sealing;
mod secrets;
mod signing;

pub use secrets::{ClusterSecrets, ControlPlaneKeys, Login, Logins, RecoveryKey};
