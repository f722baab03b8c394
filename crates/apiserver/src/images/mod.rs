//! The kinds that read or change an ImageStream, imports, and the registry policy.

mod builders;
mod import;
mod inspect;
mod on_use;
pub(crate) mod policy;
mod tags;
pub(crate) mod upkeep;

use evenkeel_images::Pauses;
use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config;
use evenkeel_kinds::openshift::image::{GROUP, IMAGES, STREAMS, TAGGED_AT, stream, views};
use evenkeel_schema::time;
use http::StatusCode;
use http_body_util::Full;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::access::{self, Action, Verb};
use crate::call::Call;
use crate::failure::{self, Failure};
use crate::http::{Body, Response, boxed, respond};
use crate::read::{self, View};
use crate::server::Server;
use crate::write::{self, Options};
use crate::{CONTROLLERS_USER, own, special, stored};

/// What the server remembers of its imports.
#[derive(Default)]
pub(crate) struct Imports {
    pauses: Pauses,
    on_use: on_use::Attempts,
}

/// Whether [`answer`] is for this call.
pub(crate) fn serves(call: &Call, verb: Verb) -> bool {
    let is_stored = matches!(&*call.resource.collection, IMAGES | STREAMS);
    let is_read = matches!(verb, Verb::Get | Verb::List) && !call.namespace.is_empty();
    call.resource.group == GROUP && call.resource.custom.is_none() && (!is_stored || is_read)
}

pub(crate) async fn answer(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    if matches!(verb, Verb::Get | Verb::List) {
        on_use::import(call).await?;
    }
    let respond = |object| View::negotiate(call, call.body_kind())?.respond_with_object(StatusCode::OK, object);
    match call.resource.kind.as_str() {
        "ImageStream" if call.subresource == Some(Subresource::Layers) => {
            let stream = call.object().await?;
            respond(views::layers(&stream, &images_of(&call.server, &stream)?))
        }
        "ImageStream" if verb == Verb::List => read::list(call).await,
        "ImageStream" => read::get(call).await,
        "ImageStreamImage" => respond(stream_image(call)?),
        "ImageStreamImport" => import::create(call, body).await,
        "ImageStreamMapping" => map(call, body).await,
        _ => tags::answer(call, verb, body).await,
    }
}

/// Whether the call's user could put any registry into the policy, and so needn't.
pub(crate) fn may_vouch(call: &Call) -> bool {
    let action = Action { name: config::NAME, ..Action::on("update", config::GROUP, "images") };
    let acts_for_others = call.user.name == CONTROLLERS_USER || own::is_author(&call.user);
    !acts_for_others && access::grant(&call.server, &call.user, &action).is_some()
}

/// The item of a stream's history that has the image, itself or in its index. The start of a digest will do.
pub(crate) fn find<'s>(server: &Server, stream: &'s Value, id: &str) -> Result<Option<(&'s Value, String)>, Failure> {
    let is_it = |digest: &&str| {
        !id.is_empty() && (digest.starts_with(id) || digest.trim_start_matches("sha256:").starts_with(id))
    };
    let mut found: Option<(_, String)> = None;
    for event in stream::events(stream) {
        // Most images can be ruled out without parsing them.
        let entry = server.store.get(IMAGES, event["image"].text());
        let entry = entry.filter(|it| str::from_utf8(&it.value).is_ok_and(|json| json.contains(id)));
        let image = entry.as_deref().map(stored::decode).transpose()?.unwrap_or_default();
        let below = image["dockerImageManifests"].items().iter().map(|it| it["digest"].text());
        for digest in [event["image"].text()].into_iter().chain(below).filter(is_it) {
            if found.get_or_insert_with(|| (event, digest.into())).1 != digest {
                return Err(Failure::BadRequest(format!("the digests of several images begin with {id:?}")));
            }
        }
    }
    Ok(found)
}

fn stream_image(call: &Call) -> Result<Value, Failure> {
    let parts = call.name.split_once('@');
    let (name, id) = parts.ok_or_else(|| Failure::bad_request("the name must be of the form STREAM@DIGEST"))?;
    let absent = || Failure::NotFound(call.subject(&call.name));
    let stream = call.server.object(STREAMS, &call.namespace, name)?.ok_or_else(absent)?;
    let (event, digest) = find(&call.server, &stream, id)?.ok_or_else(absent)?;
    let image = call.server.object(IMAGES, "", &digest)?.ok_or_else(absent)?;
    Ok(views::stream_image(&stream, event, &digest, image))
}

/// Every Image of the stream's history, and those in their indexes.
fn images_of(server: &Server, stream: &Value) -> Result<Vec<Value>, Failure> {
    let mut waiting: Vec<String> = stream::events(stream).map(|event| event["image"].text().into()).collect();
    let (mut seen, mut images) = (std::collections::HashSet::new(), Vec::new());
    while let Some(digest) = waiting.pop() {
        if seen.insert(digest.clone())
            && let Some(image) = server.object(IMAGES, "", &digest)?
        {
            waiting.extend(image["dockerImageManifests"].items().iter().map(|it| it["digest"].text().into()));
            images.push(image);
        }
    }
    Ok(images)
}

/// An ImageStreamMapping, by which the registry tells of a push.
async fn map(call: &Call, body: Body) -> Result<Response, Failure> {
    let (mapping, options) = special::read_request(call, body).await?;
    let (name, image) = (mapping["metadata"]["name"].text(), &mapping["image"]);
    call.about(STREAMS, name)?.entry()?;
    keep_image(call, image, &options).await?;
    let found = (image["dockerImageReference"].text(), image["metadata"]["name"].text());
    let record = |stream: &mut Value| {
        stream::record(stream, mapping["tag"].text(), found, &now());
        Ok(())
    };
    change_stream(call, name, &options, record).await?;
    Ok(respond::json(StatusCode::CREATED, &failure::success()))
}

/// Stores an Image that a tag is about to point at. One that is there is marked, so that it isn't pruned just now.
async fn keep_image(call: &Call, image: &Value, options: &Options) -> Result<(), Failure> {
    if options.dry_run {
        return Ok(());
    }
    let path = format!("/apis/{GROUP}/v1/images/{}", own::escaped(image["metadata"]["name"].text()));
    match own::merge(&call.server, &path, &json!({"metadata": {"annotations": {TAGGED_AT: now()}}})).await {
        Err(Failure::NotFound(_)) => match own::save(&call.server, IMAGES, image).await {
            Err(Failure::AlreadyExists(_)) => Ok(()),
            outcome => outcome,
        },
        outcome => outcome,
    }
}

/// Changes a stream's spec and status together, as the call's user. One that is absent is made.
async fn change_stream(
    call: &Call,
    name: &str,
    options: &Options,
    change: impl Fn(&mut Value) -> Result<(), Failure>,
) -> Result<Value, Failure> {
    let call = Call { moves_tags: true, ..call.about(STREAMS, name)? };
    let changed = |stream: &Value| {
        let mut stream = stream.clone();
        change(&mut stream).map(|()| stream)
    };
    if call.find().is_none() {
        let first = changed(&stream::empty(&call.namespace, name))?;
        match write::create_one(&call, boxed(Full::from(first.to_string()))).await {
            Err(Failure::AlreadyExists(_)) => {}
            created => return created?.into_object(),
        }
    }
    write::revise(&call, options, changed).await?.into_object()
}

pub(crate) fn now() -> String {
    time::format(Timestamp::now())
}
