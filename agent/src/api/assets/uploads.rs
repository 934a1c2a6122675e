//! How much a node sends, so that etcd and pods keep their share of the link, the disk and the processor.
//!
//! A place is a receiver's and not a transfer's. So a few workers finish soon, and then serve the others.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const MOST_RECEIVERS: usize = 4;
/// A receiver keeps its place between two assets, and loses it if it stalls.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// About half of a gigabit link.
const BYTES_A_SECOND: f64 = (64 << 20) as f64;
/// A gigabyte at that rate may go at once, so a few workers feel no limit.
const BURST: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Uploads(Mutex<State>);

#[derive(Default)]
struct State {
    /// When each was last sent to.
    receivers: HashMap<IpAddr, Instant>,
    /// When the allowance will be whole again.
    rested: Option<Instant>,
}

impl Uploads {
    /// Whether `receiver` has a place, or can have one.
    pub fn admit(&self, receiver: IpAddr, now: Instant) -> bool {
        let receivers = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner).receivers;
        receivers.retain(|_, last| now < *last + IDLE_LIMIT);
        let has_room = receivers.len() < MOST_RECEIVERS || receivers.contains_key(&receiver);
        if has_room {
            receivers.insert(receiver, now);
        }
        has_room
    }

    /// How long to wait before these bytes are sent.
    pub fn spend(&self, receiver: IpAddr, bytes: u64, now: Instant) -> Duration {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.receivers.insert(receiver, now);
        let cost = Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND);
        let rested = state.rested.map_or(now, |rested| rested.max(now)) + cost;
        state.rested = Some(rested);
        rested.saturating_duration_since(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    #[test]
    fn four_receivers_are_served_at_once_and_one_that_stalls_makes_room() {
        let (uploads, now) = (Uploads::default(), Instant::now());
        let admitted = |now| Vec::from_iter((1..=9).rev().filter(|number| uploads.admit(address(*number), now)));
        assert_eq!(admitted(now), [9, 8, 7, 6]);
        assert_eq!(admitted(now), [9, 8, 7, 6]);

        for number in [6, 7, 8] {
            uploads.spend(address(number), 1, now + IDLE_LIMIT / 2);
        }
        assert!(uploads.admit(address(1), now + IDLE_LIMIT));
        assert_eq!(admitted(now + IDLE_LIMIT), [8, 7, 6, 1]);
    }

    #[test]
    fn the_first_gigabyte_goes_at_once_and_the_rest_at_the_rate() {
        let (uploads, now) = (Uploads::default(), Instant::now());
        assert_eq!(uploads.spend(address(1), 1 << 30, now), Duration::ZERO);
        assert_eq!(uploads.spend(address(2), 64 << 20, now), Duration::from_secs(1));
        assert_eq!(uploads.spend(address(1), 64 << 20, now), Duration::from_secs(2));
        assert_eq!(uploads.spend(address(1), 1 << 30, now + Duration::from_secs(18)), Duration::ZERO);
    }
}
