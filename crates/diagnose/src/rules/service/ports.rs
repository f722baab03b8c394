//! Whether a Service's ready pods listen where it sends to.

use serde_json::{Value, json};

use super::SETTLING_SECONDS;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::facts::{Fact, Need};
use crate::kinds::{Kind, POD, SERVICE};
use crate::object::{Json, Object, containers};
use crate::rules::pod::sockets::{self, Listening};
use crate::rules::pod::{self, Owner};
use crate::text::{has_any, listed, word};
use crate::{Code, Stage, Standing};

pub(super) fn diagnose<'f>(case: &Case<'f>, service: &'f Value, chosen: &[&'f Value], ready: &[&'f Value]) -> Causes {
    let verdicts: Vec<_> = chosen.iter().map(|port| (port, of_port(case, service, port, ready))).collect();
    // `oc new-app` exposes every port that an image declares, and many an image uses only one of them.
    let has_working = verdicts.iter().any(|(_, causes)| causes.is_empty());
    let is_declared = |port: &Value| {
        port["port"] == port["targetPort"]
            || ready.iter().all(|pod| declared(pod).any(|it| Some(it) == target(pod, port)))
    };
    let mut all = Vec::new();
    for (port, causes) in verdicts {
        if has_working && is_declared(port) && causes.first().is_some_and(|it| it.code == Code::PortNotListening) {
            case.skip(
                &format!("port {} of {}", port["port"], SERVICE.id(service.name())),
                "nothing listens there, but its other ports work",
            );
        } else {
            all.extend(causes);
        }
    }
    all
}

pub(crate) fn target(pod: &Value, port: &Value) -> Option<u16> {
    sockets::port_number(pod, if port["targetPort"].is_null() { &port["port"] } else { &port["targetPort"] })
}

fn declared(pod: &Value) -> impl Iterator<Item = u16> {
    containers(&pod["spec"])
        .flat_map(|it| it["ports"].items())
        .filter_map(|it| it["containerPort"].int().try_into().ok())
}

fn of_port<'f>(case: &Case<'f>, service: &'f Value, port: &Value, ready: &[&'f Value]) -> Causes {
    let targets: Vec<_> = ready.iter().filter_map(|pod| Some((*pod, target(pod, port)?))).collect();
    match (ready.first(), port["protocol"].text()) {
        (Some(pod), _) if targets.is_empty() => vec![unknown_name(case, service, port, pod)],
        (_, "SCTP") => Vec::new(),
        _ => targets
            .iter()
            .enumerate()
            .filter_map(|(place, (pod, number))| {
                of_pod(case, service, port, pod, *number, place == 0).filter(|_| case.is_still_ready(pod, "sockets"))
            })
            .collect(),
    }
}

fn of_pod(case: &Case, service: &Value, port: &Value, pod: &Value, number: u16, is_first: bool) -> Option<Cause> {
    let (id, is_udp) = (POD.id(pod.name()), port["protocol"] == "UDP");
    let is_new = pod::ready_for(case, pod) < SETTLING_SECONDS;
    match sockets::listening(case, pod, number, is_udp) {
        Some(Listening::Well) => case.link(Stage::Container, Standing::Working, format!("listens on port {number}")),
        Some(Listening::OnLoopback(address)) => return Some(sockets::on_loopback(case, pod, address, number)),
        Some(Listening::Full(waiting)) => {
            let cause = Cause::new(
                Code::NotAccepting,
                POD,
                pod,
                format!("{id} listens on port {number}, but accepts no connections: it hangs, or is overloaded."),
            );
            let cause = cause.because(format!("Its queue is full, with {waiting} connections that wait."));
            return Some(cause.fixed_by(
                "Restart it, and give it a liveness probe",
                case.command(pod.namespace(), format!("delete {id}")),
            ));
        }
        // It may open its ports one after the other.
        Some(Listening::Elsewhere(others)) if is_new && (others.is_empty() || declared(pod).any(|it| it == number)) => {
            case.link(
                Stage::Container,
                Standing::Waiting,
                format!("has just started, and doesn't listen on port {number} yet"),
            );
        }
        Some(Listening::Elsewhere(others)) => {
            let instead = others.first().map(|it| (it.port, it.is_udp));
            let cause = stray(case, service, pod, number, is_udp)
                .unwrap_or_else(|| not_listening(case, service, port, pod, instead));
            return Some(cause.because(sockets::instead(number, &others)));
        }
        None if is_first && !is_udp && !is_new => return by_proxy(case, service, port, pod, number),
        None => {}
    }
    None
}

/// For a pod that doesn't listen where others of the Service do.
fn stray(case: &Case, service: &Value, pod: &Value, number: u16, is_udp: bool) -> Option<Cause> {
    let listens = |other: &&Value| matches!(sockets::listening(case, other, number, is_udp), Some(Listening::Well));
    let (good, id, own) =
        (super::pods_of(case, service).into_iter().find(listens)?, SERVICE.id(service.name()), POD.id(pod.name()));
    let (theirs, owner) = (Owner::of(good).id(), Owner::of(pod));
    if owner.id() == theirs {
        let cause = Cause::new(
            Code::PortNotListening,
            POD,
            pod,
            format!("{own} is ready, but doesn't listen on port {number}, so some requests to {id} fail."),
        );
        return Some(cause.fixed_by(
            "Give it a readiness probe on that port. Until then, restart it",
            case.command(pod.namespace(), format!("delete {own}")),
        ));
    }
    let cause = Cause::new(
        Code::SelectorTooWide,
        SERVICE,
        service,
        format!("{id} selects {own} as well as the pods of {theirs}, so some requests fail."),
    );
    let cause = cause.because(format!("Both have the labels {}.", crate::text::labels(&service["spec"]["selector"])));
    let key = service["spec"]["selector"].entries().next()?.0;
    Some(cause.fixed_by(
        "Narrow the selector, or take the label off what doesn't serve",
        case.command(pod.namespace(), format!("label {own} {}", word(format!("{key}-")))),
    ))
}

