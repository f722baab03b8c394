//! Why an Ingress doesn't answer: its class, its certificates, its Services, and the Routes that are made of it.

use evenkeel_kinds::openshift::router;
use serde_json::{Value, json};

use super::service::{self, Client};
use super::{certificate, pod, route};
use crate::case::{Case, Found};
use crate::cause::{Cause, Causes};
use crate::kinds::{EVENT, INGRESS, INGRESS_CLASS, ROUTE, SECRET};
use crate::object::{Json, Object};
use crate::text::{listed, word};
use crate::{Code, Stage, Standing};

/// For a controller to take it up.
const PATIENCE_SECONDS: i64 = 5;
const MOST_ROUTES: usize = 16;

/// `is_asked` if the user asked about this very Ingress.
pub(super) fn diagnose<'f>(case: &Case<'f>, ingress: &'f Value, is_asked: bool) -> Causes {
    case.once(INGRESS, ingress, || {
        let spec = &ingress["spec"];
        let paths = spec["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
        let backends = paths
            .map(|path| &path["backend"])
            .chain([&spec["defaultBackend"]])
            .map(|it| &it["service"])
            .filter(|it| it.is_object());
        let mut causes: Causes = backends.flat_map(|backend| of_backend(case, ingress, backend)).collect();
        causes
            .extend(spec["tls"].items().iter().filter_map(|tls| of_secret(case, ingress, tls["secretName"].as_str()?)));
        causes.extend(class(case, ingress));
        let routes: Vec<_> =
            case.each(ROUTE, ingress.namespace()).filter(|route| route.is_controlled_by(ingress)).collect();
        if causes.is_empty() {
            let each = routes
                .iter()
                .take(MOST_ROUTES)
                .map(|route| route::diagnose(case, route, route::Request::usual(route, is_asked)));
            causes = each.flatten().chain(routes.is_empty().then(|| unserved(case, ingress)).flatten()).collect();
        }
        causes
    })
}

pub(super) fn has_host(ingress: &Value, host: &str) -> bool {
    let is_it = |own: &str| {
        own == host
            || own.strip_prefix("*.").is_some_and(|domain| host.split_once('.').is_some_and(|it| it.1 == domain))
    };
    ingress["spec"]["rules"].items().iter().any(|rule| is_it(rule["host"].text()))
}

fn of_backend<'f>(case: &Case<'f>, ingress: &'f Value, backend: &Value) -> Causes {
    service::by_name(case, ingress.namespace(), backend["name"].text(), &INGRESS.id(ingress.name()), |service| {
        let (field, wanted) = if backend["port"]["name"].is_blank() {
            ("port", &backend["port"]["number"])
        } else {
            ("name", &backend["port"]["name"])
        };
        match service["spec"]["ports"].items().iter().find(|port| port[field] == *wanted) {
            Some(port) => service::diagnose(case, service, port["port"].int().try_into().ok(), Client::Router),
            None => vec![service::unknown_port(case, service, wanted, INGRESS, ingress)],
        }
    })
}

fn of_secret(case: &Case, ingress: &Value, name: &str) -> Option<Cause> {
    match case.find(SECRET, ingress.namespace(), name) {
        Found::Present(secret) => certificate::of_secret(case, secret),
        Found::Unknown => None,
        Found::Absent => {
            let create = case
                .command(ingress.namespace(), format!("create secret tls {} --cert=tls.crt --key=tls.key", word(name)));
            let cause = pod::missing(case, Code::SecretMissing, SECRET, ingress.namespace(), name);
            Some(
                cause
                    .because(format!("{} needs it for TLS.", INGRESS.id(ingress.name())))
                    .fixed_by("Create it from your certificate and key", create),
            )
        }
    }
}

fn class(case: &Case, ingress: &Value) -> Option<Cause> {
    let (id, name) = (
        INGRESS.id(ingress.name()),
        ingress["spec"]["ingressClassName"].as_str().filter(|name| *name != router::CLASS)?,
    );
    let all = case
        .list(INGRESS_CLASS, "")
        .filter(|all| !is_served(ingress) && all.iter().all(|class| class.name() != name))?;
    let summary = format!("{id} asks for the class {name}, which doesn't exist, so nothing serves it.");
    let patch = word(json!({"spec": {"ingressClassName": all.first().map(Object::name)}}));
    let cause = Cause::new(Code::IngressClassMissing, INGRESS, ingress, summary)
        .because(format!("The cluster's classes: {}.", listed(all.iter().map(Object::name))));
    Some(cause.fixed_by(
        "Install that controller, or use the cluster's own",
        case.command(ingress.namespace(), format!("patch {id} --type=merge -p {patch}")),
    ))
}

fn is_served(ingress: &Value) -> bool {
    !ingress["status"]["loadBalancer"]["ingress"].is_blank()
}

fn unserved(case: &Case, ingress: &Value) -> Option<Cause> {
    let id = INGRESS.id(ingress.name());
    if is_served(ingress) {
        case.link(Stage::Route, Standing::Working, format!("{id} has been taken by its controller"));
        case.skip("the controller's answer", "it isn't Evenkeel's");
        return None;
    }
    case.link(Stage::Route, Standing::Waiting, format!("{id} waits for a controller"));
    let is_about_it =
        |event: &&Value| event["involvedObject"]["uid"] == ingress["metadata"]["uid"] && event["type"] == "Warning";
    let cause = Cause::new(Code::NoRouter, INGRESS, ingress, format!("No controller serves {id}."));
    let cause = cause
        .because_all(case.each(EVENT, ingress.namespace()).filter(is_about_it).map(pod::quoted))
        .because("Its status has no address.");
    let edit = case.command(ingress.namespace(), format!("edit {id}"));
    (case.age(ingress.last_change()) >= PATIENCE_SECONDS)
        .then(|| cause.fixed_by("Give each rule a host, and the Ingress the class of a controller that runs", edit))
}
