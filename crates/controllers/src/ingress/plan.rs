//! From an Ingress to its Routes. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_cluster::routes::Route;
use evenkeel_cluster::{Kind, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::route::settings::{self, EXACT_PATH};
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressBackend};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use crate::ownership::controlled_by;
use crate::service_ca::text;

const TERMINATION: &str = "route.openshift.io/termination";
const DESTINATION: &str = "route.openshift.io/destination-ca-certificate-secret";
/// A wildcard Route needs a whole host, whose first label then means nothing.
const ANY: &str = "wildcard";
/// Each Route has a copy of the annotations and the certificate, so a small Ingress could otherwise ask for gigabytes.
const MAX_BYTES: usize = 16 << 20;
const MAX_ROUTES: usize = 1000;

/// A host as the Ingress has it, a path, and whether that is exact.
pub(super) type Place = (String, String, bool);
type Services<'s> = &'s dyn Fn(&str) -> Option<Arc<Service>>;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) routes: BTreeMap<Place, Value>,
    /// What isn't served as it was asked for.
    pub(super) complaints: BTreeSet<String>,
}

pub(super) fn place(route: &Route) -> Place {
    let host = if route.is_wildcard() { route.spec.host.replacen(ANY, "*", 1) } else { route.spec.host.clone() };
    (host, route.spec.path.clone(), settings::is_exact(|key| selector::annotation(&route.metadata, key)))
}

pub(super) fn secret_names(ingress: &Ingress) -> impl Iterator<Item = &str> {
    let own = ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten()).filter_map(|it| it.secret_name.as_deref());
    own.chain(selector::annotation(&ingress.metadata, DESTINATION)).filter(|name| !name.is_empty())
}

pub(super) fn plan(ingress: &Ingress, services: Services, secrets: &BTreeMap<String, Secret>) -> Plan {
    let (mut plan, spec) = (Plan::default(), ingress.spec.clone().unwrap_or_default());
    let keys = ingress.metadata.annotations.iter().flatten().map(|(key, _)| key);
    let ignored = keys.filter(|key| settings::is_ignored(key));
    plan.complaints.extend(ignored.map(|key| format!("The annotation {key} has no effect in Evenkeel")));
    let rules = spec.rules.unwrap_or_default();
    if rules.is_empty() || rules.iter().any(|rule| rule.host.is_none()) {
        plan.complaints.insert("Only rules that name a host are served, since all projects share the router".into());
    }
    let mut backends = Vec::new();
    for (host, rule) in rules.iter().filter_map(|rule| Some((rule.host.as_ref()?, rule))) {
        for it in rule.http.iter().flat_map(|http| &http.paths) {
            let (path, is_exact) = (it.path.as_deref().unwrap_or_default(), it.path_type == "Exact");
            let path =
                if it.path_type == "Prefix" || (path == "/" && !is_exact) { path.trim_end_matches('/') } else { path };
            backends.push(((host.clone(), path.to_owned(), is_exact), &it.backend));
        }
    }
    for host in rules.iter().filter_map(|rule| rule.host.clone()) {
        backends.extend(spec.default_backend.as_ref().map(|backend| ((host, String::new(), false), backend)));
    }
    let mut bytes = 0;
    for (place, backend) in backends {
        match target(backend, services) {
            Ok(_) if plan.routes.contains_key(&place) => {}
            Ok(_) if plan.routes.len() >= MAX_ROUTES || bytes >= MAX_BYTES => {
                let count = plan.routes.len();
                plan.complaints.insert(format!("Only the first {count} paths are served: split the Ingress"));
                break;
            }
            Ok(mut spec) => {
                spec.set("tls", tls(ingress, &place.0, secrets, &mut plan.complaints));
                let route = route(ingress, &place, spec);
                bytes += route.to_string().len();
                plan.routes.insert(place, route);
            }
            Err(complaint) => drop(plan.complaints.insert(complaint)),
        }
    }
    plan
}

/// A Route names a port as the Service's endpoints do. One whose Service is missing still holds its host.
fn target(backend: &IngressBackend, services: Services) -> Result<Value, String> {
    let wanted = backend.service.as_ref().ok_or("Only a Service can be a backend")?;
    let (name, port) = (&wanted.name, wanted.port.clone().unwrap_or_default());
    let target = match (port.name, port.number, services(name)) {
        (Some(port), ..) => Some(IntOrString::String(port)),
        (None, Some(number), Some(service)) => {
            let found = service.spec.iter().flat_map(|it| it.ports.iter().flatten()).find(|it| it.port == number);
            let found = found.ok_or_else(|| format!("The Service {name} has no port {number}"))?;
            // A port without a name is its Service's only one.
            found.name.clone().map(IntOrString::String)
        }
        (None, number, _) => number.map(IntOrString::Int),
    };
    let mut spec = json!({"to": {"kind": "Service", "name": name, "weight": 100}});
    spec.set("port", target.map(|target| json!({"targetPort": target})));
    Ok(spec)
}

