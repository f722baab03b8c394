//! IngressClass.

use serde_json::Value;

use super::ingress::typed_reference;
use crate::Rules;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{Column, NONE};

pub(super) struct IngressClass;

impl Rules for IngressClass {
    fn defaults(&self, class: &mut Value) {
        class.pointer_mut("/spec/parameters").into_iter().for_each(|it| it.default_to("scope", "Cluster"));
    }

    fn validate(&self, class: &At) {
        class.get("spec.controller").must(names::domain_path);
        class.get("spec.controller").max_bytes(250);
        let Some(parameters) = class.some("spec.parameters") else { return };
        typed_reference(&parameters);
        parameters.get("scope").one_of(&["Cluster", "Namespace"]);
        match parameters["scope"].text() {
            "Namespace" => parameters.get("namespace").must(names::label),
            "Cluster" => parameters.get("namespace").absent("may be given only when `scope` is Namespace"),
            _ => {}
        }
    }

    fn validate_update(&self, class: &At, old: &Value) {
        class.immutable(old, &["spec.controller"]);
    }

    fn columns(&self) -> Vec<Column> {
        let parameters = |class: &Value| {
            class["spec"].get("parameters").map_or(NONE.into(), |it| {
                let group = it["apiGroup"].as_str().map(|group| format!(".{group}")).unwrap_or_default();
                format!("{}{group}/{}", it["kind"].text(), it["name"].text())
            })
        };
        vec![Column::field("Controller", "/spec/controller", ""), Column::text("Parameters", parameters), Column::age()]
    }
}

/// Whether an Ingress that names no class gets this one.
pub fn is_default(class: &Value) -> bool {
    class["metadata"]["annotations"]["ingressclass.kubernetes.io/is-default-class"] == "true"
}
