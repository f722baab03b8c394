//! When each task may next call its broker. It is kept in memory, so after a restart each tries at once.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Key};
use evenkeel_schema::time;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Task;
use crate::item::Item;

const AFTER_FAILURES: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(300) };
const BETWEEN_POLLS: Backoff = Backoff { first: Duration::from_millis(250), limit: Duration::from_secs(15) };

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tries {
    failures: u32,
    polls: u32,
}

impl Tries {
    pub(super) fn have_failed(self) -> bool {
        self.failures > 0
    }

    /// Counts a failure. Returns the wait, and `message` with the time of the next try.
    pub(super) fn failed(&mut self, message: &str, asked: Option<Duration>, now: Timestamp) -> (Duration, String) {
        let wait = AFTER_FAILURES.delay(self.failures).max(asked.unwrap_or_default());
        *self = Self { failures: self.failures.saturating_add(1), polls: 0 };
        (wait, format!("{message}. The next try is at {}", time::format(now.saturating_add(wait).unwrap_or(now))))
    }

    pub(super) fn polled(&mut self, asked: Option<Duration>) -> Duration {
        let usual = BETWEEN_POLLS.delay(self.polls);
        self.polls = self.polls.saturating_add(1);
        asked.map_or(usual, |asked| asked.max(BETWEEN_POLLS.first))
    }
}

struct Pace {
    /// Another request starts afresh.
    request: (String, i64, bool),
    broker: Key,
    tries: Tries,
    not_before: Instant,
}

fn request(item: &Item) -> (String, i64, bool) {
    (item.uid().into(), item.generation(), item.is_deleting())
}

#[derive(Default)]
pub(super) struct Paces(Mutex<BTreeMap<Task, Pace>>);

impl Paces {
    /// The tries so far, or else how long there is still to wait.
    pub(super) fn due(&self, task: &Task, item: &Item) -> Result<Tries, Duration> {
        match self.0.lock().get(task).filter(|pace| pace.request == request(item)) {
            Some(pace) if pace.not_before > Instant::now() => Err(pace.not_before - Instant::now()),
            pace => Ok(pace.map(|it| it.tries).unwrap_or_default()),
        }
    }

    pub(super) fn set(&self, task: &Task, item: &Item, broker: Key, tries: Tries, wait: Duration) {
        self.0
            .lock()
            .insert(task.clone(), Pace { request: request(item), broker, tries, not_before: Instant::now() + wait });
    }

    pub(super) fn forget(&self, task: &Task) {
        self.0.lock().remove(task);
    }

    /// Ends a back-off, but not the wait for a poll, which the broker may have asked for.
    pub(super) fn hasten(&self, task: &Task) {
        self.0.lock().get_mut(task).into_iter().for_each(Pace::hasten);
    }

    pub(super) fn hasten_callers_of(&self, broker: &Key) {
        self.0.lock().values_mut().filter(|pace| pace.broker == *broker).for_each(Pace::hasten);
    }
}

impl Pace {
    fn hasten(&mut self) {
        if self.tries.polls == 0 {
            self.not_before = Instant::now();
        }
    }
}
