//! What outside a failing container may be to blame: its node's network, a policy, or a Service that it calls.

use std::net::SocketAddr;

use serde_json::Value;

use super::sockets;
use crate::Code;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{CONFIG_MAP, NODE, POD, SERVICE};
use crate::object::{Json, Object, containers, selects};
use crate::rules::service::{self, Client};
use crate::rules::{machine, policy};
use crate::text::has_any;

const UNRESOLVED: [&str; 9] = [
    "bad address",
    "no such host",
    "not known",
    "resolve",
    "enotfound",
    "eai_again",
    "unknownhost",
    "nxdomain",
    "translate host",
];
const UNREACHED: [&str; 8] =
    ["connect", "refused", "timed out", "timeout", "no route", "unreachable", "dial", "waiting for"];
/// In a variable's name: its value is a host.
const HOST_VARIABLES: [&str; 6] = ["host", "addr", "server", "service", "url", "endpoint"];
const MOST_HOSTS: usize = 8;

/// A host that a pod's settings or output name.
#[derive(Debug, PartialEq)]
struct Mention<'a> {
    host: &'a str,
    port: Option<u16>,
    /// It stands as a host does, and isn't just a word.
    is_certain: bool,
}

/// `own` is what the container shows by itself, with the `output` that goes with it.
pub(crate) fn blame<'f>(case: &Case<'f>, pod: &'f Value, own: Cause, output: &[&str]) -> Causes {
    let text = output[output.len().saturating_sub(10)..].join("\n");
    let (is_unresolved, is_unreached) = (has_any(&text, &UNRESOLVED), has_any(&text, &UNREACHED));
    let own = own.because_all(is_unreached.then(|| on_itself(case, pod, &text)).flatten());
    let symptom =
        format!("{} fails{}", POD.id(pod.name()), output.last().map_or(".".into(), |line| format!(" with: {line}")));
    let mut causes = machine::under_pod(case, pod);
    causes.extend(is_unresolved.then(|| policy::to_dns(case, pod)).flatten());
    let mut is_explained = !causes.is_empty() && (is_unresolved || is_unreached);
    for (mention, is_in_output) in mentions(&text, false)
        .map(|it| (it, true))
        .chain(settings(case, pod).map(|it| (it, false)))
        .filter(|it| it.0.is_certain || is_unresolved || is_unreached || text.is_empty())
        .take(64)
    {
        let found = match called(case, pod, &mention) {
            Some(Found::Present(service)) => {
                case.aside(|| service::diagnose(case, service, mention.port, Client::Pod(pod)))
            }
            Some(Found::Absent)
                if mention.is_certain
                    && ((is_unresolved && text.contains(mention.host)) || is_mistyped(case, pod, &mention)) =>
            {
                let (name, namespace) = service::name_in(mention.host, pod.namespace()).unwrap_or_default();
                vec![service::missing(case, namespace, name, &POD.id(pod.name()))]
            }
            _ => Vec::new(),
        };
        is_explained |= !found.is_empty() && is_in_output && (is_unresolved || is_unreached);
        causes.extend(found);
    }
    // A program that fails without a word may well be waiting for the network. One that says something else isn't.
    let is_likely = is_explained || is_unresolved || is_unreached || text.is_empty();
    let causes = causes.into_iter().map(|cause| if is_likely { cause.because(&symptom) } else { cause.secondary() });
    let mut causes: Causes = causes.collect();
    match (is_explained, is_likely && !causes.is_empty()) {
        (true, _) => {}
        (false, true) => causes.push(own.secondary()),
        (false, false) => causes.push(own),
    }
    causes
}

/// A Service of a like name has the very port.
fn is_mistyped(case: &Case, pod: &Value, mention: &Mention) -> bool {
    let with_port = case
        .each(SERVICE, pod.namespace())
        .filter(|it| mention.port.is_some() && !service::ports_of(it, mention.port).is_empty());
    !crate::text::nearest(mention.host, with_port.map(Object::name)).is_empty()
}

/// For a program that looks for another on loopback.
fn on_itself(case: &Case, pod: &Value, text: &str) -> Option<String> {
    let numbers: Vec<u16> =
        text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).filter(|it| *it >= 1024).collect();
    let has_port = |it: &&Value| {
        numbers.iter().any(|port| !service::ports_of(it, Some(*port)).is_empty())
            && !selects(&it["spec"]["selector"], pod.labels())
    };
    let meant =
        case.each(SERVICE, pod.namespace()).find(has_port).filter(|_| has_any(text, &["localhost", "127.0.0.1"]))?;
    Some(format!(
        "In a pod, localhost is the pod itself. The Service {0} has that port: use the host {0}.",
        meant.name()
    ))
}

/// The Services that a pod's settings name as hosts, each with the port.
pub(crate) fn dependencies<'f>(case: &Case<'f>, pod: &'f Value) -> Vec<(&'f Value, Option<u16>)> {
    let named = settings(case, pod).filter(|it| it.is_certain).take(MOST_HOSTS);
    named.filter_map(|it| Some((called(case, pod, &it)?.present()?, it.port))).collect()
}

/// The policies that keep a running pod's connections from being answered.
pub(super) fn unanswered<'f>(case: &Case<'f>, pod: &'f Value) -> Causes {
    let mut causes = Vec::new();
    for to in sockets::of(case, pod).map_or(&[][..], |it| &it.unanswered) {
        let host = to.ip().to_string();
        let service =
            called(case, pod, &Mention { host: &host, port: None, is_certain: true }).and_then(Found::present);
        let found = service.and_then(|service| policy::to_service(case, service, Some(to.port()), Client::Pod(pod)));
        causes.extend(
            found.map(|it| it.because(format!("{} is waiting in vain for an answer from {to}.", POD.id(pod.name())))),
        );
    }
    causes
}

