//! Waits that double up to a limit.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub limit: Duration,
}

impl Backoff {
    /// For reaching an API server that is starting or restarting.
    pub const RECONNECT: Self = Self { first: Duration::from_millis(10), limit: Duration::from_secs(1) };
    /// For work that failed, perhaps for good.
    pub const RETRY: Self = Self { first: Duration::from_millis(5), limit: Duration::from_secs(60) };

    /// The wait after a failure that follows `earlier` others.
    pub fn delay(self, earlier: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.limit)
    }
}
