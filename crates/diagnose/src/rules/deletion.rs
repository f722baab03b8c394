//! Why something that was deleted is still there.

use evenkeel_kinds::service_catalog;
use serde_json::{Value, json};

use super::{catalog, claim, extension, pod};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{API_SERVICE, CLAIM, Kind, NAMESPACE, POD};
use crate::object::{Json, Object};
use crate::text::{escaped, listed, span, word};
use crate::{Code, Stage, Standing};

/// For a finalizer's controller to do its work.
const PATIENCE_SECONDS: i64 = 3;
/// These are the platform's own, and wait for other objects to go.
const WAITING_FOR_OTHERS: [&str; 4] =
    ["foregroundDeletion", "orphan", "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];
const OTHERS_SECONDS: i64 = 120;
const MOST_KINDS: usize = 16;

pub(super) fn of_object(case: &Case, kind: Kind, object: &Value) -> Option<Cause> {
    let id = kind.id(object.name());
    if object.is_deleted() && kind != POD {
        case.link(Stage::Deletion, Standing::Waiting, format!("{id} is being deleted"));
    }
    let users = if kind == CLAIM && object.is_deleted() { claim::users(case, object) } else { Vec::new() };
    let users: Vec<_> =
        users.into_iter().filter(|pod| !pod.is_deleted() && !pod["spec"]["nodeName"].is_blank()).collect();
    let Some(first) = users.first() else { return held(case, &id, &id, object) };
    let cause =
        Cause::new(Code::ClaimInUse, CLAIM, object, format!("{id} was deleted, but stays as long as a pod uses it."));
    let cause = cause.because(format!("It is mounted by {}.", listed(users.iter().map(|pod| POD.id(pod.name())))));
    Some(cause.fixed_by(
        "Stop what uses it. Its data then goes",
        match pod::Owner::of(first) {
            owner if ["pod/", "job/", "daemonset/"].iter().any(|it| owner.id().starts_with(it)) => {
                owner.command(case, "delete", "")
            }
            owner => owner.command(case, "scale", "--replicas=0"),
        },
    ))
}

/// `target` names the object to a client.
fn held(case: &Case, id: &str, target: &str, object: &Value) -> Option<Cause> {
    let age = case.age(&object["metadata"]["deletionTimestamp"]);
    let is_overdue =
        |name: &&str| age >= if WAITING_FOR_OTHERS.contains(name) { OTHERS_SECONDS } else { PATIENCE_SECONDS };
    let all = || object["metadata"]["finalizers"].texts();
    // The catalog says itself what it waits for.
    let finalizer = all().filter(|it| *it != service_catalog::FINALIZER).find(is_overdue)?;
    let summary =
        format!("{id} was deleted, but stays until the finalizer {finalizer} is removed, and nothing removes it.");
    let patch = json!({"metadata": {"finalizers": Vec::from_iter(all().filter(|it| *it != finalizer))}});
    let remove = case.command(object.namespace(), format!("patch {} --type=merge -p {}", word(target), word(patch)));
    let cause = Cause::named(Code::FinalizerBlocks, id.into(), object.namespace(), summary)
        .because(format!("It has waited for {}.", span(age)));
    Some(cause.fixed_by("Start the controller that owns the finalizer or, to go without its clean-up", remove))
}

/// Of one that is terminating.
pub(super) fn of_namespace<'f>(case: &Case<'f>, namespace: &'f Value) -> Causes {
    let (name, id) = (namespace.name(), NAMESPACE.id(namespace.name()));
    let said = |condition: &str| namespace.is(condition).then(|| namespace.condition(condition)["message"].text());
    let mut causes = Vec::from_iter(of_object(case, NAMESPACE, namespace));
    causes.extend(
        said("NamespaceDeletionDiscoveryFailure").map(|message| dead_apis(case, name, message)).unwrap_or_default(),
    );
    let remaining =
        said("NamespaceContentRemaining").and_then(|message| message.split_once(": ")).map_or("", |it| it.1);
    let resources = remaining.split(", ").filter_map(|it| it.split_once(' ')?.0.split_once('.')).take(MOST_KINDS);
    causes.extend(resources.flat_map(|(plural, group)| remains(case, name, plural, group).unwrap_or_default()));
    causes.extend(catalog::in_namespace(case, name));
    causes.extend(case.each(POD, name).filter(|pod| pod.is_deleted()).flat_map(|pod| pod::diagnose(case, pod)));
    let age = case.age(&namespace["metadata"]["deletionTimestamp"]);
    let foreign =
        namespace["spec"]["finalizers"].texts().find(|it| *it != "kubernetes").filter(|_| age >= PATIENCE_SECONDS);
    let unread = said("NamespaceDeletionContentFailure")
        .or(said("NamespaceFinalizersRemaining").filter(|_| age >= OTHERS_SECONDS));
    if let Some(why) = foreign
        .map(|it| format!("Its spec.finalizers has {it}."))
        .or(unread.map(String::from))
        .filter(|_| causes.is_empty())
    {
        let cause = Cause::new(
            Code::FinalizerBlocks,
            NAMESPACE,
            namespace,
            format!("{id} was deleted, but its clean-up can't finish."),
        )
        .because(why);
        causes.push(cause.fixed_by(
            "Start or repair what it waits for. This shows all that it says",
            case.command("", format!("describe {id}")),
        ));
    }
    crate::cause::affecting(causes, NAMESPACE, namespace)
}

fn dead_apis(case: &Case, namespace: &str, message: &str) -> Causes {
    let stuck = format!("The namespace {namespace} can't be deleted until this API says what it holds there.");
    let Some(all) = case.list(API_SERVICE, "") else {
        let cause = Cause::named(
            Code::ApiUnavailable,
            NAMESPACE.id(namespace),
            "",
            format!("The namespace {namespace} can't be deleted while an API is down."),
        );
        return vec![
            cause.because(message).fixed_by("Have an administrator look at it", case.command("", "get apiservices")),
        ];
    };
    let named = all
        .iter()
        .filter(|api| message.contains(&format!("{}/{}", api["spec"]["group"].text(), api["spec"]["version"].text())));
    let each = named.flat_map(|api| {
        let (own, deeper): (Causes, Causes) =
            case.aside(|| extension::of_api(case, api)).into_iter().partition(|it| it.code == Code::ApiUnavailable);
        own.into_iter().next().map(|own| own.because(&stuck).explaining(deeper)).unwrap_or_default()
    });
    each.collect()
}

/// The objects of a kind that is known only by its name.
fn remains(case: &Case, namespace: &str, plural: &str, group: &str) -> Option<Causes> {
    let root = match group {
        "" => "/api/v1".into(),
        _ => {
            let version = &case.document(format!("/apis/{}", escaped(group)))?["preferredVersion"]["version"];
            format!("/apis/{}/{}", escaped(group), escaped(version.text()))
        }
    };
    let kind = case.document(root.clone())?["resources"].items().iter().find(|it| it["name"] == plural)?["kind"]
        .text()
        .to_lowercase();
    let all = case.names_at(format!("{root}/namespaces/{}/{}", escaped(namespace), escaped(plural)));
    let target = |name| format!("{}/{name}", format!("{plural}.{group}").trim_end_matches('.'));
    Some(
        all.iter()
            .filter_map(|object| held(case, &format!("{kind}/{}", object.name()), &target(object.name()), object))
            .collect(),
    )
}
