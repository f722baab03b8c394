//! The group `image.openshift.io`. Only Image and ImageStream are stored. The other kinds are ways to read or change a
//! stream.

mod describe;
pub mod stream;
pub mod triggers;
pub mod views;

use serde_json::{Value, json};

pub use self::describe::describe;
use crate::Subresource::{Layers, Status};
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::{Column, abridge, since};
use crate::{Kind, Rules, Traits};

pub const GROUP: &str = "image.openshift.io";
pub const IMAGES: &str = "images.image.openshift.io";
pub const STREAMS: &str = "imagestreams.image.openshift.io";

/// The cluster's own registry.
pub mod registry {
    pub const NAMESPACE: &str = "openshift-image-registry";
    pub const SERVICE: &str = "image-registry";
    pub const ROUTE: &str = "default-route";
    /// The Secret with its certificate.
    pub const CERTIFICATE: &str = "image-registry-tls";
    pub const HOST: &str = "image-registry.openshift-image-registry.svc";
    pub const PORT: u16 = 5000;
    /// What its images' names begin with.
    pub const NAME: &str = "image-registry.openshift-image-registry.svc:5000";
}

/// On an Image: when a tag last came to point at it.
pub const TAGGED_AT: &str = "evenkeel.io/tagged-at";
/// A label. The tags that such a stream began with are imported only once somebody reads it.
pub const ON_USE: &str = "evenkeel.io/import-on-use";
pub const MAX_TAGS: usize = 5000;

pub(super) fn kinds() -> Vec<Kind> {
    let editable = &["create", "delete", "get", "list", "patch", "update"];
    let (stream, request) = (Traits { generations: true, ..Traits::default() }, &["create"]);
    vec![
        kind("Image", "images", Image).traits(Traits { cluster_scoped: true, ..Traits::default() }),
        kind("ImageStreamImage", "imagestreamimages", Image).short("isimage").verbs(&["get"]),
        kind("ImageStreamImport", "imagestreamimports", Import).verbs(request),
        kind("ImageStreamMapping", "imagestreammappings", Mapping).verbs(request),
        kind("ImageStream", "imagestreams", Stream)
            .short("is")
            .category("all")
            .traits(stream)
            .subresources(&[Layers, Status]),
        kind("ImageStreamTag", "imagestreamtags", views::StreamTag).short("istag").verbs(editable),
        kind("ImageTag", "imagetags", views::Tag).short("itag").verbs(editable),
    ]
}

pub(crate) fn layers_kind() -> Kind {
    kind("ImageStreamLayers", "imagestreams", Mapping)
}

fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new(GROUP, &format!("openshift/image/v1.{name}"), plural, rules)
}

pub fn stream_name(name: &str) -> names::Verdict {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    let fits = name.starts_with(is_word) && name.ends_with(is_word) && name.split(is_word).all(is_joint);
    // A whole name has room for 255, with the registry and the namespace.
    names::require(name.len() <= 140, "must be no more than 140 characters")?;
    names::require(fits, "must be lowercase letters and digits, joined by '.', '_' or '-'")
}

pub fn tag_name(tag: &str) -> names::Verdict {
    let fits = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    let holds = fits && (1..=128).contains(&tag.len()) && !tag.starts_with(['.', '-']);
    names::require(holds, "a tag must be 1 to 128 letters, digits, '_', '.' or '-', and not begin with the last two")
}

