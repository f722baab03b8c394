//! The admission that users configure: webhooks, and policies in CEL.
//!
//! Configurations are read from the store at each write, so one holds from the next request. Each is parsed once for
//! each of its versions. Nothing here runs under a lock, so a webhook may itself use the API.

mod attempt;
mod conditions;
mod matching;
mod mutation;
mod params;
mod policy;
mod webhook;

use std::sync::atomic::Ordering;

use evenkeel_kinds::Subresource;
use evenkeel_kinds::admission::GROUP;
use serde_json::Value;

use attempt::{Attempt, Objects, Operation};
pub(super) use params::check_access;

use crate::call::Call;
use crate::failure::Failure;
use crate::special::scale;
use crate::stored::Summarized;

const MUTATING: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
const VALIDATING: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";
const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
const BINDINGS: &str = "validatingadmissionpolicybindings.admissionregistration.k8s.io";

/// One stored configuration, ready for use.
pub(crate) struct Configuration(Parsed);

enum Parsed {
    Webhooks(Vec<webhook::Webhook>),
    Policy(policy::Policy),
    Binding(policy::Binding),
}

impl Configuration {
    pub(crate) fn of(object: &Value, collection: &str) -> Option<Self> {
        Some(Self(match collection {
            MUTATING | VALIDATING => Parsed::Webhooks(webhook::Webhook::all_in(object)),
            POLICIES => Parsed::Policy(policy::Policy::of(object)),
            BINDINGS => Parsed::Binding(policy::Binding::of(object)),
            _ => return None,
        }))
    }
}

fn parsed(stored: &Summarized) -> Option<&Parsed> {
    stored.admission.as_deref().map(|configuration| &configuration.0)
}

/// Whether the call is subject to any configuration in this collection.
fn is_subject_to(call: &Call, collection: &str) -> bool {
    // A broken configuration must not keep itself from being mended, or the server from starting.
    let is_exempt = match collection {
        BINDINGS => [POLICIES, BINDINGS].contains(&&*call.resource.collection) || call.resource.traits.review,
        _ => call.resource.group == GROUP,
    };
    !is_exempt && call.server.store.count(collection) > 0 && call.server.started.load(Ordering::Relaxed)
}

fn is_validated(call: &Call) -> bool {
    is_subject_to(call, BINDINGS) || is_subject_to(call, VALIDATING)
}

/// Whether the call's body is of another kind than the object that it changes. It is then the body that is admitted.
fn has_other_body(call: &Call) -> bool {
    call.subresource.is_some_and(|subresource| call.resource.body_of(subresource).is_some())
}

// Below, the rare work is boxed so that it adds nothing to the size of every write's future.

/// For an object that is about to be stored.
pub(super) async fn mutate(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    if !is_subject_to(call, MUTATING) {
        return Ok(());
    }
    let attempt = Attempt::write(call, old);
    if let (Some(Subresource::Scale), Some(old)) = (call.subresource, old) {
        let [mut asked, current] = [object, old].map(|workload| scale::scale_of(&call.resource, workload));
        Box::pin(mutation::run(&attempt, &mut asked, &current)).await?;
        call.refuse(&attempt.kind, &call.name, attempt.kind.validate(&asked, None, None))?;
        scale::set_replicas(&call.resource, object, &asked);
    } else if !has_other_body(call) {
        Box::pin(mutation::run(&attempt, object, old.unwrap_or(&Value::Null))).await?;
    }
    Ok(())
}

/// For an object that is about to be stored.
pub(super) async fn validate(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    if !is_validated(call) {
        return Ok(());
    }
    let attempt = Attempt::write(call, old);
    if let (Some(Subresource::Scale), Some(old)) = (call.subresource, old) {
        let [asked, current] = [object, old].map(|workload| scale::scale_of(&call.resource, workload));
        Box::pin(judge(&attempt, Objects { new: &asked, old: &current })).await?;
    } else if !has_other_body(call) {
        Box::pin(judge(&attempt, Objects { new: object, old: old.unwrap_or(&Value::Null) })).await?;
    }
    Ok(())
}

/// For a body that is never stored as it is, such as a Binding or a TokenRequest.
pub(crate) async fn admit_request(call: &Call, body: &mut Value) -> Result<(), Failure> {
    admit(call, || Attempt::write(call, None), body, &Value::Null).await
}

pub(super) async fn admit_deletion(call: &Call, object: &Value, options: &Value) -> Result<(), Failure> {
    admit(call, || Attempt::new(call, Operation::Delete, options.clone()), &mut Value::Null, object).await
}

pub(super) async fn admit_connection(call: &Call, options: &Value) -> Result<(), Failure> {
    let mut admitted = options.clone();
    admit(call, || Attempt::new(call, Operation::Connect, Value::Null), &mut admitted, &Value::Null).await?;
    match admitted == *options {
        true => Ok(()),
        false => Err(Failure::internal("a mutating webhook may allow or refuse a connection, but not change it")),
    }
}

async fn admit<'c>(
    call: &Call,
    attempt: impl Fn() -> Attempt<'c>,
    new: &mut Value,
    old: &Value,
) -> Result<(), Failure> {
    if is_subject_to(call, MUTATING) {
        Box::pin(mutation::run(&attempt(), new, old)).await?;
    }
    if is_validated(call) {
        Box::pin(judge(&attempt(), Objects { new, old })).await?;
    }
    Ok(())
}

async fn judge(attempt: &Attempt<'_>, objects: Objects<'_>) -> Result<(), Failure> {
    if is_subject_to(attempt.call, BINDINGS) {
        policy::enforce(attempt, objects).await?;
    }
    if is_subject_to(attempt.call, VALIDATING) {
        webhook::validate(attempt, objects).await?;
    }
    Ok(())
}
