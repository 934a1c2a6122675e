//! The machine that keelson runs on: its files, programs, kernel and systemd.

pub mod command;

mod root;

pub use root::{Root, write_atomically};
