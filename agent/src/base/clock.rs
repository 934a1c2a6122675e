//! The time of day, as keelson writes it.

use std::time::{Duration, SystemTime};

/// The last second that RFC 3339 can write.
const END_OF_9999: u64 = 253_402_300_799;

/// Now, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    timestamp_of(SystemTime::now())
}

pub fn timestamp_of(time: SystemTime) -> String {
    let latest = SystemTime::UNIX_EPOCH + Duration::from_secs(END_OF_9999);
    humantime::format_rfc3339_seconds(time.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
