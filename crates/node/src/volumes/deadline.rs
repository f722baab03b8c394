//! A time that is kept even if the machine is suspended on the way to it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

/// How often a wait looks at the wall clock.
const GLANCE_MILLIS: i64 = 10_000;

/// Comes when either clock says so: the timers' clock stands still in a suspension, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    steady: Instant,
    wall: Timestamp,
}

impl Deadline {
    pub(super) fn after(delay: Duration) -> Self {
        Self { steady: Instant::now() + delay, wall: Timestamp::now().checked_add(delay).unwrap_or(Timestamp::MAX) }
    }

    pub(super) fn earlier(self, other: Self) -> Self {
        Self { steady: self.steady.min(other.steady), wall: self.wall.min(other.wall) }
    }

    pub(super) fn has_come(self, now: Timestamp) -> bool {
        self.steady <= Instant::now() || self.wall <= now
    }

    pub(super) async fn wait(self, wall_clock: impl Fn() -> Timestamp) {
        while !self.has_come(wall_clock()) {
            // At round times, so that one waking of the process serves all pods.
            let pause = GLANCE_MILLIS - wall_clock().as_millisecond().rem_euclid(GLANCE_MILLIS);
            sleep_until(self.steady.min(Instant::now() + Duration::from_millis(pause.unsigned_abs()))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_ends_by_whichever_clock_gets_there_first() {
        // After 100 s, the wall clock jumps by so many.
        for (jump, expected) in [(0, 3000..=3000), (7200, 100..=110), (2000, 1000..=1010), (-7200, 3000..=3000)] {
            let deadline = Deadline::after(Duration::from_secs(3000));
            let (began, wall) = (Instant::now(), deadline.wall - Duration::from_secs(3000));
            let jumped = || SignedDuration::from_secs(if began.elapsed().as_secs() >= 100 { jump } else { 0 });
            deadline.wait(|| wall + began.elapsed() + jumped()).await;
            assert!(expected.contains(&began.elapsed().as_secs()), "{jump}: {:?}", began.elapsed());
        }
    }
}
