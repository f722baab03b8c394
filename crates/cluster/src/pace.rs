//! Keeping a busy loop from holding its thread.

use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_millis(1);

/// Tokio's own budget counts steps, not time. It would let a loop of costly ones keep requests waiting for most of a second.
pub struct Pace(Instant);

impl Default for Pace {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Pace {
    /// Lets other tasks go first, unless it has just done so.
    pub async fn step(&mut self) {
        if self.0.elapsed() > SLICE {
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
    }
}
