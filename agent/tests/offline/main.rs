//! Tests that need no lab and no root. They are one binary, since linking is slow.

mod copies;
mod downloads;
mod flags;
mod formats;
mod gate;
mod gossip;
mod http;
mod init_and_check;
mod interruptions;
mod later_formats;
mod mirror;
mod operators_secrets;
mod originals;
mod packages;
mod plans;
mod private_files;
mod publishing;
mod repair;
mod revisions;
mod rotation;
mod schema;
mod site;
mod specs;
mod up_under_a_root;
mod user_data;
mod writers;
