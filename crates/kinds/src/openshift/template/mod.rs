//! The group `template.openshift.io`: objects with parameters to fill in.

mod generate;
pub mod instance;
mod legacy;
mod process;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use process::process;

use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Subresource, Traits};

pub const GROUP: &str = "template.openshift.io";
/// Creating a Template here answers with its objects filled in.
pub const PROCESSED: &str = "processedtemplates.template.openshift.io";

const TYPE: &str = "openshift/template/v1.Template";
const MAX_DESCRIPTION_CHARS: usize = 80;

/// Of two resources of one kind, clients take the later for the kind's own.
pub(super) fn kinds() -> Vec<Kind> {
    let processed = Kind::new(GROUP, TYPE, "processedtemplates", Template);
    vec![
        Kind::new(GROUP, "openshift/template/v1.BrokerTemplateInstance", "brokertemplateinstances", BrokerRecord)
            .traits(Traits { cluster_scoped: true, ..Traits::default() }),
        Kind { singular: "processedtemplate".into(), ..processed }.traits(Traits { review: true, ..Traits::default() }),
        Kind::new(GROUP, "openshift/template/v1.TemplateInstance", instance::PLURAL, instance::TemplateInstance)
            .subresources(&[Subresource::Status]),
        Kind::new(GROUP, TYPE, "templates", Template),
    ]
}

struct BrokerRecord;

impl Rules for BrokerRecord {
    fn validate(&self, record: &At) {
        record.need_all(&["spec.templateInstance.name", "spec.templateInstance.namespace"]);
    }

    fn columns(&self) -> Vec<Column> {
        let reference = |it: &Value| format!("{}/{}", it["namespace"].text(), it["name"].text());
        vec![Column::text("Template Instance", move |it| reference(&it["spec"]["templateInstance"]))]
    }
}

struct Template;

impl Rules for Template {
    fn validate(&self, template: &At) {
        validate_parameters(template);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Description", description),
            Column::text("Parameters", parameters),
            Column::count("Objects", |it| it["objects"].items().len()),
        ]
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn validate_parameters(template: &At) {
    let rule = |name: &str| names::require(name.chars().all(is_name_character), "must be letters, digits and '_'");
    template.each("parameters").for_each(|parameter| parameter.get("name").must(rule));
}

fn description(template: &Value) -> String {
    let whole = template["metadata"]["annotations"]["description"].text().trim_end();
    let line = whole.lines().next().unwrap_or_default();
    if line == whole && line.chars().count() <= MAX_DESCRIPTION_CHARS {
        return line.into();
    }
    format!("{}...", line.chars().take(MAX_DESCRIPTION_CHARS - 3).collect::<String>().trim_end())
}

fn parameters(template: &Value) -> String {
    let all = template["parameters"].items();
    let open = || all.iter().filter(|it| it["value"].is_blank());
    match (open().filter(|it| it["generate"].is_blank()).count(), open().count()) {
        (0, 0) => format!("{} (all set)", all.len()),
        (0, generated) => format!("{} ({generated} generated)", all.len()),
        (blank, _) => format!("{} ({blank} blank)", all.len()),
    }
}
