//! Builds JSON merge patches.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Api, Error, Key};

/// The patch that turns `old` into `new`.
pub fn between(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), between(old.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect::<Map<_, _>>().into()
}

/// Makes `patch`, an object, fail unless the target is still as `seen`.
pub fn unless_changed(seen: &ObjectMeta, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = seen.resource_version.clone().into();
    patch
}

/// Writes a status if it differs from the `old` one, unless the object has changed since it was `seen`.
pub async fn status<S: Serialize + PartialEq>(
    api: &Api,
    seen: &ObjectMeta,
    old: Option<&S>,
    new: &S,
) -> Result<(), Error> {
    if old != Some(new) {
        let patch = json!({"status": between(&json!(old), &json!(new))});
        api.merge_status(&Key::of(seen), &unless_changed(seen, patch)).await?;
    }
    Ok(())
}

/// A count as the API's type.
pub fn narrow(count: i64) -> i32 {
    i32::try_from(count.max(0)).unwrap_or(i32::MAX)
}

/// A count as the API stores it, which leaves zero out.
pub fn count(value: i32) -> Option<i32> {
    (value != 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_patch_removes_changes_and_adds() {
        let old = json!({"same": 1, "gone": 1, "map": {"a": 1, "b": [1]}});
        let new = json!({"same": 1, "new": {"x": 1}, "map": {"a": 1, "b": [2]}});
        assert_eq!(super::between(&old, &new), json!({"gone": null, "new": {"x": 1}, "map": {"b": [2]}}));
    }
}
