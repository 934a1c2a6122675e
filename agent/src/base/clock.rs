//! The time of day, as keelson writes it.

use std::time::SystemTime;

/// Now, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
