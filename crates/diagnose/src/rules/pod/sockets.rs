//! What a pod's sockets show.

use std::net::{IpAddr, SocketAddr};

use evenkeel_evidence::examination::{At, Destination, Listener, Sight, Sockets};
use serde_json::Value;

use super::Owner;
use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{POD, SERVICE};
use crate::object::{Json, Object, containers, is_live};
use crate::text::listed;

/// Closed connections give ports back in bursts, so a pod that runs out is seldom seen with none.
const EXHAUSTED_PERCENT: u32 = 90;

pub(crate) enum Listening<'f> {
    Well,
    OnLoopback(IpAddr),
    /// With this many connections that it hasn't accepted.
    Full(u32),
    /// With the listeners that others could reach.
    Elsewhere(Vec<&'f Listener>),
}

pub(crate) fn of<'f>(case: &Case<'f>, pod: &Value) -> Option<&'f Sockets> {
    let runs = is_live(pod) && super::Container::all(pod).any(|it| it.status["state"]["running"].is_object());
    runs.then(|| case.look(pod, At::PodSockets, "the pods' sockets"))?.iter().find_map(|seen| match &seen.sight {
        Sight::Sockets(sockets) => Some(sockets),
        _ => None,
    })
}

/// For a number, or the name of one of the pod's ports.
pub(crate) fn port_number(pod: &Value, port: &Value) -> Option<u16> {
    let named = containers(&pod["spec"]).flat_map(|it| it["ports"].items()).find(|it| it["name"] == *port);
    named.map_or(port, |it| &it["containerPort"]).as_u64()?.try_into().ok()
}

pub(crate) fn listening<'f>(case: &Case<'f>, pod: &Value, port: u16, is_udp: bool) -> Option<Listening<'f>> {
    let all = &of(case, pod)?.listeners;
    let (open, private): (Vec<_>, Vec<_>) =
        all.iter().filter(|it| (it.port, it.is_udp) == (port, is_udp)).partition(|it| !it.address.is_loopback());
    let mut others: Vec<_> = all.iter().filter(|it| !it.address.is_loopback()).collect();
    others.sort_by_key(|it| (it.port != port, it.is_udp != is_udp, it.port.abs_diff(port)));
    Some(match (open.first(), private.first()) {
        (Some(_), _) if open.iter().all(|it| it.full_with.is_some()) => {
            Listening::Full(open.iter().filter_map(|it| it.full_with).sum())
        }
        (Some(_), _) => Listening::Well,
        (None, Some(private)) => Listening::OnLoopback(private.address),
        (None, None) => Listening::Elsewhere(others),
    })
}

pub(crate) fn instead(port: u16, others: &[&Listener]) -> String {
    let shown =
        |it: &&Listener| format!("{}{}", SocketAddr::new(it.address, it.port), if it.is_udp { " (UDP)" } else { "" });
    match others {
        [] => format!("Nothing in the pod listens on port {port}, or on any other that can be reached."),
        [only, ..] if only.port == port => {
            format!(
                "The pod listens on port {port} only over {}.",
                if only.is_udp { "UDP, not TCP" } else { "TCP, not UDP" }
            )
        }
        _ => format!("Nothing in the pod listens on port {port}. It listens on {}.", listed(others.iter().map(shown))),
    }
}

/// For a connection straight to a pod.
pub(crate) fn closed_port(case: &Case, pod: &Value, port: u16) -> Option<Cause> {
    match listening(case, pod, port, false)? {
        Listening::OnLoopback(address) => Some(on_loopback(case, pod, address, port)),
        Listening::Elsewhere(others) => {
            let cause = Cause::new(
                Code::PortNotListening,
                POD,
                pod,
                format!("{} doesn't listen on port {port}.", POD.id(pod.name())),
            );
            let show = case.command(pod.namespace(), format!("logs {} --all-containers", pod.name()));
            Some(
                cause.because(instead(port, &others)).fixed_by("Use the port that it listens on, or see its log", show),
            )
        }
        _ => None,
    }
}

pub(crate) fn on_loopback(case: &Case, pod: &Value, address: IpAddr, port: u16) -> Cause {
    let (owner, socket) = (Owner::of(pod), SocketAddr::new(address, port));
    let summary = format!(
        "{} listens on port {port} only on loopback ({socket}), which nothing outside the pod can reach.",
        POD.id(pod.name())
    );
    Cause::new(Code::ListensOnLoopback, POD, pod, summary)
        .because(format!("Its only listener for that port is bound to {address}."))
        .fixed_by(
            format!("Have the program listen on 0.0.0.0:{port}, by its arguments or its settings"),
            owner.command(case, "edit", ""),
        )
        .grouped_by(owner.id())
}

pub(crate) fn exhaustion(case: &Case, pod: &Value) -> Option<Cause> {
    let Sockets { port_range: (first, last), busiest, .. } = of(case, pod)?;
    let all = u32::from(last.saturating_sub(*first)) + 1;
    let Destination { address, ports, closed } =
        busiest.as_ref().filter(|it| it.ports.saturating_mul(100) >= all * EXHAUSTED_PERCENT)?;
    let service = case.peek(SERVICE, "").or(case.peek(SERVICE, pod.namespace())).unwrap_or_default();
    let service = service.iter().find(|it| it["spec"]["clusterIP"] == address.ip().to_string());
    let to = service.map_or(address.to_string(), |it| format!("{address} ({})", SERVICE.id(it.name())));
    let id = POD.id(pod.name());
    let summary = format!(
        "{id} has run out of source ports, so its new connections fail with \"cannot assign requested address\"."
    );
    let advice = match closed * 2 > *ports {
        true => "It opens connections faster than their ports come free: have it reuse them. Until then, restart it",
        false => "It leaks connections: have it close or reuse them. Until then, restart it",
    };
    let cause = Cause::new(Code::PortsExhausted, POD, pod, summary)
        .because(format!("It holds {ports} of its {all} source ports ({first} to {last}) for {to}."))
        .because(format!(
            "{} of those connections are open, and {closed} are closed and resting.",
            ports.saturating_sub(*closed)
        ))
        .because("The ports are the pod's own: other clients of that address are not affected.");
    Some(cause.fixed_by(advice, case.command(pod.namespace(), format!("delete {id}"))))
}
