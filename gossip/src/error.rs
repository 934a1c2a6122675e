use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the thing, the cause and the fix, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key, a name or a setting that will never work.
    #[error("{0}")]
    Invalid(String),
    /// The gossip port could not be opened.
    #[error("cannot listen on {protocol} {address}: {cause}; use an address of this machine and a free port")]
    Listen {
        /// "UDP" or "TCP".
        protocol: &'static str,
        /// What was to be bound.
        address: SocketAddr,
        /// The system's reason.
        cause: io::Error,
    },
    /// A task has panicked. It holds the task's job.
    #[error("gossip's task for {0} has met a bug; report the panic that the log shows")]
    Crashed(&'static str),
    /// The hosts file or the saved state could not be written.
    #[error("cannot update {}: {cause}; check its folder, its permissions and the free space", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
}