/// Where sockets can't be seen, the API server tries a port of which the pod's spec knows nothing.
fn by_proxy(case: &Case, service: &Value, port: &Value, pod: &Value, number: u16) -> Option<Cause> {
    let probes = containers(&pod["spec"])
        .flat_map(|it| ["httpGet", "tcpSocket", "grpc"].map(|action| &it["readinessProbe"][action]["port"]));
    let probed: Vec<_> = probes.filter_map(|port| sockets::port_number(pod, port)).collect();
    if probed.contains(&number) || !case.has_looked(pod) {
        return None;
    }
    match case.fact(Need::Text(format!("{}:{number}/proxy/", POD.path(pod.namespace(), pod.name()))))? {
        Fact::Failed(why) if has_any(why, &["connection refused"]) => {
            let others: Vec<_> = probed.into_iter().chain(declared(pod)).filter(|it| *it != number).collect();
            let cause = not_listening(case, service, port, pod, others.first().map(|it| (*it, false)));
            let cause = cause.because(format!(
                "{} refuses a connection to port {number}: nothing listens there, or only on loopback.",
                POD.id(pod.name())
            ));
            Some(cause.because_all(others.first().map(|_| format!("Its spec names the port {}.", listed(&others)))))
        }
        _ => None,
    }
}

/// `instead` is where the pod does listen, and whether that is over UDP.
pub(super) fn not_listening(
    case: &Case,
    service: &Value,
    port: &Value,
    pod: &Value,
    instead: Option<(u16, bool)>,
) -> Cause {
    let (id, number) = (SERVICE.id(service.name()), target(pod, port).unwrap_or_default());
    let over = if port["protocol"] == "UDP" { " over UDP" } else { "" };
    let summary =
        format!("{id} sends its port {} to port {number} of its pods{over}, where nothing listens.", port["port"]);
    let Some((other, is_udp)) = instead else {
        let show = case.command(pod.namespace(), format!("logs {} --all-containers", pod.name()));
        let cause = Cause::new(Code::PortNotListening, SERVICE, service, summary);
        return cause
            .fixed_by("Have the program listen there, or correct the Service's targetPort. This shows its log", show);
    };
    let cause = Cause::new(Code::PortNotListening, SERVICE, service, summary);
    cause.fixed_by("Send it to the port that the pods use", retarget(case, service, port, other, is_udp))
}

fn retarget(case: &Case, service: &Value, port: &Value, to: u16, is_udp: bool) -> String {
    let mut patch = json!({"spec": {"ports": [{"port": port["port"], "targetPort": to}]}});
    if is_udp != (port["protocol"] == "UDP") {
        patch["spec"]["ports"][0].set("protocol", if is_udp { "UDP" } else { "TCP" });
    }
    case.command(service.namespace(), format!("patch {} -p {}", SERVICE.id(service.name()), word(patch)))
}

fn unknown_name(case: &Case, service: &Value, port: &Value, pod: &Value) -> Cause {
    let summary = format!(
        "{} sends to the port named {} of its pods, and they have none of that name.",
        SERVICE.id(service.name()),
        port["targetPort"]
    );
    let theirs =
        containers(&pod["spec"]).flat_map(|it| it["ports"].items()).map(|it| shown(&it["containerPort"], &it["name"]));
    let cause = Cause::new(Code::PortNameUnknown, SERVICE, service, summary).because(format!(
        "The ports of {}: {}.",
        POD.id(pod.name()),
        listed(theirs)
    ));
    let listening = sockets::of(case, pod)
        .and_then(|it| it.listeners.iter().find(|it| !it.address.is_loopback()))
        .map(|it| it.port);
    match declared(pod).next().or(listening) {
        Some(number) => cause.fixed_by(
            "Name the pods' port by its number",
            retarget(case, service, port, number, port["protocol"] == "UDP"),
        ),
        None => cause.fixed_by("Declare the port with that name in the pod", Owner::of(pod).command(case, "edit", "")),
    }
}

fn shown(number: &Value, name: &Value) -> String {
    name.as_str().map_or(number.to_string(), |name| format!("{number} ({name})"))
}

/// `user` asks for a port that the Service lacks.
pub(crate) fn unknown_port(case: &Case, service: &Value, wanted: &Value, kind: Kind, user: &Value) -> Cause {
    let (id, ports) = (SERVICE.id(service.name()), service["spec"]["ports"].items());
    let summary = if kind == SERVICE {
        format!("{id} has no port {wanted}.")
    } else {
        format!("{} asks for the port {wanted}, which {id} doesn't have.", kind.id(user.name()))
    };
    let each = ports.iter().map(|it| format!("{} to the pods' {}", shown(&it["port"], &it["name"]), it["targetPort"]));
    let cause = Cause::new(Code::ServicePortUnknown, kind, user, summary)
        .because(format!("The Service's ports: {}.", listed(each)));
    cause.fixed_by(
        "Use one of the Service's ports, or give it this one",
        case.command(user.namespace(), format!("edit {}", kind.id(user.name()))),
    )
}
