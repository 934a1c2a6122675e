//! The agent's API: a fixed set of questions and orders, over mutual TLS. `model::agent` has the protocol.
//!
//! It needs neither Kubernetes nor etcd. An order runs the command that root would run on the node, in a process of
//! its own, so it does the same, and cannot hold up or swell the daemon.

mod client;
mod jobs;
mod orders;
mod reply;
mod retirement;
mod routes;
mod scrape;
mod server;
pub mod standstill;

pub use client::{Client, Masters};
pub use jobs::carry_out;
pub use orders::arguments;
pub use routes::{Route, parties};
pub use scrape::OPEN_METRICS;
pub use server::Server;
