//! A stream's tags and images as objects of their own.

use serde_json::{Value, json};

use super::{GROUP, default_policies, stream, stream_name, tag_name};
use crate::Rules;
use crate::check::names;
use crate::json::Json;
use crate::table::{Column, since};

/// The stream and the tag of `STREAM:TAG`.
pub fn split(name: &str) -> Result<(&str, &str), &'static str> {
    let (stream, tag) = name.split_once(':').ok_or("must be of the form STREAM:TAG")?;
    stream_name(stream).and(tag_name(tag)).map(|()| (stream, tag))
}

/// An ImageStreamTag. `image` is the tag's present Image, or null.
pub fn stream_tag(stream: &Value, tag: &str, image: Value) -> Value {
    let (mut view, asked) = (of_tag("ImageStreamTag", stream, tag), stream::asked(stream, tag));
    let event = stream::latest(stream, tag).unwrap_or(&Value::Null);
    view.set("tag", asked.clone());
    view.set("generation", event["generation"].as_i64().unwrap_or(asked["generation"].int()));
    view.set("lookupPolicy", json!({"local": stream["spec"]["lookupPolicy"]["local"] == true}));
    view.copy_from(stream::history(stream, tag), "conditions");
    view.set("image", as_pulled(image, event["image"].text(), stream::resolve(stream, tag)));
    view["metadata"].copy_from(asked, "annotations");
    view
}

/// An ImageTag.
pub fn tag(stream: &Value, tag: &str, image: Value) -> Value {
    let mut view = of_tag("ImageTag", stream, tag);
    view["spec"] = stream::asked(stream, tag).clone();
    view["status"] = stream::history(stream, tag).clone();
    view["image"] =
        stream::latest(stream, tag).map(|it| as_pulled(image, it["image"].text(), stream::resolve(stream, tag))).into();
    view
}

/// An ImageStreamImage. `event` is where the stream has the image, or the index above it.
pub fn stream_image(stream: &Value, event: &Value, digest: &str, image: Value) -> Value {
    let (own, repository) = (&stream["metadata"], event["dockerImageReference"].text().split('@').next());
    let name = format!("{}@{digest}", own["name"].text());
    json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "ImageStreamImage",
        "metadata": {"name": name, "namespace": own["namespace"], "creationTimestamp": event["created"]},
        "image": as_pulled(image, digest, repository.map(|it| format!("{it}@{digest}"))),
    })
}

/// An ImageStreamLayers, given all the stream's Images.
pub fn layers(stream: &Value, images: &[Value]) -> Value {
    let mut view = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ImageStreamLayers", "blobs": {}, "images": {}});
    ["name", "namespace", "uid"].iter().for_each(|field| view["metadata"].copy_from(&stream["metadata"], field));
    for digest in stream::events(stream).map(|event| event["image"].text()).filter(|it| !it.is_empty()) {
        view["images"].set(digest, json!({"imageMissing": true}));
    }
    for image in images {
        let (digest, mut parts) = (image["metadata"]["name"].text(), json!({"imageMissing": false}));
        view["blobs"].set(digest, json!({"size": null, "mediaType": image["dockerImageManifestMediaType"].text()}));
        for layer in image["dockerImageLayers"].items() {
            view["blobs"].set(layer["name"].text(), json!({"size": layer["size"], "mediaType": layer["mediaType"]}));
            parts["layers"].push(layer["name"].clone());
        }
        image["dockerImageManifests"].items().iter().for_each(|it| parts["manifests"].push(it["digest"].clone()));
        if let Some(config) = image["dockerImageMetadata"]["Id"].as_str().filter(|id| *id != digest) {
            view["blobs"].set(config, json!({"size": null, "mediaType": "application/octet-stream"}));
            parts.set("config", config);
        }
        view["images"].set(digest, parts);
    }
    view
}

/// The tag for a stream's `spec` that a write of an ImageStreamTag or an ImageTag asks for. The former has
/// its annotations twice, and those in `metadata` count if they differ from what it was `before`.
pub fn asked_by(view: &Value, before: &Value, tag: &str) -> Value {
    let is_stream_tag = view["kind"] == "ImageStreamTag";
    let mut asked = view[if is_stream_tag { "tag" } else { "spec" }].clone();
    asked.set("name", tag);
    if is_stream_tag
        && view["metadata"]["annotations"] != before["metadata"]["annotations"]
        && (view["tag"]["annotations"] == before["tag"]["annotations"] || !view["metadata"]["annotations"].is_blank())
    {
        asked.copy_from(&view["metadata"], "annotations");
    }
    default_policies(&mut asked);
    asked
}

fn of_tag(kind: &str, stream: &Value, tag: &str) -> Value {
    let (own, mut metadata) = (&stream["metadata"], json!({}));
    ["namespace", "uid", "resourceVersion", "labels"].iter().for_each(|field| metadata.copy_from(own, field));
    metadata.set("name", format!("{}:{tag}", own["name"].text()));
    let since = stream::latest(stream, tag).map_or(&own["creationTimestamp"], |event| &event["created"]);
    metadata.set("creationTimestamp", since.clone());
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata})
}

/// Streams of all projects share an Image, so nothing of whoever brought it first is shown.
fn as_pulled(mut image: Value, digest: &str, reference: Option<String>) -> Value {
    let created = image["metadata"].unset("creationTimestamp");
    image.set("metadata", json!({"name": digest, "creationTimestamp": created}));
    image.set("dockerImageReference", reference);
    ["apiVersion", "kind"].iter().for_each(|field| drop(image.unset(field)));
    image
}

fn updated() -> Column {
    Column::timed("Updated", |it, now| format!("{} ago", since(&it["metadata"]["creationTimestamp"], now)))
}

pub(super) struct StreamTag;

impl Rules for StreamTag {
    fn name(&self, name: &str) -> names::Verdict {
        split(name).map(drop)
    }

    fn columns(&self) -> Vec<Column> {
        let name = Column::field("Image Name", "/image/metadata/name", "").wide();
        vec![Column::field("Image Reference", "/image/dockerImageReference", ""), updated(), name]
    }
}

pub(super) struct Tag;

impl Rules for Tag {
    fn name(&self, name: &str) -> names::Verdict {
        split(name).map(drop)
    }

    fn columns(&self) -> Vec<Column> {
        let sort = |it: &Value| match it["spec"]["from"]["kind"].text() {
            "DockerImage" if it["spec"]["reference"] == true => "Ref",
            "DockerImage" if it["spec"]["importPolicy"]["scheduled"] == true => "Scheduled",
            "ImageStreamTag" => "Track",
            "" => "Push",
            _ => "Tag",
        };
        let state = |it: &Value| match (it["status"]["conditions"][0]["reason"].text(), &it["status"]["items"][0]) {
            ("", Value::Null) => "Importing".into(),
            ("", event) => format!("image/{}", event["image"].text()),
            (reason, _) => format!("ImportFailed ({reason})"),
        };
        let history = Column::count("History", |it| it["status"]["items"].items().len());
        vec![Column::text("Spec", move |it| sort(it).into()), Column::text("Status", state), history, updated()]
    }
}
