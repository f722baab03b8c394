//! Creating an object.

use evenkeel_kinds::json::Json;
use evenkeel_schema::time;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use super::commit::{self, Mode};
use super::ownership::Ownership;
use super::{Options, Written, read_object};
use crate::admission::{self, Turn};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::stored;

/// How often another name is generated when one is taken.
const NAME_TRIES: usize = 8;
/// So that a generated name still fits a DNS label.
const MAX_PREFIX_BYTES: usize = 58;

pub(crate) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    create_one(call, body).await?.respond(&view, StatusCode::CREATED)
}

pub(crate) async fn create_one(call: &Call, body: Body) -> Result<Written, Failure> {
    let options = Options::of(call, "CreateOptions")?;
    let mut object = read_object(call, &options, &call.resource, body).await?;
    if !matches!(object["metadata"]["resourceVersion"].text(), "" | "0") && !options.dry_run {
        return Err(Failure::bad_request("resourceVersion should not be set on objects to be created"));
    }
    Ownership::new(call, &call.resource, &options).update(None, &mut object);
    for _ in 1..name_prefix(&object).map_or(0, |_| NAME_TRIES) {
        if let Some(written) = insert(call, &options, object.clone()).await? {
            return Ok(written);
        }
    }
    let taken = || Failure::AlreadyExists(call.subject(&call.notes.created.lock()));
    insert(call, &options, object).await?.ok_or_else(taken)
}

/// For an object whose name is to be generated.
fn name_prefix(object: &Value) -> Option<&str> {
    let prefix = object["metadata"]["generateName"].as_str().filter(|_| object["metadata"]["name"].is_null())?;
    Some(&prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)])
}

/// Stores a new object. `None` if its name is taken.
pub(super) async fn insert(call: &Call, options: &Options, mut object: Value) -> Result<Option<Written>, Failure> {
    // The name is generated only afterwards, since a webhook may choose it or its prefix.
    let admitted = admission::mutate(call, &mut object, None).await;
    if let Some(name) = name_prefix(&object).map(|prefix| format!("{prefix}{}", admission::random_suffix())) {
        object["metadata"].set("name", name);
    }
    object["metadata"]["name"].text().clone_into(&mut call.notes.created.lock());
    admitted?;
    admission::name_requester(call, &mut object);
    admission::check_requester(call, &mut object)?;
    let metadata = &mut object["metadata"];
    for field in ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        metadata.unset(field);
    }
    metadata.set("uid", uuid::Uuid::new_v4().to_string());
    metadata.set("creationTimestamp", time::format(Timestamp::now()));
    if call.resource.traits.generations {
        metadata.set("generation", 1);
    }
    commit::prepare(call, &mut object, None)?;
    commit::validate(call, &object, None).await?;
    let converted = commit::converted(call, &object).await?;
    let (store, key) = (&call.server.store, stored::key(&call.namespace, object["metadata"]["name"].text()));
    while store.is_shared() {
        let written = place(call, options, object.clone(), converted.clone()).await?;
        // Otherwise another server has taken an address or a quota's room first, and those are judged again.
        if written.is_some() || store.get(&call.resource.collection, &key).is_some() {
            return Ok(written);
        }
    }
    place(call, options, object, converted).await
}

async fn place(
    call: &Call,
    options: &Options,
    mut object: Value,
    converted: Option<Value>,
) -> Result<Option<Written>, Failure> {
    let turns = [admission::charge(call, &object, None).await?, admission::allocate(call, &mut object).await?];
    let (_open, mut guards) = admission::hold_namespace_open(call, &object).await?;
    guards.extend(Turn::guards(&turns));
    commit::commit_converted(call, object, converted, None, Mode { dry_run: options.dry_run, delete: false, guards })
        .await
}
