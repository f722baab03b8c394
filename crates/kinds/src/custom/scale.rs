//! Where an object keeps what its `scale` shows.

use serde_json::Value;

use crate::check::{At, Problem};
use crate::json::Json;

/// Each path is the names of nested fields.
pub struct ScalePaths {
    pub wanted: Vec<String>,
    pub present: Vec<String>,
    pub selector: Option<Vec<String>>,
}

impl ScalePaths {
    pub(super) fn new(scale: &Value) -> Self {
        let names = |path: &str| path.split('.').skip(1).map(String::from).collect();
        Self {
            wanted: names(scale["specReplicasPath"].text()),
            present: names(scale["statusReplicasPath"].text()),
            selector: scale["labelSelectorPath"].as_str().filter(|path| !path.is_empty()).map(names),
        }
    }

    pub(super) fn validate(&self, object: &At) {
        let find = |path: &[String]| {
            let path = path.join(".");
            object.some(&path).map(|field| field.at(&format!(".{path}")))
        };
        for path in [&self.wanted, &self.present].into_iter().chain(&self.selector) {
            let mut parent = object.value();
            let is_blocked = |name: &String| {
                let is_leaf = !parent.is_object() && !parent.is_null();
                parent = &parent[name];
                is_leaf
            };
            if path.iter().any(is_blocked) {
                let field = object.at(&format!(".{}", path.join(".")));
                field
                    .report(Problem::Invalid(Value::Null), "the scale reads this field, so it must lie within objects");
            }
        }
        for count in [&self.wanted, &self.present].into_iter().filter_map(|path| find(path)) {
            if count.as_i64().is_none_or(|count| !(0..=i32::MAX.into()).contains(&count)) {
                count.invalid(format!("must be an integer from 0 to {}", i32::MAX));
            }
        }
        if let Some(selector) = self.selector.as_deref().and_then(find).filter(|selector| !selector.is_string()) {
            selector.report(Problem::Invalid(selector.value().clone()), "must be a label selector in a string");
        }
    }
}
