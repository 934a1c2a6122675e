//! The masters' join service. `model::join` has the protocol.

mod assets;
mod server;

pub use server::serve;
