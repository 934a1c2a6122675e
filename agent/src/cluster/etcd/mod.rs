//! This master's etcd member. A member is its volume, not its VM.
//!
//! ```text
//! folder, survey, damage --evidence--> rules --acts--> member
//! ```
//!
//! `rules` and `roster` decide and do no I/O, so `simulation` can run them through thousands of crashes.

mod connect;
mod damage;
mod epoch;
pub(crate) mod etcdutl;
mod folder;
mod founded;
mod founding;
mod last_write;
mod leadership;
mod member;
mod objects;
mod record;
mod refusal;
mod restore;
mod rules;
#[cfg(test)]
mod simulation;
mod survey;
pub mod upkeep;
mod witness;

pub(crate) use damage::check_unchanged;
pub use damage::{DATA_CHECK, Damage, until_damaged};
pub use epoch::{heed_restores, is_superseded, own_epoch};
pub use folder::{holds_others_data, is_blank, published_node_record};
pub use founded::{Founded, sign_founding_again};
pub(crate) use leadership::step_down;
pub use member::Member;
pub use objects::{folder_of, is_restored_node};
pub use record::NodeRecord;
pub use restore::{Origin, Restore, Restored};
pub(crate) use survey::state_of;
pub use survey::{MemberState, list_members, voters};
pub use witness::Witness;
