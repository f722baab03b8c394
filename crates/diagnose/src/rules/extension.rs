//! What the API server calls out to: aggregated APIs and admission webhooks.

use evenkeel_kinds::selector::Selector;
use serde_json::{Value, json};

use super::service::{self, Client};
use super::{certificate, pod, workload};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{API_SERVICE, Kind, MUTATING, NAMESPACE, SERVICE, VALIDATING};
use crate::object::{Json, Object, is_live};
use crate::text::word;
use crate::{Code, Stage, Standing};

/// With one of these, the backend is simply not there, and the fault is that it is still registered.
const ABSENCES: [Code; 4] = [Code::ServiceMissing, Code::SelectorMatchesNothing, Code::NoEndpoints, Code::ScaledToZero];

/// The causes behind a reference to a Service. `None` while its pods are only starting.
pub(super) fn of_backend(case: &Case, reference: &Value, user: &str) -> Option<Causes> {
    let (namespace, name) = (reference["namespace"].text(), reference["name"].text());
    let mut is_starting = false;
    let causes = service::by_name(case, namespace, name, user, |service| {
        is_starting = !service::is_settled(case, service);
        service::diagnose(case, service, reference["port"].as_u64().unwrap_or(443).try_into().ok(), Client::Router)
    });
    (!causes.is_empty() || !is_starting).then_some(causes)
}

pub(super) fn with_backend(own: Cause, behind: Causes) -> Causes {
    let own = own.because_all(behind.first().map(|cause| &cause.summary));
    if behind.iter().all(|cause| ABSENCES.contains(&cause.code)) {
        own.explaining(behind)
    } else {
        [behind, vec![own]].concat()
    }
}

pub(super) fn of_api<'f>(case: &Case<'f>, api: &'f Value) -> Causes {
    case.once(API_SERVICE, api, || {
        let (id, spec, available) = (API_SERVICE.id(api.name()), &api["spec"], api.condition("Available"));
        if api.is("Available") || !spec["service"].is_object() {
            case.link(Stage::Platform, Standing::Working, format!("{id} is available"));
            return Vec::new();
        }
        let Some(mut behind) = of_backend(case, &spec["service"], &id).filter(|_| available.is_object()) else {
            case.link(Stage::Platform, Standing::Waiting, format!("{id} is starting"));
            return Vec::new();
        };
        behind.extend(certificate::of_bundle(case, API_SERVICE, api, &spec["caBundle"]));
        let summary = format!(
            "The API {}/{} is registered, but its server doesn't answer.",
            spec["group"].text(),
            spec["version"].text()
        );
        let cause = Cause::new(Code::ApiUnavailable, API_SERVICE, api, summary).because(format!(
            "{}: {}",
            available["reason"].text(),
            available["message"].text()
        ));
        with_backend(
            cause.fixed_by(
                "Bring its server back or, if it is gone for good, unregister it",
                case.command("", format!("delete {id}")),
            ),
            behind,
        )
    })
}

/// The configuration that has the webhook of this name, and the webhook.
pub(super) fn holder<'f>(case: &Case<'f>, name: &str) -> Option<(Kind, &'f Value, &'f Value)> {
    let all = [VALIDATING, MUTATING].map(|kind| (kind, case.peek(kind, "").unwrap_or_default()));
    let mut holders = all.into_iter().flat_map(|(kind, all)| all.iter().map(move |holder| (kind, holder)));
    holders.find_map(|(kind, holder)| {
        Some((kind, holder, holder["webhooks"].items().iter().find(|hook| hook["name"] == name)?))
    })
}

/// Of those that refuse every request while they are down.
pub(super) fn of_webhooks<'f>(case: &Case<'f>, kind: Kind, holder: &'f Value) -> Causes {
    case.once(kind, holder, || {
        let closed = holder["webhooks"].items().iter().filter(|hook| hook["failurePolicy"] != "Ignore");
        closed.flat_map(|hook| of_webhook(case, kind, holder, hook, false)).collect()
    })
}

/// For a workload whose pods were refused because the webhook `name` gave no answer.
pub(super) fn unanswered<'f>(case: &Case<'f>, name: &str, kind: Kind, workload: &'f Value, evidence: &str) -> Causes {
    let Some((holder_kind, holder, hook)) = holder(case, name) else {
        let summary = format!(
            "The admission webhook {name} doesn't answer, so the pods of {} are refused.",
            kind.id(workload.name())
        );
        let cause = Cause::new(Code::WebhookDown, kind, workload, summary).because(evidence);
        return vec![
            cause.fixed_by(
                "Have an administrator bring the webhook back. This shows them why it is down",
                "evenkeel why",
            ),
        ];
    };
    let causes = case.aside(|| of_webhook(case, holder_kind, holder, hook, true));
    causes
        .into_iter()
        .map(|cause| if cause.code.stage() == Stage::Admission { cause.because(evidence) } else { cause })
        .collect()
}

