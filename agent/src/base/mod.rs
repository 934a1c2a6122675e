//! The small types that every other module speaks in.

pub mod text;

mod digest;
mod error;
mod secret;

pub use digest::Digest;
pub use error::{Error, IoContext, Kind, Result};
pub use secret::Secret;
