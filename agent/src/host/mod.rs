//! The machine that keelson runs on: its files, programs, kernel and systemd.

pub mod command;
pub mod kernel;
pub mod mounts;
pub mod preflight;
pub mod resolver;
pub mod selinux;

mod root;

pub use root::{Root, write_atomically};
