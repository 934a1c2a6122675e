//! A timer that wakes the process once. tokio's wakes it twice for any wait over 64 ms, and being woken
//! is most of what a node at rest costs.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::AsyncReadExt as _;
use tokio::net::unix::pipe::Receiver;

/// Without a timer from the kernel, it makes do with tokio's.
pub struct Alarm(Option<(TimerFd, Receiver)>);

impl Alarm {
    pub fn new() -> Self {
        let open = || -> io::Result<_> {
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
            // It is read as a pipe is.
            let rings = Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
            Ok((timer, rings))
        };
        Self(open().ok())
    }

    pub async fn sleep(&mut self, time: Duration) {
        if self.ring_after(time).await.is_none() {
            tokio::time::sleep(time).await;
        }
    }

    async fn ring_after(&mut self, time: Duration) -> Option<()> {
        // A time of zero would switch it off.
        let (timer, rings) = self.0.as_mut().filter(|_| !time.is_zero())?;
        timer.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty()).ok()?;
        rings.read_u64().await.ok().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_sleep_that_was_dropped_does_not_end_the_next_one() {
        let (mut alarm, time) = (Alarm::new(), Duration::from_millis(20));
        assert!(alarm.0.is_some());
        alarm.sleep(Duration::ZERO).await;
        let _ = tokio::time::timeout(Duration::ZERO, alarm.sleep(time)).await;
        tokio::time::sleep(time * 2).await;

        let began = Instant::now();
        alarm.sleep(time).await;
        assert!(began.elapsed() >= time);
    }
}
