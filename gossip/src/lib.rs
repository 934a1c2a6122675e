#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
pub mod hosts;
mod name;
mod protocol;
mod runtime;
mod stats;
mod trust;
mod view;
mod wire;

pub use config::{Config, Foreign};
pub use error::{Error, Result};
pub use name::Record;
pub use runtime::Gossip;
pub use stats::{Dropped, Problem, Stats};
pub use trust::{Authority, Certificate, Key, NodeKey, PublicKey, Subject, Trust};
pub use view::{Member, Names, State, View};
