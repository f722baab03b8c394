//! A work queue that holds each key once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Backoff, Key};

/// Later deadlines are brought forward to this, which keeps the clock's arithmetic in range.
const FURTHEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Keys that need work, each now or at a deadline. Cheap to clone.
///
/// A key waits once, at its earliest deadline, and is with one worker at a time: if added meanwhile, it is handed out
/// again afterwards. Handing a key out clears its deadline, so the worker asks again for any that it still needs.
pub struct Queue<T = Key>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Notify,
    backoff: Backoff,
}

/// A deadline, and a serial number that keeps equal deadlines in order of arrival.
type Turn = (Instant, u64);

struct State<T> {
    due: BTreeMap<T, Turn>,
    /// The keys of `due` that no worker holds.
    order: BTreeMap<Turn, T>,
    held: BTreeSet<T>,
    failures: BTreeMap<T, u32>,
    serial: u64,
}

/// A key that a worker holds. Dropping it means success, and resets the key's back-off.
pub struct Job<T: Ord + Clone = Key> {
    queue: Queue<T>,
    key: T,
    failed: bool,
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Ord + Clone> Default for Queue<T> {
    fn default() -> Self {
        Self::new(Backoff::RETRY)
    }
}

impl<T: Ord + Clone> Queue<T> {
    pub fn new(backoff: Backoff) -> Self {
        let state = State {
            due: BTreeMap::new(),
            order: BTreeMap::new(),
            held: BTreeSet::new(),
            failures: BTreeMap::new(),
            serial: 0,
        };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new(), backoff }))
    }

    pub fn add(&self, key: T) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: T, delay: Duration) {
        let mut state = self.0.state.lock();
        state.serial += 1;
        let turn = (Instant::now() + delay.min(FURTHEST), state.serial);
        if state.due.get(&key).is_some_and(|earlier| *earlier < turn) {
            return;
        }
        if let Some(later) = state.due.insert(key.clone(), turn) {
            state.order.remove(&later);
        }
        if !state.held.contains(&key) {
            state.order.insert(turn, key);
            self.0.changed.notify_waiters();
        }
    }

    /// Waits for a key that is due. Safe to cancel, and to call from several workers.
    pub async fn next(&self) -> Job<T> {
        loop {
            let changed = self.0.changed.notified();
            match self.take() {
                Ok(key) => return Job { queue: self.clone(), key, failed: false },
                Err(Some(deadline)) => drop(tokio::time::timeout_at(deadline, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    /// A key that is due, or else the next deadline.
    fn take(&self) -> Result<T, Option<Instant>> {
        let mut state = self.0.state.lock();
        let first = state.order.first_entry().ok_or(None)?;
        if first.key().0 > Instant::now() {
            return Err(Some(first.key().0));
        }
        let key = first.remove();
        state.due.remove(&key);
        state.held.insert(key.clone());
        Ok(key)
    }
}

impl<T: Ord + Clone> Job<T> {
    pub fn key(&self) -> &T {
        &self.key
    }

    /// Gives the key back, to be tried again after a wait that doubles with each failure in a row.
    pub fn retry(mut self) {
        self.failed = true;
        let mut state = self.queue.0.state.lock();
        let failures = state.failures.entry(self.key.clone()).or_default();
        let delay = self.queue.0.backoff.delay(*failures);
        *failures = failures.saturating_add(1);
        drop(state);
        self.queue.add_after(self.key.clone(), delay);
    }
}

impl<T: Ord + Clone> Drop for Job<T> {
    fn drop(&mut self) {
        let mut state = self.queue.0.state.lock();
        state.held.remove(&self.key);
        if !self.failed {
            state.failures.remove(&self.key);
        }
        if let Some(&turn) = state.due.get(&self.key) {
            state.order.insert(turn, self.key.clone());
            self.queue.0.changed.notify_waiters();
        }
    }
}
