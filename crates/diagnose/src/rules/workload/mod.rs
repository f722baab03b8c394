//! Why a workload doesn't have its pods.

mod batch;
pub(super) mod refusal;

use evenkeel_kinds::openshift::image::triggers;
use serde_json::Value;

use super::pod::{self, Owner};
use super::{build, node};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::*;
use crate::object::{Json, Object, containers, is_live, selects};
use crate::text::{count, span};
use crate::{Code, Stage, Standing};

/// For a controller to act on a change.
const PATIENCE_SECONDS: i64 = 15;
/// An eviction counts for this long after its pod has been replaced, since the next may be coming.
const EVICTION_SECONDS: i64 = 300;

/// Also tells of what is idle on purpose, which is no fault in a survey.
pub(super) fn asked_about<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    let mut causes = diagnose(case, kind, object);
    let (spec, id) = (&object["spec"], kind.id(object.name()));
    let is_behind = object["status"]["updatedReplicas"].int() < spec["replicas"].int();
    let field = if spec["suspend"] == true { "suspend" } else { "paused" };
    if spec["suspend"] == true || (spec["paused"] == true && is_behind) {
        let state = if field == "suspend" { "suspended" } else { "paused" };
        let resume = case.command(object.namespace(), format!(r#"patch {id} -p '{{"spec":{{"{field}":false}}}}'"#));
        let cause = Cause::new(Code::Suspended, kind, object, format!("{id} is {state}, so it starts no new pods."));
        causes.push(cause.because(format!("Its spec.{field} is true.")).fixed_by("Resume it", resume));
    }
    causes
}

pub(super) fn diagnose<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    case.once(kind, object, || match kind {
        _ if object.is_deleted() => Vec::new(),
        JOB => batch::of_job(case, object),
        CRON_JOB => batch::of_cron_job(case, object),
        AUTOSCALER => batch::of_autoscaler(case, object),
        _ => of_replicas(case, kind, object),
    })
}

/// Those of a namespace that no other workload owns.
pub(super) fn all<'f>(case: &Case<'f>, namespace: &str) -> Vec<(Kind, &'f Value)> {
    let is_owned = |it: &Value| WORKLOADS.iter().chain([&CRON_JOB]).any(|kind| it.controller()["kind"] == kind.name);
    let all = WORKLOADS.into_iter().flat_map(|kind| case.each(kind, namespace).map(move |it| (kind, it)));
    all.filter(|(_, it)| !is_owned(it)).collect()
}

/// Those of a Service's namespace whose pods it selects.
pub(super) fn behind<'f>(case: &Case<'f>, service: &Value) -> Vec<(Kind, &'f Value)> {
    let mut all = all(case, service.namespace());
    all.retain(|(_, workload)| selects(&service["spec"]["selector"], workload["spec"]["template"].labels()));
    all
}

/// What makes its pods: itself, or its revisions.
fn makers<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Vec<&'f Value> {
    let revisions = match kind {
        DEPLOYMENT => REPLICA_SET,
        DEPLOYMENT_CONFIG => REPLICATION_CONTROLLER,
        _ => return vec![object],
    };
    let own: Vec<_> = case.each(revisions, object.namespace()).filter(|it| it.is_controlled_by(object)).collect();
    own.iter().for_each(|revision| case.passed(revisions, revision));
    own
}

fn pods_of<'f>(case: &Case<'f>, makers: &[&'f Value], namespace: &str) -> Vec<&'f Value> {
    case.each(POD, namespace).filter(|pod| makers.iter().any(|maker| pod.is_controlled_by(maker))).collect()
}

fn of_replicas<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    let (makers, status) = (makers(case, kind, object), &object["status"]);
    let wanted =
        if kind == DAEMON_SET { status["desiredNumberScheduled"].int() } else { object["spec"]["replicas"].int() };
    let mut pods = pods_of(case, &makers, object.namespace());
    let ready = pods.iter().filter(|pod| pod::is_ready(pod)).count();
    let is_short = usize::try_from(wanted).is_ok_and(|wanted| ready < wanted);
    let ended =
        |pod: &Value| pod["status"]["conditions"].items().iter().map(|it| case.age(&it["lastTransitionTime"])).min();
    let still_counts =
        |pod: &Value| (is_short || pod["status"]["reason"] == "Evicted") && ended(pod).unwrap_or(0) < EVICTION_SECONDS;
    pods.retain(|pod| is_live(pod) || pod.is_deleted() || still_counts(pod));
    let mut causes = pod::diagnose_all(case, &pods);
    if let Some(cause) = (kind == STATEFUL_SET && !causes.is_empty()).then(|| outdated(case, object, &pods)).flatten() {
        causes = cause.explaining(causes);
    }
    causes.extend(refusal::diagnose(case, kind, object));
    if causes.is_empty() {
        causes = without_pods(case, kind, object, !pods.iter().any(|pod| is_live(pod)));
    }
    let is_rolling = status["updatedReplicas"].as_i64().is_some_and(|updated| updated < status["replicas"].int());
    let standing = match () {
        () if !causes.is_empty() => Standing::Broken,
        () if is_short || is_rolling => Standing::Waiting,
        () => Standing::Working,
    };
    let rollout = if is_rolling { ", and is rolling out" } else { "" };
    case.link(
        Stage::Workload,
        standing,
        format!("{} has {ready} of {} ready{rollout}", kind.id(object.name()), count(wanted, "pod")),
    );
    causes
}

