//! A common beat for what a process does now and then. Being woken is most of what a node at rest costs.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);

/// About `period` from now, and at a moment that it shares with all periods that divide it.
pub fn next_beat(period: Duration) -> Instant {
    *FIRST + after(FIRST.elapsed(), period)
}

fn after(now: Duration, period: Duration) -> Duration {
    let latest = now + period * 3 / 2;
    latest - Duration::from_nanos_u128(latest.as_nanos().checked_rem(period.as_nanos()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beats_coincide_and_none_follows_its_predecessor_at_once() {
        let at = |now, period| after(Duration::from_millis(now), Duration::from_secs(period)).as_millis();
        assert_eq!([at(25_020, 5), at(20_300, 10), at(7, 30)], [30_000; 3]);
        assert_eq!(at(29_000, 10), 40_000);
        assert_eq!(at(123, 0), 123);
    }
}
