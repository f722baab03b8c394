//! Network policies that drop a connection. They are judged by the very code that enforces them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_kinds::selector::Selector;
use evenkeel_network::policy::{Direction, Flow, Others, Policies, Verdict, World};
use serde_json::{Value, json};

use super::pod::{self, Owner, outside};
use super::service::{self, Client};
use super::workload;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{CRON_JOB, NAMESPACE, NETWORK_POLICY, POD, SERVICE};
use crate::object::{Json, Object, containers, is_live};
use crate::text::{labels, listed, word};
use crate::{Code, Stage, Standing};

/// These stand in for what has no address of its own here. They are of a range for documentation.
const DNS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 53);
const ROUTER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 80);
const TWIN: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const TCP: u8 = 6;
const UDP: u8 = 17;
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const MOST_SOURCES: usize = 256;

/// A pod or, without one, the router or the DNS.
type End<'f> = (Ipv4Addr, Option<&'f Value>);

struct Refusal<'f> {
    direction: Direction,
    /// The one that was changed last comes last.
    policies: Vec<&'f Value>,
}

fn end(pod: &Value) -> Option<End<'_>> {
    Some((pod["status"]["podIP"].text().parse().ok()?, Some(pod))).filter(|_| pod["spec"]["hostNetwork"] != true)
}

/// `None` if nothing drops the flow, or if what it would take to know can't be read.
fn judge<'f>(case: &Case<'f>, from: End<'f>, to: End<'f>, protocol: u8, port: u16) -> Option<Refusal<'f>> {
    let pods = [from, to].into_iter().filter_map(|(address, pod)| Some((address, pod?)));
    let mut names: Vec<_> = pods.clone().map(|(_, pod)| pod.namespace()).collect();
    names.sort_unstable();
    names.dedup();
    let all: Vec<_> = names.iter().flat_map(|name| case.each(NETWORK_POLICY, name)).collect();
    all.first()?;
    let namespaces = names
        .iter()
        .map(|name| case.find(NAMESPACE, "", name).present()?.typed().map(Arc::new))
        .collect::<Option<_>>()?;
    let member = |(address, pod): (Ipv4Addr, &Value)| {
        let ports = containers(&pod["spec"]).map(|it| json!({"name": "", "ports": it["ports"]}));
        let metadata = json!({"name": pod.name(), "namespace": pod.namespace(), "labels": pod.labels()});
        Some((address, Arc::new(json!({"metadata": metadata, "spec": {"containers": Vec::from_iter(ports)}}).typed()?)))
    };
    let router = json!({"status": {"addresses": [{"type": "InternalIP", "address": ROUTER}]}}).typed().map(Arc::new);
    let others = Others { pods: Vec::new(), namespaces, nodes: Vec::from_iter(router) };
    let policies = Policies::of(&Vec::from_iter(all.iter().filter_map(|it| it.typed().map(Arc::new))));
    let world = World::new("", DNS, policies, BTreeMap::from_iter(pods.filter_map(member)), Some(others));
    let flow = Flow { source: from.0, destination: to.0, protocol, port };
    [Direction::Egress, Direction::Ingress].into_iter().find_map(|direction| {
        let Verdict::DroppedBy(keys) = world.judge(flow, direction) else { return None };
        let mut policies = all.clone();
        policies.retain(|it| keys.iter().any(|key| key.namespace == it.namespace() && key.name == it.name()));
        policies.sort_by_key(|it| (it.last_change().text(), !it["spec"][field(direction)].is_blank()));
        Some(Refusal { direction, policies })
    })
}

fn field(direction: Direction) -> &'static str {
    if direction == Direction::Egress { "egress" } else { "ingress" }
}

/// Whether any of its pods takes only the connections that a policy allows, or may do so for all that the user knows.
pub(super) fn isolates(case: &Case, service: &Value) -> bool {
    let pods = service::pods_of(case, service);
    let selects = |policy: &Value| {
        pods.iter().any(|pod| Selector::from_object(&policy["spec"]["podSelector"]).matches_map(pod.labels()))
    };
    let is_ingress = |policy: &&Value| policy["spec"]["policyTypes"].texts().any(|it| it == "Ingress");
    case.list(NETWORK_POLICY, service.namespace()).is_none_or(|all| all.iter().filter(is_ingress).any(selects))
}

fn dns_rule() -> Value {
    let ports =
        [("UDP", 53), ("TCP", 53), ("UDP", 5353)].map(|(protocol, port)| json!({"protocol": protocol, "port": port}));
    json!({"to": [{"namespaceSelector": {}}], "ports": ports})
}

pub(super) fn to_dns<'f>(case: &Case<'f>, pod: &'f Value) -> Option<Cause> {
    let refusal = judge(case, end(pod)?, (DNS, None), UDP, 53)?;
    let flow = format!("the DNS lookups of {}, so it can resolve no name", POD.id(pod.name()));
    refusal.cause(case, &flow, pod, dns_rule())
}

