//! Shorthands for tests.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// `base` with the fields of `more`.
pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(from::<serde_json::Map<_, _>>(more));
    base
}

/// A running pod of the revision `new` that has been ready since second 0. The words after its name change that:
/// `old`, `fresh` (ready since second 95), `unready`, `failed` and `deleted`.
pub(crate) fn replica(text: &str) -> Pod {
    let has = |word: &str| text.split(' ').any(|it| it == word);
    let either = |word: &str, then: &'static str, otherwise: &'static str| if has(word) { then } else { otherwise };
    let ready = if has("unready") || has("failed") { "False" } else { "True" };
    let since = at(if has("fresh") { 95 } else { 0 });
    from(json!({
        "metadata": {
            "name": text.split(' ').next(),
            "labels": {"controller-revision-hash": either("old", "old", "new")},
            "deletionTimestamp": has("deleted").then(|| at(1)),
        },
        "status": {
            "phase": either("failed", "Failed", "Running"),
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}],
        },
    }))
}