fn digest(name: &str) -> names::Verdict {
    let hex = |prefix, length| name.strip_prefix(prefix).filter(|hex: &&str| hex.len() == length);
    let hex = hex("sha256:", 64).or(hex("sha512:", 128));
    let holds = hex.is_some_and(|hex| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')));
    names::require(holds, "must be a digest, such as sha256: and 64 hexadecimal digits")
}

fn default_policies(holder: &mut Value) {
    holder["importPolicy"].default_to("importMode", "Legacy");
    if holder["referencePolicy"]["type"].is_blank() {
        holder.set("referencePolicy", json!({"type": "Source"}));
    }
}

fn validate_policies(holder: &At) {
    holder.get("importPolicy.importMode").one_of(&["Legacy", "PreserveOriginal"]);
    holder.get("referencePolicy.type").one_of(&["Source", "Local"]);
}

struct Image;

impl Rules for Image {
    fn name(&self, name: &str) -> names::Verdict {
        digest(name)
    }

    fn validate(&self, image: &At) {
        image.get("dockerImageReference").need();
    }

    fn validate_update(&self, image: &At, old: &Value) {
        image.immutable(old, &["dockerImageLayers", "dockerImageManifests", "dockerImageMetadata"]);
    }

    fn columns(&self) -> Vec<Column> {
        let reference = |it: &Value| it.get("image").unwrap_or(it)["dockerImageReference"].text().into();
        vec![Column::text("Image Reference", reference)]
    }
}

struct Stream;

impl Rules for Stream {
    fn name(&self, name: &str) -> names::Verdict {
        stream_name(name)
    }

    fn defaults(&self, stream: &mut Value) {
        let tags = stream.pointer_mut("/spec/tags").into_iter().flat_map(Json::items_mut);
        tags.for_each(default_policies);
    }

    /// Which writes may move its tags depends on how they came, so the server sees to that.
    fn keep_status(&self, _: &mut Value, _: &Value) {}

    fn validate(&self, stream: &At) {
        let mut seen = Unique::default();
        stream.get("spec.tags").max_items(MAX_TAGS);
        stream.get("status.tags").max_items(MAX_TAGS);
        for tag in stream.each("spec.tags") {
            tag.get("name").must(tag_name);
            seen.add(&tag.get("name"));
            validate_policies(&tag);
            let Some(from) = tag.some("from") else { continue };
            from.get("kind").must_be(&["DockerImage", "ImageStreamImage", "ImageStreamTag"]);
            from.get("name").need();
            from.get("namespace").check(names::label);
            if tag["importPolicy"]["scheduled"] == true && from["kind"] != "DockerImage" {
                tag.get("importPolicy.scheduled").invalid("only a tag from a DockerImage can be imported");
            }
        }
    }

    fn prepare_status(&self, stream: &mut Value, _: &Value) {
        stream
            .pointer_mut("/status/tags")
            .map(Json::items_mut)
            .unwrap_or_default()
            .sort_by(|a, b| a["tag"].text().cmp(b["tag"].text()));
    }

    fn validate_status(&self, stream: &At, _: &Value) {
        stream.each("status.tags").for_each(|tag| tag.get("tag").must(tag_name));
    }

    fn columns(&self) -> Vec<Column> {
        let repository = |it: &Value| {
            let (own, status) = (&it["spec"]["dockerImageRepository"], &it["status"]);
            let all = [own, &status["publicDockerImageRepository"], &status["dockerImageRepository"]];
            all.into_iter().find(|it| !it.is_blank()).map_or("", Json::text).into()
        };
        fn filled(stream: &Value) -> impl Iterator<Item = &Value> {
            stream["status"]["tags"].items().iter().filter(|tag| !tag["items"].is_blank())
        }
        vec![
            Column::text("Image Repository", repository),
            Column::text("Tags", |it| abridge(filled(it).map(|tag| tag["tag"].text()))),
            Column::timed("Updated", |it, now| {
                let newest = filled(it).map(|tag| &tag["items"][0]["created"]).max_by_key(|time| time.text());
                newest.map(|time| format!("{} ago", since(time, now))).unwrap_or_default()
            }),
        ]
    }
}

struct Import;

impl Rules for Import {
    fn name(&self, name: &str) -> names::Verdict {
        stream_name(name)
    }

    fn defaults(&self, import: &mut Value) {
        import.pointer_mut("/spec/images").into_iter().flat_map(Json::items_mut).for_each(default_policies);
        import.pointer_mut("/spec/repository").into_iter().for_each(default_policies);
    }

    fn validate(&self, import: &At) {
        let spec = import.get("spec");
        if spec["images"].is_blank() && spec["repository"].is_null() {
            spec.get("images").required("there must be an image or a repository to import");
        }
        spec.get("images").max_items(stream::MAX_IMPORTS);
        for wanted in spec.each("images").chain(spec.some("repository")) {
            wanted.get("from.kind").must_be(&["DockerImage"]);
            wanted.get("from.name").need();
            wanted.some("to.name").inspect(|tag| tag.check(tag_name));
            validate_policies(&wanted);
        }
    }
}

struct Mapping;

impl Rules for Mapping {
    fn name(&self, name: &str) -> names::Verdict {
        stream_name(name)
    }

    fn validate(&self, mapping: &At) {
        mapping.get("tag").must(tag_name);
        mapping.get("image.metadata.name").must(digest);
        mapping.get("image.dockerImageReference").need();
    }
}
