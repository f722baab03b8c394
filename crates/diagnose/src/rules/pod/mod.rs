//! Why a pod isn't running, or isn't ready.

mod crash;
mod image;
mod mounts;
pub(super) mod outside;
mod owner;
mod permission;
mod probe;
mod references;
mod scheduling;
pub(super) mod sockets;
mod start;

use std::collections::BTreeSet;

use serde_json::Value;

pub(super) use self::crash::last_lines;
pub(super) use self::owner::Owner;
pub(super) use self::references::missing;
pub(super) use self::scheduling::no_fit;
use super::{certificate, deletion, node};
use crate::case::Case;
use crate::cause::{Cause, Causes, merged};
use crate::kinds::{EVENT, NODE, POD};
use crate::object::{Json, Object, containers, happened, is_live};
use crate::text::{count, listed};
use crate::{Code, Stage, Standing};

/// One container of a pod.
#[derive(Clone, Copy)]
struct Container<'f> {
    pod: &'f Value,
    spec: &'f Value,
    /// Null until the node has reported it.
    status: &'f Value,
    /// It must end before the others start.
    is_init: bool,
}

impl<'f> Container<'f> {
    fn all(pod: &'f Value) -> impl Iterator<Item = Self> {
        let inits = pod["spec"]["initContainers"].items().len();
        containers(&pod["spec"]).enumerate().map(move |(place, spec)| {
            let statuses = &pod["status"][if place < inits { "initContainerStatuses" } else { "containerStatuses" }];
            let status = statuses.items().iter().find(|it| it["name"] == spec["name"]).unwrap_or(&Value::Null);
            Self { pod, spec, status, is_init: place < inits && spec["restartPolicy"] != "Always" }
        })
    }

    fn name(&self) -> &'f str {
        self.spec["name"].text()
    }

    /// As "The container app of pod/web-1".
    fn title(&self) -> String {
        format!(
            "The {}container {} of {}",
            if self.is_init { "init " } else { "" },
            self.name(),
            POD.id(self.pod.name())
        )
    }

    /// The same fault in its siblings is the same cause.
    fn cause(&self, code: Code, what: impl AsRef<str>) -> Cause {
        Cause::new(code, POD, self.pod, format!("{} {}", self.title(), what.as_ref())).grouped_by(self.group())
    }

    fn group(&self) -> String {
        format!("{} {}", Owner::of(self.pod).id(), self.name())
    }

    /// The latest first.
    fn events(&self, case: &Case<'f>, reasons: &[&str]) -> Vec<&'f Value> {
        let own = format!("{{{}}}", self.name());
        let mut events = case.events(self.pod, reasons);
        events.retain(|event| event["involvedObject"]["fieldPath"].text().ends_with(&own));
        events
    }
}

pub(super) fn is_ready(pod: &Value) -> bool {
    is_live(pod) && pod.is("Ready")
}

/// For how many seconds a ready pod has been so.
pub(super) fn ready_for(case: &Case, pod: &Value) -> i64 {
    case.age(&pod.condition("Ready")["lastTransitionTime"])
}

/// Diagnoses pods that do one job, and looks for what those that fail have in common.
pub(super) fn diagnose_all<'f>(case: &Case<'f>, pods: &[&'f Value]) -> Causes {
    let verdicts: Vec<_> = pods.iter().map(|pod| (*pod, diagnose(case, pod))).collect();
    let nodes =
        |pods: &[&'f Value]| BTreeSet::from_iter(pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()));
    let failing: Vec<_> = verdicts.iter().filter(|(_, causes)| !causes.is_empty()).map(|(pod, _)| *pod).collect();
    let working: Vec<_> = pods.iter().copied().filter(|pod| is_ready(pod) && !failing.contains(pod)).collect();
    let live = pods.iter().filter(|pod| is_live(pod)).count();
    let (standing, starting) = match (failing.len(), live.saturating_sub(working.len())) {
        (0, 0) => (Standing::Working, String::new()),
        (0, starting) => (Standing::Waiting, format!(", {starting} starting")),
        (failing, _) => (Standing::Broken, format!(", {failing} failing")),
    };
    if live > 0 || !failing.is_empty() {
        case.link(
            Stage::Pod,
            standing,
            format!("{} of {live} ready{starting}", pods.iter().filter(|pod| is_ready(pod)).count()),
        );
    }
    let mut causes = merged(verdicts.into_iter().flat_map(|(_, causes)| causes).collect());
    let (bad, good) = (nodes(&failing), nodes(&working));
    if let (Some(node), 1, true) = (bad.first(), bad.len(), !good.is_empty() && bad.is_disjoint(&good)) {
        let shared = format!(
            "The failing pods share the node {node}: {}. On {} the same pods work.",
            listed(failing.iter().map(|pod| pod.name())),
            listed(good)
        );
        let on_node = |cause: Cause| outside::as_broken_path(case, cause, node);
        causes = causes.into_iter().map(on_node).collect();
        for cause in causes.iter_mut().filter(|cause| cause.object == NODE.id(node) || cause.code == Code::Crash) {
            *cause = cause.clone().because(&shared);
        }
    }
    causes
}

pub(super) fn diagnose<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    case.once(POD, pod, || match pod["status"]["phase"].text() {
        _ if pod.is_deleted() => leaving(case, pod),
        "Succeeded" => Vec::new(),
        "Failed" => failed(case, pod),
        _ if pod["spec"]["nodeName"].is_blank() => scheduling::diagnose(case, pod),
        _ => placed(case, pod),
    })
}