/// For a connection straight to another pod's `address`.
pub(super) fn to_pod<'f>(case: &Case<'f>, pod: &'f Value, address: &str, port: u16) -> Option<Cause> {
    let all = case.peek(POD, "").or(case.peek(POD, pod.namespace()))?;
    let target = all.iter().find(|it| is_live(it) && it["status"]["podIP"] == address)?;
    let refusal = judge(case, end(pod)?, end(target)?, TCP, port)?;
    let flow = format!("connections from {} to port {port} of {}", POD.id(pod.name()), POD.id(target.name()));
    refusal.between(case, &flow, end(pod)?, target, json!([{"port": port}]))
}

pub(super) fn to_outside<'f>(case: &Case<'f>, pod: &'f Value, address: Ipv4Addr, port: u16) -> Option<Cause> {
    let rule = json!({"to": [{"ipBlock": {"cidr": format!("{address}/32")}}], "ports": [{"port": port}]});
    let flow = format!("connections from {} to {address}:{port}", POD.id(pod.name()));
    judge(case, end(pod)?, (address, None), TCP, port)?.cause(case, &flow, pod, rule)
}

pub(super) fn to_service<'f>(
    case: &Case<'f>,
    service: &'f Value,
    port: Option<u16>,
    client: Client<'f>,
) -> Option<Cause> {
    let pods = service::pods_of(case, service);
    let backend = pods.iter().copied().find(|pod| pod::is_ready(pod) && end(pod).is_some())?;
    let found = match client {
        Client::Anyone if case.list(NETWORK_POLICY, service.namespace())?.is_empty() => return None,
        Client::Anyone => for_callers(case, service).or_else(|| for_all(case, service, port, backend)),
        Client::Router => for_source(case, service, port, backend, (ROUTER, None)),
        Client::Pod(pod) => for_source(case, service, port, backend, end(pod)?),
    };
    match (&found, client) {
        (Some(_), _) => {}
        _ if !isolates(case, service) => {}
        (None, Client::Anyone) => {
            case.link(Stage::Policy, Standing::Working, "policies let some clients in; --from POD tests one")
        }
        (None, _) => case.link(Stage::Policy, Standing::Working, "the policies allow it"),
    }
    found
}

/// A cause only if no port in question is open to `source`.
fn for_source<'f>(
    case: &Case<'f>,
    service: &Value,
    port: Option<u16>,
    backend: &'f Value,
    source: End<'f>,
) -> Option<Cause> {
    let to = end(backend)?;
    let refuse = |port: &Value| {
        let number = service::target(backend, port)?;
        let protocol = port["protocol"].text();
        Some((
            judge(case, source, to, if protocol == "UDP" { UDP } else { TCP }, number)?,
            number,
            json!([{"protocol": protocol, "port": number}]),
        ))
    };
    let refusals: Vec<_> = service::ports_of(service, port).into_iter().map(refuse).collect::<Option<_>>()?;
    let (refusal, number, ports) = refusals.first()?;
    let who = source
        .1
        .map_or("the router".into(), |pod| if source.0 == TWIN { "any pod".into() } else { POD.id(pod.name()) });
    let flow = format!("connections from {who} to port {number} of the pods of {}", SERVICE.id(service.name()));
    refusal.between(case, &flow, source, backend, ports.clone())
}

/// The pods beside it whose settings name it.
fn for_callers<'f>(case: &Case<'f>, service: &'f Value) -> Option<Cause> {
    case.each(POD, service.namespace()).filter(|pod| is_live(pod)).find_map(|pod| {
        let (_, port) =
            outside::dependencies(case, pod).into_iter().find(|(called, _)| std::ptr::eq(*called, service))?;
        let cause = to_service(case, service, port, Client::Pod(pod))?;
        Some(cause.because(format!("The settings of {} name that Service.", POD.id(pod.name()))))
    })
}

/// A cause only if nothing that exists is let in.
fn for_all<'f>(case: &Case<'f>, service: &Value, port: Option<u16>, backend: &'f Value) -> Option<Cause> {
    let names = |sort: &str| peers(case, service).any(|peer| peer[sort].is_object());
    if !isolates(case, service) || names("ipBlock") {
        return None;
    }
    let pods = if names("namespaceSelector") { case.peek(POD, "")? } else { case.peek(POD, service.namespace())? };
    let sorts: BTreeMap<_, _> = pods
        .iter()
        .filter(|pod| is_live(pod))
        .map(|pod| ((pod.namespace(), selector_for(pod).to_string()), pod))
        .collect();
    // A client that runs only now and then is known by its template.
    let crons = case.each(CRON_JOB, service.namespace()).map(|it| &it["spec"]["jobTemplate"]);
    let templates = workload::all(case, service.namespace())
        .into_iter()
        .map(|it| it.1)
        .chain(crons)
        .map(|it| it["spec"]["template"].labels());
    let is_meant = |labels| {
        peers(case, service).any(|peer| {
            !peer["podSelector"].is_blank() && Selector::from_object(&peer["podSelector"]).matches_map(labels)
        })
    };
    if templates
        .filter(|labels| !pods.iter().any(|pod| is_live(pod) && crate::object::selects(labels, pod.labels())))
        .any(is_meant)
    {
        return None;
    }
    let sources = sorts.values().map(|pod| (TWIN, Some(*pod))).chain([(ROUTER, None)]);
    let is_shut = sorts.len() <= MOST_SOURCES
        && sources.into_iter().all(|source| for_source(case, service, port, backend, source).is_some());
    is_shut.then(|| for_source(case, service, port, backend, (TWIN, Some(backend)))).flatten()
}

