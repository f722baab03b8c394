//! StorageClass and VolumeAttributesClass.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use crate::Rules;
use crate::check::{At, Problem, Unique, names};
use crate::core::pod;
use crate::json::Json;
use crate::table::Column;

const MAX_PARAMETERS: usize = 512;
pub(super) const MAX_MAP_BYTES: usize = 256 << 10;

/// Whether claims that name no StorageClass get this one.
pub fn is_default(class: &Value) -> bool {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true")
}

pub(super) struct StorageClass;

impl Rules for StorageClass {
    fn defaults(&self, class: &mut Value) {
        class.default_to("reclaimPolicy", "Delete");
        class.default_to("volumeBindingMode", "Immediate");
    }

    fn validate(&self, class: &At) {
        class.get("provisioner").must(|name| names::qualified(&name.to_lowercase()));
        parameters(&class.get("parameters"));
        if !class["reclaimPolicy"].is_blank() {
            class.get("reclaimPolicy").one_of(&["Delete", "Retain"]);
        }
        class.get("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
        let mut terms = HashSet::new();
        for term in class.each("allowedTopologies") {
            let expressions = term.get("matchLabelExpressions");
            expressions.need();
            if !terms.insert(topology(&expressions)) {
                expressions.duplicate();
            }
        }
    }

    fn validate_update(&self, class: &At, old: &Value) {
        frozen(class, old, &["parameters", "provisioner", "reclaimPolicy"]);
        class.immutable(old, &["volumeBindingMode"]);
    }

    fn advise(&self, class: &At) {
        for expression in class.each("allowedTopologies").flat_map(|term| term.each("matchLabelExpressions")) {
            pod::advise_on_node_label(&expression.get("key"), expression["key"].text());
        }
    }

    fn columns(&self) -> Vec<Column> {
        let name = |class: &Value| {
            format!("{}{}", class["metadata"]["name"].text(), if is_default(class) { " (default)" } else { "" })
        };
        vec![
            Column::text("Name", name),
            Column::field("Provisioner", "/provisioner", ""),
            Column::field("ReclaimPolicy", "/reclaimPolicy", ""),
            Column::field("VolumeBindingMode", "/volumeBindingMode", ""),
            Column::flag("AllowVolumeExpansion", "/allowVolumeExpansion").typed("string"),
            Column::age(),
        ]
    }
}

/// Checks the expressions of one term, and returns what they select.
fn topology<'a>(expressions: &At<'a>) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut selected = BTreeMap::new();
    for expression in expressions.clone().list() {
        let (key, values, mut seen) = (expression.get("key"), expression.get("values"), Unique::default());
        key.check(names::qualified);
        values.need();
        values.clone().list().for_each(|value| seen.add(&value));
        if selected.insert(key.str(), values.value().texts().collect()).is_some() {
            key.duplicate();
        }
    }
    selected
}

pub(super) struct AttributesClass;

impl Rules for AttributesClass {
    fn validate(&self, class: &At) {
        class.get("driverName").must(|name| names::qualified(&name.to_lowercase()));
        class.get("parameters").need();
        parameters(&class.get("parameters"));
    }

    fn validate_update(&self, class: &At, old: &Value) {
        frozen(class, old, &["driverName", "parameters"]);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("DriverName", "/driverName", ""), Column::age()]
    }
}

fn parameters(parameters: &At) {
    if parameters.entries().count() > MAX_PARAMETERS || map_bytes(parameters) > MAX_MAP_BYTES {
        parameters
            .report(Problem::TooLong, format!("may have at most {MAX_PARAMETERS} entries and {MAX_MAP_BYTES} bytes"));
    }
    if !parameters[""].is_null() {
        parameters.invalid("a key can't be empty");
    }
}

pub(super) fn map_bytes(map: &Value) -> usize {
    map.entries().map(|(key, value)| key.len() + value.text().len()).sum()
}

fn frozen(class: &At, old: &Value, fields: &[&str]) {
    for field in fields.iter().filter(|field| class[field] != old[field]) {
        class.get(field).forbidden("may not be changed: create another class");
    }
}
