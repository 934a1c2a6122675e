//! Who may read the store and assets through a master, who becomes a node, and on which revision.

pub(crate) mod decision;
mod machines;
mod revisions;
mod stock;

pub use decision::{Admission, check_request};
