//! The loop around every controller: retries, deadlines and the confinement of panics.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use evenkeel_cluster::{Cache, Change, Cluster, Error, Key, Object, Observer, Pace, Pulse, Queue, Typed, Vitals};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tracing::Instrument;

use crate::Config;

const WORKERS: usize = 4;
const CALLS_AT_ONCE: usize = 32;
const RESTART_AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    static CONTROLLER: &'static str;
}

pub(crate) type Start = for<'a> fn(&'a Cluster, &'a Config) -> BoxFuture<'a, ()>;

/// On success, how soon to look at the key again even if nothing changes.
pub(crate) type Outcome = Result<Option<Duration>, Error>;

pub(crate) async fn keep_running(name: &'static str, start: Start, cluster: Cluster, config: Config) {
    let span = tracing::warn_span!("controller", name);
    let attempt = || AssertUnwindSafe(CONTROLLER.scope(name, start(&cluster, &config))).catch_unwind();
    while attempt().instrument(span.clone()).await.is_err() {
        tracing::error!(name, "a controller panicked; starting it again");
        Vitals::current().inspect(|vitals| vitals.restarted(format!("the controller of {name} panicked")));
        tokio::time::sleep(RESTART_AFTER).await;
    }
}

/// The cache of `K`, once it has held one. Until then, a controller of that kind needs to watch nothing else.
pub(crate) async fn once_any<K: Typed>(cluster: &Cluster) -> Cache<K> {
    let cache = cluster.cache().await;
    cache.subscribe().next().await;
    cache
}

/// Reconciles keys for ever. A key that fails or panics is retried with back-off, and delays no other.
pub(crate) async fn work<'a>(queue: &Queue, reconcile: &(dyn Fn(Key) -> BoxFuture<'a, Outcome> + Sync)) {
    let worker = |_| async {
        let pulse = Pulse::new(CONTROLLER.try_with(|name| *name).unwrap_or_default());
        let mut pace = Pace::default();
        loop {
            let job = queue.next().await;
            let key = job.key().clone();
            match pulse.during(AssertUnwindSafe(async { reconcile(key.clone()).await }).catch_unwind()).await {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(delay))) => queue.add_after(key, delay),
                Ok(Err(error)) => {
                    report(&key, &error);
                    job.retry();
                }
                Err(_) => {
                    tracing::error!(%key, "panicked; will try again");
                    job.retry();
                }
            }
            pace.step().await;
        }
    };
    join_all((0..WORKERS).map(worker)).await;
}

fn report(key: &Key, error: &Error) {
    if error.is_conflict() || error.is_not_found() || error.is_namespace_terminating() {
        tracing::debug!(%key, %error, "lost a race; will try again");
    } else {
        tracing::warn!(%key, %error, "failed; will try again");
    }
}

/// Makes all the calls, several at a time, and returns the first error.
pub(crate) async fn all(calls: Vec<BoxFuture<'_, Result<(), Error>>>) -> Result<(), Error> {
    let mut calls = futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE);
    let mut outcome = Ok(());
    while let Some(next) = calls.next().await {
        outcome = outcome.and(next);
    }
    outcome
}

/// Queues the keys that `keys` finds in each change to `cache`.
pub(crate) fn trigger<K: Object, Keys: IntoIterator<Item = Key>>(
    cache: &Cache<K>,
    queue: &Queue,
    keys: impl Fn(&Change<K>) -> Keys + Send + Sync + 'static,
) -> Observer {
    let queue = queue.clone();
    cache.on_change(move |change| keys(change).into_iter().for_each(|key| queue.add(key)))
}

/// For [`trigger`]: the key of the object that changed.
pub(crate) fn itself<K>(change: &Change<K>) -> Option<Key> {
    Some(change.key.clone())
}

/// The time left until `seconds` after `start`, or `None` once that has come.
pub(crate) fn time_left(start: Timestamp, seconds: impl Into<i64>, now: Timestamp) -> Option<Duration> {
    let left = jiff::SignedDuration::from_secs(seconds.into()).saturating_sub(now.duration_since(start));
    left.is_positive().then(|| left.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_that_panics_is_retried_and_spares_the_others() {
        let queue = Queue::default();
        let (bad, good) = (&AtomicU32::new(0), &AtomicU32::new(0));
        queue.add(Key::global("bad"));
        queue.add(Key::global("good"));
        let reconcile = |key: Key| {
            let outcome = async move {
                if key.name == "good" {
                    return Ok((good.fetch_add(1, Relaxed) == 0).then_some(Duration::from_secs(1)));
                }
                assert!(bad.fetch_add(1, Relaxed) >= 2);
                Ok(None)
            };
            outcome.boxed()
        };
        tokio::time::timeout(Duration::from_secs(60), work(&queue, &reconcile)).await.unwrap_err();
        assert_eq!((bad.load(Relaxed), good.load(Relaxed)), (3, 2));
    }
}
