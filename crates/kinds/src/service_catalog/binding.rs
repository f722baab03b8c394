//! ServiceBinding: a request for an instance's credentials.

use serde_json::Value;

use super::asked_for;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules};

const TRANSFORMS: [&str; 4] = ["renameKey", "addKey", "addKeysFrom", "removeKey"];

pub(super) struct Binding;

impl Rules for Binding {
    fn prepare(&self, binding: &mut Value, old: Option<&Value>, _: &mut Context) {
        super::identify(binding, old);
        let name = binding["metadata"]["name"].clone();
        binding["spec"].default_to("secretName", name);
        super::hold(binding, old);
    }

    fn validate(&self, binding: &At) {
        let spec = binding.get("spec");
        super::validate_request(&spec);
        spec.get("instanceRef.name").must(names::subdomain);
        spec.get("secretName").must(names::subdomain);
        spec.get("secretTransforms").max_items(super::MOST_SOURCES);
        for transform in spec.each("secretTransforms") {
            match transform.choice(&TRANSFORMS) {
                Some(("renameKey", change)) => change.get("to").must(names::data_key),
                Some(("addKey", change)) => change.get("key").must(names::data_key),
                Some(("addKeysFrom", change)) => change.get("secretRef.name").must(names::subdomain),
                Some((_, change)) => change.need_all(&["key"]),
                None => transform.required(format!("must have one of {}", TRANSFORMS.join(", "))),
            }
        }
    }

    /// The broker's API has no way to change a binding.
    fn validate_update(&self, binding: &At, old: &Value) {
        if asked_for(binding.value()) != asked_for(old) {
            binding.get("spec").forbidden("field is immutable");
        }
    }

    fn is_new_generation(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("Service-Instance", "/spec/instanceRef/name", ""),
            Column::field("Secret-Name", "/spec/secretName", ""),
            super::status_column(),
            Column::age(),
        ]
    }
}
