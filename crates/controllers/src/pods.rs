//! What the workload controllers ask about a pod, and how they make one from a template.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use evenkeel_cluster::conditions::{self, pod_is_finished, pod_is_ready};
use evenkeel_cluster::{Key, Kind, selector};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::ownership::{controlled_by, is_deleting};
use crate::runner::time_left;

/// The most pods made or removed in one step, after which the spec is read again.
pub(crate) const BURST: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub(crate) fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}

pub(crate) fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub(crate) fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub(crate) fn is_active(pod: &Pod) -> bool {
    !is_deleting(&pod.metadata) && !pod_is_finished(pod)
}

pub(crate) fn is_terminating(pod: &Pod) -> bool {
    is_deleting(&pod.metadata) && !pod_is_finished(pod)
}

/// Those of init containers too.
pub(crate) fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|it| it.container_statuses.iter().chain(&it.init_container_statuses).flatten())
}

/// How many of `pods` pass `test`, as the API's type.
pub(crate) fn tally(pods: &[&Pod], test: impl Fn(&Pod) -> bool) -> i32 {
    i32::try_from(pods.iter().filter(|pod| test(pod)).count()).unwrap_or(i32::MAX)
}

pub(crate) fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = conditions::find(&pod.status.as_ref()?.conditions, "Ready").filter(|ready| ready.status == "True")?;
    ready.last_transition_time.as_ref().map(|time| time.0)
}

/// Judges pods by a workload's `minReadySeconds`.
#[derive(Clone, Copy)]
pub(crate) struct Availability {
    pub(crate) min_ready_seconds: Option<i32>,
    pub(crate) now: Timestamp,
}

impl Availability {
    pub(crate) fn holds(self, pod: &Pod) -> bool {
        pod_is_ready(pod) && self.probation(pod).is_none()
    }

    /// How soon time alone makes one of `pods` available.
    pub(crate) fn next_change(self, pods: &[&Pod]) -> Option<Duration> {
        pods.iter().filter_map(|pod| self.probation(pod)).min()
    }

    fn probation(self, pod: &Pod) -> Option<Duration> {
        time_left(ready_since(pod)?, self.min_ready_seconds.filter(|&seconds| seconds > 0)?, self.now)
    }
}

/// The pods that would be missed least come first.
pub(crate) fn deletion_order<'a>(pods: &[&'a Pod], availability: Availability) -> Vec<&'a Pod> {
    let mut ranked: Vec<_> = pods.iter().map(|&pod| (worth(pod, availability), seniority(pod), pod)).collect();
    ranked.sort_by_key(|&(worth, seniority, _)| Reverse((worth, seniority)));
    // Among pods of equal worth, those with more valuable neighbours go first, which thins the nodes evenly.
    let mut neighbours = HashMap::<_, usize>::new();
    let mut order = Vec::new();
    for (worth, seniority, pod) in ranked {
        let ahead = neighbours.entry(node(pod)).or_default();
        order.push(((worth, Reverse(*ahead), seniority), pod));
        *ahead += 1;
    }
    order.sort_by_key(|&(rank, _)| rank);
    order.into_iter().map(|(_, pod)| pod).collect()
}

fn worth(pod: &Pod, availability: Availability) -> impl Ord + Copy + use<> {
    let phase = match phase(pod) {
        "Running" => 2,
        "Unknown" => 1,
        _ => 0,
    };
    let cost = selector::annotation(&pod.metadata, DELETION_COST).and_then(|cost| cost.parse::<i32>().ok());
    (node(pod).is_some(), phase, pod_is_ready(pod), availability.holds(pod), cost.unwrap_or(0))
}

fn seniority(pod: &Pod) -> impl Ord + Copy + use<> {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let restarts = containers.map(|container| container.restart_count).max().unwrap_or(0);
    Reverse((ready_since(pod), restarts, pod.metadata.creation_timestamp.as_ref().map(|time| time.0)))
}

/// A pod that `owner`, a `kind`, controls, and whose name the API server will choose.
pub(crate) fn from_template(kind: &Kind, owner: &ObjectMeta, template: &PodTemplateSpec) -> Pod {
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.clone().unwrap_or_default();
    let Key { namespace, name } = Key::of(owner);
    let metadata = ObjectMeta {
        namespace: Some(namespace),
        generate_name: Some(format!("{name}-")),
        owner_references: Some(vec![controlled_by(kind, owner)]),
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec.clone(), status: None }
}

pub(crate) fn set_label(meta: &mut ObjectMeta, key: &str, value: impl ToString) {
    meta.labels.get_or_insert_default().insert(key.into(), value.to_string());
}

pub(crate) fn set_annotation(meta: &mut ObjectMeta, key: &str, value: impl ToString) {
    meta.annotations.get_or_insert_default().insert(key.into(), value.to_string());
}

/// Ten characters of FNV-1a, without vowels so that they spell nothing. Revisions are matched by template, never by it.
pub(crate) fn template_hash(template: &PodTemplateSpec, collisions: i32) -> String {
    const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
    let bytes = serde_json::to_vec(template).unwrap_or_default().into_iter().chain(collisions.to_le_bytes());
    let sum = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let digits = std::iter::successors(Some(sum), |rest| Some(rest / 27)).take(10);
    digits.filter_map(|rest| ALPHABET.chars().nth((rest % 27) as usize)).collect()
}

/// A number of pods, or a percentage of `total` rounded up.
pub(crate) fn amount(given: &IntOrString, total: i64) -> i64 {
    match given {
        IntOrString::Int(pods) => i64::from(*pods),
        IntOrString::String(text) => (i64::from(text.trim_end_matches('%').parse().unwrap_or(0_u8)) * total + 99) / 100,
    }
}
