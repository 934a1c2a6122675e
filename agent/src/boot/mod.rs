//! What a VM boots with: the boot config, and the user-data that delivers it.

mod config;
mod user_data;

pub use config::{BootConfig, Privilege};
pub use user_data::{AgentSource, Format, user_data};