fn leaving<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let is_overdue = case.age(&pod["metadata"]["deletionTimestamp"]) > 0;
    let lost = is_overdue.then(|| node::under_pod(case, pod)).flatten();
    lost.or_else(|| deletion::of_object(case, POD, pod)).into_iter().collect()
}

fn failed<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let (reason, message) = (pod["status"]["reason"].text(), pod["status"]["message"].text());
    if reason.is_empty() {
        let causes: Causes = Container::all(pod).flat_map(|container| crash::diagnose(case, container)).collect();
        if !causes.is_empty() {
            return causes;
        }
    }
    let (id, node) = (POD.id(pod.name()), pod["spec"]["nodeName"].text());
    let (summary, advice) = match reason {
        "Evicted" => (
            format!("{id} was evicted from {node}."),
            "Give it the requests and limits that it needs, or free the node",
        ),
        "DeadlineExceeded" => (format!("{id} was stopped at its activeDeadlineSeconds."), "Give it more time"),
        _ => (format!("{id} was refused or stopped by {node}."), "See what the node objects to"),
    };
    let cause =
        Cause::new(Code::Evicted, POD, pod, summary).because(format!("{reason}: {message}").trim_matches([':', ' ']));
    let cause = cause.fixed_by(advice, case.command(pod.namespace(), format!("describe {id}")));
    node::pressure_under(case, pod).into_iter().chain([cause.grouped_by(Owner::of(pod).id())]).collect()
}

fn placed<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    if let Some(cause) = (!pod.is("Ready")).then(|| node::under_pod(case, pod)).flatten() {
        return vec![cause];
    }
    let mut causes = Vec::from_iter(sockets::exhaustion(case, pod));
    causes.extend(certificate::of_pod(case, pod));
    let is_explained = !causes.is_empty();
    let has_started = |it: &Container| it.status["state"]["waiting"].is_null() && !it.status.is_null();
    if !Container::all(pod).all(|it| has_started(&it)) {
        causes.extend(references::diagnose(case, pod));
    }
    let lacks_objects = causes.iter().any(|cause| cause.code.stage() == Stage::Volume);
    for container in Container::all(pod) {
        let own = of_container(case, container, lacks_objects);
        causes.extend(own.into_iter().map(|cause| if is_explained { cause.secondary() } else { cause }));
    }
    if causes.is_empty() && !pod.is("Ready") {
        causes.extend(start::held_back(case, pod).or_else(|| probe::closed_gate(case, pod)));
    }
    causes.extend(outside::unanswered(case, pod));
    causes
}

fn of_container<'f>(case: &Case<'f>, container: Container<'f>, lacks_objects: bool) -> Causes {
    let reason = container.status["state"]["waiting"]["reason"].text();
    if image::REASONS.contains(&reason) {
        return image::diagnose(case, container);
    }
    if let Some(cause) = start::refused(case, container) {
        return if lacks_objects {
            Vec::new()
        } else {
            vec![mounts::diagnose(case, container, false).unwrap_or(cause)]
        };
    }
    let crashes = crash::diagnose(case, container);
    if crashes.is_empty() { probe::diagnose(case, container) } else { crashes }
}

/// How an event reads as evidence.
pub(super) fn quoted(event: &Value) -> String {
    let times = event["count"].int().max(event["series"]["count"].int());
    let when = happened(event).text().get(11..19).unwrap_or_default();
    let repeats = if times > 1 { format!(", {}", count(times, "time")) } else { String::new() };
    format!("{} at {when}{repeats}: {}", EVENT.name, event["message"].text())
}
