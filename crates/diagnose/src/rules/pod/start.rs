//! Why a node doesn't start a container whose image and objects it has.

use serde_json::{Value, json};

use super::{Container, Owner, quoted};
use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::POD;
use crate::object::{Json, Object, happened};
use crate::text::{has_any, span};

/// A single failure may be the node's race with a new object, which its next try wins.
const RETRY_SECONDS: i64 = 3;
/// For a node to do anything about a new pod, and to start one that it isn't pulling for.
const SILENT_SECONDS: i64 = 20;
const START_SECONDS: i64 = 120;

pub(super) fn refused<'f>(case: &Case<'f>, container: Container<'f>) -> Option<Cause> {
    let waiting = &container.status["state"]["waiting"];
    let (message, owner) = (waiting["message"].text(), Owner::of(container.pod));
    let demands = |holder: &'f Value| holder["securityContext"]["runAsNonRoot"].as_bool();
    let is_nonroot = demands(container.spec).or(demands(&container.pod["spec"])) == Some(true);
    let cause = match waiting["reason"].text() {
        "CreateContainerConfigError" if is_nonroot && has_any(message, &["runasnonroot", "non-root"]) => container
            .cause(Code::RunsAsRoot, "must not run as root, but it would, or its image doesn't say.")
            .fixed_by("Name a user by number", container.patch(case, json!({"securityContext": {"runAsUser": 1001}}))),
        "PostStartHookError" => hook_failed(case, container),
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => container
            .cause(Code::CannotStart, "can't be started as it is specified.")
            .fixed_by("Correct what the node objects to", owner.command(case, "edit", "")),
        _ => return None,
    };
    Some(cause.because(message))
}

pub(super) fn hook_failed(case: &Case, container: Container) -> Cause {
    let cause = container.cause(Code::HookFailed, "is stopped each time, because its postStart hook fails.");
    cause.fixed_by("Correct the hook, or remove it", container.patch(case, json!({"lifecycle": {"postStart": null}})))
}

/// For a pod that isn't ready, and none of whose containers says why.
pub(super) fn held_back<'f>(case: &Case<'f>, pod: &'f Value) -> Option<Cause> {
    let first = Container::all(pod).find(|it| it.status["state"]["terminated"].is_null())?;
    if !first.status.is_null() && first.status["state"]["waiting"].is_null() {
        return None;
    }
    let (id, node, owner) = (POD.id(pod.name()), pod["spec"]["nodeName"].text(), Owner::of(pod));
    let cause = |code, what: &str| Cause::new(code, POD, pod, format!("{id} {what}.")).grouped_by(owner.id());
    let times = ["PodScheduled", "Initialized"].map(|it| case.age(&pod.condition(it)["lastTransitionTime"]));
    let age = times.into_iter().filter(|age| *age > 0).min().unwrap_or(case.age(&pod["metadata"]["creationTimestamp"]));
    let reasons =
        ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "FailedHostPort", "Unsupported", "Pulling"];
    let latest = case.events(pod, &reasons).first().copied();
    let describe = case.command(pod.namespace(), format!("describe {id}"));
    let found = match latest.map(|event| (event["reason"].text(), case.age(happened(event)))) {
        _ if age < RETRY_SECONDS || !first.status["lastState"].is_blank() => return None,
        Some(("Pulling", _)) => return None,
        Some(("FailedMount" | "FailedAttachVolume", _)) => {
            cause(Code::MountFailed, "can't start, because a volume can't be mounted")
                .fixed_by("Correct the volume, or make what it needs on the node", owner.command(case, "edit", ""))
        }
        Some(_) => cause(Code::CannotStart, &format!("can't be set up by {node}"))
            .fixed_by("See what the node objects to", describe),
        None if age >= if first.status.is_null() { SILENT_SECONDS } else { START_SECONDS } => {
            cause(Code::StuckStarting, &format!("has waited {} for {node} to start it", span(age)))
                .because("Neither its status nor an event says why.")
                .fixed_by("See how the node is doing", format!("evenkeel why node/{node}"))
        }
        None => return None,
    };
    Some(found.because_all(latest.map(quoted)).because(first.status["state"]["waiting"]["message"].text()))
}
