//! Asking the mutating webhooks, one after the other.

use std::borrow::Cow;
use std::error::Error;

use evenkeel_kinds::json::Json;
use evenkeel_schema::apply::Managers;
use evenkeel_schema::codec::read_json;
use evenkeel_schema::patch;
use serde_json::{Value, json};

use super::attempt::{Attempt, Objects, Operation};
use super::webhook::{self, Webhook};
use super::{MUTATING, has_other_body};
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::{admission, convert, write};

#[derive(Debug, thiserror::Error)]
#[error("the patch of admission webhook {name:?} can't be applied: {cause}")]
struct PatchError {
    name: String,
    cause: Box<dyn Error + Send + Sync>,
}

/// If any webhook changes the object, there is a second round: the built-in rules run again, so that an added container
/// gets what the others got, and so does each webhook that wants to see what was changed after its turn.
pub(super) async fn run(attempt: &Attempt<'_>, object: &mut Value, old: &Value) -> Result<(), Failure> {
    let call = attempt.call;
    let stored: Vec<_> = call.server.summaries(MUTATING, "").collect();
    let hooks: Vec<_> = webhook::all(&stored).collect();
    // Each webhook that was asked and may be again, with the number of changes that it has seen.
    let (mut changes, mut again) = (0, Vec::new());
    for (index, hook) in hooks.into_iter().enumerate() {
        if let Some(changed) = take_turn(attempt, hook, (0, index), object, old).await? {
            changes += usize::from(changed);
            again.extend(hook.reinvoked.then_some((index, hook, changes)));
        }
    }
    if changes > 0 && !has_other_body(call) && !call.resource.traits.review {
        let before = object.clone();
        admission::complete(call, object, (attempt.operation == Operation::Update).then_some(old)).await?;
        changes += usize::from(*object != before);
    }
    for (index, hook, seen) in again {
        if seen < changes {
            changes += usize::from(take_turn(attempt, hook, (1, index), object, old).await? == Some(true));
        }
    }
    Ok(())
}

/// Whether the webhook changed the object, if it was asked.
async fn take_turn(
    attempt: &Attempt<'_>,
    hook: &Webhook,
    (round, index): (usize, usize),
    object: &mut Value,
    old: &Value,
) -> Result<Option<bool>, Failure> {
    let Some(seen) = hook.concerns(attempt, Objects { new: object, old }).await? else { return Ok(None) };
    let (call, turn) = (attempt.call, format!("round_{round}_index_{index}"));
    let patch = hook.ask(call, &seen, &turn).await?;
    let failed = |cause| Failure::internal(PatchError { name: hook.name.clone(), cause });
    let patched = patched(&seen.new, &patch, &seen.kind).map_err(failed)?;
    let changed = patched != seen.new;
    let record = json!({"configuration": hook.configuration, "webhook": hook.name, "mutated": changed});
    call.annotate(format!("mutation.webhook.admission.k8s.io/{turn}"), record.to_string());
    if changed {
        let mut patched = convert::between(&call.server, &seen.kind, &attempt.kind, patched.into_owned()).await?;
        if attempt.operation != Operation::Connect {
            write::check_address(call, &mut patched)?;
        }
        // What a webhook sets has no owner. It may edit the record of owners, but not spoil it.
        if patched["metadata"].get("managedFields").is_some_and(|record| Managers::from_json(record).is_none()) {
            patched["metadata"].copy_from(&object["metadata"], "managedFields");
            call.warn([format!(
                "webhook {:?} made .metadata.managedFields invalid, so that change was undone",
                hook.name
            )]);
        }
        *object = patched;
    }
    Ok(Some(changed))
}

fn patched<'o>(
    object: &'o Value,
    patch: &[u8],
    kind: &Resource,
) -> Result<Cow<'o, Value>, Box<dyn Error + Send + Sync>> {
    let operations = if patch.is_empty() { Value::Null } else { read_json(patch)?.value };
    if operations.is_blank() {
        return Ok(Cow::Borrowed(object));
    } else if object.is_null() {
        return Err("a deletion has no object to change".into());
    }
    let mut patched = object.clone();
    patch::json(&mut patched, &operations)?;
    write::check_type(&mut patched, kind)?;
    kind.normalize(&mut patched)?;
    if !patched["metadata"].is_object() && object["metadata"].is_object() {
        return Err("it leaves no metadata".into());
    }
    Ok(Cow::Owned(patched))
}
