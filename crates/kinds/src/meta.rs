//! Validation of what every kind shares: metadata, label selectors and conditions.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::Value;

use crate::check::{At, Problem, Unique, names};
use crate::json::Json;
use crate::{Context, Kind};

/// The finalizer that has the garbage collector release an object's dependents before it goes.
pub const ORPHAN: &str = "orphan";
/// The finalizer that has the garbage collector delete them first.
pub const FOREGROUND: &str = "foregroundDeletion";

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(crate) fn validate(metadata: &At, old: Option<&Value>, kind: &Kind) {
    if kind.traits.review {
        return;
    }
    match old {
        None => identity(metadata, kind),
        Some(old) => {
            metadata.immutable(old, &["uid", "deletionTimestamp", "deletionGracePeriodSeconds"]);
            let known = old["finalizers"].item_set();
            let added = metadata["finalizers"].items().iter().find(|name| !known.contains(name));
            if let Some(added) = added.filter(|_| !old["deletionTimestamp"].is_null()) {
                metadata.get("finalizers").forbidden(format!("{added} can't be added: the object is being deleted"));
            }
        }
    }
    contents(metadata, finalizers_need_domain(kind));
}

/// All that doesn't identify the object.
pub(crate) fn contents(metadata: &At, finalizers_need_domain: bool) {
    metadata.get("generation").at_least(0);
    labels_and_annotations(metadata);
    owners(&metadata.get("ownerReferences"));
    finalizers(&metadata.get("finalizers"), finalizers_need_domain);
}

fn finalizers_need_domain(kind: &Kind) -> bool {
    const STRICT: &str =
        "certificates discovery events flowcontrol.apiserver networking rbac.authorization scheduling storage";
    match kind.group.strip_suffix(".k8s.io") {
        Some(group) => STRICT.split(' ').any(|strict| strict == group),
        None => !kind.group.contains('.') && kind.group != "policy" && kind.kind != "Event",
    }
}

fn identity(metadata: &At, kind: &Kind) {
    // A prefix may end with a hyphen, since more will follow.
    let prefix = |text: &str| kind.rules.name(&text.strip_suffix('-').map_or(text.into(), |stem| format!("{stem}a")));
    metadata.get("generateName").check(prefix);
    match metadata.some("name") {
        Some(name) => name.check(|name| kind.rules.name(name).and(names::path_segment(name))),
        None => metadata.get("name").required("name or generateName is required"),
    }
    if !kind.traits.cluster_scoped {
        metadata.get("namespace").must(names::label);
    }
}

pub(crate) fn labels_and_annotations(metadata: &At) {
    labels(&metadata.get("labels"));
    annotations(&metadata.get("annotations"));
}

pub(crate) fn labels(labels: &At) {
    for (key, value) in labels.entries() {
        labels.check_text(key, names::qualified);
        labels.check_text(value.text(), names::label_value);
    }
}

pub(crate) fn annotations(annotations: &At) {
    annotations.entries().for_each(|(key, _)| annotations.check_text(key, |key| names::qualified(&key.to_lowercase())));
    if annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        annotations.report(Problem::TooLong, format!("may not be more than {MAX_ANNOTATION_BYTES} bytes in all"));
    }
}

fn owners(owners: &At) {
    for owner in owners.items() {
        let owner = owners.holding(owner);
        for field in ["apiVersion", "kind", "name", "uid"].map(|name| owner.get(name)) {
            field.check(|text| names::require(!text.is_empty(), "must not be empty"));
        }
        if owner["apiVersion"] == "v1" && owner["kind"] == "Event" {
            owner.invalid("an Event can't be an owner");
        }
    }
    if owners.items().iter().filter(|owner| owner["controller"] == true).count() > 1 {
        owners.invalid("only one reference can have controller set to true");
    }
}

fn finalizers(finalizers: &At, need_domain: bool) {
    for finalizer in finalizers.clone().list() {
        finalizers.check_text(finalizer.str(), names::qualified);
        if need_domain {
            finalizer.check(finalizer_domain);
        }
    }
    if [ORPHAN, FOREGROUND].iter().all(|wanted| finalizers.texts().any(|name| name == *wanted)) {
        finalizers.invalid(format!("{ORPHAN} and {FOREGROUND} can't both be set"));
    }
}

pub(crate) fn finalizer_domain(name: &str) -> names::Verdict {
    let allowed = name.contains('/') || ["kubernetes", ORPHAN, FOREGROUND].contains(&name);
    names::require(allowed, "must be a standard finalizer, or have a domain such as 'example.com/'")
}

/// A `LabelSelector`.
pub(crate) fn selector(selector: &At) {
    labels(&selector.get("matchLabels"));
    for expression in selector.each("matchExpressions") {
        let (operator, values) = (expression.get("operator"), expression.get("values"));
        match operator.str() {
            "In" | "NotIn" if values.is_blank() => values.required("must be given when `operator` is In or NotIn"),
            "In" | "NotIn" => {}
            "Exists" | "DoesNotExist" => values.absent("may not be given when `operator` is Exists or DoesNotExist"),
            _ => operator.invalid("must be In, NotIn, Exists or DoesNotExist"),
        }
        expression.get("key").check(names::qualified);
        values.list().for_each(|value| value.check(names::label_value));
    }
}

/// A list of the standard `Condition`.
pub(crate) fn conditions(conditions: &At) {
    let mut types = Unique::default();
    for condition in conditions.clone().list() {
        types.add(&condition.get("type"));
        condition.get("type").check(names::qualified);
        condition.get("status").one_of(&["True", "False", "Unknown"]);
        condition.get("observedGeneration").at_least(0);
        condition.need_all(&["lastTransitionTime", "reason"]);
        condition.get("reason").max_bytes(1024);
        condition.get("reason").check(|reason| {
            let is_word = reason.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte));
            let well_ended = !reason.starts_with(|c: char| !c.is_ascii_alphabetic()) && !reason.ends_with([',', ':']);
            names::require(is_word && well_ended, "must be one word that starts with a letter, such as NotReady")
        });
        condition.get("message").max_bytes(32 << 10);
    }
}

/// Gives `status` a condition of this type, with these fields. Its time changes only if its own `status` does.
pub fn set_condition(status: &mut Value, sort: &str, mut condition: Value, now: Timestamp) {
    condition.set("type", sort);
    condition.set("lastTransitionTime", time::format(now));
    match status["conditions"].items_mut().iter_mut().find(|existing| existing["type"] == sort) {
        Some(existing) => {
            if existing["status"] == condition["status"] {
                condition.copy_from(existing, "lastTransitionTime");
            }
            *existing = condition;
        }
        None => status["conditions"].push(condition),
    }
}

/// For a kind whose `status` subresource can't change metadata.
pub(crate) fn keep(object: &mut Value, old: &Value) {
    for field in ["labels", "annotations", "finalizers", "ownerReferences"] {
        object["metadata"].copy_from(&old["metadata"], field);
    }
}

pub fn drop_repeated_owners(object: &mut Value, context: &mut Context) {
    let owners = object["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut);
    let Some(owners) = owners.filter(|owners| owners.len() > 1) else { return };
    let (count, mut seen) = (owners.len(), std::collections::HashSet::new());
    owners.retain(|owner| seen.insert(owner.clone()));
    if owners.len() < count {
        context.warnings.push("metadata.ownerReferences: repeated entries were dropped".into());
    }
}
