//! The rules and selectors that say which requests a webhook or a policy is for.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::meta;

/// `lists` names the owner's lists of rules.
pub(super) fn defaults(owner: &mut Value, lists: &[&str]) {
    owner.default_to("matchPolicy", "Equivalent");
    owner.default_to("namespaceSelector", json!({}));
    owner.default_to("objectSelector", json!({}));
    for list in lists {
        owner.get_mut(list).into_iter().flat_map(Json::items_mut).for_each(|rule| rule.default_to("scope", "*"));
    }
}

pub(super) fn validate(owner: &At, lists: &[&str]) {
    owner.get("matchPolicy").one_of(&["Equivalent", "Exact"]);
    meta::selector(&owner.get("namespaceSelector"));
    meta::selector(&owner.get("objectSelector"));
    lists.iter().flat_map(|list| owner.each(list)).for_each(|it| rule(&it));
}

fn rule(rule: &At) {
    rule.need_all(&["operations", "apiGroups", "apiVersions", "resources"]);
    for list in ["operations", "apiGroups", "apiVersions"].map(|name| rule.get(name)) {
        if list.items().len() > 1 && list.texts().any(|it| it == "*") {
            list.invalid("if '*' is present, must not specify anything else");
        }
    }
    rule.each("operations").for_each(|it| it.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    for entry in rule.each("apiVersions").chain(rule.each("resources")) {
        entry.need();
    }
    resources(&rule.get("resources"));
    rule.get("scope").one_of(&["*", "Cluster", "Namespaced"]);
    let mut seen = Unique::default();
    for name in rule.each("resourceNames") {
        name.check(names::path_segment);
        seen.add(&name);
    }
}

/// No entry may be covered by another.
fn resources(list: &At) {
    let mut earlier = HashSet::new();
    for entry in list.clone().list() {
        if let Some((resource, subresource)) = entry.str().split_once('/') {
            for wider in [format!("{resource}/*"), format!("*/{subresource}")] {
                if earlier.contains(wider.as_str()) {
                    entry.invalid(format!("if '{wider}' is present, must not specify {}", entry.str()));
                }
            }
        }
        earlier.insert(entry.str());
    }
    if earlier.contains("*/*") && list.items().len() > 1 {
        list.invalid("if '*/*' is present, must not specify other resources");
    }
    // As upstream, only the last entry without a subresource counts.
    if earlier.contains("*") && list.texts().filter(|it| !it.contains('/')).last().is_some_and(|last| last != "*") {
        list.invalid("if '*' is present, must not specify other resources without subresources");
    }
}
