//! Which requests a webhook, a policy or a binding is for.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::selector::Selector;
use serde_json::Value;

use super::attempt::{Attempt, Objects};
use crate::catalog::Resource;

pub(super) struct Matcher {
    /// `None` is for every resource.
    rules: Option<Vec<Value>>,
    exclusions: Vec<Value>,
    /// Whether a rule for one version of a resource holds for its others.
    equivalent: bool,
    namespaces: Selector,
    objects: Selector,
}

impl Matcher {
    pub(super) fn of_webhook(hook: &Value) -> Self {
        Self { rules: Some(hook["rules"].items().to_vec()), ..Self::of_resources(hook) }
    }

    /// From a `MatchResources`.
    pub(super) fn of_resources(spec: &Value) -> Self {
        Self {
            rules: spec["resourceRules"].as_array().cloned(),
            exclusions: spec["excludeResourceRules"].items().to_vec(),
            equivalent: spec["matchPolicy"] != "Exact",
            namespaces: Selector::from_object(&spec["namespaceSelector"]),
            objects: Selector::from_object(&spec["objectSelector"]),
        }
    }

    /// If the attempt matches, the version of its resource that the rules name.
    pub(super) fn matches(&self, attempt: &Attempt, objects: Objects) -> Option<Arc<Resource>> {
        let covered = |rules: &[Value]| self.covered(rules, attempt, attempt.name(objects));
        let resource = self.rules.as_deref().map_or_else(|| Some(attempt.call.resource.clone()), covered)?;
        let selected = covered(&self.exclusions).is_none()
            && self.selects_object(objects)
            && self.selects_namespace(attempt, objects);
        selected.then_some(resource)
    }

    fn covered(&self, rules: &[Value], attempt: &Attempt, name: &str) -> Option<Arc<Resource>> {
        let call = attempt.call;
        let mut rules = rules.iter().filter(|rule| applies(rule, attempt, name)).peekable();
        rules.peek()?;
        if rules.clone().any(|rule| names_version(rule, &call.resource)) {
            return Some(call.resource.clone());
        }
        let versions = if self.equivalent { call.server.catalog.versions_of(&call.resource) } else { Vec::new() };
        rules.find_map(|rule| versions.iter().find(|version| names_version(rule, version)).cloned())
    }

    fn selects_object(&self, objects: Objects) -> bool {
        let mut described = [objects.new, objects.old].into_iter().filter_map(|object| object.get("metadata"));
        self.objects.is_empty() || described.any(|metadata| self.objects.matches_map(&metadata["labels"]))
    }

    fn selects_namespace(&self, attempt: &Attempt, objects: Objects) -> bool {
        let call = attempt.call;
        if attempt.is_about_namespace() {
            let own = if objects.new.is_null() || call.subresource.is_some() { objects.old } else { objects.new };
            return self.namespaces.matches_map(&own["metadata"]["labels"]);
        }
        if self.namespaces.is_empty() || call.namespace.is_empty() {
            return true;
        }
        let namespace = call.server.summary("namespaces", "", &call.namespace);
        self.namespaces.matches(|key| namespace.as_ref()?.label(key))
    }
}

fn has(list: &Value, wanted: &str) -> bool {
    list.texts().any(|entry| entry == "*" || entry == wanted)
}

fn names_version(rule: &Value, resource: &Resource) -> bool {
    has(&rule["apiGroups"], &resource.group) && has(&rule["apiVersions"], &resource.version)
}

/// Whether all of the rule but its groups and versions matches.
fn applies(rule: &Value, attempt: &Attempt, name: &str) -> bool {
    let resource = &attempt.call.resource;
    let is_named = |entry: &str| {
        let (plural, subresource) = entry.split_once('/').unwrap_or((entry, ""));
        (plural == "*" || plural == resource.plural) && (subresource == "*" || subresource == attempt.subresource())
    };
    rule["resources"].texts().any(is_named)
        && has(&rule["operations"], attempt.operation.name())
        && rule["scope"] != if resource.traits.cluster_scoped { "Namespaced" } else { "Cluster" }
        && (rule["resourceNames"].is_blank() || rule["resourceNames"].texts().any(|it| it == name))
}
