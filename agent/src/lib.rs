//! keelson turns a bare VM into a Kubernetes node and keeps it one.
//!
//! This library is the inside of the `keelson` binary and its tests. It is not a stable
//! interface: the commands and the stored formats are. docs/architecture.md is the map.
#![doc(hidden)]

pub mod base;

pub mod host;

pub mod identity;

pub mod volume;

pub mod net;

pub mod openstack;

pub mod store;

pub mod spec;

pub mod assets;

pub mod pki;

pub mod state;

pub mod cli;
