//! Which nodes gain or lose a DaemonSet's pod next, and its status.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use evenkeel_cluster::Backoff;
use evenkeel_cluster::conditions::{pod_is_finished, pod_is_ready};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSetSpec, DaemonSetStatus};
use k8s_openapi::api::core::v1::{Node, Pod};

use super::pod::{Blueprint, Fit, destination};
use crate::note::Note;
use crate::ownership::is_deleting;
use crate::patch::{count, narrow};
use crate::pods::{self, Availability, BURST, amount, tally};
use crate::runner::time_left;

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_secs(900) };
/// A node's failures are forgiven after this long without one.
const FORGIVEN_SECONDS: i32 = 1800;

/// For each node, how many pods in a row have ended there, and when the last was replaced. Without a wait, a node that
/// rejects the pod would be offered a new one without pause.
#[derive(Default)]
pub(super) struct Failures(HashMap<String, (u32, Timestamp)>);

impl Failures {
    /// How long a pod that has ended must stay. With `None`, it counts as replaced now.
    fn hold(&mut self, node: &str, now: Timestamp) -> Option<Duration> {
        self.0.retain(|_, (_, last)| *last <= now && time_left(*last, FORGIVEN_SECONDS, now).is_some());
        let (count, last) = self.0.entry(node.into()).or_default();
        let delay = count.checked_sub(1).map(|earlier| BACKOFF.delay(earlier).as_secs().cast_signed());
        let wait = delay.and_then(|seconds| time_left(*last, seconds, now));
        if wait.is_none() {
            (*count, *last) = (count.saturating_add(1), now);
        }
        wait
    }
}

struct Post<'a> {
    fit: Fit,
    /// The pods of the node: placed ones first, then the oldest.
    pods: Vec<&'a Pod>,
}

pub(super) struct Observed<'a> {
    spec: &'a DaemonSetSpec,
    blueprint: &'a Blueprint,
    posts: BTreeMap<&'a str, Post<'a>>,
    pub(super) availability: Availability,
}

#[derive(Default)]
pub(super) struct Step<'a> {
    /// Names of nodes.
    pub(super) create: Vec<&'a str>,
    pub(super) delete: Vec<&'a Pod>,
    pub(super) notes: Vec<Note>,
    pub(super) wake: Option<Duration>,
}

/// The pods that a node keeps for now.
struct Pair<'a> {
    node: &'a str,
    fit: Fit,
    old: Option<&'a Pod>,
    new: Option<&'a Pod>,
    /// A further pod has ended there, and stands in the way of another.
    has_ended: bool,
}

impl<'a> Observed<'a> {
    pub(super) fn new(
        spec: &'a DaemonSetSpec,
        blueprint: &'a Blueprint,
        nodes: &[&'a Node],
        pods: &[&'a Pod],
        now: Timestamp,
    ) -> Self {
        let post = |node: &Node| Post { fit: blueprint.fit(node), pods: Vec::new() };
        let mut posts: BTreeMap<_, _> =
            nodes.iter().filter_map(|it| Some((it.metadata.name.as_deref()?, post(it)))).collect();
        let mut pods = pods.to_vec();
        pods.retain(|pod| !(pod_is_finished(pod) && is_deleting(&pod.metadata)));
        pods.sort_by_key(|pod| (pods::node(pod).is_none(), pod.metadata.creation_timestamp.as_ref().map(|it| it.0)));
        for pod in pods {
            let Some(node) = destination(pod) else { continue };
            // A pod that was placed on a missing node gets its time for the node to come back.
            if pods::node(pod).is_none() || posts.contains_key(node) {
                posts.entry(node).or_insert(Post { fit: Fit::No, pods: Vec::new() }).pods.push(pod);
            }
        }
        Self { spec, blueprint, posts, availability: Availability { min_ready_seconds: spec.min_ready_seconds, now } }
    }

    fn wanted(&self) -> impl Iterator<Item = &Post<'a>> {
        self.posts.values().filter(|post| post.fit == Fit::Yes)
    }

    /// The most nodes that may have two pods, and the most that may have none available. `None` for `OnDelete`.
    fn limits(&self) -> Option<(i64, i64)> {
        let strategy = self.spec.update_strategy.as_ref().filter(|it| it.type_.as_deref() != Some("OnDelete"))?;
        let (rolling, nodes) = (strategy.rolling_update.as_ref()?, self.wanted().count() as i64);
        let [surge, unavailable] =
            [&rolling.max_surge, &rolling.max_unavailable].map(|it| it.as_ref().map_or(0, |it| amount(it, nodes)));
        Some((surge, unavailable.max(1)))
    }

    pub(super) fn step(&self, failures: &mut Failures) -> Step<'a> {
        let (mut step, limits) = (Step::default(), self.limits());
        let surges = limits.is_some_and(|(surge, _)| surge > 0);
        let pairs: Vec<_> =
            self.posts.iter().filter_map(|(node, post)| self.tidy((node, post), surges, failures, &mut step)).collect();
        match limits {
            Some((0, unavailable)) => self.replace(&pairs, unavailable, &mut step),
            Some((surge, _)) => self.surge(&pairs, surge, &mut step),
            None => {}
        }
        step.create.truncate(BURST);
        step.delete.truncate(BURST);
        step
    }

