//! ReplicationController and PodTemplate.

use serde_json::Value;

use super::pod;
use crate::apps::workload;
use crate::check::At;
use crate::json::Json;
use crate::selector::Selector;
use crate::table::Column;
use crate::{Context, Rules};

pub(super) struct ReplicationController;

impl Rules for ReplicationController {
    fn defaults(&self, controller: &mut Value) {
        let labels = controller.pointer("/spec/template/metadata/labels").cloned();
        controller["spec"].default_to("selector", labels.clone());
        controller["metadata"].default_to("labels", labels);
    }

    fn prepare(&self, controller: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(controller, old, context);
    }

    fn validate(&self, controller: &At) {
        let spec = controller.get("spec");
        spec.non_negative(&["replicas", "minReadySeconds"]);
        spec.get("selector").need();
        let Some(template) = spec.some("template") else { return spec.get("template").required("") };
        let labels = template.get("metadata.labels");
        if !Selector::from_map(&spec["selector"]).matches_map(&labels) {
            labels.invalid("`selector` does not match template `labels`");
        }
        workload::long_running_template(&template);
    }

    fn validate_status(&self, controller: &At, _: &Value) {
        workload::validate_counts(&controller.get("status"), workload::REPLICA_SUBSETS);
    }

    fn advise(&self, controller: &At) {
        workload::advise(controller);
    }

    fn columns(&self) -> Vec<Column> {
        workload::replica_columns(Column::labels("Selector", "/spec/selector").wide())
    }
}

pub(super) struct PodTemplate;

impl Rules for PodTemplate {
    fn prepare(&self, template: &mut Value, _: Option<&Value>, context: &mut Context) {
        pod::drop_disabled_fields(&mut template["template"]["spec"], context);
    }

    fn validate(&self, template: &At) {
        pod::validate_template(&template.get("template"));
    }

    fn advise(&self, template: &At) {
        pod::advise_template(&template.get("template"));
    }

    fn is_new_generation(&self, template: &Value, old: &Value) -> bool {
        template["template"] != old["template"]
    }

    fn columns(&self) -> Vec<Column> {
        let containers = Column::template("/template").map(Column::narrow);
        containers.into_iter().chain([Column::labels("Pod Labels", "/template/metadata/labels")]).collect()
    }
}