fn of_webhook<'f>(case: &Case<'f>, kind: Kind, holder: &'f Value, hook: &Value, has_failed: bool) -> Causes {
    let (id, name, config) = (kind.id(holder.name()), hook["name"].text(), &hook["clientConfig"]);
    let patch = |fields: (&str, Value)| {
        case.command("", format!("patch {id} -p {}", word(json!({"webhooks": [{"name": name, fields.0: fields.1}]}))))
    };
    if let Some((service, cycle)) = cycle(case, hook) {
        let summary = format!(
            "The webhook {name} blocks its own recovery: it has no pod, and no pod can be created until it answers."
        );
        let cause = Cause::new(Code::WebhookDeadlock, kind, holder, summary).because(cycle);
        let cause = cause
            .because(format!("It checks every new pod in {}, and its failurePolicy is Fail.", service.namespace()));
        let exempt =
            json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [service.namespace()]});
        let expressions = [hook["namespaceSelector"]["matchExpressions"].items(), &[exempt]].concat();
        let cause = cause.fixed_by(
            "Exempt its own namespace",
            patch(("namespaceSelector", json!({"matchExpressions": expressions}))),
        );
        let mut behind = case.aside(|| service::diagnose(case, service, None, Client::Router));
        behind.retain(|cause| cause.code != Code::WebhookDeadlock);
        return cause.explaining(behind);
    }
    let mut behind = if config["service"].is_object() {
        of_backend(case, &config["service"], &id).unwrap_or_default()
    } else {
        Vec::new()
    };
    behind.extend(certificate::of_bundle(case, kind, holder, &config["caBundle"]));
    let service = case.find(SERVICE, config["service"]["namespace"].text(), config["service"]["name"].text()).present();
    let is_served = service.is_some_and(|service| service::pods_of(case, service).into_iter().any(pod::is_ready));
    if !has_failed
        && behind.iter().all(|cause| {
            is_served
                && cause.code.stage() != Stage::Service
                && cause.code != Code::PortNotListening
                && cause.code != Code::CertificateExpired
        })
    {
        case.link(Stage::Admission, Standing::Working, format!("{name} shows no fault, but wasn't called"));
        return behind;
    }
    let summary = format!("The admission webhook {name} doesn't answer, so every request that it checks is refused.");
    let cause = Cause::new(Code::WebhookDown, kind, holder, summary).because("Its failurePolicy is Fail.");
    with_backend(
        cause.fixed_by(
            "Bring it back or, to go without its checks while it is down",
            patch(("failurePolicy", "Ignore".into())),
        ),
        behind,
    )
}

/// The webhook's Service, and the cycle in words, if the webhook would have to admit the pod that it lacks.
fn cycle<'f>(case: &Case<'f>, hook: &Value) -> Option<(&'f Value, String)> {
    let reference = &hook["clientConfig"]["service"];
    let service = case.find(SERVICE, reference["namespace"].text(), reference["name"].text()).present()?;
    let has = |list: &Value, wanted: &str| list.texts().any(|it| it == wanted || it == "*" || it == "*/*");
    let gates_pods = hook["rules"].items().iter().any(|rule| {
        has(&rule["operations"], "CREATE") && has(&rule["apiGroups"], "") && has(&rule["resources"], "pods")
    });
    let (workloads, pods) = (workload::behind(case, service), service::pods_of(case, service));
    let labels = workloads.first().map_or(&service["spec"]["selector"], |(_, it)| it["spec"]["template"].labels());
    let namespace = case.find(NAMESPACE, "", service.namespace()).present()?;
    let matches = |field: &str, labels| Selector::from_object(&hook[field]).matches_map(labels);
    let is_refused = workloads.iter().any(|(kind, it)| {
        workload::refusal::latest(case, *kind, it).is_some_and(|said| said.contains(hook["name"].text()))
    });
    let would_be = gates_pods
        && hook["matchConditions"].is_blank()
        && matches("namespaceSelector", namespace.labels())
        && matches("objectSelector", labels);
    let maker = workloads.first().map_or("whoever runs it".into(), |(kind, it)| kind.id(it.name()));
    let cycle = format!(
        "The cycle: {maker} needs the webhook to admit a pod, the webhook is {}, and that needs the pod.",
        SERVICE.id(service.name())
    );
    let has_none = !labels.is_blank() && !pods.into_iter().any(is_live);
    (has_none && (is_refused || would_be)).then_some((service, cycle))
}
