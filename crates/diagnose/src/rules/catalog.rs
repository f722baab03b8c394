//! From a binding to its instance, to that one's broker, and to what a Template has made for it.

use evenkeel_kinds::openshift::hosted::{TEMPLATE_BROKER, service_named};
use evenkeel_kinds::service_catalog::instance::Choice;
use evenkeel_kinds::service_catalog::{BROKER_UNAVAILABLE, FAILED, FINALIZER, READY, Scope, reason};
use serde_json::{Value, json};

use super::extension;
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{self, BINDING, BROKER, CLASS, CLUSTER_BROKER, CLUSTER_CLASS, INSTANCE, Kind, TEMPLATE_INSTANCE};
use crate::object::{Json, Object};
use crate::text::{did_you_mean, nearest, word};
use crate::{Code, Stage, Standing};

/// For the controller to take a first look.
const PATIENCE_SECONDS: i64 = 20;

/// The kinds of broker and of class in a scope.
fn kinds_in(scope: Scope) -> (Kind, Kind) {
    if scope == Scope::Cluster { (CLUSTER_BROKER, CLUSTER_CLASS) } else { (BROKER, CLASS) }
}

pub(super) fn in_namespace<'f>(case: &Case<'f>, namespace: &str) -> Causes {
    let all = |kind| case.peek(kind, namespace).unwrap_or_default().iter().map(move |it| (kind, it));
    [BROKER, INSTANCE, BINDING].into_iter().flat_map(all).flat_map(|(kind, it)| diagnose(case, kind, it)).collect()
}

/// If a binding is to make the Secret that is `missing`, that is where to look.
pub(super) fn behind_secret(case: &Case, namespace: &str, name: &str, missing: Cause) -> Causes {
    let mut all = case.peek(BINDING, namespace).unwrap_or_default().iter();
    match all.find(|it| it["spec"]["secretName"] == name && !it.is_deleted()) {
        Some(binding) => diagnose(case, BINDING, binding),
        None => vec![missing],
    }
}

pub(super) fn diagnose<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    case.once(kind, object, || {
        let (id, ready) = (kind.id(object.name()), object.condition(READY));
        let (stage, causes) = match kind {
            INSTANCE => (Stage::Instance, of_request(case, kind, object)),
            BINDING => (Stage::Binding, of_request(case, kind, object)),
            _ => (Stage::Broker, of_broker(case, kind, object)),
        };
        match object.is(READY) {
            true => case.link(stage, Standing::Working, format!("{id} is ready")),
            false if causes.is_empty() => {
                case.link(stage, Standing::Waiting, format!("{id}: {}", ready["message"].text()))
            }
            false => case.link(stage, Standing::Broken, format!("{id} isn't ready")),
        }
        [causes, Vec::from_iter(unseen(case, kind, object))].concat()
    })
}

fn unseen(case: &Case, kind: Kind, object: &Value) -> Option<Cause> {
    let is_overdue = |field: &str| case.age(&object["metadata"][field]) >= PATIENCE_SECONDS;
    let is_unseen = (object.condition(READY).is_null() && is_overdue("creationTimestamp"))
        || (object.is(READY) && is_overdue("deletionTimestamp") && object["metadata"]["finalizers"][0] == FINALIZER);
    is_unseen.then(|| {
        Cause::new(Code::NotReconciled, kind, object, format!("Nothing has acted on {}.", kind.id(object.name())))
            .because("The catalog's controller has written no condition for it.")
            .fixed_by("See whether the catalog runs", case.command("", "get clusteroperators"))
    })
}

fn of_broker(case: &Case, kind: Kind, broker: &Value) -> Causes {
    let (id, ready) = (kind.id(broker.name()), broker.condition(READY));
    let blame =
        |code, what: &str| Cause::new(code, kind, broker, format!("{id} {what}.")).because(ready["message"].text());
    if ready["status"] != "False" {
        return Vec::new();
    } else if ready["reason"] == reason::HAS_INSTANCES {
        let list = case.command(
            broker.namespace(),
            if kind == BROKER { "get serviceinstances" } else { "get serviceinstances -A" },
        );
        return vec![
            blame(Code::StillInUse, "was deleted, but stays as long as it has instances")
                .fixed_by("Delete those", list),
        ];
    }
    let own = blame(Code::BrokerFailing, "gives no usable catalog, so nothing can be made or deleted through it")
        .fixed_by(
            "Mend the broker, or its address and credentials here",
            case.command(broker.namespace(), format!("edit {id}")),
        );
    let url = broker["spec"]["url"].text().parse::<http::Uri>().unwrap_or_default();
    let service = url.host().filter(|host| !TEMPLATE_BROKER.is_named(host)).and_then(service_named);
    let Some((namespace, name)) = service.filter(|_| ready["reason"] == reason::UNFETCHED) else { return vec![own] };
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 });
    let behind = extension::of_backend(case, &json!({"namespace": namespace, "name": name, "port": port}), &id);
    behind.map(|behind| extension::with_backend(own, behind)).unwrap_or_default()
}

