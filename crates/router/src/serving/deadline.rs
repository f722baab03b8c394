//! A time limit that progress puts off, without touching a timer.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub(super) struct Deadline(Mutex<Instant>);

impl Deadline {
    pub(super) fn after(time: Duration) -> Self {
        Self(Mutex::new(Instant::now() + time))
    }

    pub(super) fn at(&self) -> Instant {
        *self.0.lock()
    }

    pub(super) fn put_off(&self, until: Instant) {
        let mut at = self.0.lock();
        *at = until.max(*at);
    }

    pub(super) async fn passed(&self) {
        loop {
            let at = self.at();
            sleep_until(at).await;
            if self.at() == at {
                return;
            }
        }
    }
}
