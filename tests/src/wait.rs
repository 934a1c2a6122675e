//! Waiting for a condition.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// For a step of a boot, on a machine that is busy with other tests.
pub const PATIENCE: Duration = seconds(300);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Tries `attempt` until it succeeds. Past `limit` it panics with the last error.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > limit => panic!("waited {limit:?} for {what}: {error}"),
            // Slower as time passes, since an attempt competes for CPU with what it waits for.
            Err(_) => std::thread::sleep((start.elapsed() / 5).clamp(Duration::from_millis(100), seconds(2))),
        }
    }
}
