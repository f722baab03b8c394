//! A definition's versions, with their subresources, columns and selectable fields.

use std::collections::HashSet;

use serde_json::Value;

use super::schema;
use crate::check::{At, Problem, names};
use crate::custom::effort::Effort;
use crate::custom::{columns, field_names};
use crate::json::Json;

const MAX_SELECTABLE: usize = 8;
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

pub(super) fn check_all(spec: &At) {
    Effort::bound(spec, |effort| check_within(spec, effort));
}

fn check_within(spec: &At, effort: &Effort) {
    let versions = spec.get("versions");
    // The value would be whole schemas, which say nothing here.
    let refuse =
        |why| versions.report(Problem::Invalid(versions.items().iter().map(|it| it["name"].clone()).collect()), why);
    if versions.items().iter().map(|it| &it["name"]).collect::<HashSet<_>>().len() != versions.items().len() {
        refuse("must not repeat a name");
    }
    if versions.items().iter().filter(|version| version["storage"] == true).count() != 1 {
        refuse("must have exactly one version marked as storage version");
    }
    for (index, version) in versions.clone().list().enumerate() {
        version.get("name").check(names::letter_label);
        deprecation(&version);
        // Clients know what all versions share by a path of its own, and it is checked once.
        let part = |field: &str, shared_name: &str| match versions.items().iter().all(|it| it[field] == version[field])
        {
            true => (index == 0).then(|| version.get(field).at(&format!("spec.{shared_name}"))),
            false => Some(version.get(field)),
        };
        let root = &version["schema"]["openAPIV3Schema"];
        if root.is_null() {
            version.get("schema.openAPIV3Schema").required("every version needs a schema");
        } else if let Some(validation) = part("schema", "validation") {
            schema::check(&validation.get("openAPIV3Schema"), !version["subresources"]["status"].is_null(), effort);
        }
        part("subresources", "subresources").and_then(|it| it.some("scale")).iter().for_each(scale);
        part("additionalPrinterColumns", "additionalPrinterColumns").into_iter().flat_map(At::list).for_each(column);
        part("selectableFields", "selectableFields").iter().for_each(|fields| selectable(fields, root));
    }
}

fn deprecation(version: &At) {
    let Some(warning) = version.some("deprecationWarning") else { return };
    if version["deprecated"] != true {
        warning.invalid("may be set only for a deprecated version");
    }
    let is_fit = |text: &str| (1..=256).contains(&text.len()) && !text.contains(char::is_control);
    warning.check(|text| names::require(is_fit(text), "must be 1 to 256 bytes of printable text"));
}

fn scale(scale: &At) {
    let under = |roots: &'static [&str], why| {
        move |path: &str| names::require(roots.iter().any(|it| path.starts_with(it)), why)
    };
    scale.get("specReplicasPath").must(under(&[".spec."], "must be a path that starts with .spec."));
    scale.get("statusReplicasPath").must(under(&[".status."], "must be a path that starts with .status."));
    if !scale["labelSelectorPath"].is_blank() {
        scale.get("labelSelectorPath").check(under(&[".spec.", ".status."], "must start with .spec. or .status."));
    }
}

fn column(column: At) {
    column.get("name").need();
    column.get("type").must_be(&columns::TYPES);
    column.get("format").one_of(&COLUMN_FORMATS);
    column.under("JSONPath").holding(&column["jsonPath"]).must(|path| {
        names::require(path.starts_with('.'), "must be a JSONPath that starts with a dot, such as .spec.size")
    });
}

fn selectable(fields: &At, root: &Value) {
    if root.is_null() {
        return fields.absent("may be set only together with a schema");
    }
    let mut seen = HashSet::new();
    fields.max_items(MAX_SELECTABLE);
    for path in fields.clone().list().map(|field| field.get("jsonPath")) {
        if path.need().is_none() {
            continue;
        }
        let names = field_names(path.str()).unwrap_or_default();
        match schema::find(root, &names).map(|field| field["type"].text()) {
            _ if names.first().is_some_and(|name| name == "metadata") => path.invalid("must not lead into metadata"),
            Some("string" | "boolean" | "integer") if path.str().contains('[') => path.invalid("must not use brackets"),
            Some("string" | "boolean" | "integer") if seen.insert(path.str()) => {}
            Some("string" | "boolean" | "integer") => path.duplicate(),
            _ => path.invalid("must be the path of a string, boolean or integer that the schema declares"),
        }
    }
}
