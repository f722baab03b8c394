//! What `explain` says of types and fields. The build script gathers the text.

use std::collections::HashMap;

use serde_json::Value;

const TEXT: &str = include_str!(concat!(env!("OUT_DIR"), "/descriptions.txt"));

pub(super) struct Descriptions(HashMap<(&'static str, &'static str), &'static str>);

impl Default for Descriptions {
    fn default() -> Self {
        let records = TEXT.split('\x1e').filter_map(|record| record.split_once('\x1f'));
        Self(records.filter_map(|(key, text)| Some((key.split_once('/')?, text))).collect())
    }
}

impl Descriptions {
    /// Describes `schema` as this field of this type or, for an empty field, as the type.
    pub(super) fn add(&self, schema: &mut Value, type_name: &str, field: &str) {
        if let (Some(text), Some(schema)) = (self.0.get(&(type_name, field)), schema.as_object_mut()) {
            schema.insert("description".into(), (*text).into());
        }
    }
}
