//! ImageStreamTags and ImageTags, which are read from and written to their stream.

use std::sync::{Arc, OnceLock};

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{IMAGES, STREAMS, stream, views};
use evenkeel_schema::conform;
use http::StatusCode;
use serde_json::{Value, json};

use super::change_stream;
use crate::access::Verb;
use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, respond};
use crate::read::{self, Filter, View};
use crate::special::read_request;
use crate::stored::{self, Entry};
use crate::write::{DeleteOptions, Edit, Options};

pub(super) async fn answer(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    match verb {
        Verb::List => list(call, view),
        Verb::Create => view.respond_with_object(StatusCode::CREATED, create(call, body).await?),
        Verb::Update | Verb::Patch => view.respond_with_object(StatusCode::OK, update(call, verb, body).await?),
        Verb::Delete => delete(call, body).await,
        _ => view.respond_with_object(StatusCode::OK, get(call)?),
    }
}

fn parts(name: &str) -> Result<(&str, &str), Failure> {
    views::split(name).map_err(|why| Failure::BadRequest(format!("the name {name:?} {why}")))
}

fn absent(call: &Call) -> Failure {
    Failure::NotFound(call.subject(&call.name))
}

/// A tag without an image is an ImageTag, but not yet an ImageStreamTag.
fn is_shown(call: &Call, stream: &Value, tag: &str) -> bool {
    let is_named = !stream::asked(stream, tag).is_null() || !stream::history(stream, tag).is_null();
    stream::latest(stream, tag).is_some() || (is_named && call.resource.kind == "ImageTag")
}

fn show(call: &Call, stream: &Value, tag: &str) -> Result<Value, Failure> {
    let digest = stream::latest(stream, tag).map_or("", |event| event["image"].text());
    let image = call.server.object(IMAGES, "", digest)?.unwrap_or_default();
    let make = if call.resource.kind == "ImageTag" { views::tag } else { views::stream_tag };
    let mut shown = make(stream, tag, image);
    conform(&mut shown, &call.resource.shape).map_err(Failure::internal)?;
    Ok(shown)
}

fn get(call: &Call) -> Result<Value, Failure> {
    let (name, tag) = parts(&call.name)?;
    let stream = call.server.object(STREAMS, &call.namespace, name)?.filter(|it| is_shown(call, it, tag));
    show(call, &stream.ok_or_else(|| absent(call))?, tag)
}

fn list(call: &Call, view: View) -> Result<Response, Failure> {
    let (filter, mut entries) = (Filter::of(call)?, Vec::new());
    let streams = call.server.store.list(STREAMS, &filter.prefix);
    for stored in &streams.entries {
        let whole = stored::decode(stored)?;
        for (tag, stream) in stream::tag_by_tag(&whole).filter(|(tag, stream)| is_shown(call, stream, tag)) {
            let mut shown = show(call, &stream, tag)?;
            // As in OpenShift, a list leaves out what makes an image large.
            if let Some(image) = shown.get_mut("image") {
                ["dockerImageLayers", "dockerImageMetadata"].iter().for_each(|field| drop(image.unset(field)));
            }
            let (key, value) = (format!("{}:{tag}", stored.key).into(), stored::encode(&shown)?);
            let entry = Entry { key, revision: stored.revision, value, derived: OnceLock::new() };
            entries.extend(filter.matches(&entry).then(|| Arc::new(entry)));
        }
    }
    read::respond_with_list(view, &json!({"resourceVersion": streams.revision.to_string()}), entries)
}

async fn create(call: &Call, body: Body) -> Result<Value, Failure> {
    let (wanted, options) = read_request(call, body).await?;
    let whole = wanted["metadata"]["name"].text();
    let (name, tag) = parts(whole)?;
    let add = |stream: &mut Value| {
        if !stream::asked(stream, tag).is_null() {
            return Err(Failure::AlreadyExists(call.subject(whole)));
        }
        stream::ask(stream, views::asked_by(&wanted, &Value::Null, tag));
        Ok(())
    };
    show(call, &change_stream(call, name, &options, add).await?, tag)
}

async fn update(call: &Call, verb: Verb, body: Body) -> Result<Value, Failure> {
    let ((name, tag), edit) = (parts(&call.name)?, Edit::read(call, &call.resource, verb, body).await?);
    let change = |stream: &mut Value| {
        let before = show(call, stream, tag)?;
        let wanted = edit.result(Some(&before))?;
        let is_stale = |sent: &Value| *sent != stream["metadata"]["resourceVersion"];
        if wanted["metadata"].get("resourceVersion").is_some_and(is_stale) {
            return Err(Failure::Conflict(call.subject(&call.name), "its stream has been modified".into()));
        }
        if !wanted["metadata"]["labels"].is_blank() && wanted["metadata"]["labels"] != stream["metadata"]["labels"] {
            return Err(Failure::bad_request("a tag has the labels of its stream: change them there"));
        }
        // Pointing a tag at the same source again looks that up again.
        let mut asked = views::asked_by(&wanted, &before, tag);
        asked.default_to("generation", 0);
        stream::ask(stream, asked);
        Ok(())
    };
    show(call, &change_stream(call, name, &edit.options, change).await?, tag)
}

async fn delete(call: &Call, body: Body) -> Result<Response, Failure> {
    let ((name, tag), asked) = (parts(&call.name)?, DeleteOptions::read(call, body).await?);
    let mut options = Options::of(call, "DeleteOptions")?;
    options.dry_run |= asked.dry_run;
    let remove = |stream: &mut Value| {
        if stream::remove(stream, tag) { asked.check_preconditions(call, stream) } else { Err(absent(call)) }
    };
    change_stream(call, name, &options, remove).await?;
    Ok(respond::json(StatusCode::OK, &failure::success()))
}
