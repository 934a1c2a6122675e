//! The services that a node offers over the network: the agent's API with its client, and the masters' join service.
//!
//! It speaks HTTP, finds out who calls, and sets limits. Every other decision is made in a layer below.

pub mod agent;
pub mod assets;
mod http;
pub mod join;
mod limits;
