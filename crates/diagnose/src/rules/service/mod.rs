//! Why a Service doesn't answer: its pods, their ports, its endpoints, and then each node's rules.

mod ports;
pub(super) mod reach;
mod rules;
mod selector;

use evenkeel_acknowledge::SERVICE_NAME;
use serde_json::Value;

pub(super) use self::ports::{target, unknown_port};
use super::pod::{self, sockets};
use super::{policy, workload};
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes, affecting};
use crate::kinds::{POD, SERVICE, SLICE};
use crate::object::{Json, Object, has_ended, is_live, selects};
use crate::text::{count, labels, listed, nearest, word};
use crate::{Code, Stage, Standing};

/// For a ready pod to be listed and routed to, and for its program to listen.
const SETTLING_SECONDS: i64 = 4;

/// Whose connections are in question.
#[derive(Clone, Copy)]
pub(super) enum Client<'f> {
    Anyone,
    Router,
    Pod(&'f Value),
}

/// Without a `port`, all of them count.
pub(super) fn diagnose<'f>(case: &Case<'f>, service: &'f Value, port: Option<u16>, client: Client<'f>) -> Causes {
    let mut causes = case.once_for(SERVICE, service, &format!("{port:?}"), || own(case, service, port));
    // Whether a policy stops the router is for the Route to say, which has tried.
    let dropped = if matches!(client, Client::Router) { None } else { policy::to_service(case, service, port, client) };
    let dropped = dropped.or_else(|| match client {
        Client::Pod(pod) => reach::from_node(case, service, "internalTrafficPolicy", pod["spec"]["nodeName"].text()),
        _ => None,
    });
    let dropped = dropped.or_else(|| {
        reach::headless_port(
            case,
            service,
            ports_of(service, Some(port.filter(|_| !matches!(client, Client::Router))?)).first()?,
        )
    });
    let starved = if matches!(client, Client::Anyone) { starved_clients(case, service) } else { Vec::new() };
    causes.extend(affecting(dropped.into_iter().chain(starved).collect(), SERVICE, service));
    causes
}

fn own<'f>(case: &Case<'f>, service: &'f Value, port: Option<u16>) -> Causes {
    let (id, spec) = (SERVICE.id(service.name()), &service["spec"]);
    if spec["type"] == "ExternalName" {
        return alias(case, service, port);
    }
    let chosen = ports_of(service, port);
    if let (Some(port), [], true) = (port, &chosen[..], has_address(service)) {
        return vec![unknown_port(case, service, &port.into(), SERVICE, service)];
    }
    let address = if has_address(service) { spec["clusterIP"].text() } else { "no address of its own" };
    case.link(
        Stage::Service,
        Standing::Working,
        format!("{id} has {address}, port {}", listed(chosen.iter().map(|it| &it["port"]))),
    );
    let mut causes =
        if spec["selector"].is_blank() { listed_by_hand(case, service) } else { selected(case, service, &chosen) };
    if !causes.iter().any(|cause| matches!(cause.code.stage(), Stage::Container | Stage::Service | Stage::Endpoints)) {
        causes.extend(rules::diagnose(case, service, &chosen));
    }
    causes
}

fn selected<'f>(case: &Case<'f>, service: &'f Value, chosen: &[&'f Value]) -> Causes {
    let (Some(_), pods) = (case.list(POD, service.namespace()), pods_of(case, service)) else { return Vec::new() };
    let workloads = workload::behind(case, service);
    let mut causes = pod::diagnose_all(case, &pods);
    causes.extend(workloads.iter().flat_map(|(kind, workload)| workload::diagnose(case, *kind, workload)));
    let ready: Vec<_> = pods.iter().copied().filter(|pod| pod::is_ready(pod)).collect();
    if causes.is_empty() && !pods.iter().any(|pod| is_live(pod)) {
        causes = selector::without_pods(case, service, &workloads);
    }
    if has_address(service) {
        causes.extend(ports::diagnose(case, service, chosen, &ready));
    }
    if causes.is_empty() {
        causes.extend(unlisted(case, service, &ready));
    }
    let (standing, detail) = match (ready.len(), causes.is_empty()) {
        (0, true) => (Standing::Waiting, "none is ready yet".into()),
        (0, false) => (Standing::Broken, "none is ready".into()),
        (ready, _) => {
            (Standing::Working, format!("{} with {}", count(ready, "ready pod"), labels(&service["spec"]["selector"])))
        }
    };
    case.link(Stage::Endpoints, standing, detail);
    causes
}

