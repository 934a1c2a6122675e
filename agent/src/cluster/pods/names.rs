//! Gossip's names in a hosts file of their own, which CoreDNS serves.
//!
//! Not /etc/hosts itself: there cloud-init gives the node's own name a loopback address.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use keelson_gossip::Gossip;
use tokio::time::{sleep, timeout};

use crate::node::Trouble;
use crate::platform::host::Root;

/// CoreDNS mounts the folder, so the file can be replaced by a rename.
pub const NAMES_FOLDER: &str = "/run/keelson/names";
const BURST: Duration = Duration::from_millis(500);

pub async fn share_names(root: &Root, gossip: &Gossip) -> Infallible {
    let (trouble, mut views) = (Trouble::new(root, "names for CoreDNS"), gossip.watch());
    loop {
        let mut hosts = String::new();
        for (name, addresses) in &views.borrow_and_update().names {
            addresses.iter().for_each(|address| _ = writeln!(hosts, "{address} {name}"));
        }
        trouble.set(root.write_if_different(format!("{NAMES_FOLDER}/hosts"), hosts.as_bytes(), 0o644).err().as_ref());
        sleep(BURST).await;
        let _ = timeout(super::RECHECK, views.changed()).await;
    }
}
