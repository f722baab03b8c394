//! Namespace.

use serde_json::{Value, json};

use crate::check::{At, names};
use crate::json::Json;
use crate::openshift::node_selector;
use crate::openshift::security::ranges;
use crate::table::Column;
use crate::{Context, Rules, meta, pod_security};

/// Holds a deleted namespace until the controller has emptied it.
const FINALIZER: &str = "kubernetes";

pub(super) struct Namespace;

impl Rules for Namespace {
    fn name(&self, name: &str) -> names::Verdict {
        names::label(name)
    }

    fn defaults(&self, namespace: &mut Value) {
        label_with_name(namespace);
        namespace["status"].default_to("phase", "Active");
    }

    fn prepare(&self, namespace: &mut Value, old: Option<&Value>, _: &mut Context) {
        // A generated name wasn't known yet when the defaults were set.
        label_with_name(namespace);
        if let Some(old) = old {
            return namespace.copy_from(old, "spec");
        }
        namespace.set("status", json!({"phase": "Active"}));
        if !namespace["spec"]["finalizers"].texts().any(|name| name == FINALIZER) {
            namespace["spec"]["finalizers"].push(FINALIZER);
        }
    }

    fn validate(&self, namespace: &At) {
        pod_security::validate_labels(&namespace.get("metadata.labels"));
        let annotations = namespace.get("metadata.annotations");
        ranges::validate(&annotations);
        annotations.key(node_selector::ANNOTATION).check(node_selector::check);
        let finalizers = namespace.get("spec.finalizers");
        for name in finalizers.texts() {
            finalizers.check_text(name, |name| names::qualified(name).and(meta::finalizer_domain(name)));
        }
    }

    fn validate_status(&self, namespace: &At, _: &Value) {
        let deleted = !namespace["metadata"]["deletionTimestamp"].is_null();
        let (phase, expected) = (&namespace["status"]["phase"], if deleted { "Terminating" } else { "Active" });
        if phase != expected {
            namespace
                .at("status.Phase")
                .holding(phase)
                .invalid(format!("must be {expected}, to agree with deletionTimestamp"));
        }
    }

    fn begin_deletion(&self, namespace: &mut Value) {
        namespace["status"].set("phase", "Terminating");
        namespace["metadata"].unset("deletionGracePeriodSeconds");
    }

    fn is_held(&self, namespace: &Value) -> bool {
        !namespace["spec"]["finalizers"].is_blank()
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("Status", "/status/phase", ""), Column::age()]
    }
}

fn label_with_name(namespace: &mut Value) {
    let name = namespace["metadata"]["name"].clone();
    namespace["metadata"]["labels"].set("kubernetes.io/metadata.name", name);
}
