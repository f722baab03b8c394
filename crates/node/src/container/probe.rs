//! Start-up, liveness and readiness probes: when they run, and when their results become a verdict.

use std::time::Duration;

use evenkeel_cluster::selector;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::handler::Target;
use crate::pod::Scope;
use crate::pod::state::{Event, Run};

const FIRST_EXTRA_TRY: Duration = Duration::from_millis(10);
const PORT_PAUSE: Duration = Duration::from_millis(50);
const PORT_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum ProbeKind {
    Startup,
    Liveness,
    Readiness,
}

impl ProbeKind {
    pub(crate) fn of(self, spec: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => spec.startup_probe.as_ref(),
            Self::Liveness => spec.liveness_probe.as_ref(),
            Self::Readiness => spec.readiness_probe.as_ref(),
        }
    }
}

/// The ports of which one must open before the container counts as ready.
///
/// `oc new-app` can't give a container a probe, and without one each rollout would fail requests while it starts.
pub(super) fn awaited_ports(pod: &Pod, spec: &Container) -> Vec<i32> {
    let applies = selector::annotation(&pod.metadata, "openshift.io/generated-by") == Some("OpenShiftNewApp")
        && spec.readiness_probe.is_none()
        && spec.startup_probe.is_none();
    let ports = spec.ports.iter().flatten().filter(|it| applies && it.protocol.as_deref().is_none_or(|it| it == "TCP"));
    ports.map(|port| port.container_port).collect()
}

/// Probes a container for as long as a verdict could matter.
pub(super) async fn run(scope: &Scope, target: &Target<'_>, run: &Run, events: &mpsc::Sender<Event>) {
    let prober = Prober { scope, target, run, events };
    if run.condemned.is_none() && (run.started || prober.repeat(ProbeKind::Startup, None).await) {
        tokio::join!(
            prober.repeat(ProbeKind::Liveness, Some(true)),
            prober.repeat(ProbeKind::Readiness, Some(run.ready)),
            prober.await_port()
        );
    }
}

struct Prober<'a> {
    scope: &'a Scope,
    target: &'a Target<'a>,
    run: &'a Run,
    events: &'a mpsc::Sender<Event>,
}

impl Prober<'_> {
    async fn await_port(&self) {
        let connecting = |port| {
            let action = TCPSocketAction { port: IntOrString::Int(port), host: None };
            Probe { tcp_socket: Some(action), ..Probe::default() }
        };
        let probes = Vec::from_iter(awaited_ports(&self.scope.pod, self.target.spec).into_iter().map(connecting));
        if probes.is_empty() || self.run.ready {
            return;
        }
        let opening = async {
            while join_all(probes.iter().map(|probe| self.target.probe(probe))).await.iter().all(Result::is_err) {
                sleep(PORT_PAUSE).await;
            }
        };
        if timeout(PORT_PATIENCE, opening).await.is_err() {
            let name = &self.target.spec.name;
            self.scope
                .normal("NoPortOpen", format!("Container {name} has opened none of its ports, and counts as ready"));
        }
        let _ = self
            .events
            .send(Event::Probed { id: self.run.id.clone(), kind: ProbeKind::Readiness, passing: true })
            .await;
    }

    /// Reports each change of verdict. Returns a start-up or liveness probe's final one.
    async fn repeat(&self, kind: ProbeKind, verdict: Option<bool>) -> bool {
        let Some(probe) = kind.of(self.target.spec) else { return true };
        let age = self.run.started_at.and_then(|time| Timestamp::now().duration_since(time).try_into().ok());
        let (began, mut judge) = (Instant::now(), Judge::new(probe, verdict, age.unwrap_or_default()));
        loop {
            let (at, counts) = judge.next_try(began.elapsed());
            sleep_until(began + at).await;
            let outcome = self.target.probe(probe).await;
            if let Err(failure) = &outcome {
                if !counts || failure.is_ours() {
                    continue;
                }
                self.scope.warning("Unhealthy", format!("{kind:?} probe failed: {failure}"));
            }
            let Some(passing) = judge.record(outcome.is_ok()) else { continue };
            let _ = self.events.send(Event::Probed { id: self.run.id.clone(), kind, passing }).await;
            if kind != ProbeKind::Readiness {
                return passing;
            }
        }
    }
}

