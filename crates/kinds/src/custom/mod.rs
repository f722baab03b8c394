//! The kinds that CustomResourceDefinitions declare.

pub(crate) mod columns;
pub(crate) mod defaults;
pub(crate) mod effort;
pub(crate) mod expressions;
mod formats;
mod identities;
pub mod json_path;
mod scale;
pub(crate) mod schema;
pub(crate) mod shape;
pub(crate) mod validate;

use std::sync::{Arc, OnceLock};

use evenkeel_schema::Mismatch;
use serde_json::{Value, json};

use effort::Effort;
use json_path::JsonPath;
pub(crate) use json_path::field_names;
pub use scale::ScalePaths;
use schema::Schema;

use crate::check::At;
use crate::json::Json;
use crate::table::Column;
use crate::{Context, Kind, Nulls, Rules, Subresource, Traits, meta};

/// Reads a definition again. Most of one is descriptions, and most kinds are never written, so none is kept parsed.
pub type Source = Arc<dyn Fn() -> Value + Send + Sync>;

/// One kind for each of the definition's versions, in their order, under the `names` that it has been given.
pub fn kinds(definition: &Value, names: &Value, source: &Source) -> Vec<Kind> {
    let spec = &definition["spec"];
    let traits = Traits {
        cluster_scoped: spec["scope"] == "Cluster",
        generations: true,
        update_needs_version: true,
        ..Traits::default()
    };
    let kind = |(index, version): (usize, &Value)| {
        let rules = Custom::new(version, index, source.clone());
        let subresources = [(Subresource::Status, rules.has_status), (Subresource::Scale, rules.scale.is_some())];
        Kind {
            group: spec["group"].text().into(),
            version: version["name"].text().into(),
            kind: names["kind"].text().into(),
            list_kind: names["listKind"].text().into(),
            singular: names["singular"].text().into(),
            short_names: names["shortNames"].texts().map(String::from).collect(),
            categories: names["categories"].texts().map(String::from).collect(),
            shape: shape::of_resource(&version["schema"]["openAPIV3Schema"]),
            subresources: subresources.into_iter().filter_map(|(it, has)| has.then_some(it)).collect(),
            selectable: version["selectableFields"].items().iter().filter_map(selectable).collect(),
            ..Kind::new("", "", names["plural"].text(), rules).traits(traits)
        }
    };
    spec["versions"].items().iter().enumerate().map(kind).collect()
}

fn selectable(field: &Value) -> Option<(String, Vec<String>)> {
    let path = field["jsonPath"].text();
    let pointer =
        field_names(path)?.iter().flat_map(|it| ["/".into(), it.replace('~', "~0").replace('/', "~1")]).collect();
    Some((path.trim_start_matches('.').into(), vec![pointer]))
}

struct Custom {
    source: Source,
    /// Its place among the definition's versions.
    index: usize,
    schema: OnceLock<Schema>,
    has_status: bool,
    scale: Option<ScalePaths>,
    columns: Vec<Column>,
}

impl Custom {
    fn new(version: &Value, index: usize, source: Source) -> Self {
        Self {
            source,
            index,
            schema: OnceLock::new(),
            has_status: !version["subresources"]["status"].is_null(),
            scale: version["subresources"].get("scale").map(ScalePaths::new),
            columns: columns::of(&version["additionalPrinterColumns"]),
        }
    }

    fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| Schema::of_resource(&self.openapi().unwrap_or_default()))
    }

    fn check(&self, object: &At, old: Option<&Value>) {
        Effort::bound(object, |effort| validate::object(object, old, self.schema(), effort));
        self.scale.iter().for_each(|paths| paths.validate(object));
    }
}

/// A null is kept, since it is for the schema to allow or refuse.
fn copy_status(object: &mut Value, source: &Value) {
    match (source.get("status"), object.as_object_mut()) {
        (Some(status), Some(fields)) => drop(fields.insert("status".into(), status.clone())),
        _ => drop(object.unset("status")),
    }
}

impl Rules for Custom {
    fn fill(&self, object: &mut Value, nulls: Nulls) -> Result<(), Mismatch> {
        self.schema().fill(object, nulls).map(drop)
    }

    fn prepare(&self, object: &mut Value, old: Option<&Value>, context: &mut Context) {
        // A new object can't state its status, but has the one that the schema gives by default.
        if self.has_status && old.is_none() {
            object.unset("status");
            // All else is filled in by now, and a definition is refused if one default alone is too large.
            let _ = self.fill(object, Nulls::Keep);
        }
        if let Some(old) = old.filter(|_| self.has_status) {
            copy_status(object, old);
        }
        let known = old.map(|old| old["metadata"]["finalizers"].item_set()).unwrap_or_default();
        for name in object["metadata"]["finalizers"].items().iter().filter(|name| !known.contains(name)) {
            if meta::finalizer_domain(name.text()).is_err() {
                context.warnings.push(format!(
                    "metadata.finalizers: {name}: prefer a name with a domain, such as example.com/name, which no other \
                     controller will use"
                ));
            }
        }
    }

    fn validate_create(&self, object: &At) {
        self.check(object, None);
    }

    fn validate_update(&self, object: &At, old: &Value) {
        self.check(object, Some(old));
    }

    fn prepare_status(&self, object: &mut Value, old: &Value) {
        let mut sent = std::mem::replace(object, old.clone());
        copy_status(object, &sent);
        object["metadata"].set("managedFields", sent["metadata"].unset("managedFields"));
    }

    fn validate_status(&self, object: &At, old: &Value) {
        self.check(object, Some(old));
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn is_new_generation(&self, object: &Value, old: &Value) -> bool {
        let content = |(key, _): &(&String, &Value)| *key != "metadata";
        !object.entries().filter(content).eq(old.entries().filter(content))
    }

    fn openapi(&self) -> Option<Value> {
        let pointer = format!("/spec/versions/{}/schema/openAPIV3Schema", self.index);
        Some((self.source)().pointer_mut(&pointer).map_or(json!({"type": "object"}), Value::take))
    }

    fn scale_paths(&self) -> Option<&ScalePaths> {
        self.scale.as_ref()
    }

    fn columns(&self) -> Vec<Column> {
        self.columns.clone()
    }
}

#[cfg(test)]
mod tests;
