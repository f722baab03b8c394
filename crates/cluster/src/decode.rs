//! From an object's JSON to what a cache keeps of it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Key, Object};

/// One object that can't be decoded must not stop the watch for all the others.
pub(crate) fn decode<K: Object>(json: &str) -> Option<(Key, Arc<K>)> {
    let skip = |error: &_| tracing::warn!(view = std::any::type_name::<K>(), %error, "skipped an undecodable object");
    let mut object: K = serde_json::from_str(&without_managed_fields(json)).inspect_err(skip).ok()?;
    object.trim();
    Some((Key::of(object.object_meta()), Arc::new(object)))
}

/// No cache keeps them, and building their trees of tiny maps would be half of the work.
fn without_managed_fields(json: &str) -> Cow<'_, str> {
    #[derive(Deserialize)]
    struct Outline<'j> {
        #[serde(borrow)]
        metadata: Managed<'j>,
    }
    #[derive(Deserialize)]
    struct Managed<'j> {
        #[serde(borrow, rename = "managedFields")]
        record: &'j RawValue,
    }
    let cut = || {
        let record = serde_json::from_str::<Outline>(json).ok()?.metadata.record.get();
        let start = record.as_ptr().addr().checked_sub(json.as_ptr().addr())?;
        Some([json.get(..start)?, "null", json.get(start + record.len()..)?].concat())
    };
    cut().map_or(Cow::Borrowed(json), Cow::Owned)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_objects_own_record_is_cut() {
        for kept in [
            r#"{"spec":{"metadata":{"managedFields":[{}]}},"metadata":{"name":"é","managedFields": X ,"uid":"]"}}"#,
            r#"{"metadata":{"labels":{"managedFields":"a"},"managedFields":X}}"#,
            r#"{"metadata":{},"managedFields":[1]}"#,
            r#"{"metadata":{"managedFields":["#,
        ] {
            let whole = kept.replace('X', r#"[{"manager":"]}\"","fieldsV1":{"f:a":{}}}]"#);
            assert_eq!(super::without_managed_fields(&whole), kept.replace('X', "null"));
        }
    }
}
