//! What the three processes share: the async runtime, the heartbeat, and restarting a part that fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel_supervisor::{Link, Timing};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::one_line;

/// Blocking work, such as unpacking a layer, is safe to abandon.
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Health {
    started: bool,
    /// The parts that are waiting to be restarted.
    failing: usize,
}

/// The parts of one process.
#[derive(Default)]
pub(super) struct Parts {
    health: watch::Sender<Health>,
    /// A task ends only if its part fails before the process has started.
    tasks: JoinSet<anyhow::Error>,
}

/// Runs `main` with a heartbeat, which comes from a worker thread and so stops if they are all stuck.
pub(super) fn block_on(link: &Arc<Link>, workers: usize, main: impl AsyncFnOnce(Parts) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let (parts, link) = (Parts::default(), link.clone());
    let mut health = parts.health.subscribe();
    runtime.spawn(async move {
        loop {
            let Health { started, failing } = *health.borrow_and_update();
            link.alive(started && failing == 0);
            if let Ok(Err(_)) = timeout(Link::HEARTBEAT, health.changed()).await {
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
    /// Runs `start()`, and runs it again whenever it ends or panics.
    pub(super) fn keep<F>(&mut self, name: &'static str, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let health = self.health.clone();
        self.tasks.spawn(async move {
            let mut wait = Duration::ZERO;
            loop {
                let (began, mut attempt) = (Instant::now(), JoinSet::new());
                attempt.spawn(start());
                let error = match attempt.join_next().await {
                    Some(Ok(Err(error))) => error,
                    Some(Err(panic)) => panic.into(),
                    _ => anyhow!("it stopped"),
                };
                if !health.borrow().started {
                    return error.context(name);
                }
                tracing::warn!("restarting the {name} part: {}", one_line(&error));
                wait = Timing::default().next_wait(wait, began.elapsed());
                health.send_modify(|health| health.failing += 1);
                sleep(wait).await;
                health.send_modify(|health| health.failing -= 1);
            }
        });
    }

    /// Reports the process ready once `ready` has completed, and returns on SIGTERM with every part stopped.
    pub(super) async fn run(mut self, ready: impl Future<Output = ()>) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let starting = async {
            ready.await;
            self.health.send_modify(|health| health.started = true);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            Some(failure) = self.tasks.join_next() => Err(failure.unwrap_or_else(Into::into)),
            _ = terminate.recv() => Ok(()),
            () = starting => Ok(()),
        };
        self.tasks.shutdown().await;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_failure_before_the_start_ends_the_process() {
        let mut parts = Parts::default();
        parts.keep("node", || async { Err(anyhow!("no disk")) });
        assert_eq!(one_line(&parts.run(std::future::pending()).await.unwrap_err()), "node: no disk");
    }

    #[tokio::test]
    async fn afterwards_errors_and_panics_restart_the_part() {
        let (mut parts, runs) = (Parts::default(), AtomicU32::new(0));
        let (settled, mut seen) = watch::channel(false);
        parts.health.send_modify(|health| health.started = true);
        parts.keep("node", move || {
            let (run, settled) = (runs.fetch_add(1, Ordering::Relaxed), settled.clone());
            async move {
                anyhow::ensure!(run != 0, "an error");
                assert_ne!(run, 1, "a panic");
                settled.send_replace(true);
                std::future::pending().await
            }
        });
        timeout(Duration::from_secs(60), seen.wait_for(|settled| *settled)).await.unwrap().unwrap();
        assert_eq!(parts.health.borrow().failing, 0);
    }
}
