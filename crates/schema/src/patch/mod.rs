//! JSON patch (RFC 6902), merge patch (RFC 7386) and Kubernetes' strategic merge patch.

mod strategic;

use json_patch::{CopyOperation, MoveOperation, PatchOperation};
use serde_json::Value;

pub use strategic::{StrategicError, strategic};

use crate::codec::MAX_DEPTH;

/// The most operations in one JSON patch.
pub const MAX_OPERATIONS: usize = 10_000;

/// The most that the `copy` operations of one JSON patch may add: a few dozen can otherwise fill any memory.
const MAX_COPIED_BYTES: usize = 3 << 20;

#[derive(Debug, thiserror::Error)]
pub enum JsonPatchError {
    #[error("not a JSON patch: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("a JSON patch may have at most {MAX_OPERATIONS} operations, and this one has {0}")]
    TooManyOperations(usize),
    #[error("a JSON patch may copy at most {MAX_COPIED_BYTES} bytes")]
    CopiesTooMuch,
    #[error("the patched object would be nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("operation {index} of the JSON patch failed at {}: {}", cause.path, cause.kind)]
    Failed { index: usize, cause: json_patch::PatchError },
}

pub fn merge(target: &mut Value, patch: &Value) {
    json_patch::merge(target, patch);
}

/// On an error, `target` is left partly patched.
pub fn json(target: &mut Value, patch: &Value) -> Result<(), JsonPatchError> {
    let operations: Vec<PatchOperation> = serde::Deserialize::deserialize(patch)?;
    if operations.len() > MAX_OPERATIONS {
        return Err(JsonPatchError::TooManyOperations(operations.len()));
    }
    let mut copied = 0;
    for (index, operation) in operations.iter().enumerate() {
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Move(moved) if moved.path.count() <= moved.from.count() => None,
            // Measuring what is moved deeper costs as much as copying it.
            PatchOperation::Move(MoveOperation { from, .. }) | PatchOperation::Copy(CopyOperation { from, .. }) => {
                target.pointer(from.as_str()).inspect(|source| copied += source.to_string().len())
            }
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if copied > MAX_COPIED_BYTES {
            return Err(JsonPatchError::CopiesTooMuch);
        }
        if placed.is_some_and(|value| operation.path().count() + depth(value) > MAX_DEPTH) {
            return Err(JsonPatchError::TooDeep);
        }
        apply_operation(target, operation).map_err(|cause| JsonPatchError::Failed { index, cause })?;
    }
    Ok(())
}

/// Upstream is more lenient than the RFC about absent keys, and manifests rely on it: one can be replaced, and equals
/// null in a test.
fn apply_operation(target: &mut Value, operation: &PatchOperation) -> Result<(), json_patch::PatchError> {
    let path = operation.path();
    let in_object = path.parent().and_then(|parent| target.pointer(parent.as_str())).is_some_and(Value::is_object);
    match operation {
        PatchOperation::Replace(replace) if in_object => {
            let add = json_patch::AddOperation { path: replace.path.clone(), value: replace.value.clone() };
            json_patch::patch_unsafe(target, &[PatchOperation::Add(add)])
        }
        PatchOperation::Test(test) if in_object && test.value.is_null() && target.pointer(path.as_str()).is_none() => {
            Ok(())
        }
        _ => json_patch::patch_unsafe(target, std::slice::from_ref(operation)),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| depth(item) + 1).max().unwrap_or(0),
        Value::Object(entries) => entries.values().map(|entry| depth(entry) + 1).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn absent_keys_can_be_replaced_and_tested() {
        let mut target = json!({"a": {}});
        let patch =
            json!([{"op": "test", "path": "/a/b", "value": null}, {"op": "replace", "path": "/a/b", "value": 1}]);
        json(&mut target, &patch).unwrap();
        assert_eq!(target, json!({"a": {"b": 1}}));
        let refusal = json(&mut target, &json!([{"op": "replace", "path": "/x/y", "value": 1}]));
        assert!(matches!(refusal, Err(JsonPatchError::Failed { index: 0, .. })));
    }

    #[test]
    fn growth_is_bounded() {
        let doubling =
            Value::Array((0..60).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect());
        assert!(matches!(
            json(&mut json!({"a": {"x": "y".repeat(999)}}), &doubling),
            Err(JsonPatchError::CopiesTooMuch)
        ));
        let nesting = (1..200).map(|n| json!({"op": "add", "path": "/a".repeat(n), "value": {}})).collect();
        assert!(matches!(json(&mut json!({}), &Value::Array(nesting)), Err(JsonPatchError::TooDeep)));
    }
}
