//! TemplateInstance: a request to create a template's objects.

use serde_json::Value;

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Rules, meta};

pub const PLURAL: &str = "templateinstances";
pub const COLLECTION: &str = "templateinstances.template.openshift.io";

/// Holds an instance until its objects are deleted.
pub const FINALIZER: &str = "template.openshift.io/finalizer";
/// The label that gives each object the UID of its instance.
pub const OWNER: &str = "template.openshift.io/template-instance-owner";
/// With `true` in this annotation, an object must be ready before its instance is.
pub const WAIT_FOR_READY: &str = "template.alpha.openshift.io/wait-for-ready";

/// Each takes several calls to make, and a line of the status.
const MAX_OBJECTS: usize = 500;

pub const READY: &str = "Ready";
pub const FAILURE: &str = "InstantiateFailure";

/// Whether the instance with this status is ready or has failed. Either is for good.
pub fn is_decided(status: &Value) -> bool {
    status["conditions"]
        .items()
        .iter()
        .any(|it| [READY, FAILURE].contains(&it["type"].text()) && it["status"] == "True")
}

pub(super) struct TemplateInstance;

impl Rules for TemplateInstance {
    fn prepare(&self, instance: &mut Value, old: Option<&Value>, _: &mut Context) {
        if let Some(old) = old {
            return instance["spec"].default_to("requester", old["spec"]["requester"].clone());
        }
        instance.unset("status");
        if !instance["metadata"]["finalizers"].texts().any(|name| name == FINALIZER) {
            instance["metadata"]["finalizers"].push(FINALIZER);
        }
    }

    fn validate(&self, instance: &At) {
        super::validate_parameters(&instance.get("spec.template"));
        instance.get("spec.template.objects").max_items(MAX_OBJECTS);
        instance.get("spec.requester.username").need();
        instance.some("spec.secret").inspect(|secret| secret.get("name").must(names::subdomain));
    }

    fn validate_update(&self, instance: &At, old: &Value) {
        if instance["spec"] != old["spec"] {
            instance.get("spec").forbidden("field is immutable");
        }
    }

    fn prepare_status(&self, instance: &mut Value, old: &Value) {
        meta::keep(instance, old);
    }

    /// Going back would let anybody have the objects made again, with other parameters and the requester's rights.
    fn validate_status(&self, instance: &At, old: &Value) {
        if !old["status"]["objects"].is_blank() {
            instance.immutable(old, &["status.objects"]);
        }
        if is_decided(&old["status"]) && !is_decided(&instance["status"]) {
            instance.get("status.conditions").forbidden("an instance that is ready or has failed stays so");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("Template", "/spec/template/metadata/name", "")]
    }
}
