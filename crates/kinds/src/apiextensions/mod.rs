//! The group `apiextensions.k8s.io`: CustomResourceDefinitions. What they declare is in `custom`.

mod expressions;
mod schema;
mod structure;
mod version;

use std::cmp::Reverse;

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::{Context, Kind, Rules, Subresource, Traits, webhook};

/// Holds a deleted definition until its objects are gone.
pub const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
/// Says who allowed a definition in one of the Kubernetes project's own groups.
pub const APPROVAL: &str = "api-approved.kubernetes.io";

pub(crate) fn kinds() -> Vec<Kind> {
    let traits = Traits { cluster_scoped: true, generations: true, update_needs_version: true, ..Traits::default() };
    let type_name = "apiextensions/v1.CustomResourceDefinition";
    let kind = Kind::new("apiextensions.k8s.io", type_name, "customresourcedefinitions", Definition).traits(traits);
    vec![kind.short("crd").short("crds").category("api-extensions").subresources(&[Subresource::Status])]
}

/// Sorts versions as clients prefer them: `v2`, `v1`, `v1beta2`, `v1alpha1`, then any others by name.
pub fn version_order(version: &str) -> impl Ord + use<> {
    let number = |digits: &str| digits.parse::<u64>().ok();
    let rank = version.strip_prefix('v').and_then(|rest| match (rest.split_once("beta"), rest.split_once("alpha")) {
        (Some((major, minor)), _) => Some((1, number(major)?, number(minor)?)),
        (_, Some((major, minor))) => Some((0, number(major)?, number(minor)?)),
        _ => Some((2, number(rest)?, 0)),
    });
    (Reverse(rank), version.to_owned())
}

pub fn is_protected_group(group: &str) -> bool {
    ["k8s.io", "kubernetes.io"]
        .iter()
        .any(|it| group.strip_suffix(it).is_some_and(|it| it.is_empty() || it.ends_with('.')))
}

fn storage_versions(definition: &Value) -> impl Iterator<Item = &Value> {
    definition["spec"]["versions"].items().iter().filter(|it| it["storage"] == true).map(|it| &it["name"])
}

struct Definition;

impl Rules for Definition {
    fn defaults(&self, object: &mut Value) {
        let spec = &mut object["spec"];
        let kind = spec["names"]["kind"].text().to_owned();
        if !kind.is_empty() {
            spec["names"].default_to("singular", kind.to_lowercase());
            spec["names"].default_to("listKind", format!("{kind}List"));
        }
        spec.default_to("conversion", json!({"strategy": "None"}));
        if let Some(service) = spec.pointer_mut("/conversion/webhook/clientConfig/service") {
            service.default_to("port", 443);
        }
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            object.set("status", json!({}));
        }
        let stored = object["status"]["storedVersions"].items();
        let new = storage_versions(object).next().filter(|version| !stored.contains(version)).cloned();
        new.into_iter().for_each(|version| object["status"]["storedVersions"].push(version));
    }

    fn validate(&self, object: &At) {
        let spec = object.get("spec");
        let name = format!("{}.{}", spec["names"]["plural"].text(), spec["group"].text());
        if let Some(given) = object.some("metadata.name").filter(|given| given.str() != name) {
            given.invalid(format!("must be spec.names.plural, a dot and spec.group: {name:?}"));
        }
        spec.get("group").must(|group| {
            names::subdomain(group).and(names::require(group.contains('.'), "must be a domain with at least one dot"))
        });
        spec.get("scope").must_be(&["Cluster", "Namespaced"]);
        spec.get("names").need_all(&["plural", "singular", "kind", "listKind"]);
        check_names(&spec.get("names"));
        if let Some(preserve) = spec.some("preserveUnknownFields") {
            preserve.invalid("must be false: set x-kubernetes-preserve-unknown-fields in a version's schema");
        }
        conversion(&spec.get("conversion"));
        stored_versions(object);
    }

    fn validate_create(&self, object: &At) {
        approval(object);
        version::check_all(&object.get("spec"));
    }

    fn validate_update(&self, object: &At, old: &Value) {
        if object["metadata"]["annotations"][APPROVAL] != old["metadata"]["annotations"][APPROVAL] {
            approval(object);
        }
        if object["spec"]["versions"] != old["spec"]["versions"] {
            version::check_all(&object.get("spec"));
        }
        object.immutable(old, &["spec.group", "spec.names.plural"]);
        // Stored objects hold their kind, and are found by their namespace.
        if old["status"]["conditions"].items().iter().any(|it| it["type"] == "Established" && it["status"] == "True") {
            object.immutable(old, &["spec.scope", "spec.names.kind"]);
        }
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        crate::meta::keep(object, old);
    }

    fn validate_status(&self, object: &At, _: &Value) {
        check_names(&object.get("status.acceptedNames"));
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn begin_deletion(&self, object: &mut Value) {
        if object["status"]["conditions"].items().iter().any(|condition| condition["type"] == "Terminating") {
            return;
        }
        if !object["metadata"]["finalizers"].texts().any(|name| name == CLEANUP) {
            object["metadata"]["finalizers"].push(CLEANUP);
        }
        let since = time::parse(object["metadata"]["deletionTimestamp"].text()).unwrap_or(Timestamp::UNIX_EPOCH);
        object["status"]["conditions"].push(json!({
            "type": "Terminating", "status": "True", "lastTransitionTime": time::format(since),
            "reason": "InstanceDeletionPending", "message": "its objects are to be deleted first",
        }));
    }
}

