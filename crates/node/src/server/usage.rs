//! `GET /usage`: the CPU and memory that the machine and each running container are using.
//!
//! Cgroups are read only for a request. A rate needs two readings, so each request leaves its own for the next ones, and
//! one that finds none to go by waits for the shortest window.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use evenkeel_runtime::{Container, Usage};
use http::Response;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Body, Refusal, text, whole};
use crate::container::Labels;
use crate::context::Shared;
use crate::pod::PodExt;

/// Ten of the periods by which a CPU limit is enforced.
const SHORTEST: Duration = Duration::from_secs(1);
/// A longer one is used only for want of a later reading.
const PREFERRED: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(40);
/// Takes the place of a container's ID.
const MACHINE: &str = "";

/// Earlier readings of processor time, oldest first, by the container's ID.
#[derive(Default)]
pub(crate) struct Meter(Mutex<HashMap<String, VecDeque<(Instant, Duration)>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Rate {
    nanocores: u128,
    since: Instant,
}

impl Meter {
    /// Takes in a reading, and gives the rate up to it if an earlier one is of use.
    fn rate(&self, id: &str, now: Instant, cpu: Duration) -> Option<Rate> {
        let mut all = self.0.lock();
        let earlier = all.entry(id.to_owned()).or_default();
        earlier.retain(|(then, _)| now - *then <= LONGEST);
        while earlier.get(1).is_some_and(|(then, _)| now - *then >= PREFERRED) {
            earlier.pop_front();
        }
        if earlier.back().is_none_or(|(then, _)| now - *then >= SHORTEST) {
            earlier.push_back((now, cpu));
        }
        let (then, before) = *earlier.front()?;
        let window = Some(now - then).filter(|window| *window >= SHORTEST)?;
        Some(Rate { nanocores: cpu.saturating_sub(before).as_nanos() * 1_000_000_000 / window.as_nanos(), since: then })
    }

    fn forget_before(&self, now: Instant) {
        self.0.lock().retain(|_, earlier| earlier.back().is_some_and(|(then, _)| now - *then <= LONGEST));
    }
}

pub(super) async fn answer(context: &Shared) -> Result<Response<Body>, Refusal> {
    let read = async || {
        let context = context.clone();
        tokio::task::spawn_blocking(move || report(&context.meter, &context.containers())).await
    };
    let (mut report, is_complete) = read().await?;
    if !is_complete {
        tokio::time::sleep(SHORTEST).await;
        report = read().await?.0;
    }
    // A mirror pod goes by another UID than its containers.
    for pod in context.pods().await.list() {
        if let Some(figures) = report["pods"].get_mut(context.statics.local_uid(&pod)).map(Value::take) {
            report["pods"][pod.uid()] = figures;
        }
    }
    Ok(text(whole(report.to_string())))
}

/// `node`, and `pods` by UID and container name. Also says whether all that runs is in it.
fn report(meter: &Meter, containers: &[Container]) -> (Value, bool) {
    let (mut is_complete, end) = (true, (Instant::now(), Timestamp::now()));
    let mut figures = |id: &str, usage: Option<Usage>| {
        let usage = usage?;
        let rate = meter.rate(id, Instant::now(), usage.cpu);
        is_complete &= rate.is_some();
        let Rate { nanocores, since } = rate?;
        let usage = json!({"cpu": format!("{nanocores}n"), "memory": format!("{}Ki", usage.memory_bytes / 1024)});
        Some(json!({"usage": usage, "windowSeconds": window_seconds(since, end)}))
    };
    let mut report = json!({"node": figures(MACHINE, Usage::of_machine()), "pods": {}});
    for container in containers {
        if let Some(figures) = figures(container.id(), container.usage()) {
            let Labels { pod, name, .. } = Labels::of(container);
            report["pods"][pod][name] = figures;
        }
    }
    report["timestamp"] = evenkeel_schema::time::format(end.1).into();
    meter.forget_before(Instant::now());
    (report, is_complete)
}

/// Readers take the window from the timestamp to learn when it began, and a timestamp has whole seconds. So has this,
/// or the same beginning would seem now before a pod became ready and now after, and an autoscaler would waver.
fn window_seconds(since: Instant, (now, clock): (Instant, Timestamp)) -> i64 {
    let began = clock.checked_sub(now.saturating_duration_since(since)).unwrap_or(clock);
    (clock.as_second() - began.as_second()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_as_near_the_preferred_as_earlier_requests_allow() {
        let (meter, start) = (Meter::default(), Instant::now());
        for (at, cpu, expected) in [
            (0, 0, None),
            (500, 250, None),
            (1_000, 500, Some((500, 1_000))),
            (5_000, 500, Some((100, 5_000))),
            (15_000, 20_500, Some((2_000, 10_000))),
            (30_000, 20_500, Some((0, 15_000))),
            (90_000, 30_000, None),
            (91_000, 30_100, Some((100, 1_000))),
        ] {
            let now = start + Duration::from_millis(at);
            let rate = meter.rate("a", now, Duration::from_millis(cpu));
            assert_eq!(rate.map(|it| (it.nanocores / 1_000_000, (now - it.since).as_millis())), expected, "at {at}");
        }
        (0..10_000).for_each(|at| _ = meter.rate("b", start + Duration::from_millis(10 * at), Duration::ZERO));
        assert!(meter.0.lock()["b"].len() <= 12);
        meter.forget_before(start + Duration::from_secs(135));
        assert_eq!(meter.0.lock().keys().collect::<Vec<_>>(), ["b"]);
    }

    #[test]
    fn a_window_begins_in_the_same_second_whenever_it_ends() {
        let since = Instant::now();
        for began in [100_000, 100_400, 100_999] {
            for length in (1_000..12_000).step_by(130) {
                let clock = Timestamp::from_millisecond(began + length).unwrap();
                let window = window_seconds(since, (since + Duration::from_millis(length.unsigned_abs()), clock));
                assert_eq!(clock.as_second() - window, 100, "from {began} for {length}");
            }
        }
    }
}
