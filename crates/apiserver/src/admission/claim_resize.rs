//! A claim may grow only if its StorageClass allows that.

use evenkeel_kinds::core::storage::class_of;
use evenkeel_kinds::json::Json;
use evenkeel_schema::Quantity;
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;

pub(super) fn check(call: &Call, claim: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let size =
        |claim: &Value| Quantity::parse(claim["spec"]["resources"]["requests"]["storage"].text()).unwrap_or_default();
    let Some(old) = old.filter(|old| &*call.resource.collection == "persistentvolumeclaims" && size(claim) > size(old))
    else {
        return Ok(());
    };
    let why = match class_of(old).unwrap_or_default() {
        "" => "it has no StorageClass".to_owned(),
        name => match call.server.object("storageclasses.storage.k8s.io", "", name)? {
            Some(class) if class["allowVolumeExpansion"] == true => return Ok(()),
            Some(_) => format!("the StorageClass {name} doesn't have allowVolumeExpansion"),
            None => format!("the StorageClass {name} doesn't exist"),
        },
    };
    Err(call.forbidden(&call.name, format!("the claim can't be resized: {why}")))
}
