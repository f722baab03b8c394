//! Changing an object.

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use http::StatusCode;
use serde_json::Value;

use super::commit::{self, Mode};
use super::{Edit, Options, Written, create, ownership};
use crate::access::{self, Verb};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::{admission, convert};

const STALE: &str = "the object has been modified; please apply your changes to the latest version and try again";

pub(crate) async fn update(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let edit = Edit::read(call, &call.resource, verb, body).await?;
    if edit.creates() && call.find().is_none() {
        access::require(&call.server, &call.user, &call.action(Verb::Create))?;
        let object = edit.result(None)?;
        if let Some(uid) = object["metadata"].get("uid") {
            return Err(Failure::Conflict(
                call.subject(&call.name),
                format!("there is no such object with the UID {uid}"),
            ));
        }
        if let Some(written) = create::insert(call, &edit.options, object).await? {
            return written.respond(&view, StatusCode::CREATED);
        }
    }
    let written = revise(call, &edit.options, |old| {
        let object = edit.result(Some(old))?;
        match (object["metadata"].get("uid"), &old["metadata"]["uid"]) {
            (Some(sent), own) if edit.is_replacement() && sent != own => Err(Failure::Conflict(
                call.subject(&call.name),
                format!("the object now has the UID {own}, not {sent}"),
            )),
            _ => Ok(object),
        }
    });
    written.await?.respond(&view, StatusCode::OK)
}

/// Replaces the call's object with what `change` makes of it. If another write gets in first, `change` is run again on
/// the result of that. The request's time limit bounds the tries.
pub(crate) async fn revise(
    call: &Call,
    options: &Options,
    change: impl Fn(&Value) -> Result<Value, Failure>,
) -> Result<Written, Failure> {
    loop {
        let entry = call.entry()?;
        let old = call.read(&entry).await?;
        let mut object = change(&old)?;
        check_version(call, &object, &old)?;
        admission::mutate(call, &mut object, Some(&old)).await?;
        keep_system_fields(&mut object["metadata"], &old["metadata"]);
        commit::prepare(call, &mut object, Some(&old))?;
        if starts_generation(call, &object, &old) {
            object["metadata"].set("generation", old["metadata"]["generation"].int().saturating_add(1));
        }
        commit::validate(call, &object, Some(&old)).await?;
        let turns =
            [admission::charge(call, &object, Some(&old)).await?, admission::allocate(call, &mut object).await?];
        if ownership::is_same_but_for_times(&object, &old) && convert::is_up_to_date(&call.resource, &entry) {
            return Ok(Written::Object(old));
        }
        let mode = Mode {
            dry_run: options.dry_run,
            delete: is_released(call, &object),
            guards: admission::Turn::guards(&turns),
        };
        if let Some(written) = commit::commit(call, object, Some(&entry), mode).await? {
            return Ok(written);
        }
    }
}

fn check_version(call: &Call, object: &Value, old: &Value) -> Result<(), Failure> {
    match object["metadata"]["resourceVersion"].text() {
        "" | "0" if call.resource.traits.update_needs_version => {
            let fault =
                Fault::new("metadata.resourceVersion", Problem::Invalid(0.into()), "must be specified for an update");
            call.refuse(&call.resource, &call.name, vec![fault])
        }
        "" | "0" => Ok(()),
        sent if old["metadata"]["resourceVersion"] == sent => Ok(()),
        _ => Err(Failure::Conflict(call.subject(&call.name), STALE.into())),
    }
}

/// The server's own fields are restored. Those that a client could be mistaken about are left for validation to refuse.
fn keep_system_fields(metadata: &mut Value, old: &Value) {
    for field in ["resourceVersion", "generation", "creationTimestamp", "selfLink"] {
        metadata.copy_from(old, field);
    }
    for field in ["uid", "deletionGracePeriodSeconds"] {
        metadata.default_to(field, old[field].clone());
    }
    if !old["deletionTimestamp"].is_null() {
        metadata.copy_from(old, "deletionTimestamp");
    }
}

fn starts_generation(call: &Call, object: &Value, old: &Value) -> bool {
    use evenkeel_kinds::Subresource::{Binding, Status};
    call.resource.traits.generations
        && !matches!(call.subresource, Some(Status | Binding))
        && call.resource.rules.is_new_generation(object, old)
}

/// Whether the object is deleted and nothing holds it any longer, so that this update is its end.
pub(super) fn is_released(call: &Call, object: &Value) -> bool {
    let metadata = &object["metadata"];
    !metadata["deletionTimestamp"].is_null()
        && metadata["deletionGracePeriodSeconds"].int() == 0
        && metadata["finalizers"].is_blank()
        && !call.resource.rules.is_held(object)
}