pub(super) fn has_address(service: &Value) -> bool {
    !matches!(service["spec"]["clusterIP"].text(), "" | "None")
}

pub(super) fn ports_of(service: &Value, port: Option<u16>) -> Vec<&Value> {
    service["spec"]["ports"].items().iter().filter(|it| port.is_none_or(|port| it["port"] == port)).collect()
}

/// Those that it selects and that haven't ended.
pub(super) fn pods_of<'f>(case: &Case<'f>, service: &Value) -> Vec<&'f Value> {
    let is_selected = |pod: &&Value| selects(&service["spec"]["selector"], pod.labels()) && !has_ended(pod);
    case.each(POD, service.namespace()).filter(is_selected).collect()
}

/// Whether it has ready pods, and none of its pods has just come or is going.
pub(super) fn is_settled(case: &Case, service: &Value) -> bool {
    let pods = pods_of(case, service);
    let is_changing =
        |pod: &&Value| pod.is_deleted() || (pod.is("Ready") && pod::ready_for(case, pod) < SETTLING_SECONDS);
    let is_served = pods.iter().any(|pod| pod::is_ready(pod)) || service["spec"]["selector"].is_blank();
    is_served && !pods.iter().any(is_changing)
}

/// Whether that is still so, after a connection to it has failed.
pub(super) fn is_still_settled(case: &Case, service: &Value) -> bool {
    let ready = pods_of(case, service).into_iter().filter(|pod| pod::is_ready(pod));
    ready.filter(|pod| !case.is_still_ready(pod, "connection")).count() == 0
}

pub(super) fn slices<'f>(case: &Case<'f>, service: &Value) -> Option<Vec<&'f Value>> {
    Some(
        case.list(SLICE, service.namespace())?
            .iter()
            .filter(|it| it.labels()[SERVICE_NAME] == service.name())
            .collect(),
    )
}

/// The addresses.
fn ready_endpoints<'f>(case: &Case<'f>, service: &Value) -> Option<Vec<&'f str>> {
    let all = slices(case, service)?.into_iter().flat_map(|slice| slice["endpoints"].items());
    Some(all.filter(|it| it["conditions"]["ready"] != false).map(|it| it["addresses"][0].text()).collect())
}

fn listed_by_hand(case: &Case, service: &Value) -> Causes {
    let (id, Some(ready)) = (SERVICE.id(service.name()), ready_endpoints(case, service)) else { return Vec::new() };
    if !ready.is_empty() {
        case.link(Stage::Endpoints, Standing::Working, format!("{}, listed without a selector", listed(ready)));
        return Vec::new();
    }
    let cause = Cause::new(
        Code::NoEndpoints,
        SERVICE,
        service,
        format!("{id} has no selector, and nothing lists an endpoint for it."),
    );
    let wanted = selector::namesake(case, service).unwrap_or("KEY=VALUE".into());
    let select = case.command(service.namespace(), format!("set selector {id} {}", word(wanted)));
    vec![
        cause
            .because("No EndpointSlice of it has a ready address.")
            .fixed_by("Give it a selector, or write an EndpointSlice for it", select),
    ]
}

fn unlisted(case: &Case, service: &Value, ready: &[&Value]) -> Option<Cause> {
    let (id, endpoints) = (SERVICE.id(service.name()), ready_endpoints(case, service)?);
    let is_missed = |pod: &&&Value| {
        let quiet = [pod::ready_for(case, pod), case.age(pod.last_change()), case.age(service.last_change())];
        !endpoints.contains(&pod["status"]["podIP"].text()) && quiet.into_iter().all(|age| age >= SETTLING_SECONDS)
    };
    let missed: Vec<_> = ready
        .iter()
        .filter(is_missed)
        .filter(|pod| case.is_still_ready(pod, "endpoints"))
        .map(|pod| pod.name())
        .collect();
    let cause =
        Cause::new(Code::EndpointsStale, SERVICE, service, format!("The endpoints of {id} don't follow its pods."));
    let cause = cause.because(format!("Ready, but not listed: {}.", listed(&missed)));
    (!missed.is_empty()).then(|| cause.fixed_by("See whether the controllers run", "evenkeel why"))
}