    /// Gives a node a pod if it needs one, and removes those that have ended, are doubles or don't belong.
    fn tidy(
        &self,
        (node, post): (&'a str, &Post<'a>),
        surges: bool,
        failures: &mut Failures,
        step: &mut Step<'a>,
    ) -> Option<Pair<'a>> {
        let staying = post.pods.iter().copied().filter(|pod| !is_deleting(&pod.metadata));
        if post.fit == Fit::No {
            step.delete.extend(staying);
            return None;
        }
        let mut pair = Pair { node, fit: post.fit, old: None, new: None, has_ended: false };
        for pod in staying {
            let is_manned = pair.old.or(pair.new).is_some();
            let slot = if self.blueprint.is_followed_by(pod) { &mut pair.new } else { &mut pair.old };
            if pod_is_finished(pod) {
                pair.has_ended = true;
                step.retire(node, pod, failures.hold(node, self.availability.now));
            } else if slot.is_some() || (is_manned && !surges) {
                step.delete.push(pod);
            } else {
                *slot = Some(pod);
            }
        }
        // Without a surge, two pods never overlap, since they may need the same ports or files.
        let is_vacant = if surges { pair.old.or(pair.new).is_none() && !pair.has_ended } else { post.pods.is_empty() };
        if is_vacant && post.fit == Fit::Yes {
            step.create.push(node);
        }
        Some(pair)
    }

    /// Removes old pods first.
    fn replace(&self, pairs: &[Pair<'a>], mut allowance: i64, step: &mut Step<'a>) {
        let mut candidates = Vec::new();
        for pair in pairs {
            match (pair.old, pair.new) {
                (Some(old), _) if self.availability.holds(old) => candidates.push(old),
                (_, Some(new)) if self.availability.holds(new) => {}
                (None, None) if pair.fit == Fit::Stay => {}
                (old, _) => {
                    step.delete.extend(old);
                    allowance -= 1;
                }
            }
        }
        step.delete.extend(candidates.into_iter().take(usize::try_from(allowance).unwrap_or(0)));
    }

    /// Starts new pods first.
    fn surge(&self, pairs: &[Pair<'a>], mut allowance: i64, step: &mut Step<'a>) {
        let mut candidates = Vec::new();
        for pair in pairs {
            match (pair.old, pair.new) {
                (Some(old), Some(new)) if self.availability.holds(new) || !pod_is_ready(old) => step.delete.push(old),
                (Some(_), Some(_)) => allowance -= 1,
                (Some(_), None) if pair.has_ended => allowance -= 1,
                (Some(_), None) if pair.fit != Fit::Yes => {}
                (Some(old), None) if self.availability.holds(old) => candidates.push(pair.node),
                (Some(_), None) => step.create.push(pair.node),
                (None, _) => {}
            }
        }
        step.create.extend(candidates.into_iter().take(usize::try_from(allowance).unwrap_or(0)));
    }

    /// The counts of the status. A node is judged by its oldest pod.
    pub(super) fn counts(&self) -> DaemonSetStatus {
        let pods: Vec<_> = self.wanted().filter_map(|post| post.pods.first().copied()).collect();
        let desired = narrow(self.wanted().count() as i64);
        let available = tally(&pods, |pod| self.availability.holds(pod));
        let misplaced = self.posts.values().filter(|post| post.fit != Fit::Yes && !post.pods.is_empty());
        DaemonSetStatus {
            desired_number_scheduled: desired,
            current_number_scheduled: tally(&pods, |_| true),
            number_misscheduled: narrow(misplaced.count() as i64),
            number_ready: tally(&pods, pod_is_ready),
            number_available: count(available),
            number_unavailable: count(desired - available),
            updated_number_scheduled: count(tally(&pods, |pod| self.blueprint.is_followed_by(pod))),
            ..DaemonSetStatus::default()
        }
    }
}

impl<'a> Step<'a> {
    fn retire(&mut self, node: &str, pod: &'a Pod, wait: Option<Duration>) {
        if wait.is_some() {
            self.wake = self.wake.into_iter().chain(wait).min();
            return;
        }
        let message = format!("Replacing pod {}, which has ended on node {node}", pods::name(pod));
        self.notes.push(match pods::phase(pod) {
            "Failed" => Note::warning("FailedDaemonPod", message),
            _ => Note::normal("SucceededDaemonPod", message),
        });
        self.delete.push(pod);
    }
}
