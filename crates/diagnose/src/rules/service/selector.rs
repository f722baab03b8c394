//! A Service that selects no pod, and what it probably meant to select.

use serde_json::Value;

use crate::Code;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{JOB, Kind, POD, SERVICE};
use crate::object::{Json, Object, is_live, selects};
use crate::rules::{pod, workload};
use crate::text::{labels, listed, nearest, word};

/// Something with pods: its `kind/name`, its name, and the pods' labels.
type Candidate<'f> = (String, &'f str, &'f Value);

/// `workloads` would make pods for it, and show no fault.
pub(super) fn without_pods<'f>(case: &Case<'f>, service: &'f Value, workloads: &[(Kind, &'f Value)]) -> Causes {
    let (id, namespace) = (SERVICE.id(service.name()), service.namespace());
    let lasting: Vec<_> = workloads.iter().filter(|(kind, _)| *kind != JOB).collect();
    if let Some((kind, idle)) = lasting.first() {
        let (idle_id, is_idle) = (kind.id(idle.name()), lasting.iter().all(|(_, it)| it["spec"]["replicas"] == 0));
        let cause = Cause::new(
            Code::ScaledToZero,
            *kind,
            idle,
            format!("{idle_id} is scaled to zero, so {id} has no pod to answer."),
        );
        let cause = cause
            .because("Its spec.replicas is 0.")
            .fixed_by("Scale it up", case.command(namespace, format!("scale {idle_id} --replicas=1")));
        return Vec::from_iter(is_idle.then_some(cause));
    }
    let gone: Vec<_> =
        case.each(POD, namespace).filter(|pod| selects(&service["spec"]["selector"], pod.labels())).collect();
    let Some(first) = gone.first() else {
        // The pods that it was meant for may have a fault of their own.
        let meant = closest(service, &candidates(case, namespace)).map(|it| it.0.clone());
        let meant = workload::all(case, namespace).into_iter().find(|(kind, it)| Some(kind.id(it.name())) == meant);
        let theirs = meant.map(|(kind, it)| case.aside(|| workload::diagnose(case, kind, it))).unwrap_or_default();
        return [matches_nothing(case, service)].into_iter().chain(theirs.into_iter().map(Cause::secondary)).collect();
    };
    let failures: Causes = gone.iter().flat_map(|pod| pod::diagnose(case, pod)).collect();
    let summary = format!("The pods that {id} selects have ended or are being deleted, and nothing replaces them.");
    let cause = Cause::new(Code::NoEndpoints, SERVICE, service, summary)
        .because(format!("They are {}.", listed(gone.iter().map(|it| it.name()))));
    let create = format!(
        "create deployment {} --image={}",
        service.name(),
        word(first["spec"]["containers"][0]["image"].text())
    );
    if failures.is_empty() {
        vec![cause.fixed_by("Run them as a Deployment, which keeps them going", case.command(namespace, create))]
    } else {
        failures
    }
}

fn matches_nothing(case: &Case, service: &Value) -> Cause {
    let (id, namespace, selector) = (SERVICE.id(service.name()), service.namespace(), &service["spec"]["selector"]);
    let summary = format!("{id} selects pods with the labels {}, and no pod has those.", labels(selector));
    let cause = Cause::new(Code::SelectorMatchesNothing, SERVICE, service, summary);
    let all = candidates(case, namespace);
    let Some((near, _, theirs)) = closest(service, &all) else {
        let elsewhere = case.peek(POD, "").unwrap_or_default().iter().find(|pod| selects(selector, pod.labels()));
        let elsewhere = elsewhere.map(|pod| {
            format!("The namespace {} has such pods, but a Service selects only in its own.", pod.namespace())
        });
        let cause = cause.because(format!("Nothing in {namespace} comes close.")).because_all(elsewhere);
        return cause.fixed_by(
            "Start its pods, or select others. To see the pods' labels",
            case.command(namespace, "get pods --show-labels"),
        );
    };
    let differences = selector.entries().filter(|(key, value)| theirs[key] != **value).map(|(key, value)| match theirs
        [key]
        .as_str()
    {
        Some(actual) => format!("{key}={actual}, not {key}={}", value.text()),
        None => format!("no label {key}, but {}", labels(theirs)),
    });
    let cause = cause.because(format!("The nearest is {near}, with {}.", Vec::from_iter(differences).join("; ")));
    cause.fixed_by(
        format!("Select the pods of {near}"),
        case.command(namespace, format!("set selector {id} {}", word(corrected(selector, theirs)))),
    )
}

/// The selector for the pods of whatever has the Service's name.
pub(super) fn namesake(case: &Case, service: &Value) -> Option<String> {
    candidates(case, service.namespace()).iter().find(|it| it.1 == service.name()).map(|it| labels(it.2))
}

fn candidates<'f>(case: &Case<'f>, namespace: &str) -> Vec<Candidate<'f>> {
    let workloads = workload::all(case, namespace)
        .into_iter()
        .map(|(kind, it)| (kind.id(it.name()), it.name(), it["spec"]["template"].labels()));
    let pods =
        case.each(POD, namespace).filter(|pod| is_live(pod)).map(|pod| (POD.id(pod.name()), pod.name(), pod.labels()));
    workloads.chain(pods).filter(|it| !it.2.is_blank()).collect()
}

/// The first of those that come closest.
fn closest<'a, 'f>(service: &Value, all: &'a [Candidate<'f>]) -> Option<&'a Candidate<'f>> {
    let score = |(_, name, theirs): &Candidate| {
        let likeness = |(key, value): (&String, &Value)| match theirs[key].as_str() {
            Some(actual) if actual == value.text() => 4,
            Some(actual) if !nearest(value.text(), [actual]).is_empty() => 3,
            _ if theirs.entries().any(|(_, actual)| actual == value) => 2,
            _ => 0,
        };
        service["spec"]["selector"].entries().map(likeness).sum::<u32>() + 3 * u32::from(*name == service.name())
    };
    all.iter().rev().max_by_key(|it| score(it)).filter(|it| score(it) > 0)
}

/// With the keys that the selector has, where the pods have those.
fn corrected(selector: &Value, theirs: &Value) -> String {
    let shared = Value::from_iter(
        theirs.entries().filter(|(key, _)| !selector[key].is_null()).map(|(key, value)| (key.clone(), value.clone())),
    );
    labels(if shared.is_blank() { theirs } else { &shared })
}
