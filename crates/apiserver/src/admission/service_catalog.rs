//! Who asks a broker for something, and what they may have the catalog read on their behalf.

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{GROUP, asked_for, broker};
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;

fn is_request(call: &Call) -> bool {
    call.resource.group == GROUP && matches!(&*call.resource.plural, "serviceinstances" | "servicebindings")
}

/// The broker is told who made the latest request, and may act with their rights. So nobody can name another.
pub(crate) fn name_originator(call: &Call, object: &mut Value, old: Option<&Value>) {
    if is_request(call) {
        let unchanged = old.filter(|old| asked_for(old) == asked_for(object));
        object["spec"].set("userInfo", unchanged.map_or_else(|| user(call), |old| old["spec"]["userInfo"].clone()));
    }
}

/// A deletion is a request too, and its author may well outlast the creator's rights.
pub(crate) fn name_deleter(call: &Call, object: &mut Value) {
    if is_request(call) {
        object["spec"].set("userInfo", user(call));
    }
}

/// In canonical form.
fn user(call: &Call) -> Value {
    let mut user = call.user.to_json();
    user.default_to("uid", "");
    user
}

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if call.resource.group != GROUP || old.is_some_and(|old| asked_for(old) == asked_for(object)) {
        return Ok(());
    }
    // The catalog reads these with its own rights, and passes them on.
    for (namespace, name) in secrets(&object["spec"], &call.namespace) {
        access::require(&call.server, &call.user, &Action { namespace, name, ..Action::on("get", "", "secrets") })?;
    }
    if is_request(call) && old.is_none() { check_id(call, object) } else { Ok(()) }
}

fn secrets<'s>(spec: &'s Value, own: &'s str) -> impl Iterator<Item = (&'s str, &'s str)> {
    let parameters = spec["parametersFrom"].items().iter().map(|it| &it["secretKeyRef"]);
    let added = spec["secretTransforms"].items().iter().filter_map(|it| it["addKeysFrom"].get("secretRef"));
    let named = parameters.chain(added).map(move |it| (it["namespace"].as_str().unwrap_or(own), it["name"].text()));
    named.chain(broker::credentials(spec, own).map(|(_, namespace, name)| (namespace, name)))
}

/// With another's ID, anybody could bind to their instance, or delete it.
fn check_id(call: &Call, object: &Value) -> Result<(), Failure> {
    let (id, own) = (&object["spec"]["externalID"], &object["metadata"]);
    if *id == own["uid"] {
        return Ok(());
    }
    let is_other = |it: &&Value| ["namespace", "name"].iter().any(|part| it["metadata"][part] != own[part]);
    let all = call.server.objects(&call.resource.collection, "")?;
    // Brokers take IDs for UUIDs, in which case doesn't count.
    let is_taken =
        all.iter().filter(is_other).any(|it| it["spec"]["externalID"].text().eq_ignore_ascii_case(id.text()));
    let fault = is_taken.then(|| Fault::new("spec.externalID", Problem::Duplicate(id.clone()), ""));
    call.refuse(&call.resource, own["name"].text(), Vec::from_iter(fault))
}