fn check_names(all: &At) {
    let lists = all.each("shortNames").chain(all.each("categories"));
    lists.for_each(|name| name.check(names::letter_label));
    for name in ["plural", "singular", "kind", "listKind"].into_iter().filter(|name| !all[name].is_blank()) {
        let may_have_capitals = name.ends_with("ind");
        all.get(name).check(|it| names::letter_label(&if may_have_capitals { it.to_lowercase() } else { it.into() }));
    }
    if let Some(list_kind) = all.some("listKind").filter(|list_kind| **list_kind == all["kind"]) {
        list_kind.invalid("must differ from kind");
    }
}

fn conversion(conversion: &At) {
    let webhook = &conversion["webhook"];
    let config = conversion.under("webhookClientConfig");
    let (config, versions) = (config.holding(&webhook["clientConfig"]), conversion.under("conversionReviewVersions"));
    let versions = versions.holding(&webhook["conversionReviewVersions"]);
    conversion.get("strategy").must_be(&["None", "Webhook"]);
    if conversion["strategy"] != "Webhook" {
        return [config, versions].iter().for_each(|it| it.absent("may be set only when strategy is Webhook"));
    }
    match config.is_null() {
        true => config.required("must be given when strategy is Webhook"),
        false => webhook::client_config(&config),
    }
    let mut seen = Unique::default();
    for version in versions.clone().list() {
        version.check(names::letter_label);
        seen.add(&version);
    }
    if versions.need().is_some() && !versions.texts().any(|version| ["v1", "v1beta1"].contains(&version)) {
        versions.invalid("must include v1 or v1beta1");
    }
}

fn stored_versions(object: &At) {
    let (stored, versions) = (object.get("status.storedVersions"), object["spec"]["versions"].items());
    if stored.is_blank() || storage_versions(object).any(|version| !stored.items().contains(version)) {
        stored.invalid("must hold the storage version");
    }
    for version in stored.list().filter(|stored| versions.iter().all(|it| it["name"] != **stored)) {
        version.invalid(
            "is missing from spec.versions, but objects may still be stored in it: rewrite them, then remove it from \
             status.storedVersions",
        );
    }
}

fn approval(object: &At) {
    if !is_protected_group(object["spec"]["group"].text()) {
        return;
    }
    let annotation = object.get("metadata.annotations").key(APPROVAL);
    let why = "a group of the Kubernetes project needs the URL of its API review here, or a reason that starts with \"unapproved\"";
    match annotation.str() {
        "" => annotation.required(why),
        given if given.starts_with("unapproved") || given.contains("://") => {}
        _ => annotation.invalid(why),
    }
}

#[cfg(test)]
mod tests;
