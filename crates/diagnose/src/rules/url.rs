//! From a URL to the Route, Ingress, Service or pod that should answer it.

use serde_json::Value;

use super::route::{self, Request};
use super::service::{self, Client};
use super::{ingress, pod};
use crate::Code;
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{INGRESS, Kind, NODE, POD, ROUTE, SERVICE};
use crate::object::{Json, Object, is_live};
use crate::question::Url;
use crate::text::{listed, nearest, word};

/// All that the user can see.
fn all<'f>(case: &Case<'f>, kind: Kind, namespace: &str) -> Vec<&'f Value> {
    case.scopes(kind, namespace).into_iter().flat_map(|scope| case.each(kind, scope)).collect()
}

pub(super) fn diagnose<'f>(case: &Case<'f>, url: &Url, namespace: &str, client: Client<'f>) -> Causes {
    let (routes, ingresses, host) = (all(case, ROUTE, namespace), all(case, INGRESS, namespace), &*url.host);
    let covers =
        |route: &&Value| route["spec"]["wildcardPolicy"] == "Subdomain" && domain(route::host(route)) == domain(host);
    let of_host: Vec<_> = routes.iter().copied().filter(|route| route::host(route) == host || covers(route)).collect();
    let on_path = of_host.iter().copied().filter(|route| has_path(route["spec"]["path"].text(), &url.path));
    let best = on_path.max_by_key(|route| {
        (route::is_admitted(route), route::host(route) == host, route["spec"]["path"].text().len())
    });
    if let Some(route) = best {
        let is_secure = url.is_secure() || (url.scheme.is_empty() && route["spec"]["tls"].is_object());
        return route::diagnose(case, route, Request { is_secure, path: url.path.clone(), is_asked: true });
    }
    let mut causes: Causes = ingresses
        .iter()
        .filter(|it| ingress::has_host(it, host))
        .flat_map(|it| ingress::diagnose(case, it, true))
        .collect();
    let is_ingresses = of_host.is_empty() && ingresses.iter().any(|it| ingress::has_host(it, host));
    if causes.is_empty() && !is_ingresses {
        causes = inside(case, url, namespace, client)
            .unwrap_or_else(|| Vec::from_iter(no_route(case, url, namespace, &routes, &of_host, client)));
    }
    causes
}

fn domain(host: &str) -> Option<&str> {
    host.split_once('.').map(|it| it.1)
}

fn has_path(own: &str, asked: &str) -> bool {
    asked.strip_prefix(own.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `None` if the host is neither the name nor the address of anything in the cluster.
pub(super) fn inside<'f>(case: &Case<'f>, url: &Url, namespace: &str, client: Client<'f>) -> Option<Causes> {
    let (host, port) = (&*url.host, url.implied_port());
    if host.parse::<std::net::IpAddr>().is_ok() || host == "localhost" {
        return by_address(case, url, namespace, client);
    }
    let (name, place) = service::name_in(host, namespace)?;
    match case.find(SERVICE, place, name) {
        Found::Present(found) => {
            let member = host
                .split_once('.')
                .filter(|it| it.1.starts_with(&format!("{name}.{place}.")))
                .and_then(|it| service::reach::member(case, found, it.0));
            Some(member.map_or_else(|| service::diagnose(case, found, port, client), |cause| vec![cause]))
        }
        _ if let Some(cause) =
            case.find(SERVICE, namespace, place).present().and_then(|it| service::reach::member(case, it, name)) =>
        {
            Some(vec![cause])
        }
        // Any other name of two parts is more likely a domain.
        _ if host.contains('.') && !host.contains(".svc") && case.names(SERVICE, place).is_empty() => None,
        Found::Absent => Some(vec![service::missing(case, place, name, "the URL")]),
        Found::Unknown => Some(Vec::new()),
    }
}

fn by_address<'f>(case: &Case<'f>, url: &Url, namespace: &str, client: Client<'f>) -> Option<Causes> {
    let (host, port, services) = (&*url.host, url.implied_port(), all(case, SERVICE, namespace));
    let has_address = |service: &&&Value| {
        let balanced = service["status"]["loadBalancer"]["ingress"].items().iter().map(|it| it["ip"].text());
        service["spec"]["externalIPs"].texts().chain(balanced).any(|ip| ip == host)
            && !service::ports_of(service, port).is_empty()
    };
    if let Some(service) =
        services.iter().find(|it| it["spec"]["clusterIP"] == host).or(services.iter().find(has_address))
    {
        return Some(service::diagnose(case, service, port, client));
    }
    let is_node = |node: &Value| node["status"]["addresses"].items().iter().any(|it| it["address"] == host);
    let may_be_node =
        host == "localhost" || host == "127.0.0.1" || case.peek(NODE, "").is_none_or(|nodes| nodes.iter().any(is_node));
    for service in services.iter().filter(|_| may_be_node) {
        if let Some(own) =
            service["spec"]["ports"].items().iter().find(|it| port.is_some_and(|port| it["nodePort"] == port))
        {
            let node = case.peek(NODE, "").unwrap_or_default().iter().find(|node| is_node(node));
            let local =
                node.and_then(|node| service::reach::from_node(case, service, "externalTrafficPolicy", node.name()));
            return Some(
                service::diagnose(case, service, own["port"].int().try_into().ok(), client)
                    .into_iter()
                    .chain(local)
                    .collect(),
            );
        }
    }
    let pod = all(case, POD, namespace)
        .into_iter()
        .find(|pod| pod["status"]["podIP"] == host && is_live(pod) && pod["spec"]["hostNetwork"] != true)?;
    let closed = port.and_then(|port| pod::sockets::closed_port(case, pod, port));
    Some(pod::diagnose_all(case, &[pod]).into_iter().chain(closed).collect())
}

fn no_route(
    case: &Case,
    url: &Url,
    namespace: &str,
    routes: &[&Value],
    of_host: &[&Value],
    client: Client,
) -> Option<Cause> {
    let (host, path) = (&url.host, &url.path);
    if let Some(route) = of_host.first() {
        let cause = Cause::new(Code::NoRoute, ROUTE, route, format!("No Route of {host} covers the path {path}."));
        let cause = cause.because(format!(
            "Its Routes have the paths {}.",
            listed(of_host.iter().map(|it| it["spec"]["path"].text()))
        ));
        return Some(cause.fixed_by(
            "Use one of those, or widen the path",
            case.command(route.namespace(), format!("edit {}", ROUTE.id(route.name()))),
        ));
    }
    let near = nearest(host, routes.iter().map(|route| route::host(route)));
    let seen = if case.peek(ROUTE, "").is_some() { "" } else { " that you may see" };
    match client {
        // A host that the cluster doesn't serve may well be served outside it.
        Client::Pod(_) => return None,
        _ if near.is_empty() && !seen.is_empty() => {
            case.blind(host, "no Route that you may see has this host");
            return None;
        }
        _ => {}
    }
    let cause = Cause::named(
        Code::NoRoute,
        format!("host/{host}"),
        "",
        format!("No Route, Ingress or Service{seen} has the host {host}."),
    );
    let cause = cause.because(if near.is_empty() {
        "No Route has a host like it.".into()
    } else {
        format!("The nearest hosts: {}.", near.join(", "))
    });
    let expose = if case.is_plain() {
        format!("create ingress NAME --rule={}", word(format!("{host}/*=NAME:80")))
    } else {
        format!("expose service/NAME --hostname={}", word(host))
    };
    Some(cause.fixed_by("Correct the URL, or expose your Service, with its NAME", case.command(namespace, expose)))
}
