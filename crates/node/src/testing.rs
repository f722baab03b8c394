//! Shorthand for the tests' tables.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// The pod `shop/web` with this spec.
pub(crate) fn pod(spec: &Value) -> Pod {
    let metadata = json!({"name": "web", "namespace": "shop", "uid": "u1", "labels": {"app": "web", "q": "a\"b\n"}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
