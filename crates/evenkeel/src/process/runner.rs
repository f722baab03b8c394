//! What the three processes share: the async runtime, the heartbeat, and restarting a part that fails or is stuck.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel_cluster::{Cluster, Vitals};
use evenkeel_supervisor::{Heap, Link, Timing};
use futures::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::health::{self, Board};
use crate::one_line;
use crate::upkeep::Clock;

/// Blocking work, such as unpacking a layer, is safe to abandon.
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Together twice as long as a call to the API may take.
pub(super) const LOOKS_UNTIL_STUCK: u32 = 12;

/// These turn dates into waits: for a token's renewal, a CronJob or a certificate's end. A step makes all of those wrong.
const DATED: [&str; 3] =
    [evenkeel_evidence::health::CONTROLLERS, evenkeel_evidence::health::NODE, evenkeel_evidence::health::REGISTRY];

/// Why a process is to end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Stop,
    /// A successor takes over its sockets, and no client may notice.
    MakeWay,
}

/// The parts of one process.
pub(super) struct Parts {
    pub(super) board: watch::Sender<Board>,
    /// Has the supervisor replace the whole process.
    pub(super) give_up: Arc<dyn Fn(String) + Send + Sync>,
    /// A task ends only if its part fails before the process has started.
    tasks: JoinSet<anyhow::Error>,
    handles: Vec<(&'static str, AbortHandle)>,
    /// The clock has been set, or the machine has slept.
    steps: watch::Sender<()>,
}

/// Runs `main` with a heartbeat, which comes from a worker thread and so stops if they are all stuck.
pub(super) fn block_on(link: &Arc<Link>, workers: usize, main: impl AsyncFnOnce(Parts) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let (link, same) = (link.clone(), link.clone());
    let parts = Parts::new(Board::after(link.last_failure()), move |cause| same.failed(cause));
    let (mut board, steps, mut clock) = (parts.board.subscribe(), parts.steps.clone(), Clock::now());
    runtime.spawn(async move {
        let mut heap = Heap::default();
        loop {
            heap.trim_if_calm();
            if clock.has_stepped() {
                steps.send_replace(());
            }
            link.alive(board.borrow_and_update().is_ready());
            if let Ok(Err(_)) = timeout(Link::HEARTBEAT, board.changed()).await {
                // The parts are gone, and the process is finishing its requests.
                sleep(Link::HEARTBEAT).await;
            }
        }
    });
    let outcome = runtime.block_on(main(parts));
    runtime.shutdown_timeout(SHUTDOWN_TIME);
    outcome
}

/// Adapts a part that has no errors.
pub(super) async fn endless(part: impl Future<Output = ()>) -> Result<()> {
    part.await;
    Ok(())
}

impl Parts {
    fn new(board: Board, give_up: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self {
            board: watch::Sender::new(board),
            give_up: Arc::new(give_up),
            tasks: JoinSet::new(),
            handles: Vec::new(),
            steps: watch::Sender::new(()),
        }
    }

    /// Runs `start()` for `part`, and runs it again whenever it ends, panics or is stuck. A part may have several.
    pub(super) fn keep<F>(&mut self, part: &'static str, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.keep_boxed(part, Box::new(move || Box::pin(start())));
    }

    fn keep_boxed(&mut self, part: &'static str, start: Box<dyn Fn() -> Attempt + Send>) {
        let (board, give_up, noted) = (self.board.clone(), self.give_up.clone(), self.board.clone());
        let mut slot = 0;
        board.send_modify(|board| slot = board.add(part));
        let mut steps = DATED.contains(&part).then(|| self.steps.subscribe());
        let vitals = Vitals::new(part, move |cause| noted.send_modify(|board| board.restarted(part, cause)));
        let handle = self.tasks.spawn(vitals.clone().adopt(async move {
            let mut wait = Duration::ZERO;
            loop {
                let began = Instant::now();
                let Some(error) = see_through(start(), &vitals, &*give_up, &mut steps).await else {
                    tracing::info!("the clock has been set, so the {part} part begins afresh");
                    continue;
                };
                if board.borrow().would_stop_the_start(part) {
                    return error.context(part);
                }
                let cause = one_line(&error);
                tracing::warn!("restarting the {part} part: {cause}");
                wait = Timing::default().next_wait(wait, began.elapsed());
                board.send_if_modified(|board| board.set_failure(slot, Some(cause.clone())));
                sleep(wait).await;
                board.send_if_modified(|board| board.set_failure(slot, None));
                vitals.restarted(cause);
            }
        }));
        self.handles.push((part, handle));
    }

    pub(super) fn stop(&self, part: &str) {
        self.handles.iter().filter(|it| it.0 == part).for_each(|it| it.1.abort());
    }

