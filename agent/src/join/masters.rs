//! Where the masters were last known to be. The daemon writes it; joins and the API proxy read it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::Document;
use crate::host::{Root, Saved};

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Masters {
    pub addresses: Vec<IpAddr>,
}

impl Document for Masters {
    const FORMAT: u32 = 1;
}

impl Saved for Masters {
    const PATH: &str = "/var/lib/keelson/masters.json";
}

impl Masters {
    pub fn known(root: &Root) -> Vec<IpAddr> {
        Self::load(root).ok().flatten().unwrap_or_default().addresses
    }
}
