//! Deleting objects: at once, after a grace period, or when their finalizers are gone.

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::meta::{FOREGROUND, ORPHAN};
use evenkeel_kinds::{Subresource, policy};
use evenkeel_schema::{Shape, conform, shape_of, time};
use futures::TryStreamExt;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::commit::{self, Mode};
use super::options::is_dry_run;
use super::update::is_released;
use super::{Written, body};
use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, respond};
use crate::read::{self, View};
use crate::{admission, stored};

const OPTIONS: &str = "DeleteOptions";
/// How many objects of a collection are deleted at a time, and so in one commit.
const GROUP_SIZE: usize = 64;

pub(crate) struct Options {
    pub(crate) dry_run: bool,
    grace_seconds: Option<i64>,
    /// `Some(None)` asks for background deletion, which needs no finalizer.
    finalizer: Option<Option<&'static str>>,
    /// As a `DeleteOptions`, for webhooks and policies.
    stated: Value,
    pub(crate) preconditions: Value,
}

pub(crate) async fn delete(call: &Call, body: Body) -> Result<Response, Failure> {
    let (view, options) = (View::negotiate(call, call.resource.clone())?, Options::read(call, body).await?);
    let (written, gone) = delete_one(call, &options, &stored::key(&call.namespace, &call.name)).await?;
    if !gone || call.resource.traits.returns_deleted {
        return written.respond(&view, StatusCode::OK);
    }
    let mut status = failure::success();
    status.set("details", call.subject(&call.name).details());
    status["details"].copy_from(&written.into_object()?["metadata"], "uid");
    Ok(respond::json(StatusCode::OK, &status))
}

