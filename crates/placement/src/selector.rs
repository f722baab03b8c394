//! Matches labels against selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

/// An empty selector matches everything; an unknown operator, nothing.
pub fn matches(selector: &LabelSelector, meta: &ObjectMeta) -> bool {
    selector.match_labels.as_ref().is_none_or(|labels| has_labels(labels, meta))
        && selector.match_expressions.iter().flatten().all(|requirement| {
            let value = label(meta, &requirement.key);
            let listed = requirement.values.iter().flatten().any(|candidate| Some(candidate.as_str()) == value);
            match requirement.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        })
}

/// Whether the object has all of `labels`, as a Service's selector asks.
pub fn has_labels(labels: &BTreeMap<String, String>, meta: &ObjectMeta) -> bool {
    labels.iter().all(|(key, value)| label(meta, key) == Some(value))
}

pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}
