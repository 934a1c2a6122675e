//! This master's etcd member. A member is its volume, not its VM.

mod client;
mod founding;
mod member;
mod record;

pub use client::Etcd;
pub use member::Member;
pub use record::Seat;

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
