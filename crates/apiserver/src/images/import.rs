//! ImageStreamImport: the server asks registries about images and, if told to, records them in a stream.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{IMAGES, STREAMS, stream};
use evenkeel_schema::conform;
use futures::{FutureExt, StreamExt};
use http::StatusCode;
use serde_json::{Value, json};

use super::inspect::{Inspector, Miss};
use super::{change_stream, keep_image, now};
use crate::admission::stamp_tags;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::special::read_request;
use crate::write::Options;

const AT_ONCE: usize = 8;

/// One image that was asked for, and what came of it: its Image, then those of its index.
struct Item {
    wanted: Value,
    outcome: Result<Vec<Value>, Miss>,
}

pub(super) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (mut request, options) = read_request(call, body).await?;
    let stream = call.server.object(STREAMS, &call.namespace, request["metadata"]["name"].text())?.unwrap_or_default();
    let (inspector, spec) = (Inspector::new(call, &stream)?, &request["spec"]);
    let (mut wanted, mut status) = (spec["images"].items().to_vec(), json!({}));
    if let Some(repository) = spec.get("repository") {
        let (all, outcome) = whole_repository(&inspector, repository).await;
        wanted.extend(all);
        status.set("repository", outcome);
    }
    let inspections: Vec<_> = wanted.into_iter().map(|wanted| inspect(&inspector, wanted).boxed()).collect();
    let items: Vec<Item> = futures::stream::iter(inspections).buffered(AT_ONCE).collect().await;
    if spec["images"].items().iter().chain(spec.get("repository")).any(|it| it["includeManifest"] == true) {
        call.warn(["includeManifest has no effect: read manifests from the registry".into()]);
    }
    if spec["import"] == true {
        let note = status["repository"]["status"]["message"].as_str().map_or_else(now, String::from);
        status.set("import", record(call, &request, &stream, (&items, &note), &options).await?);
    }
    for (index, item) in items.iter().enumerate() {
        let holder = if index < spec["images"].items().len() { &mut status } else { &mut status["repository"] };
        holder["images"].push(item.status());
    }
    request.set("status", status);
    conform(&mut request, &call.resource.shape).map_err(Failure::internal)?;
    view.respond_with_object(StatusCode::CREATED, request)
}

async fn inspect(inspector: &Inspector, wanted: Value) -> Item {
    Item { outcome: inspector.images(&wanted).await, wanted }
}

/// What to ask for, one for each of the repository's first tags, and the repository's status.
async fn whole_repository(inspector: &Inspector, repository: &Value) -> (Vec<Value>, Value) {
    let mut names = match inspector.tags(repository).await {
        Ok(names) => names,
        Err(miss) => return (Vec::new(), json!({"status": miss.status()})),
    };
    names.sort_by_key(|name| name.tag() != Some("latest"));
    let rest = names.split_off(names.len().min(stream::MAX_IMPORTS));
    let wanted = names.iter().map(|name| {
        let mut wanted = repository.clone();
        wanted["from"].set("name", name.to_string());
        wanted.set("to", json!({"name": name.tag()}));
        wanted
    });
    let rest = Value::from_iter(rest.iter().filter_map(|name| name.tag()));
    (wanted.collect(), json!({"status": {"status": "Success"}, "additionalTags": rest}))
}

/// `before` is the stream as it was when the request came. `note` is the time, or why a repository has no tags.
async fn record(
    call: &Call,
    request: &Value,
    before: &Value,
    (items, note): (&[Item], &str),
    options: &Options,
) -> Result<Value, Failure> {
    for item in items {
        let present = stream::latest(before, &item.tag()).map(|event| &event["image"]);
        let images = item.outcome.as_deref().unwrap_or_default();
        let is_new = images.first().is_some_and(|top| Some(&top["metadata"]["name"]) != present);
        for image in images.iter().rev() {
            if is_new || call.server.store.get(IMAGES, image["metadata"]["name"].text()).is_none() {
                keep_image(call, image, options).await?;
            }
        }
    }
    let (own, now) = (&request["metadata"], now());
    let change = |stream: &mut Value| {
        // The controller says which spec it read, so that it never undoes a user's change.
        if ["uid", "generation"].iter().any(|it| own.get(it).is_some_and(|read| *read != stream["metadata"][it])) {
            return Err(Failure::Conflict(call.subject(own["name"].text()), "its stream has been modified".into()));
        }
        let old = stream.clone();
        items.iter().for_each(|item| item.ask(stream));
        stamp_tags(stream, &old);
        for item in items {
            match item.outcome.as_deref() {
                Ok([top, ..]) => {
                    let found = (top["dockerImageReference"].text(), top["metadata"]["name"].text());
                    stream::record(stream, &item.tag(), found, &now);
                }
                Ok([]) => {}
                Err(miss) => stream::fail(stream, &item.tag(), (miss.reason(), &miss.to_string()), &now),
            }
        }
        stream["metadata"]["annotations"].set(stream::CHECKED, note);
        Ok(())
    };
    change_stream(call, own["name"].text(), options, change).await
}

impl Item {
    /// The one that was named, or else the source's own.
    fn tag(&self) -> String {
        let source = self.wanted["from"]["name"].text().parse::<evenkeel_images::Reference>().ok();
        let own = source.as_ref().and_then(|source| source.tag());
        self.wanted["to"]["name"].as_str().or(own).unwrap_or("latest").into()
    }

    fn ask(&self, stream: &mut Value) {
        let tag = self.tag();
        let mut asked = stream::asked(stream, &tag).clone();
        asked.set("name", tag);
        ["from", "importPolicy", "referencePolicy"].iter().for_each(|field| asked.copy_from(&self.wanted, field));
        stream::ask(stream, asked);
    }

    fn status(&self) -> Value {
        match self.outcome.as_deref() {
            Ok(images) => {
                let below = images.get(1..).unwrap_or_default();
                json!({"status": {"status": "Success"}, "tag": self.tag(), "image": images.first(), "manifests": below})
            }
            Err(miss) => json!({"status": miss.status(), "tag": self.tag()}),
        }
    }
}