fn peers<'f>(case: &Case<'f>, service: &Value) -> impl Iterator<Item = &'f Value> {
    let rules = case.each(NETWORK_POLICY, service.namespace()).flat_map(|policy| policy["spec"]["ingress"].items());
    rules.flat_map(|rule| rule["from"].items())
}

/// Without the labels that change with each rollout.
fn selector_for(pod: &Value) -> Value {
    let lasting = pod.labels().entries().filter(|(key, _)| !key.ends_with("-hash") && !key.ends_with("-generation"));
    json!({"matchLabels": Value::from_iter(lasting.map(|(key, value)| (key.clone(), value.clone())))})
}

impl Refusal<'_> {
    fn between<'f>(
        &self,
        case: &Case<'f>,
        flow: &str,
        source: End<'f>,
        target: &'f Value,
        ports: Value,
    ) -> Option<Cause> {
        let peer = |pod: Option<&Value>| match pod {
            None => json!({"namespaceSelector": {"matchLabels": {"policy-group.network.openshift.io/ingress": ""}}}),
            Some(_) if source.0 == TWIN => json!({"podSelector": {}}),
            Some(pod) => {
                json!({"namespaceSelector": {"matchLabels": {NAME_LABEL: pod.namespace()}}, "podSelector": selector_for(pod)})
            }
        };
        match (self.direction, source.1) {
            (Direction::Egress, Some(pod)) => {
                self.cause(case, flow, pod, json!({"to": [peer(Some(target))], "ports": ports}))
            }
            _ => self.cause(case, flow, target, json!({"from": [peer(source.1)], "ports": ports})),
        }
    }

    /// `rule` would let the flow pass at `pod`.
    fn cause<'f>(&self, case: &Case<'f>, flow: &str, pod: &'f Value, rule: Value) -> Option<Cause> {
        let (policy, field) = (self.policies.last()?, field(self.direction));
        let summary = format!("The network policy {} drops {flow}.", policy.name());
        let allowed = self
            .policies
            .iter()
            .rev()
            .map(|it| format!("The policy {} allows {}.", it.name(), allowances(it, self.direction)));
        let owner = Owner::of(pod).id();
        let lacks_dns = field == "egress"
            && rule != dns_rule()
            && end(pod).is_some_and(|own| judge(case, own, (DNS, None), UDP, 53).is_some());
        let rules = Vec::from_iter([rule].into_iter().chain(lacks_dns.then(dns_rule)));
        let metadata = json!({"generateName": format!("allow-{field}-")});
        let spec =
            json!({"podSelector": selector_for(pod), "policyTypes": [format!("{:?}", self.direction)], field: rules});
        let allow = json!({"apiVersion": "networking.k8s.io/v1", "kind": NETWORK_POLICY.name, "metadata": metadata, "spec": spec});
        let create = format!("echo {} | {}", word(allow), case.command(pod.namespace(), "create -f -"));
        let cause = Cause::new(Code::PolicyDrops, NETWORK_POLICY, policy, summary);
        let cause = cause
            .because(format!(
                "Connections {} {owner} are dropped unless a policy allows them.",
                if field == "egress" { "from" } else { "to" }
            ))
            .because_all(allowed);
        Some(cause.fixed_by("If that should pass, correct the policy or add one", create))
    }
}

fn allowances(policy: &Value, direction: Direction) -> String {
    let side = if direction == Direction::Egress { "to" } else { "from" };
    let shown = |selector: &Value, things: &str| match (
        labels(&selector["matchLabels"]),
        selector["matchExpressions"].is_blank(),
    ) {
        (labels, true) if labels.is_empty() => format!("all {things}"),
        (labels, true) => format!("{things} with {labels}"),
        _ => format!("some {things}"),
    };
    let peer = |peer: &Value| match (peer["ipBlock"]["cidr"].as_str(), &peer["namespaceSelector"]) {
        (Some(range), _) => range.into(),
        (None, Value::Null) => shown(&peer["podSelector"], "pods"),
        (None, namespaces) => format!("{} of {}", shown(&peer["podSelector"], "pods"), shown(namespaces, "namespaces")),
    };
    let rule = |rule: &Value| {
        let ports = rule["ports"]
            .items()
            .iter()
            .map(|it| format!("{}/{}", it["port"].to_string().trim_matches('"'), it["protocol"].text()));
        let peers = if rule[side].is_blank() { "anywhere".into() } else { listed(rule[side].items().iter().map(peer)) };
        format!(
            "connections {side} {peers}{}",
            if rule["ports"].is_blank() { String::new() } else { format!(" on {}", listed(ports)) }
        )
    };
    match policy["spec"][field(direction)].items() {
        [] => "nothing".into(),
        rules => format!("only {}", Vec::from_iter(rules.iter().map(rule)).join("; ")),
    }
}