/// Of an instance or a binding.
fn of_request<'f>(case: &Case<'f>, kind: Kind, object: &'f Value) -> Causes {
    let (id, namespace, ready) = (kind.id(object.name()), object.namespace(), object.condition(READY));
    let instance = match kind {
        INSTANCE => Some(object),
        _ => case.find(INSTANCE, namespace, object["spec"]["instanceRef"]["name"].text()).present(),
    };
    let blame =
        |code, what: &str| Cause::new(code, kind, object, format!("{id} {what}.")).because(ready["message"].text());
    let command = |verb: &str| case.command(namespace, format!("{verb} {id}"));
    // A binding can't be edited.
    let amend = |advice: &str| match kind {
        INSTANCE => (advice.to_owned(), command("edit")),
        _ => (format!("{advice}, in a new binding"), command("delete")),
    };
    let (own, (advice, fix)) = match ready["reason"].text() {
        reason::NO_CLASS if !object.is_deleted() => {
            return missing_class(case, object, blame(Code::OfferMissing, "names no class that is on offer"));
        }
        reason::WITHDRAWN_CLASS | reason::NO_PLAN | reason::WITHDRAWN_PLAN | reason::FIXED_PLAN => {
            (blame(Code::OfferMissing, "asks for a class or a plan that it can't have"), amend("Choose another"))
        }
        reason::PARAMETERS => (
            blame(Code::ParametersInvalid, "has parameters that can't be sent"),
            amend("Correct their Secret, or them"),
        ),
        reason::NO_INSTANCE => {
            let all = case.names(INSTANCE, namespace).iter().map(Object::name);
            let hint = did_you_mean(&nearest(object["spec"]["instanceRef"]["name"].text(), all));
            (
                blame(Code::InstanceMissing, &format!("names no instance that exists{hint}")),
                amend("Make that one, or name another"),
            )
        }
        reason::NOT_BINDABLE | reason::INJECTING => {
            (blame(Code::BindingFails, "can't make its Secret"), amend("Remove the obstacle, or avoid it"))
        }
        reason::HAS_BINDINGS => {
            return held_by_bindings(
                case,
                object,
                blame(Code::StillInUse, "was deleted, but stays as long as it has bindings"),
            );
        }
        _ if object.is(FAILED) && !object.is_deleted() => (
            blame(Code::BrokerRefuses, "was refused by its broker, or failed there"),
            amend("Correct what is asked for. A higher spec.updateRequests asks again"),
        ),
        other if is_broker_trouble(other) => return at_broker(case, kind, object, instance),
        _ if object.is(BROKER_UNAVAILABLE) => {
            let (_, _, behind) = broker_behind(case, namespace, &object["spec"]);
            return [made_for(case, object), behind].concat();
        }
        _ if kind == INSTANCE => return made_for(case, object),
        _ => return instance.map(|it| diagnose(case, INSTANCE, it)).unwrap_or_default(),
    };
    vec![own.fixed_by(advice, fix)]
}

fn is_broker_trouble(reason: &str) -> bool {
    [reason::CREDENTIALS, reason::NO_BROKER, reason::NO_CLASS, reason::POLLING].contains(&reason)
        || reason.starts_with("ErrorCalling")
        || reason.ends_with("CallFailed")
}

fn missing_class(case: &Case, instance: &Value, own: Cause) -> Causes {
    let (namespace, id) = (instance.namespace(), INSTANCE.id(instance.name()));
    let Some(choice) = Choice::of(&instance["spec"], "Class") else { return Vec::new() };
    let (broker_kind, class_kind) = kinds_in(choice.scope);
    let names = case.each(class_kind, namespace).map(|it| choice.name_of(it.name(), &it["spec"]));
    if let Some(near) = nearest(choice.text, names).into_iter().find(|it| it != choice.text) {
        let patch = word(json!({"spec": {choice.field("Class"): near}}));
        return vec![own.fixed_by(
            format!("It may mean {near}"),
            case.command(namespace, format!("patch {id} --type=merge -p {patch}")),
        )];
    }
    // A broker that has never answered may be the one that offers it.
    let silent = case.peek(broker_kind, namespace).unwrap_or_default().iter();
    let silent = silent.filter(|it| it["status"]["lastCatalogRetrievalTime"].is_null());
    let own = own.fixed_by("Choose one of these", case.command(namespace, format!("get {}", class_kind.plural)));
    silent.flat_map(|it| diagnose(case, broker_kind, it)).chain([own]).collect()
}