fn tls(ingress: &Ingress, host: &str, secrets: &BTreeMap<String, Secret>, complaints: &mut BTreeSet<String>) -> Value {
    let annotation = |key| selector::annotation(&ingress.metadata, key).filter(|it| !it.is_empty());
    let covers =
        |name: &String| name == host || name.strip_prefix("*.") == host.split_once('.').map(|it| it.1).or(Some(""));
    let mut entries = ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten());
    let entry = entries.find(|it| it.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(covers)));
    let Some(termination) = annotation(TERMINATION).or(entry.map(|_| "edge")) else { return Value::Null };
    let mut tls = json!({"termination": termination, "insecureEdgeTerminationPolicy": "Redirect"});
    // The type keeps an Ingress from copying just any Secret to where more users can read it.
    let mut copy = |field: &str, name: &str, key: &str| {
        let secret =
            secrets.get(name).filter(|it| key != "tls.key" || it.type_.as_deref() == Some("kubernetes.io/tls"));
        let found = secret.and_then(|secret| text(secret, key));
        if found.is_none() {
            complaints.insert(format!("There is no TLS Secret {name}, so the default stands in for it"));
        }
        tls.set(field, found);
    };
    if let Some(name) = entry.and_then(|it| it.secret_name.as_deref()).filter(|_| termination != "passthrough") {
        copy("certificate", name, "tls.crt");
        copy("key", name, "tls.key");
    }
    if let Some(name) = annotation(DESTINATION).filter(|_| termination == "reencrypt") {
        copy("destinationCACertificate", name, "tls.crt");
    }
    if tls["key"].is_null() {
        tls.unset("certificate");
    }
    tls
}

fn route(ingress: &Ingress, (host, path, is_exact): &Place, mut spec: Value) -> Value {
    spec.set("host", host.replacen('*', ANY, 1));
    spec.set("wildcardPolicy", if host.starts_with('*') { "Subdomain" } else { "None" });
    spec.set("path", Some(path.as_str()).filter(|path| !path.is_empty()));
    let mut annotations = ingress.metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| key != EXACT_PATH && key != "kubectl.kubernetes.io/last-applied-configuration");
    annotations.extend(is_exact.then(|| (EXACT_PATH.into(), "true".into())));
    let metadata = json!({
        "generateName": format!("{}-", ingress.metadata.name.as_deref().unwrap_or_default()),
        "labels": ingress.metadata.labels,
        "annotations": Some(annotations).filter(|all| !all.is_empty()),
        "ownerReferences": [controlled_by(&Kind::of::<Ingress>(), &ingress.metadata)],
    });
    json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn each_host_and_path_becomes_a_route_and_the_rest_is_told() {
        let to = |port: u16| json!({"service": {"name": "web", "port": {"number": port}}});
        let path = |sort: &str, path: &str, port| json!({"pathType": sort, "path": path, "backend": to(port)});
        let paths = [path("Prefix", "/api/", 80), path("Exact", "/api", 80), path("Prefix", "/gone", 81)];
        let ingress: Ingress = from(json!({
            "metadata": {"name": "i", "annotations": {"nginx.ingress.kubernetes.io/rewrite-target": "/"}},
            "spec": {
                "defaultBackend": to(80),
                "rules": [{"host": "a.x.org", "http": {"paths": paths}}, {"host": "*.y.org"}, {"host": "z.org"}, {}],
                "tls": [{"hosts": ["*.x.org"], "secretName": "own"}, {"hosts": ["z.org"], "secretName": "opaque"}],
            },
        }));
        let service: Arc<Service> = Arc::new(from(json!({"spec": {"ports": [{"name": "http", "port": 80}]}})));
        let secret = |sort: &str| from(json!({"type": sort, "data": {"tls.crt": "Yw==", "tls.key": "aw=="}}));
        let secrets = [("own".into(), secret("kubernetes.io/tls")), ("opaque".into(), secret("Opaque"))].into();
        let Plan { routes, complaints } = plan(&ingress, &|_| Some(service.clone()), &secrets);
        let row = |(wanted, route): (Place, Value)| {
            assert_eq!(route["spec"]["port"]["targetPort"], "http");
            assert_eq!(place(&from(route.clone())), wanted);
            let tls = ["termination", "certificate", "key"].map(|field| route["spec"]["tls"][field].text()).concat();
            format!("{}{} {} {tls}", wanted.0, wanted.1, wanted.2)
        };
        let expected = [
            "*.y.org false ",
            "a.x.org false edgeck",
            "a.x.org/api false edgeck",
            "a.x.org/api true edgeck",
            "z.org false edge",
        ];
        assert_eq!(Vec::from_iter(routes.into_iter().map(row)), expected);
        let expected = ["name a host", "no port 81", "rewrite-target has no effect", "no TLS Secret opaque"];
        assert!(complaints.len() == 4 && complaints.iter().zip(expected).all(|(a, b)| a.contains(b)), "{complaints:?}");
    }

    #[test]
    fn an_ingress_gives_only_so_many_routes_and_bytes() {
        let rules = Vec::from_iter((0..=MAX_ROUTES).map(|number| json!({"host": format!("h{number}.org")})));
        for (padding, expected) in [(0, MAX_ROUTES), (MAX_BYTES / 64, 64)] {
            let ingress = from(json!({
                "metadata": {"name": "i", "annotations": {"padding": "a".repeat(padding)}},
                "spec": {"defaultBackend": {"service": {"name": "web"}}, "rules": rules},
            }));
            let Plan { routes, complaints } = plan(&ingress, &|_| None, &BTreeMap::new());
            let complaint = format!("Only the first {expected} paths are served: split the Ingress");
            assert_eq!((routes.len(), complaints), (expected, [complaint].into()));
        }
    }
}
