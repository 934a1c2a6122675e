//! The protocol's pace, and the clock that it runs on.

use std::time::Duration;

/// One member is probed per period. Traffic and CPU at rest are inversely proportional to it.
pub const PROBE_PERIOD: Duration = Duration::from_millis(600);
/// After this long without an answer, other members are asked to try.
pub const PROBE_RTT: Duration = Duration::from_millis(120);
/// At 5% loss, five helpers leave 2 probes in 100,000 failing.
pub const PROBE_HELPERS: usize = 5;
/// A rumor leaves at once, then again at this pace.
pub const RUMOR_PERIOD: Duration = Duration::from_millis(40);
/// How long remembered names are served while no peer answers.
pub const REMEMBER_ALONE: Duration = Duration::from_secs(300);
/// After a standstill this long, what the node knows is too old to pass on.
pub const LONG_STALL: Duration = Duration::from_secs(60);

/// How long a suspect has to object. With the probe that failed it is 2.7 s at least, which leaves a node
/// that stood still for two seconds 0.7 s to be heard. Past 40 members it grows as a rumor's journey does.
pub fn suspicion(members: usize) -> Duration {
    Duration::from_millis(2100).mul_f64(((members.max(1) as f64).log10() / 1.6).max(1.0))
}

/// How long a member that has missed a probe is pinged before it is suspected: not at all below 200 members, and 6 s
/// from 500 on.
pub fn grace(members: usize) -> Duration {
    Duration::from_millis(1500) * (members / 100).saturating_sub(1).min(4) as u32
}

/// How long the departed are kept in mind.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// Their last card, which stops older ones from coming back.
    pub tombstones: Duration,
    /// After that only an address, tried now and then in case it was a partition.
    pub addresses: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { tombstones: Duration::from_secs(3600), addresses: Duration::from_secs(7 * 24 * 3600) }
    }
}

/// Counts only the time in which this node was running. A node that was paused or starved, or whose clock
/// jumped, has not been listening, and must not hold that silence against its peers.
#[derive(Debug, Default)]
pub struct Clock {
    reading: Option<Duration>,
    pub now: Duration,
}

impl Clock {
    const LATENESS: Duration = Duration::from_millis(30);

    /// Moves on to the caller's `reading`, but only just past `deadline`. Returns the time left out.
    pub fn advance(&mut self, reading: Duration, deadline: Duration) -> Duration {
        let elapsed = reading.saturating_sub(self.reading.replace(reading).unwrap_or(reading));
        let counted = elapsed.min((deadline + Self::LATENESS).saturating_sub(self.now));
        self.now += counted;
        elapsed - counted
    }
}
