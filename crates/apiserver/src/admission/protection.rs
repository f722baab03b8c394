//! Storage gets a finalizer, which a controller removes once nothing uses it.

use evenkeel_kinds::core::storage::protection_finalizer;
use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::call::Call;

pub(super) fn add_finalizer(call: &Call, object: &mut Value) {
    if let Some(finalizer) = protection_finalizer(&call.resource.kind).filter(|_| call.resource.custom.is_none()) {
        let finalizers = &mut object["metadata"]["finalizers"];
        if !finalizers.texts().any(|held| held == finalizer) {
            finalizers.push(finalizer);
        }
    }
}