pub(crate) async fn delete_collection(call: &Call, body: Body) -> Result<Response, Failure> {
    let (view, options) = (View::negotiate(call, call.resource.clone())?, &Options::read(call, body).await?);
    let (metadata, entries) = read::page(call).await?;
    let keys: Vec<Result<_, Failure>> = entries.iter().map(|entry| Ok(entry.key.clone())).collect();
    let deleting = futures::stream::iter(keys).try_for_each_concurrent(GROUP_SIZE, |key| async move {
        match delete_one(call, options, &key).await {
            Ok(_) | Err(Failure::NotFound(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    });
    deleting.await?;
    read::respond_with_list(view, &metadata, entries)
}

/// Also says whether the object is gone.
pub(crate) async fn delete_one(call: &Call, options: &Options, key: &str) -> Result<(Written, bool), Failure> {
    let subject = || call.subject(stored::split_key(key).1);
    loop {
        let entry =
            call.server.store.get(&call.resource.collection, key).ok_or_else(|| Failure::NotFound(subject()))?;
        let old = call.read(&entry).await?;
        options.check_preconditions(call, &old)?;
        // An eviction has been admitted as what it is.
        if call.subresource.is_none() {
            admission::validate_deletion(call, &old, &options.stated).await?;
        }
        let _closed = admission::hold_back_creations(call).await;
        let mut marked = mark(call, &old, options, Timestamp::now());
        admission::name_deleter(call, &mut marked);
        let gone = is_released(call, &marked);
        if !gone && marked == old {
            return Ok((Written::Object(old), false));
        }
        // A kind without grace periods shows no sign of a deletion that is over at once.
        let last = if gone && call.resource.rules.grace_period(&old, None).is_none() { old } else { marked };
        if let Some(written) = commit::commit(
            call,
            last,
            Some(&entry),
            Mode { dry_run: options.dry_run, delete: gone, guards: Vec::new() },
        )
        .await?
        {
            return Ok((written, gone));
        }
    }
}

/// The object, marked as being deleted. Deleting again can shorten the grace period, but never lengthen it.
fn mark(call: &Call, old: &Value, options: &Options, now: Timestamp) -> Value {
    let mut object = old.clone();
    let metadata = &mut object["metadata"];
    let shifted =
        |from: Timestamp, seconds| from.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX);
    let (seconds, deadline) = match time::parse(metadata["deletionTimestamp"].text()) {
        None => {
            if let Some(generation) = metadata["generation"].as_i64() {
                metadata.set("generation", generation.saturating_add(1));
            }
            let seconds = call.resource.rules.grace_period(old, options.grace_seconds).unwrap_or(0);
            (seconds, shifted(now, seconds))
        }
        Some(deadline) => {
            let given = metadata["deletionGracePeriodSeconds"].int();
            let seconds = options.grace_seconds.map_or(given, |asked| if asked < 0 { 1 } else { asked }).min(given);
            (seconds, shifted(deadline, seconds - given))
        }
    };
    metadata.set("deletionTimestamp", time::format(deadline));
    metadata.set("deletionGracePeriodSeconds", seconds);
    let undecided = !metadata["finalizers"].texts().any(|name| [ORPHAN, FOREGROUND].contains(&name));
    if let Some(wanted) =
        options.finalizer.or((undecided && call.resource.traits.orphans_by_default).then_some(Some(ORPHAN)))
    {
        let kept =
            metadata["finalizers"].texts().filter(|name| Some(*name) == wanted || ![ORPHAN, FOREGROUND].contains(name));
        let mut finalizers: Vec<&str> = kept.collect();
        finalizers.extend(wanted.filter(|wanted| !finalizers.contains(wanted)));
        let finalizers = (!finalizers.is_empty()).then(|| json!(finalizers));
        metadata.set("finalizers", finalizers);
    }
    call.resource.rules.begin_deletion(&mut object);
    if call.subresource == Some(Subresource::Eviction) {
        policy::mark_evicted(&mut object, now);
    }
    object
}

impl Options {
    /// They come in the body or, failing that, in the query.
    pub(crate) async fn read(call: &Call, body: Body) -> Result<Self, Failure> {
        let bytes = body::read_bytes(body).await?;
        let shape = shape_of("meta/v1.DeleteOptions").unwrap_or(Shape::Raw);
        let mut sent = if bytes.is_empty() { json!({}) } else { body::decode(call, &bytes, &shape)?.value };
        conform(&mut sent, &shape)
            .map_err(|why| Failure::BadRequest(format!("the body can't be read as {OPTIONS}: {why}")))?;
        Self::of(call, sent)
    }

    pub(crate) fn check_preconditions(&self, call: &Call, object: &Value) -> Result<(), Failure> {
        let metadata = &object["metadata"];
        let Some((field, wanted)) = self.preconditions.entries().find(|(field, it)| metadata[field] != **it) else {
            return Ok(());
        };
        let why = format!("Precondition failed: the object's {field} is {}, not {wanted}", metadata[field]);
        Err(Failure::Conflict(call.subject(metadata["name"].text()), why))
    }

    pub(crate) fn of(call: &Call, mut sent: Value) -> Result<Self, Failure> {
        let query = &call.query;
        let invalid = |value: &str, why| {
            Err(Failure::invalid_options(OPTIONS, Fault::new("propagationPolicy", Problem::Invalid(value.into()), why)))
        };
        let orphan = sent["orphanDependents"].as_bool().or(query.choice("orphanDependents"));
        let finalizer = match (sent["propagationPolicy"].as_str().unwrap_or(query.text("propagationPolicy")), orphan) {
            ("", None) => None,
            ("", Some(true)) | ("Orphan", None) => Some(Some(ORPHAN)),
            ("", Some(false)) | ("Background", None) => Some(None),
            ("Foreground", None) => Some(Some(FOREGROUND)),
            (policy, Some(_)) => return invalid(policy, "can't be given together with orphanDependents"),
            (policy, None) => return invalid(policy, "must be Foreground, Background or Orphan"),
        };
        let dry_run = is_dry_run(OPTIONS, sent["dryRun"].texts().chain(query.all("dryRun")))?;
        let grace_seconds = sent["gracePeriodSeconds"].as_i64().or(query.number("gracePeriodSeconds")?);
        sent.set("dryRun", dry_run.then(|| json!(["All"])));
        sent.set("gracePeriodSeconds", grace_seconds);
        sent.set("orphanDependents", orphan);
        sent.default_to("propagationPolicy", query.all("propagationPolicy").next());
        Ok(Self { dry_run, grace_seconds, finalizer, preconditions: sent["preconditions"].clone(), stated: sent })
    }
}