/// One probe's schedule and count. Times run from its creation.
///
/// A container that comes up in milliseconds shouldn't wait a whole period to be noticed. So until the first success
/// there are extra tries at growing intervals, whose failures don't count.
struct Judge {
    period: Duration,
    thresholds: [i32; 2],
    verdict: Option<bool>,
    /// The latest result, and how often in a row it came.
    streak: (bool, i32),
    regular: Duration,
    /// When the initial delay ends, and the pause before the next extra try.
    extra: Option<(Duration, Duration)>,
}

impl Judge {
    fn new(probe: &Probe, verdict: Option<bool>, age: Duration) -> Self {
        let seconds = |value: i32| Duration::from_secs(value.unsigned_abs().into());
        let period = seconds(probe.period_seconds.unwrap_or(10).max(1));
        let delay = seconds(probe.initial_delay_seconds.unwrap_or(0));
        let thresholds = [probe.failure_threshold.unwrap_or(3), probe.success_threshold.unwrap_or(1)];
        let extra =
            (verdict != Some(true) && thresholds[1] <= 1).then_some((delay.saturating_sub(age), Duration::ZERO));
        Self { period, thresholds, verdict, streak: (true, 0), regular: delay.max(period).saturating_sub(age), extra }
    }

    /// When to try next, and whether a failure then counts.
    fn next_try(&mut self, now: Duration) -> (Duration, bool) {
        if let Some((earliest, pause)) = &mut self.extra {
            let at = (now + *pause).max(*earliest);
            if at < self.regular {
                *pause = (*pause * 3 / 2).max(FIRST_EXTRA_TRY);
                return (at, false);
            }
        }
        let at = self.regular.max(now);
        self.regular = at + self.period;
        (at, true)
    }

    /// Returns the verdict if this result changed it.
    fn record(&mut self, passed: bool) -> Option<bool> {
        self.extra.take_if(|_| passed);
        self.streak = (passed, if self.streak.0 == passed { self.streak.1.saturating_add(1) } else { 1 });
        let decided = self.streak.1 >= self.thresholds[usize::from(passed)];
        (decided && self.verdict.replace(passed) != Some(passed)).then_some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_streak_changes_the_verdict() {
        let probe = Probe { failure_threshold: Some(2), success_threshold: Some(2), ..Probe::default() };
        for (verdict, results, expected) in
            [(Some(true), "-+-+--", ".....-"), (Some(false), "--+-+++", ".....+."), (None, "--", ".-")]
        {
            let mut judge = Judge::new(&probe, verdict, Duration::ZERO);
            let show = |changed: Option<bool>| changed.map_or('.', |passing| if passing { '+' } else { '-' });
            assert_eq!(results.chars().map(|result| show(judge.record(result == '+'))).collect::<String>(), expected);
        }
    }

    #[test]
    fn extra_tries_respect_the_delay_and_never_shift_the_regular_ones() {
        for (delay, verdict, age, first, counted) in [
            (0, Some(false), 0, 0, [10, 20, 30]),
            (3, None, 0, 3, [10, 20, 30]),
            (15, None, 0, 15, [15, 25, 35]),
            (0, Some(true), 0, 10, [10, 20, 30]),
            (15, Some(true), 100, 0, [0, 10, 20]),
        ] {
            let probe = Probe { initial_delay_seconds: Some(delay), ..Probe::default() };
            let mut judge = Judge::new(&probe, verdict, Duration::from_secs(age));
            let start = judge.next_try(Duration::ZERO);
            let tries = std::iter::successors(Some(start), |(now, _)| Some(judge.next_try(*now))).take(40);
            let regular: Vec<u64> = tries.filter(|(_, counts)| *counts).map(|(at, _)| at.as_secs()).take(3).collect();
            assert_eq!((start.0.as_secs(), &regular[..]), (first, &counted[..]));
        }
    }
}
