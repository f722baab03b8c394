//! What each node does with a Service's name and address: its rules as the kernel has them, and real connections.

use std::net::SocketAddrV4;

use evenkeel_evidence::examination::{self, At, Failure, Seen, Sight};
use serde_json::Value;

use super::{SETTLING_SECONDS, has_address, is_settled, is_still_settled, pods_of, ports};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{NODE, SERVICE};
use crate::object::{Json, Object};
use crate::rules::{machine, policy};
use crate::text::{count, listed};
use crate::{Code, Stage, Standing};

const MOST_PORTS: usize = 3;

/// One node's view.
type View<'f> = (&'f Seen, &'f examination::Service);

pub(super) fn diagnose<'f>(case: &Case<'f>, service: &'f Value, chosen: &[&'f Value]) -> Causes {
    let most = if case.is_aside() { 1 } else { MOST_PORTS };
    let ports = chosen.iter().filter(|_| has_address(service)).take(most);
    ports.flat_map(|port| of_port(case, service, port, chosen.len() == 1)).collect()
}

fn of_port<'f>(case: &Case<'f>, service: &'f Value, port: &Value, is_only: bool) -> Causes {
    let all = case.look(service, At::ServicePort(port["port"].int().try_into().unwrap_or(0)), "the nodes' rules");
    let views: Vec<View> = all
        .iter()
        .filter_map(|seen| if let Sight::Service(view) = &seen.sight { Some((seen, view)) } else { None })
        .collect();
    let mut causes: Causes =
        all.iter().filter(|seen| seen.is_stale).map(|seen| stale(case, service, port, seen)).collect();
    causes.extend(names(case, service, &views));
    // A pod that comes or goes may refuse, and a policy may well keep a node's checker out.
    if causes.is_empty() && is_settled(case, service) && !policy::isolates(case, service) {
        causes = connections(case, service, port, &views, is_only);
        causes.retain(|_| is_still_settled(case, service));
    }
    let silent = all.iter().filter(|seen| matches!(seen.sight, Sight::Unanswered(_))).count();
    match (views.iter().filter(|(_, view)| view.programmed.as_ref().is_some_and(|it| !it.is_empty())).count(), silent) {
        (0, 0) => {}
        (nodes, 0) => case.link(Stage::Rules, Standing::Working, format!("programmed on {}", count(nodes, "node"))),
        (nodes, _) => case.link(
            Stage::Rules,
            Standing::Unchecked,
            format!("programmed on {}, and {silent} didn't answer", count(nodes, "node")),
        ),
    }
    causes
}

fn stale(case: &Case, service: &Value, port: &Value, seen: &Seen) -> Cause {
    let (id, node) = (SERVICE.id(service.name()), if seen.node.is_empty() { "a node" } else { &seen.node });
    let summary =
        format!("The rules on {node} don't follow the endpoints of {id}, so connections from there go astray.");
    let address = format!("{}:{}", service["spec"]["clusterIP"].text(), port["port"]);
    let programmed = match &seen.sight {
        Sight::Service(view) => {
            view.programmed.as_ref().map(|to| format!("Its kernel sends {address} to: {}.", listed(to)))
        }
        _ => Some("It has not confirmed their last change, and doesn't answer.".into()),
    };
    let ready =
        super::ready_endpoints(case, service).map(|ready| format!("The ready endpoints are: {}.", listed(ready)));
    let cause = if seen.node.is_empty() {
        Cause::new(Code::StaleRules, SERVICE, service, summary)
    } else {
        Cause::named(Code::StaleRules, NODE.id(node), "", summary)
    };
    cause
        .because_all(programmed)
        .because_all(ready)
        .fixed_by("See what keeps its proxy back", machine::show_log(case, &seen.node, "network"))
}

fn names(case: &Case, service: &Value, views: &[View]) -> Causes {
    let (name, address) =
        (format!("{}.{}.svc", service.name(), service.namespace()), service["spec"]["clusterIP"].text());
    let is_new = case.age(&service["metadata"]["creationTimestamp"]) < SETTLING_SECONDS;
    let mut causes = Vec::new();
    for (seen, view) in views {
        match &view.resolved {
            Some(Ok(found)) if found.to_string() == address => {
                case.link(Stage::Dns, Standing::Working, format!("{name} is {address}"))
            }
            Some(_) if is_new => {}
            Some(Ok(found)) => causes.push(machine::dns_down(
                case,
                &seen.node,
                &format!("It gives {found} for {name}, which is {address}."),
            )),
            Some(Err(failure)) => {
                let deeper = machine::of_named(case, &seen.node);
                let own = machine::dns_down(case, &seen.node, &format!("Asking for {name} gave: {failure}."));
                causes.extend(if deeper.is_empty() { vec![own] } else { deeper });
            }
            None => {}
        }
    }
    causes
}

fn connections<'f>(case: &Case<'f>, service: &'f Value, port: &Value, views: &[View], is_only: bool) -> Causes {
    let (id, pods) = (SERVICE.id(service.name()), pods_of(case, service));
    let pod_at = |to: &SocketAddrV4| pods.iter().copied().find(|pod| pod["status"]["podIP"] == to.ip().to_string());
    let failed = |(_, view): &View| {
        Vec::from_iter(view.dialled.iter().filter_map(|(to, failure)| Some((*to, failure.clone()?))))
    };
    let mut causes = Vec::new();
    for view @ (seen, _) in views {
        let failures = failed(view);
        // The Service's own address says the least, since it leads to any of the others.
        let Some((to, failure)) =
            failures.iter().find(|(to, _)| service["spec"]["clusterIP"] != to.ip().to_string()).or(failures.first())
        else {
            continue;
        };
        let (evidence, is_own) =
            (format!("A connection to {to} gave: {failure}."), service["spec"]["clusterIP"] == to.ip().to_string());
        let is_everywhere = views.iter().all(|view| failed(view).iter().any(|it| it.0 == *to));
        match pod_at(to) {
            Some(pod) if *failure == Failure::Refused && is_everywhere => {
                causes.extend(is_only.then(|| ports::not_listening(case, service, port, pod, None).because(evidence)));
            }
            None if !is_own && !service["spec"]["selector"].is_blank() => {}
            None if !is_own && is_everywhere => {
                let cause = Cause::new(
                    Code::ConnectionFails,
                    SERVICE,
                    service,
                    format!("The endpoint {to} of {id} takes no connection."),
                );
                let edit = case.command(
                    service.namespace(),
                    format!("edit endpointslices -l kubernetes.io/service-name={}", service.name()),
                );
                causes.push(
                    cause.because(evidence).fixed_by("Start what should answer there, or correct the address", edit),
                );
            }
            pod => {
                let theirs = pod.map(|pod| pod["spec"]["nodeName"].text());
                let deeper: Causes =
                    [&*seen.node].into_iter().chain(theirs).flat_map(|node| machine::of_named(case, node)).collect();
                let node = theirs.filter(|_| is_everywhere).unwrap_or(&seen.node);
                let own = || {
                    machine::broken_path(
                        case,
                        node,
                        &if theirs == Some(node) { "the other nodes".into() } else { format!("{to}, of {id}") },
                        machine::dropping_chains(case, node),
                    )
                    .because(&evidence)
                };
                causes.extend(if deeper.is_empty() { vec![own()] } else { deeper });
            }
        }
    }
    causes
}