fn alias<'f>(case: &Case<'f>, service: &'f Value, port: Option<u16>) -> Causes {
    let (id, host) = (SERVICE.id(service.name()), service["spec"]["externalName"].text().trim_end_matches('.'));
    case.link(Stage::Dns, Standing::Working, format!("{id} is another name for {host}"));
    let Some((name, namespace)) = name_in(host, "").filter(|_| host.contains(".svc")) else {
        case.skip(host, "it is outside the cluster");
        return Vec::new();
    };
    by_name(case, namespace, name, &id, |target| diagnose(case, target, port, Client::Anyone))
}

/// Pods that can't call it for want of source ports. A survey finds them by themselves.
fn starved_clients(case: &Case, service: &Value) -> Causes {
    let calls_it = |pod: &&Value| {
        let busiest = sockets::of(case, pod).and_then(|sockets| sockets.busiest.as_ref());
        busiest.is_some_and(|to| service["spec"]["clusterIP"] == to.address.ip().to_string())
    };
    let beside = if case.is_aside() { &[] } else { case.peek(POD, service.namespace()).unwrap_or_default() };
    beside.iter().filter(calls_it).filter_map(|pod| sockets::exhaustion(case, pod)).collect()
}

/// The name and the namespace of the Service that `host` would be to a pod of `namespace`.
pub(super) fn name_in<'a>(host: &'a str, namespace: &'a str) -> Option<(&'a str, &'a str)> {
    match host.split('.').collect::<Vec<_>>()[..] {
        [name] => Some((name, namespace)),
        [name, namespace] | [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => Some((name, namespace)),
        _ => None,
    }
}

/// Follows `user`'s reference to a Service.
pub(super) fn by_name<'f>(
    case: &Case<'f>,
    namespace: &str,
    name: &str,
    user: &str,
    follow: impl FnOnce(&'f Value) -> Causes,
) -> Causes {
    match case.find(SERVICE, namespace, name) {
        Found::Present(service) => follow(service),
        Found::Absent => vec![missing(case, namespace, name, user)],
        Found::Unknown => Vec::new(),
    }
}

pub(super) fn missing(case: &Case, namespace: &str, name: &str, user: &str) -> Cause {
    let summary = format!("The Service {name} doesn't exist in {namespace}, but {user} needs it.");
    let here = case.names(SERVICE, namespace);
    let near = nearest(name, here.iter().map(Object::name));
    let elsewhere = case.names(SERVICE, "").iter().find(|it| it.name() == name && it.namespace() != namespace);
    let workloads = case.aside(|| workload::all(case, namespace));
    let (advice, command) = match workloads.iter().find(|(_, it)| it.name() == name) {
        Some((kind, _)) => ("Create it, with its PORT".into(), format!("expose {} --port=PORT", kind.id(name))),
        None if !near.is_empty() || elsewhere.is_some() => {
            (format!("Correct the name in {user}. To see the Services"), "get services".into())
        }
        None => (
            format!("Correct the name in {user}, or create the Service with its PORT"),
            format!("create service clusterip {} --tcp=PORT", word(name)),
        ),
    };
    Cause::named(Code::ServiceMissing, SERVICE.id(name), namespace, summary)
        .because_all(near.first().map(|near| format!("There is one named {near}. Is that meant?")))
        .because_all(
            elsewhere.map(|it| format!("The namespace {0} has one, which is {name}.{0} to others.", it.namespace())),
        )
        .because(format!("The Services of {namespace}: {}.", listed(here.iter().map(Object::name))))
        .fixed_by(advice, case.command(namespace, command))
}
