//! Why a container that runs isn't ready, or is killed by a probe.

use serde_json::{Value, json};

use super::sockets::{self, Listening};
use super::{Container, Owner, crash, outside, quoted};
use crate::Code;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::POD;
use crate::object::{Json, Object};
use crate::text::{has_any, span};

/// A container that has never been ready gets what its probe allows it, within these bounds.
const LEAST_SECONDS: i64 = 5;
const MOST_SECONDS: i64 = 30;
/// At least this while the pods that it replaces still serve, since nobody is waiting then.
const ROLLOUT_SECONDS: i64 = 20;
const INIT_SECONDS: i64 = 15;
const GATE_SECONDS: i64 = 15;

pub(super) fn diagnose<'f>(case: &Case<'f>, container: Container<'f>) -> Causes {
    let started = &container.status["state"]["running"]["startedAt"];
    let (age, probe) = (case.age(started), &container.spec["readinessProbe"]);
    if started.is_null() {
        return Vec::new();
    } else if container.is_init {
        return if age >= INIT_SECONDS { waiting_init(case, container, age) } else { Vec::new() };
    } else if container.status["ready"] == true || container.status["started"] == false || probe.is_null() {
        return Vec::new();
    }
    let failure = failure(case, container, "readiness");
    let (cause, is_certain) = failing(case, container, "readinessProbe", Code::ReadinessFails, "is not ready", failure);
    let was_ready = age - case.age(&container.pod.condition("ContainersReady")["lastTransitionTime"]) > 1;
    let allowed = (probe["periodSeconds"].int() * probe["failureThreshold"].int()).clamp(LEAST_SECONDS, MOST_SECONDS);
    let is_replacing = Owner::of(container.pod).undo(case, container.pod).is_some();
    let patience = probe["initialDelaySeconds"].int() + allowed.max(if is_replacing { ROLLOUT_SECONDS } else { 0 });
    match (is_certain, was_ready || age >= patience) {
        (true, _) => vec![cause],
        (false, true) => with_log(case, container, cause, failure),
        (false, false) => Vec::new(),
    }
}

/// For a container whose last run a probe ended.
pub(super) fn killing<'f>(
    case: &Case<'f>,
    container: Container<'f>,
    is_startup: bool,
    history: Option<String>,
) -> Causes {
    let (name, field) = if is_startup { ("startup", "startupProbe") } else { ("liveness", "livenessProbe") };
    let failure = failure(case, container, name);
    let (cause, is_certain) =
        failing(case, container, field, Code::LivenessFails, "is killed again and again", failure);
    let cause = cause.because_all(history);
    if is_certain { vec![cause] } else { with_log(case, container, cause, failure) }
}

fn failure<'f>(case: &Case<'f>, container: Container<'f>, name: &str) -> Option<&'f Value> {
    container
        .events(case, &["Unhealthy"])
        .into_iter()
        .find(|event| event["message"].text().to_lowercase().starts_with(name))
}