fn held_by_bindings(case: &Case, instance: &Value, own: Cause) -> Causes {
    let all =
        case.each(BINDING, instance.namespace()).filter(|it| it["spec"]["instanceRef"]["name"] == instance.name());
    let (going, staying): (Vec<_>, Vec<_>) = all.partition(|it| it.is_deleted());
    if staying.is_empty() {
        return going.into_iter().flat_map(|it| diagnose(case, BINDING, it)).collect();
    }
    let ids = Vec::from_iter(staying.iter().map(|it| BINDING.id(it.name()))).join(" ");
    vec![own.fixed_by(
        "Delete them, and with them their Secrets",
        case.command(instance.namespace(), format!("delete {ids}")),
    )]
}

/// The scope and the name of the broker that an instance's `spec` leads to, and what is wrong with it.
fn broker_behind<'f>(case: &Case<'f>, namespace: &str, spec: &Value) -> (Scope, &'f str, Causes) {
    let scope = Choice::of(spec, "Class").map_or(Scope::Cluster, |it| it.scope);
    let (broker_kind, class_kind) = kinds_in(scope);
    let class = case.find(class_kind, namespace, spec[scope.field("ClassRef")]["name"].text()).present();
    let name = class.map_or("", |it| it["spec"][scope.field("BrokerName")].text());
    let broker = case.peek(broker_kind, namespace).unwrap_or_default().iter().find(|it| it.name() == name);
    (scope, name, broker.map(|it| diagnose(case, broker_kind, it)).unwrap_or_default())
}

fn at_broker(case: &Case, kind: Kind, object: &Value, instance: Option<&Value>) -> Causes {
    let namespace = object.namespace();
    let (scope, name, behind) = broker_behind(case, namespace, &instance.unwrap_or_default()["spec"]);
    let (broker_kind, _) = kinds_in(scope);
    let (id, home) = (kind.id(object.name()), if scope == Scope::Cluster { "" } else { namespace });
    let own = match name {
        "" => Cause::new(Code::BrokerFailing, kind, object, format!("{id} has lost its broker.")),
        _ => {
            Cause::named(Code::BrokerFailing, broker_kind.id(name), home, format!("The broker {name} fails its calls."))
        }
    };
    let own = own.because(format!("{id}: {}", object.condition(READY)["message"].text()));
    let own = if object.is_deleted() {
        let others = Vec::from_iter(object["metadata"]["finalizers"].texts().filter(|it| *it != FINALIZER));
        let patch = format!("patch {id} --type=merge -p {}", word(json!({"metadata": {"finalizers": others}})));
        own.fixed_by(
            "Mend the broker or, if it is gone for good, abandon what it holds",
            case.command(namespace, patch),
        )
    } else {
        own.fixed_by(
            "Have its owner mend the broker. The catalog keeps trying, as this shows",
            case.command(namespace, format!("describe {id}")),
        )
    };
    // Of two causes about one broker, the first gives the fix.
    if object.is_deleted() { [vec![own], behind].concat() } else { [behind, vec![own]].concat() }
}

/// The template service broker names a TemplateInstance after the instance's ID.
fn made_for<'f>(case: &Case<'f>, instance: &'f Value) -> Causes {
    let all = case.peek(TEMPLATE_INSTANCE, instance.namespace()).unwrap_or_default();
    let made = all.iter().find(|it| instance["spec"]["externalID"] == it.name() && !instance.is_deleted());
    made.map(|it| of_objects(case, it)).unwrap_or_default()
}

pub(super) fn of_template_instance<'f>(case: &Case<'f>, made: &'f Value) -> Causes {
    let (id, failure) = (TEMPLATE_INSTANCE.id(made.name()), made.condition("InstantiateFailure"));
    let failed = (failure["status"] == "True").then(|| {
        Cause::new(Code::TemplateFailed, TEMPLATE_INSTANCE, made, format!("{id} has failed, and isn't tried again."))
            .because(failure["message"].text())
            .fixed_by("Remove the cause, then make it anew", case.command(made.namespace(), format!("delete {id}")))
    });
    of_objects(case, made).into_iter().chain(failed).collect()
}

fn of_objects<'f>(case: &Case<'f>, made: &'f Value) -> Causes {
    let mut causes = Vec::new();
    for reference in made["status"]["objects"].items().iter().map(|it| &it["ref"]) {
        let mut followed = kinds::WORKLOADS.into_iter().chain([kinds::BUILD_CONFIG, kinds::POD]);
        let Some(kind) = followed.find(|kind| reference["kind"] == kind.name) else { continue };
        let found = case.find(kind, reference["namespace"].text(), reference["name"].text()).present();
        causes.extend(found.map(|object| super::of_object(case, kind, object)).unwrap_or_default());
    }
    causes
}
