//! Ingress.

use std::collections::BTreeSet;

use serde_json::Value;

use super::CLASS_ANNOTATION;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, NONE, join, or};
use crate::{Context, Rules};

const SHOWN_HOSTS: usize = 3;

pub(super) struct Ingress;

impl Rules for Ingress {
    fn prepare(&self, ingress: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            ingress.unset("status");
        }
    }

    fn validate(&self, ingress: &At) {
        let spec = ingress.get("spec");
        if spec["rules"].is_blank() && spec["defaultBackend"].is_null() {
            spec.invalid("must have `defaultBackend` or `rules`");
        }
        spec.some("defaultBackend").inspect(backend);
        spec.get("ingressClassName").check(names::subdomain);
        for tls in spec.each("tls") {
            tls.each("hosts").for_each(|it| it.check(host));
            tls.get("secretName").check(names::subdomain);
        }
        for rule in spec.each("rules") {
            rule.get("host").check(|it| names::not_ip(it).and(host(it)));
            rule.some("http").inspect(|http| http.need_all(&["paths"]));
            rule.each("http.paths").for_each(|it| route(&it));
        }
    }

    fn validate_create(&self, ingress: &At) {
        let (annotation, class) =
            (&ingress["metadata"]["annotations"][CLASS_ANNOTATION], &ingress["spec"]["ingressClassName"]);
        if !annotation.is_null() && !class.is_null() && annotation != class {
            ingress
                .under("annotations")
                .under(CLASS_ANNOTATION)
                .holding(annotation)
                .invalid("must match `ingressClassName`");
        }
    }

    fn validate_status(&self, ingress: &At, _: &Value) {
        for point in ingress.each("status.loadBalancer.ingress") {
            point.get("ip").check(names::ip);
            point.get("hostname").check(|name| names::not_ip(name).and(names::subdomain(name)));
        }
    }

    fn advise(&self, ingress: &At) {
        let annotation = ingress.get("metadata.annotations").key(CLASS_ANNOTATION);
        if !annotation.is_null() && ingress["spec"]["ingressClassName"].is_null() {
            annotation.warn("deprecated: use spec.ingressClassName");
        }
    }

    fn columns(&self) -> Vec<Column> {
        let address = |ingress: &Value| {
            let points = ingress["status"]["loadBalancer"]["ingress"].items().iter();
            join(points.filter_map(|it| it["ip"].as_str().or(it["hostname"].as_str())).collect::<BTreeSet<_>>())
        };
        vec![
            Column::field("Class", "/spec/ingressClassName", NONE),
            Column::text("Hosts", hosts),
            Column::text("Address", address),
            Column::text("Ports", |it| if it["spec"]["tls"].is_blank() { "80" } else { "80, 443" }.into()),
            Column::age(),
        ]
    }
}

fn hosts(ingress: &Value) -> String {
    let mut rules = ingress["spec"]["rules"].items().iter();
    let shown = or(join(rules.by_ref().filter_map(|rule| rule["host"].as_str()).take(SHOWN_HOSTS)), "*");
    match rules.next() {
        None => shown,
        Some(_) => format!("{shown} + {} more...", ingress["spec"]["rules"].items().len() - SHOWN_HOSTS),
    }
}

/// A DNS name, whose first label may be `*`.
fn host(name: &str) -> names::Verdict {
    names::subdomain(name.strip_prefix("*.").unwrap_or(name))
}

fn route(route: &At) {
    let (sort, path) = (route.get("pathType"), route.get("path"));
    sort.must_be(&["Exact", "ImplementationSpecific", "Prefix"]);
    let (text, strict) = (path.str(), matches!(sort.str(), "Exact" | "Prefix"));
    if !text.starts_with('/') && (strict || (sort.str() == "ImplementationSpecific" && !text.is_empty())) {
        path.invalid("must be an absolute path");
    }
    let detours = ["//", "/./", "/../", "%2f", "%2F"].iter().any(|it| text.contains(it))
        || text.ends_with("/..")
        || text.ends_with("/.");
    if strict && detours {
        path.invalid("must not have an empty, '.' or '..' segment, or an escaped '/'");
    }
    if !sort.is_null() {
        backend(&route.get("backend"));
    }
}

fn backend(backend: &At) {
    match (backend.some("service"), backend.some("resource")) {
        (None, Some(resource)) => typed_reference(&resource),
        (Some(service), None) => {
            service.get("name").must(names::letter_label);
            let (name, number) = (service.get("port.name"), service.get("port.number"));
            if name.is_null() == number.is_null() {
                return backend.invalid("the service's port must have exactly one of `name` and `number`");
            }
            name.check(names::port_name);
            number.port();
        }
        _ => backend.invalid("must have exactly one of `service` and `resource`"),
    }
}

pub(super) fn typed_reference(reference: &At) {
    reference.get("apiGroup").check(names::subdomain);
    ["kind", "name"].iter().for_each(|field| reference.get(field).must(names::path_segment));
}
