//! From an object to the causes of what is wrong with it. A module for each stage of the path; none does I/O.
//!
//! A rule goes by the state of objects and by what nodes see. A message is quoted as evidence, and read only where the
//! API has nothing else: for why a pull failed or a pod was refused, and for the hosts and files that a log names.
//! What may be a start or a rollout is given time before it counts as a fault.

mod build;
mod catalog;
mod certificate;
mod claim;
mod deletion;
mod drain;
mod extension;
mod from;
mod ingress;
mod machine;
mod node;
mod platform;
mod pod;
mod policy;
mod route;
mod service;
mod survey;
mod timeline;
mod url;
mod workload;

use serde_json::Value;

use crate::case::{Case, Found};
use crate::cause::Causes;
use crate::kinds::{self, Kind};
use crate::object::Object;
use crate::{Error, Question, Subject, text};

pub(crate) fn answer(case: &Case, question: &Question) -> Result<Causes, Error> {
    let from = question.from.as_ref().map(|(namespace, name)| from::source(case, namespace, name)).transpose()?;
    let causes = match (&question.subject, from) {
        (subject, Some(pod)) => from::diagnose(case, pod, subject, &question.namespace)?,
        (Subject::Cluster, None) => survey::cluster(case, &question.namespace),
        (Subject::Url(url), None) => url::diagnose(case, url, &question.namespace, service::Client::Anyone),
        (Subject::Object(kinds::IMAGE_TAG, tag), None) => build::of_tag(case, &question.namespace, tag),
        (Subject::Object(kind, name), None) if *kind == kinds::NAMESPACE => survey::namespace(case, name)?,
        (Subject::Object(kind, name), None) => {
            of_object(case, *kind, existing(case, *kind, &question.namespace, name)?)
        }
    };
    case.set_timeline(case.aside(|| timeline::of(case, question)));
    Ok(causes)
}

fn of_object<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    let mut causes = match kind {
        kinds::ROUTE => route::diagnose(case, object, route::Request::usual(object, true)),
        kinds::INGRESS => ingress::diagnose(case, object, true),
        kinds::SERVICE => service::diagnose(case, object, None, service::Client::Anyone),
        kinds::POD => pod::diagnose_all(case, &[object]),
        kinds::CLAIM => claim::diagnose(case, object),
        kinds::BUILD => build::diagnose(case, object),
        kinds::BUILD_CONFIG => build::of_config(case, object),
        kinds::IMAGE_STREAM => build::of_stream(case, object),
        kinds::NODE => node::diagnose(case, object),
        kinds::BUDGET => drain::of_budget(case, object),
        kinds::API_SERVICE => extension::of_api(case, object),
        kinds::VALIDATING | kinds::MUTATING => extension::of_webhooks(case, kind, object),
        kinds::OPERATOR => platform::of_operator(case, object),
        kinds::VERSION => platform::of_version(case, object, true),
        kinds::CHECK => platform::of_check(case, object),
        kinds::CLUSTER_BROKER | kinds::BROKER | kinds::INSTANCE | kinds::BINDING => {
            catalog::diagnose(case, kind, object)
        }
        kinds::TEMPLATE_INSTANCE => catalog::of_template_instance(case, object),
        kinds::SECRET => Vec::from_iter(certificate::of_secret(case, object)),
        kinds::CONFIG_MAP | kinds::VOLUME => Vec::new(),
        _ => workload::asked_about(case, kind, object),
    };
    causes.extend(deletion::of_object(case, kind, object));
    causes
}

/// An error means nothing until the rules want no more.
fn existing<'f>(case: &Case<'f>, kind: Kind, namespace: &str, name: &str) -> Result<&'f Value, Error> {
    let object = text::plain(&kind.id(name));
    match case.find(kind, namespace, name) {
        Found::Present(found) => Ok(found),
        Found::Unknown => Err(Error::Unreadable { object, why: case.why_unread(kind) }),
        Found::Absent => {
            let place = if kind.is_namespaced {
                format!(" in the namespace {}", text::plain(namespace))
            } else {
                String::new()
            };
            Err(Error::NotFound { object, place, nearest: nearest(case, kind, namespace, name) })
        }
    }
}

/// Like names of the same kind, then the same name in other namespaces, then of other kinds.
fn nearest(case: &Case, kind: Kind, namespace: &str, name: &str) -> Vec<String> {
    let here = case.names(kind, namespace);
    let alike = text::nearest(name, here.iter().map(Object::name)).into_iter().map(|name| kind.id(&name));
    let elsewhere = case.names(kind, "").iter().filter(|it| it.name() == name);
    let elsewhere = elsewhere.map(|it| format!("{} -n {}", kind.id(name), it.namespace()));
    let others = [kinds::ROUTE, kinds::SERVICE, kinds::POD].into_iter().chain(kinds::WORKLOADS);
    let others =
        others.filter(|other| kind.is_namespaced && case.names(*other, namespace).iter().any(|it| it.name() == name));
    let found: Vec<_> = alike.chain(elsewhere).chain(others.map(|other| other.id(name))).take(5).collect();
    if found.is_empty() { here.iter().take(3).map(|it| kind.id(it.name())).collect() } else { found }
}
