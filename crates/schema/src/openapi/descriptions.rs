//! What `explain` says of types and fields. The build script gathers Kubernetes' text, and OpenShift's is ours.

use std::collections::HashMap;

use serde_json::Value;

const TEXT: &str = include_str!(concat!(env!("OUT_DIR"), "/descriptions.txt"));
/// Each line is `TYPE/FIELD TEXT`, with no field for the type's own text.
const OPENSHIFT: &str = include_str!("openshift.txt");
const PREFIXES: [&str; 2] = ["com.github.openshift.api.", "com.github.kubernetes-sigs.service-catalog.pkg.apis."];

pub(super) struct Descriptions(HashMap<(&'static str, &'static str), &'static str>);

impl Default for Descriptions {
    fn default() -> Self {
        let records = TEXT.split('\x1e').filter_map(|record| record.split_once('\x1f'));
        let records = records.chain(OPENSHIFT.lines().filter_map(|line| line.split_once(' ')));
        Self(records.filter_map(|(key, text)| Some((key.split_once('/')?, text))).collect())
    }
}

impl Descriptions {
    /// Describes `schema` as this field of this type or, for an empty field, as the type.
    pub(super) fn add(&self, schema: &mut Value, type_name: &str, field: &str) {
        let type_name = PREFIXES.iter().find_map(|prefix| type_name.strip_prefix(prefix)).unwrap_or(type_name);
        if let (Some(text), Some(schema)) = (self.0.get(&(type_name, field)), schema.as_object_mut()) {
            schema.insert("description".into(), (*text).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape_of;

    #[test]
    fn each_text_of_ours_is_about_something() {
        for line in OPENSHIFT.lines() {
            let (type_name, field) = line.split_once(' ').unwrap().0.split_once('/').unwrap();
            let short = type_name.replacen('.', "/", 1);
            let shape = shape_of(&format!("openshift/{short}")).or(shape_of(&short));
            assert!(shape.is_some_and(|shape| field.is_empty() || shape.field(field).is_some()), "{line}");
        }
    }
}
