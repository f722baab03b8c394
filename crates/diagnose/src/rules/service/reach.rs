//! A Service that works, but not from where the client is, or not by the name or port that it uses.

use serde_json::Value;

use super::{has_address, pods_of, target};
use crate::Code;
use crate::case::Case;
use crate::cause::Cause;
use crate::kinds::{POD, SERVICE, STATEFUL_SET};
use crate::object::{Json, Object};
use crate::rules::pod;
use crate::text::{listed, word};

/// `policy` is the field that applies to a connection which arrives at `node`.
pub(crate) fn from_node(case: &Case, service: &Value, policy: &str, node: &str) -> Option<Cause> {
    let nodes: Vec<_> = pods_of(case, service)
        .into_iter()
        .filter(|pod| pod::is_ready(pod))
        .map(|pod| pod["spec"]["nodeName"].text())
        .collect();
    let id = SERVICE.id(service.name());
    let cause = Cause::new(
        Code::NoLocalEndpoint,
        SERVICE,
        service,
        format!("{id} sends connections only to pods on the same node, and {node} has none."),
    );
    let cause = cause.because(format!("Its {policy} is Local, and its ready pods are on {}.", listed(&nodes)));
    let patch = case.command(service.namespace(), format!(r#"patch {id} -p '{{"spec":{{"{policy}":"Cluster"}}}}'"#));
    (service["spec"][policy] == "Local" && !nodes.is_empty() && !nodes.contains(&node))
        .then(|| cause.fixed_by("Run a pod on every node, or let connections cross nodes", patch))
}

/// Its name is the pods' own addresses, so nothing translates the port.
pub(super) fn headless_port(case: &Case, service: &Value, port: &Value) -> Option<Cause> {
    let pod = pods_of(case, service).into_iter().find(|pod| pod::is_ready(pod)).filter(|_| !has_address(service))?;
    let (id, asked) = (SERVICE.id(service.name()), u16::try_from(port["port"].int()).ok()?);
    let real = target(pod, port).filter(|real| {
        *real != asked
            && !matches!(pod::sockets::listening(case, pod, asked, false), Some(pod::sockets::Listening::Well))
    })?;
    let cause = Cause::new(
        Code::ServicePortUnknown,
        SERVICE,
        service,
        format!("{id} is headless, so its port {asked} isn't translated to the pods' {real}."),
    );
    let retry = format!("evenkeel why {}:{real} -n {}", service.name(), service.namespace());
    Some(
        cause
            .because("Its clusterIP is None: clients connect straight to its pods.")
            .fixed_by(format!("Have the client use the port {real}. To try that"), retry),
    )
}

/// For the name `HOST.SERVICE…` of one pod.
pub(crate) fn member(case: &Case, service: &Value, host: &str) -> Option<Cause> {
    let pod = case.each(POD, service.namespace()).find(|pod| pod["spec"]["hostname"] == host || pod.name() == host)?;
    let (subdomain, name, owner) =
        (pod["spec"]["subdomain"].as_str().filter(|it| *it != service.name())?, service.name(), pod::Owner::of(pod));
    let (kind, field) =
        if pod.controller()["kind"] == STATEFUL_SET.name { (STATEFUL_SET, "serviceName") } else { (POD, "subdomain") };
    let summary = format!("The pod {host} has no name under the Service {name}, because its {field} is {subdomain}.");
    let cause = Cause::named(Code::NameUnresolved, owner.id(), pod.namespace(), summary)
        .because(format!("A {}'s {field} must be the name of its headless Service.", kind.name));
    let expose = format!("expose {} --name={} --cluster-ip=None", SERVICE.id(name), word(subdomain));
    Some(cause.fixed_by(
        format!("Use {host}.{subdomain}, with a headless Service of that name"),
        case.command(pod.namespace(), expose),
    ))
}