    /// Reports the process ready once `ready` has completed, and returns when told to end, with every part stopped. Meanwhile it
    /// tells `cluster` how the parts of `node` are doing.
    pub(super) async fn run(mut self, cluster: &Cluster, node: &str, ready: impl Future<Output = ()>) -> Result<End> {
        let outcome = self.watch(cluster, node, ready).await;
        self.tasks.shutdown().await;
        outcome
    }

    /// The same, but the parts go on until this is dropped.
    pub(super) async fn watch(
        &mut self,
        cluster: &Cluster,
        node: &str,
        ready: impl Future<Output = ()>,
    ) -> Result<End> {
        let (mut terminate, mut make_way) = (signal(SignalKind::terminate())?, signal((Link::MAKE_WAY as i32).into())?);
        let starting = async {
            ready.await;
            self.board.send_modify(Board::start);
            std::future::pending().await
        };
        tokio::select! {
            Some(failure) = self.tasks.join_next() => Err(failure.unwrap_or_else(Into::into)),
            _ = terminate.recv() => Ok(End::Stop),
            _ = make_way.recv() => Ok(End::MakeWay),
            () = starting => Ok(End::Stop),
            never = health::report(cluster, node, self.board.subscribe()) => match never {},
        }
    }
}

type Attempt = futures::future::BoxFuture<'static, Result<()>>;

/// Returns why the attempt is over, unless that is a step of the clock.
async fn see_through(
    attempt: Attempt,
    vitals: &Vitals,
    give_up: &(dyn Fn(String) + Sync),
    steps: &mut Option<watch::Receiver<()>>,
) -> Option<anyhow::Error> {
    let mut task = JoinSet::new();
    task.spawn(vitals.adopt(attempt));
    let stuck = loop {
        let outcome = tokio::select! {
            outcome = timeout(LOOK_EVERY, task.join_next()) => outcome,
            Some(Ok(())) = OptionFuture::from(steps.as_mut().map(watch::Receiver::changed)) => break None,
        };
        match outcome {
            Ok(Some(Ok(Err(error)))) => return Some(error),
            Ok(Some(Err(panic))) => return Some(panic.into()),
            Ok(_) => return Some(anyhow!("it stopped")),
            Err(_) => {}
        }
        if let Some(work) = vitals.stuck(LOOKS_UNTIL_STUCK) {
            break Some(format!(
                "it was stuck: its work on {work} had waited for {:?}",
                LOOK_EVERY * LOOKS_UNTIL_STUCK
            ));
        }
    };
    // A task that blocks its thread can't be cancelled, and a second must never run beside it.
    if timeout(LOOK_EVERY, task.shutdown()).await.is_err() {
        give_up(format!(
            "the {} part could not be stopped after {}",
            vitals.name(),
            stuck.as_deref().unwrap_or("the clock was set")
        ));
        task.shutdown().await;
    }
    stuck.map(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use evenkeel_cluster::Pulse;
    use evenkeel_evidence::health::{CONNECTIVITY, SCHEDULER, State};

    use super::*;

    fn started() -> Parts {
        let parts = Parts::new(Board::after(None), |cause| panic!("{cause}"));
        parts.board.send_modify(Board::start);
        parts
    }

    #[tokio::test(start_paused = true)]
    async fn a_part_that_is_stuck_or_panics_is_restarted_and_says_why() {
        let (mut parts, starts) = (started(), Arc::new(AtomicU32::new(0)));
        let counted = starts.clone();
        parts.keep(SCHEDULER, move || {
            let earlier = counted.fetch_add(1, Ordering::Relaxed);
            async move {
                let pulse = Pulse::new("pods");
                match earlier {
                    0 => pulse.work_arrived(),
                    1 => {
                        sleep(Duration::from_secs(100)).await;
                        panic!("a bug");
                    }
                    _ => {}
                }
                std::future::pending().await
            }
        });
        let after = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            let last = parts.board.borrow().health().remove(0).last_restart;
            (starts.load(Ordering::Relaxed), last.map(|it| (it.cause, it.is_recent)))
        };
        assert_eq!(after(59).await, (1, None));
        let stuck = "it was stuck: its work on pods had waited for 60s";
        assert_eq!(after(10).await, (2, Some((stuck.into(), true))));
        assert_eq!(after(40).await, (2, Some((stuck.into(), false))));
        assert!(matches!(after(60).await, (3, Some((cause, true))) if cause.contains("a bug")));
        assert_eq!(after(3600).await.0, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_checker_leaves_its_process_ready_and_any_other_part_does_not() {
        let mut parts = started();
        for (part, is_ready) in [(CONNECTIVITY, true), (SCHEDULER, false)] {
            parts.keep(part, || async { Err(anyhow!("no link")) });
            sleep(Duration::from_millis(7777)).await;
            let board = parts.board.borrow();
            assert_eq!(board.health().last().unwrap().state, State::Failing("no link".into()));
            assert_eq!(board.is_ready(), is_ready);
        }
    }
}
