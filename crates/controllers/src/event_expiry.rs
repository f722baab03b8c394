//! Deletes Events some hours after they last happened. It keeps no cache: it sleeps until the next is due.

use std::collections::VecDeque;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Key, Queue};
use evenkeel_evidence::{ENDPOINTS_LOST, ENDPOINTS_RESTORED};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::runner::{self, Outcome, time_left};

const LIFE_SECONDS: u32 = 3 * 3600;
/// Those that mark a Service's outages last longer, but only the newest of each Service.
const OUTAGE_SECONDS: u32 = 7 * 24 * 3600;
const MOST_OF_OUTAGES: usize = 40;
/// The least time between sweeps, and before the first.
const REST: Duration = Duration::from_secs(300);

pub(crate) async fn run(cluster: &Cluster) {
    let queue = Queue::default();
    queue.add_after(Key::global("events"), REST);
    runner::work(&queue, &|_| sweep(cluster).boxed()).await;
}

async fn sweep(cluster: &Cluster) -> Outcome {
    let (api, now) = (cluster.api::<Event>(), Timestamp::now());
    let mut next_due = Duration::from_secs(LIFE_SECONDS.into());
    let (mut token, mut outages) = (String::new(), Outages::default());
    loop {
        let page = api.list("", "", &token).await?;
        let mut expired = Vec::new();
        for event in page.items().filter_map(|item| serde_json::from_str::<Event>(item).ok()) {
            match life_left(&event, now) {
                Some(_) if marks_outage(&event) => expired.extend(outages.add(event)),
                Some(left) => next_due = next_due.min(left),
                None => expired.push(event.metadata),
            }
        }
        runner::all(expired.iter().map(|event| api.delete(event, json!({})).boxed()).collect()).await?;
        let Some(next) = page.next() else { return Ok(Some(next_due.max(REST))) };
        token = next.into();
    }
}

fn marks_outage(event: &Event) -> bool {
    matches!(event.reason.as_deref(), Some(ENDPOINTS_LOST | ENDPOINTS_RESTORED))
}

/// The latest events of one Service. A list has them together and oldest first, by their names.
#[derive(Default)]
struct Outages(Key, VecDeque<ObjectMeta>);

impl Outages {
    /// Returns an event that is now one too many.
    fn add(&mut self, event: Event) -> Option<ObjectMeta> {
        let service = Key::new(Key::of(&event.metadata).namespace, event.involved_object.name.unwrap_or_default());
        if service != self.0 {
            *self = Self(service, VecDeque::new());
        }
        self.1.push_back(event.metadata);
        if self.1.len() > MOST_OF_OUTAGES { self.1.pop_front() } else { None }
    }
}

/// Times in the future are ignored, so that a wrong clock can't keep an event for ever.
fn life_left(event: &Event, now: Timestamp) -> Option<Duration> {
    let observed = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref()).map(|time| time.0);
    let repeated =
        event.last_timestamp.as_ref().map(|time| time.0).into_iter().chain(observed).filter(|&time| time <= now);
    let last = repeated.chain(event.metadata.creation_timestamp.as_ref().map(|time| time.0)).max()?;
    time_left(last, if marks_outage(event) { OUTAGE_SECONDS } else { LIFE_SECONDS }, now)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, from};

    #[test]
    fn life_runs_from_the_last_repeat() {
        for (created, last, expected) in [(0, 0, None), (0, 9300, Some(100)), (9400, 0, Some(200)), (0, 99_999, None)] {
            let event = from(json!({"metadata": {"creationTimestamp": at(created)}, "lastTimestamp": at(last)}));
            assert_eq!(life_left(&event, at(20_000)), expected.map(Duration::from_secs), "{created} {last}");
        }
    }

    #[test]
    fn only_the_newest_outages_of_each_service_stay() {
        let event = |service: &str, number: usize| {
            from(json!({"metadata": {"name": format!("{service}.{number}")}, "involvedObject": {"name": service}}))
        };
        let all =
            (0..MOST_OF_OUTAGES + 2).map(|it| event("a", it)).chain((0..MOST_OF_OUTAGES).map(|it| event("b", it)));
        let mut outages = Outages::default();
        assert_eq!(Vec::from_iter(all.filter_map(|event| outages.add(event)?.name)), ["a.0", "a.1"]);
    }
}
