//! The last steps of every write: the checks, then the store.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::{Context, Subresource};
use evenkeel_schema::conform;
use evenkeel_store::{Guard, Write, WriteError};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::body::MAX_BYTES;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::Response;
use crate::read::View;
use crate::stored::{self, Entry};
use crate::{admission, convert, definitions, servers};

/// An object at the size limit must still be able to go, which adds marks to it.
const ROOM_FOR_DELETION: usize = 4 << 10;

/// What a write came to.
pub(crate) enum Written {
    Stored(Arc<Entry>),
    /// The result of a dry run, or an object that is stored in another version.
    Object(Value),
}

impl Written {
    pub(crate) fn into_object(self) -> Result<Value, Failure> {
        match self {
            Self::Stored(entry) => stored::decode(&entry),
            Self::Object(object) => Ok(object),
        }
    }

    pub(super) fn respond(self, view: &View, code: StatusCode) -> Result<Response, Failure> {
        match self {
            Self::Stored(entry) => view.respond_with_entry(code, &entry),
            Self::Object(object) => view.respond_with_object(code, object),
        }
    }
}

/// Lets the kind have its say on the object, and brings it back into canonical form.
pub(super) fn prepare(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    let (kind, mut context) = (&call.resource, Context { now: Timestamp::now(), warnings: Vec::new() });
    match (call.subresource, old) {
        (Some(Subresource::Status), Some(old)) => {
            object.copy_from(old, "spec");
            kind.rules.prepare_status(object, old);
            kind.rules.stamp_status(object, old, context.now);
        }
        (Some(part @ (Subresource::EphemeralContainers | Subresource::Resize)), Some(old)) => {
            evenkeel_kinds::core::pod::parts::confine(part, object, old, &mut context);
        }
        (Some(Subresource::Approval), Some(old)) => evenkeel_kinds::certificates::prepare_approval(object, old),
        (Some(Subresource::Binding), _) => {}
        (Some(Subresource::Finalize), Some(old)) => object.copy_from(old, "status"),
        _ => {
            if let Some(old) = old.filter(|_| kind.has(Subresource::Status)) {
                kind.rules.keep_status(object, old);
            }
            admission::give_host(call, object, old)?;
            admission::settle_stream(call, object, old)?;
            kind.rules.prepare(object, old, &mut context);
            admission::name_originator(call, object, old);
        }
    }
    evenkeel_kinds::meta::drop_repeated_owners(object, &mut context);
    call.warn(context.warnings);
    conform(object, &kind.shape).map_err(Failure::internal)?;
    Ok(())
}

pub(super) async fn validate(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    // A binding changes what no update may, and has been checked as what it is.
    if call.subresource != Some(Subresource::Binding) {
        let check = || call.resource.validate(object, old, call.subresource);
        let has_schema = call.resource.custom.is_some() || &*call.resource.collection == definitions::COLLECTION;
        call.refuse(
            &call.resource,
            object["metadata"]["name"].text(),
            if has_schema { aside(check) } else { check() },
        )?;
    }
    if call.subresource.is_none() && old.is_none_or(|old| call.resource.rules.is_new_generation(object, old)) {
        call.warn(call.resource.advice(object));
    }
    crate::login::check_file(call, object);
    admission::validate(call, object, old).await
}

/// Runs what may take seconds, while another thread serves this one's other requests.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Stores `object` in place of `replaces`, or deletes that. `None` if another write got in first.
pub(super) async fn commit(
    call: &Call,
    object: Value,
    replaces: Option<&Entry>,
    mode: Mode,
) -> Result<Option<Written>, Failure> {
    let converted = converted(call, &object).await?;
    commit_converted(call, object, converted, replaces, mode).await
}

/// The object as it is stored, if that is in another version. This may wait for a webhook, so no lock may be held.
pub(super) async fn converted(call: &Call, object: &Value) -> Result<Option<Value>, Failure> {
    match call.resource.is_storage_version() {
        true => Ok(None),
        false => convert::to_stored(&call.server, &call.resource, object.clone()).await.map(Some),
    }
}

/// As [`commit`], for a caller that has asked for [`converted`] before taking its locks.
pub(super) async fn commit_converted(
    call: &Call,
    mut object: Value,
    converted: Option<Value>,
    replaces: Option<&Entry>,
    mode: Mode,
) -> Result<Option<Written>, Failure> {
    let key = stored::key(object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
    let (store, collection) = (&call.server.store, call.resource.collection.clone());
    let value = stored::encode(converted.as_ref().unwrap_or(&object))?;
    let allowance = if object["metadata"]["deletionTimestamp"].is_null() { 0 } else { ROOM_FOR_DELETION };
    if value.len() > MAX_BYTES + allowance && !mode.delete {
        return Err(Failure::TooLarge(format!(
            "the object would be {} bytes, and the limit is {MAX_BYTES}",
            value.len()
        )));
    }
    if mode.dry_run {
        return Ok((replaces.is_some() || store.get(&collection, &key).is_none()).then_some(Written::Object(object)));
    }
    let expected = replaces.map(|entry| entry.revision);
    match store_guarded(call, Write { collection, key: key.into(), expected, value, delete: mode.delete }, mode.guards)
        .await?
    {
        Some(entry) => {
            if mode.delete && &*call.resource.collection == "services" {
                admission::delete_endpoints(&call.server, &entry.key).await;
            }
            if &*call.resource.collection == definitions::COLLECTION {
                definitions::load(&call.server);
            }
            if call.resource.is_storage_version() {
                return Ok(Some(Written::Stored(entry)));
            }
            object["metadata"].set("resourceVersion", entry.revision.to_string());
            Ok(Some(Written::Object(object)))
        }
        None => Ok(None),
    }
}

/// `None` if another write got in first: to the key, or to what one of `guards` is about.
pub(crate) async fn store_guarded(
    call: &Call,
    write: Write,
    mut guards: Vec<Guard>,
) -> Result<Option<Arc<Entry>>, Failure> {
    guards.extend(call.notes.term.clone());
    match call.server.store.write_guarded(write, guards).await {
        Ok(entry) => Ok(Some(entry)),
        Err(WriteError::Overtaken)
            if call.notes.term.as_ref().is_some_and(|term| !servers::holds(&call.server, term)) =>
        {
            Err(Failure::Unavailable("this server no longer leads".into()))
        }
        Err(WriteError::Conflict | WriteError::Overtaken) => Ok(None),
        Err(cause) => Err(cause.into()),
    }
}

pub(super) struct Mode {
    pub(super) dry_run: bool,
    pub(super) delete: bool,
    /// What the locks that the caller holds come to among several servers.
    pub(super) guards: Vec<Guard>,
}
