//! Pods and claims keep within their namespace's LimitRanges.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::core::limit_range as rules;
use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;

const RANGES: &str = "limitranges";

pub(super) fn give_defaults(call: &Call, object: &mut Value) -> Result<(), Failure> {
    if &*call.resource.collection == "pods" {
        call.server.objects(RANGES, &call.namespace)?.iter().for_each(|range| rules::give_defaults(range, object));
    }
    Ok(())
}

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let breaches = match (&*call.resource.collection, call.subresource, old) {
        // A range that came later must not keep anything from going.
        _ if !object["metadata"]["deletionTimestamp"].is_null() => return Ok(()),
        ("pods", None, None) | ("pods", Some(Subresource::Resize), _) => rules::pod_breaches,
        ("persistentvolumeclaims", None, _) => rules::claim_breaches,
        _ => return Ok(()),
    };
    let ranges = call.server.objects(RANGES, &call.namespace)?;
    let Some((range, found)) = ranges.iter().map(|it| (it, breaches(it, object))).find(|(_, found)| !found.is_empty())
    else {
        return Ok(());
    };
    let why = format!("{} (LimitRange {})", found.join("; "), range["metadata"]["name"]);
    Err(call.forbidden(object["metadata"]["name"].text(), why))
}