/// Where nodes can't be examined: pods that fail on one node alone, each unable to reach an address.
pub(super) fn as_broken_path(case: &Case, cause: Cause, node: &str) -> Cause {
    let lines = || {
        cause
            .evidence
            .iter()
            .filter(|line| has_any(line, &["no route", "unreachable", "timed out", "timeout", "refused"]))
    };
    let address = lines()
        .flat_map(|line| mentions(line, false))
        .find(|it| it.host.parse::<std::net::Ipv4Addr>().is_ok_and(|ip| !ip.is_loopback()));
    let Some(Mention { host, port, .. }) = address.filter(|_| cause.code == Code::Crash) else { return cause };
    let to = host.parse().ok().zip(port).map_or(host.into(), |(ip, port)| SocketAddr::new(ip, port).to_string());
    let service = case.peek(SERVICE, "").unwrap_or_default().iter().find(|it| it["spec"]["clusterIP"] == host);
    let name = service
        .map(|it| format!(", the address of {} in {}", SERVICE.id(it.name()), it.namespace()))
        .unwrap_or_default();
    let mut blamed = machine::broken_path(case, node, &format!("{to}{name}"), &[]).because_all(&cause.evidence);
    blamed.affects =
        [cause.object].into_iter().chain(cause.affects).map(|it| format!("{it} -n {}", cause.namespace)).collect();
    debug_assert_eq!(blamed.object, NODE.id(node));
    blamed
}

/// `None` for a host that can't be a Service's, or is that of the pod's own.
fn called<'f>(case: &Case<'f>, pod: &Value, mention: &Mention) -> Option<Found<'f>> {
    let found = if mention.host.parse::<std::net::Ipv4Addr>().is_ok() {
        let all = case.peek(SERVICE, "").or(case.peek(SERVICE, pod.namespace()))?;
        Found::Present(all.iter().find(|it| it["spec"]["clusterIP"] == mention.host)?)
    } else {
        let (name, namespace) = service::name_in(mention.host, pod.namespace()).filter(|it| it.0 != "localhost")?;
        let all = case.peek(SERVICE, namespace).filter(|_| namespace == pod.namespace() || mention.is_certain)?;
        let is_clusters = namespace == pod.namespace() || mention.host.contains(".svc") || !all.is_empty();
        all.iter().find(|it| it.name() == name).map(Found::Present).or(is_clusters.then_some(Found::Absent))?
    };
    let is_own = found
        .present()
        .is_some_and(|it| it.namespace() == pod.namespace() && selects(&it["spec"]["selector"], pod.labels()));
    (!is_own).then_some(found)
}

fn settings<'f>(case: &Case<'f>, pod: &'f Value) -> impl Iterator<Item = Mention<'f>> {
    let data = |map: &Value| {
        case.find(CONFIG_MAP, pod.namespace(), map["name"].text()).present().map_or(&Value::Null, |it| &it["data"])
    };
    containers(&pod["spec"]).flat_map(move |container| {
        let value = move |it: &'f Value| {
            it["value"].as_str().unwrap_or_else(|| {
                data(&it["valueFrom"]["configMapKeyRef"])[it["valueFrom"]["configMapKeyRef"]["key"].text()].text()
            })
        };
        let own = container["env"].items().iter().map(move |it| (it["name"].text(), value(it)));
        let mapped = container["envFrom"]
            .items()
            .iter()
            .flat_map(move |from| data(&from["configMapRef"]).entries())
            .map(|(name, value)| (&**name, value.text()));
        let variables = own.chain(mapped).map(|(name, value)| (value, has_any(name, &HOST_VARIABLES)));
        let probe = container["readinessProbe"]["exec"]["command"].texts();
        let words =
            container["command"].texts().chain(container["args"].texts()).chain(probe).map(|word| (word, false));
        variables.chain(words).flat_map(|(text, is_host)| mentions(text, is_host))
    })
}

fn mentions(text: &str, is_host: bool) -> impl Iterator<Item = Mention<'_>> {
    let is_inside = |it: char| it.is_ascii_alphanumeric() || ".-:".contains(it);
    text.split(move |it| !is_inside(it)).filter_map(move |word| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let (before, whole) = (&text[..start], word.len() == text.len());
        let word = word.trim_end_matches([':', '.']);
        let (host, port) = word.split_once(':').map_or((word, None), |(host, port)| (host, port.parse().ok()));
        let is_quoted_name = has_any(
            before.get(start.saturating_sub(16)..).unwrap_or_default(),
            &["address '", "lookup ", "host: ", "host name \""],
        );
        let is_marked = port.is_some()
            || before.ends_with("//")
            || before.ends_with('@')
            || host.contains(".svc")
            || is_quoted_name;
        let is_name =
            host.starts_with(|it: char| it.is_ascii_lowercase()) || host.parse::<std::net::Ipv4Addr>().is_ok();
        is_name.then_some(Mention { host, port, is_certain: is_marked || (is_host && whole) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_told_from_words() {
        for (text, is_host, expected) in [
            ("postgres://ada:pw@db:5432/shop", false, "db:5432"),
            ("wget: bad address 'cache'", false, "cache"),
            ("GET http://api.shop.svc/x at 10:32:01", false, "api.shop.svc"),
            ("dial tcp 172.30.0.1:443: no route", false, "172.30.0.1:443"),
            ("db", true, "db"),
            ("db", false, ""),
            ("é the db is away", true, ""),
        ] {
            let shown = |it: Mention| it.port.map_or(it.host.into(), |port| format!("{}:{port}", it.host));
            let found: Vec<_> =
                mentions(text, is_host).filter(|it| it.is_certain && it.host != "ada").map(shown).collect();
            assert_eq!(found.join(","), expected, "{text}");
        }
    }
}
