//! Whose rights a TemplateInstance's objects are created with.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template::{GROUP, instance};
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;

/// The requester is the author, unless that may `assign` instances to others.
///
/// The right must hold for the whole cluster, since the rights that it gives access to reach beyond one namespace.
pub(crate) fn check_requester(call: &Call, object: &mut Value) -> Result<(), Failure> {
    if &*call.resource.collection != instance::COLLECTION {
        return Ok(());
    }
    match object["spec"]["requester"]["username"].text() {
        name if name.is_empty() || name == call.user.name => object["spec"].set("requester", call.user.to_json()),
        _ => access::require(&call.server, &call.user, &Action::on("assign", GROUP, instance::PLURAL))?,
    }
    Ok(())
}