/// A StatefulSet replaces a pod only once that is ready, so correcting its template doesn't help a pod that never is.
fn outdated<'f>(case: &Case<'f>, set: &Value, pods: &[&'f Value]) -> Option<Cause> {
    let failing: Vec<_> = pods.iter().filter(|pod| !pod.is_deleted() && !pod::diagnose(case, pod).is_empty()).collect();
    let is_old = |pod: &&&Value| pod.labels()["controller-revision-hash"] != set["status"]["updateRevision"];
    let id = POD.id(failing
        .first()
        .filter(|_| {
            failing.iter().all(is_old) && set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].int() == 0
        })?
        .name());
    let summary = format!(
        "{} has been changed, but its failing {id} is still of the old template, and isn't replaced.",
        STATEFUL_SET.id(set.name())
    );
    let cause = Cause::new(Code::RolloutStalled, STATEFUL_SET, set, summary)
        .because("A StatefulSet waits for a pod to be ready before it replaces it.");
    Some(cause.fixed_by(
        "Delete the pod, which is then made from the new template",
        case.command(set.namespace(), format!("delete {id}")),
    ))
}

/// What is wrong with the workload itself.
fn without_pods<'f>(case: &Case<'f>, kind: Kind, object: &'f Value, has_none: bool) -> Causes {
    let (id, status, owner) = (kind.id(object.name()), &object["status"], Owner::itself(kind, object));
    let (unbuilt, waited) = (awaited_images(case, object), case.age(object.last_change()));
    let is_seen = status["observedGeneration"].int() >= object["metadata"]["generation"].int();
    let progress = object.condition("Progressing");
    if !unbuilt.is_empty() {
        unbuilt
    } else if !is_seen && waited >= PATIENCE_SECONDS {
        let cause = Cause::new(
            Code::NotReconciled,
            kind,
            object,
            format!("No controller has acted on {id} in the {} since it changed.", span(waited)),
        );
        let seen = format!(
            "Its generation is {}, and its status is of {}.",
            object["metadata"]["generation"],
            status["observedGeneration"].int()
        );
        vec![cause.because(seen).fixed_by("See whether the controllers run", "evenkeel why").grouped_by(String::new())]
    } else if kind == DAEMON_SET && is_seen && has_none && status["desiredNumberScheduled"] == 0 {
        on_no_node(case, object, &owner)
    } else if progress["status"] == "False" && progress["reason"] == "ProgressDeadlineExceeded" {
        let cause = Cause::new(
            Code::RolloutStalled,
            kind,
            object,
            format!("The latest rollout of {id} failed, or ran out of time."),
        );
        vec![cause.because(progress["message"].text()).fixed_by(
            "See what happened to its pods",
            match kind {
                DEPLOYMENT_CONFIG => owner.command(case, "logs", ""),
                _ => format!("evenkeel why {id} -n {} --since 1h", object.namespace()),
            },
        )]
    } else {
        Vec::new()
    }
}

fn on_no_node(case: &Case, set: &Value, owner: &Owner) -> Causes {
    let (id, conflict) = (DAEMON_SET.id(set.name()), set.condition("NodeSelectorConflict"));
    if conflict["status"] == "True" {
        return vec![refusal::selector_conflict(case, DAEMON_SET, set).because(conflict["message"].text())];
    }
    let cause = Cause::new(Code::NoNodeFits, DAEMON_SET, set, format!("{id} has no pods, because no node suits it."));
    let cause = cause.because_all(
        node::project_selector(case, set.namespace()).map(|it| format!("Its project adds the node selector {it}.")),
    );
    // One that waits for nodes of some kind is usual in a cluster, and a fault only to somebody who asks about it.
    if case.is_wide.get() { Vec::new() } else { pod::no_fit(case, &set["spec"]["template"]["spec"], owner, cause) }
}

/// A container whose image is to come from an image stream has a blank in its place.
fn awaited_images(case: &Case, object: &Value) -> Causes {
    let has_never_rolled_out = object["spec"]["triggers"].is_array() && object["status"]["latestVersion"].int() == 0;
    if !has_never_rolled_out
        && !containers(&object["spec"]["template"]["spec"]).any(|it| it["image"].text().trim().is_empty())
    {
        return Vec::new();
    }
    let annotated = triggers::parse(object.annotation(triggers::ANNOTATION), object.namespace()).unwrap_or_default();
    let own = object["spec"]["triggers"]
        .items()
        .iter()
        .map(|it| &it["imageChangeParams"]["from"])
        .filter(|from| from.is_object());
    let own = own.map(|from| (from["namespace"].as_str().unwrap_or(object.namespace()), from["name"].text()));
    let tags = annotated.iter().map(|it| (&*it.namespace, &*it.tag)).chain(own);
    tags.flat_map(|(namespace, tag)| build::of_tag(case, namespace, tag)).collect()
}
