//! Whether a part is doing its work, and not merely running.
//!
//! Each loop that takes work has a [`Pulse`]. A part is stuck when one of its loops has work, and neither takes any nor
//! hears from the API. Looks are counted, not seconds, so a machine that was paused isn't taken for a stuck one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

tokio::task_local! {
    static PART: Vitals;
    static BUSY: Pulse;
}

/// The pulses of one part. Cheap to clone.
#[derive(Clone)]
pub struct Vitals(Arc<Part>);

struct Part {
    name: &'static str,
    pulses: Mutex<Vec<Weak<Loop>>>,
    on_restart: Box<dyn Fn(String) + Send + Sync>,
}

/// One loop's sign of progress. Cheap to clone.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Loop>);

#[derive(Default)]
struct Loop {
    name: String,
    has_work: AtomicBool,
    /// The looks since its last progress that found it with work.
    idle_looks: AtomicU32,
}

impl Vitals {
    /// `on_restart` hears why the part has restarted a piece of itself.
    pub fn new(name: &'static str, on_restart: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Part { name, pulses: Mutex::default(), on_restart: Box::new(on_restart) }))
    }

    /// Those of the part that the calling task works for.
    pub fn current() -> Option<Self> {
        PART.try_with(Self::clone).ok()
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// Runs `work` as a piece of this part. Tasks that it spawns aren't, unless they do the same.
    pub fn adopt<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        PART.scope(self.clone(), work)
    }

    pub fn restarted(&self, cause: String) {
        (self.0.on_restart)(cause);
    }

    /// Takes a look, and names a loop that has now had work and made no progress for more than `looks` of them.
    pub fn stuck(&self, looks: u32) -> Option<String> {
        let mut pulses = self.0.pulses.lock();
        pulses.retain(|pulse| pulse.strong_count() > 0);
        let waiting = pulses.iter().filter_map(Weak::upgrade).filter(|it| it.has_work.load(Relaxed));
        let stuck: Vec<_> = waiting.filter(|it| it.idle_looks.fetch_add(1, Relaxed) >= looks).collect();
        stuck.first().map(|it| it.name.clone())
    }
}

impl Pulse {
    /// For a loop of the calling task's part. `name` is what it works on, such as "pods".
    pub fn new(name: impl Into<String>) -> Self {
        let pulse = Self(Arc::new(Loop { name: name.into(), ..Loop::default() }));
        let _ = PART.try_with(|part| part.0.pulses.lock().push(Arc::downgrade(&pulse.0)));
        pulse
    }

    pub fn work_arrived(&self) {
        self.0.has_work.store(true, Relaxed);
    }

    pub fn work_taken(&self, is_any_left: bool) {
        self.0.has_work.store(is_any_left, Relaxed);
        self.0.idle_looks.store(0, Relaxed);
    }

    /// Runs one piece of work, for which each call to the API that ends counts as progress.
    pub async fn during<F: Future>(&self, work: F) -> F::Output {
        self.work_taken(true);
        let outcome = BUSY.scope(self.clone(), work).await;
        self.work_taken(false);
        outcome
    }
}

pub(crate) fn call_ended() {
    let _ = BUSY.try_with(|pulse| pulse.work_taken(true));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_loop_with_work_and_no_progress_is_stuck() {
        let vitals = Vitals::new("test", drop);
        let (idle, busy) = vitals.adopt(async { (Pulse::new("idle"), Pulse::new("busy")) }).await;
        let looks = |count| Vec::from_iter((0..count).filter_map(|_| vitals.stuck(2)));
        idle.work_arrived();
        idle.work_taken(false);
        assert!(looks(5).is_empty());
        busy.during(async {
            for _ in 0..3 {
                assert!(looks(2).is_empty());
                call_ended();
            }
            // More work is no progress.
            busy.work_arrived();
            assert_eq!(looks(3), ["busy"]);
        })
        .await;
        assert!(looks(5).is_empty());
        busy.work_arrived();
        drop(busy);
        assert!(looks(5).is_empty());
    }
}