/// Also says whether the evidence rules out that the container is merely slow.
fn failing(
    case: &Case,
    container: Container,
    field: &str,
    code: Code,
    effect: &str,
    failure: Option<&Value>,
) -> (Cause, bool) {
    let (probe, name) = (&container.spec[field], field.trim_end_matches("Probe"));
    let action = ["httpGet", "tcpSocket", "grpc"].into_iter().find(|action| probe[action].is_object());
    let port = action.and_then(|action| sockets::port_number(container.pod, &probe[action]["port"]));
    let what = match (action, port) {
        (Some("httpGet"), Some(port)) => {
            format!("GET {} on port {port}, in {}", probe["httpGet"]["path"].text(), probe["httpGet"]["scheme"].text())
        }
        (_, Some(port)) => format!("a connection to port {port}"),
        (Some(action), None) => {
            format!("a connection to the port {}, which the container doesn't declare", probe[action]["port"])
        }
        (None, None) => format!("the command `{}`", Vec::from_iter(probe["exec"]["command"].texts()).join(" ")),
    };
    let summary = format!("{effect}, because its {name} probe fails: {what}.");
    let cause = container.cause(code, &summary).because(failure.map_or("No event tells how it fails.".into(), quoted));
    let edit = Owner::of(container.pod).command(case, "edit", "");
    let is_answered = failure.is_some_and(|event| has_any(event["message"].text(), &["statuscode: 4"]));
    let is_settled = case.age(&container.status["state"]["running"]["startedAt"]) >= LEAST_SECONDS / 2
        || code == Code::LivenessFails;
    match (port.and_then(|port| sockets::listening(case, container.pod, port, false)), action, port) {
        (Some(Listening::OnLoopback(address)), _, Some(port)) => (
            sockets::on_loopback(case, container.pod, address, port).because(format!("So its {name} probe fails.")),
            true,
        ),
        (Some(Listening::Elsewhere(others)), Some(action), Some(port)) if !others.is_empty() => {
            let cause = cause.because(sockets::instead(port, &others));
            let patch = container.patch(case, json!({field: {action: {"port": others[0].port}}}));
            (cause.fixed_by("Probe the port that it listens on", patch), is_settled && failure.is_some())
        }
        (Some(Listening::Elsewhere(_)), _, Some(port)) => (
            cause
                .because(sockets::instead(port, &[]))
                .fixed_by("See why it doesn't listen, or give the probe more time", container.show_log(case, false)),
            false,
        ),
        _ if is_answered => {
            (cause.fixed_by("It answers, but refuses that request. Probe a path that it serves", edit), true)
        }
        _ => (
            cause.fixed_by("Correct what the probe checks, or correct the probe", edit),
            action.is_some() && port.is_none(),
        ),
    }
}

fn waiting_init<'f>(case: &Case<'f>, container: Container<'f>, age: i64) -> Causes {
    let cause = container
        .cause(Code::InitWaits, "keeps the pod from starting, and shows no progress.")
        .because(format!("It has run for {}.", span(age)));
    let causes =
        with_log(case, container, cause.fixed_by("See what it waits for", container.show_log(case, false)), None);
    // It may be a long piece of work, unless it waits for something that is broken.
    let is_blamed = causes.iter().any(|cause| cause.code != Code::InitWaits);
    let lines: Vec<_> =
        causes.iter().flat_map(|cause| &cause.evidence).filter(|line| line.starts_with("Log: ")).collect();
    // Lines that repeat have been joined, so several mean that it has something new to say.
    let is_working =
        lines.len() > 1 && !lines.iter().any(|line| has_any(line, &["wait", "retry", "refused", "not ready", "fail"]));
    if is_blamed || (age >= 2 * INIT_SECONDS && !is_working) { causes } else { Vec::new() }
}

fn with_log<'f>(case: &Case<'f>, container: Container<'f>, cause: Cause, failure: Option<&'f Value>) -> Causes {
    let group =
        format!("{} {} running {}", container.pod.namespace(), container.group(), container.pod["spec"]["nodeName"]);
    let log = case.log(case.witness(group, container.pod), container.name(), false).unwrap_or_default();
    let cause = cause.because_all(crash::last_lines(&log));
    // A command's output tells what it couldn't reach. Any other probe's failure is about the container itself.
    let is_command = |event: &&Value| {
        !has_any(event["message"].text(), &["dial tcp", "http", "no answer within"])
            || has_any(event["message"].text(), &["exited"])
    };
    let output: Vec<_> =
        log.into_iter().chain(failure.filter(is_command).map(|event| event["message"].text())).collect();
    outside::blame(case, container.pod, cause, &output)
}

pub(super) fn closed_gate(case: &Case, pod: &Value) -> Option<Cause> {
    let ready = pod.condition("ContainersReady");
    let gates = pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
    let gate = gates
        .into_iter()
        .find(|gate| !pod.is(gate))
        .filter(|_| pod.is("ContainersReady") && case.age(&ready["lastTransitionTime"]) >= GATE_SECONDS)?;
    let summary =
        format!("The containers of {} are ready, but it waits for the readiness gate {gate}.", POD.id(pod.name()));
    let cause = Cause::new(Code::ReadinessGate, POD, pod, summary)
        .because(format!("Its condition {gate} isn't True."))
        .because(pod.condition(gate)["message"].text());
    let remove = Owner::of(pod).patch(case, json!({"readinessGates": null}));
    Some(
        cause
            .fixed_by("Start the controller that sets that condition, or remove the gate", remove)
            .grouped_by(Owner::of(pod).id()),
    )
}
