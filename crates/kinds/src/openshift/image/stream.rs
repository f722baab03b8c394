//! An ImageStream's tags: what each is asked to be, in `spec`, and the images that it has had, in `status`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{GROUP, ON_USE, registry};
use crate::json::Json;

/// In one ImageStreamImport.
pub const MAX_IMPORTS: usize = 50;
/// Of one tag. The registry keeps fewer, unless they are in use.
const MAX_HISTORY: usize = 100;
/// On a stream: when it was last imported.
pub const CHECKED: &str = "openshift.io/image.dockerRepositoryCheck";
/// On a stream: the sources that an administrator has named, and that the controller may therefore import as one would.
/// The server alone sets it.
pub const VOUCHED: &str = "evenkeel.io/vouched";
const FAILURE: &str = "ImportSuccess";

pub fn empty(namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ImageStream", "metadata": metadata})
}

/// Its repository in the cluster's registry.
pub fn repository(stream: &Value) -> String {
    format!("{}/{}/{}", registry::NAME, stream["metadata"]["namespace"].text(), stream["metadata"]["name"].text())
}

/// Whether an image of this name is in the cluster's registry.
pub fn is_own(reference: &str) -> bool {
    reference.strip_prefix(registry::NAME).is_some_and(|rest| rest.starts_with('/'))
}

pub fn vouched(stream: &Value) -> impl Iterator<Item = &str> {
    stream["metadata"]["annotations"][VOUCHED].text().split_whitespace()
}

/// The tags of `spec` by name, for work on all of them.
pub fn all_asked(stream: &Value) -> BTreeMap<&str, &Value> {
    stream["spec"]["tags"].items().iter().map(|tag| (tag["name"].text(), tag)).collect()
}

/// Each tag's name, with a copy of the stream that has that tag alone.
pub fn tag_by_tag(stream: &Value) -> impl Iterator<Item = (&str, Value)> {
    let (asked, mut bare) = (all_asked(stream), json!({"spec": {"lookupPolicy": stream["spec"]["lookupPolicy"]}}));
    let own = ["namespace", "name", "uid", "resourceVersion", "creationTimestamp", "labels"];
    own.iter().for_each(|field| bare["metadata"].copy_from(&stream["metadata"], field));
    bare["status"].copy_from(&stream["status"], "dockerImageRepository");
    let names = stream["status"]["tags"].items().iter().map(|it| it["tag"].text()).chain(asked.keys().copied());
    BTreeSet::from_iter(names).into_iter().map(move |tag| {
        let mut single = bare.clone();
        single["spec"].set("tags", asked.get(tag).map(|it| json!([it])));
        single["status"].set("tags", place(stream, tag).is_ok().then(|| json!([history(stream, tag)])));
        (tag, single)
    })
}

/// The tag in `spec`, or null.
pub fn asked<'s>(stream: &'s Value, tag: &str) -> &'s Value {
    stream["spec"]["tags"].items().iter().find(|it| it["name"] == tag).unwrap_or(&Value::Null)
}

/// The tag in `status`, or null.
pub fn history<'s>(stream: &'s Value, tag: &str) -> &'s Value {
    place(stream, tag).map_or(&Value::Null, |index| &stream["status"]["tags"][index])
}

/// Where the tag is in `status`, which is in the order of the names, or else where it belongs.
fn place(stream: &Value, tag: &str) -> Result<usize, usize> {
    stream["status"]["tags"].items().binary_search_by(|it| it["tag"].text().cmp(tag))
}

/// The tag's present image, as an item of its history.
pub fn latest<'s>(stream: &'s Value, tag: &str) -> Option<&'s Value> {
    history(stream, tag)["items"].items().first()
}

/// Every item of every tag's history.
pub fn events(stream: &Value) -> impl Iterator<Item = &Value> {
    stream["status"]["tags"].items().iter().flat_map(|tag| tag["items"].items())
}

/// The name by which to pull the tag's present image.
pub fn resolve(stream: &Value, tag: &str) -> Option<String> {
    let event = latest(stream, tag)?;
    let is_local = asked(stream, tag)["referencePolicy"]["type"] == "Local" && !event["image"].is_blank();
    match stream["status"]["dockerImageRepository"].as_str().filter(|it| is_local && !it.is_empty()) {
        Some(repository) => Some(format!("{repository}@{}", event["image"].text())),
        None => Some(event["dockerImageReference"].text().to_owned()),
    }
}

/// Adds or replaces a tag in `spec`.
pub fn ask(stream: &mut Value, tag: Value) {
    match stream["spec"]["tags"].items_mut().iter_mut().find(|it| it["name"] == tag["name"]) {
        Some(known) => *known = tag,
        None => stream["spec"]["tags"].push(tag),
    }
}

/// Removes a tag and its history. Says whether there was one.
pub fn remove(stream: &mut Value, tag: &str) -> bool {
    let existed = !asked(stream, tag).is_null() || !history(stream, tag).is_null();
    for (list, field) in [("/spec/tags", "name"), ("/status/tags", "tag")] {
        if let Some(Value::Array(tags)) = stream.pointer_mut(list) {
            tags.retain(|it| it[field] != tag);
        }
    }
    existed
}

/// Makes an image the tag's present one.
pub fn record(stream: &mut Value, tag: &str, (reference, digest): (&str, &str), now: &str) {
    let generation = asked(stream, tag)["generation"].as_i64().unwrap_or(stream["metadata"]["generation"].int());
    let event = json!({"created": now, "dockerImageReference": reference, "image": digest, "generation": generation});
    change_history(stream, tag, |history| {
        let mut items = history["items"].items().to_vec();
        match items.first_mut() {
            Some(same)
                if same["image"] == digest && (!digest.is_empty() || same["dockerImageReference"] == reference) =>
            {
                ["dockerImageReference", "generation"].iter().for_each(|field| same.copy_from(&event, field));
            }
            _ => items.insert(0, event),
        }
        items.truncate(MAX_HISTORY);
        history.set("items", items);
        history.unset("conditions");
    });
}

/// Notes that the tag's import failed. Its images stay.
pub fn fail(stream: &mut Value, tag: &str, (reason, message): (&str, &str), now: &str) {
    let generation = asked(stream, tag)["generation"].int();
    change_history(stream, tag, |history| {
        let known = &history["conditions"][0];
        let is_same = known["message"] == message && known["generation"] == generation;
        let since = if is_same { known["lastTransitionTime"].text() } else { now };
        let condition = json!({
            "type": FAILURE, "status": "False", "reason": reason, "message": message, "generation": generation,
            "lastTransitionTime": since,
        });
        history.set("conditions", json!([condition]));
    });
}

/// Why the tag's last import failed.
pub fn failure<'s>(stream: &'s Value, tag: &str) -> Option<&'s str> {
    history(stream, tag)["conditions"].items().iter().find(|it| it["type"] == FAILURE)?["message"].as_str()
}

fn change_history(stream: &mut Value, tag: &str, change: impl FnOnce(&mut Value)) {
    let index = place(stream, tag).unwrap_or_else(|index| {
        stream["status"]["tags"].push(json!({"tag": tag}));
        stream["status"]["tags"].items_mut()[index..].rotate_right(1);
        index
    });
    change(&mut stream["status"]["tags"][index]);
}

/// Whether this tag of `spec` gets its images from a registry.
pub fn is_imported(tag: &Value) -> bool {
    tag["from"]["kind"] == "DockerImage" && tag["reference"] != true
}

/// Whether this tag of `spec` has yet to be tried as it now is.
pub fn is_pending(stream: &Value, tag: &Value) -> bool {
    let history = history(stream, tag["name"].text());
    let tried = [&history["items"][0], &history["conditions"][0]].map(|it| it["generation"].as_i64());
    is_imported(tag) && tried.into_iter().max().flatten() < Some(tag["generation"].int())
}

/// Whether this tag of `spec` is left alone until somebody reads its stream.
pub fn awaits_use(stream: &Value, tag: &Value) -> bool {
    let is_untouched = tag["generation"] == 1 && latest(stream, tag["name"].text()).is_none();
    is_imported(tag) && is_untouched && stream["metadata"]["labels"][ON_USE] == "true"
}

/// The item of an ImageStreamImport that imports this tag of `spec`.
pub fn import_of(tag: &Value) -> Value {
    let mut wanted = json!({"to": {"name": tag["name"]}});
    ["from", "importPolicy", "referencePolicy"].iter().for_each(|field| wanted.copy_from(tag, field));
    wanted
}

/// The other tag of the same stream that this tag of `spec` follows.
pub fn alias_of<'t>(stream: &Value, tag: &'t Value) -> Option<&'t str> {
    let (from, own) = (&tag["from"], &stream["metadata"]);
    let (name, target) = from["name"].text().split_once(':').unwrap_or((own["name"].text(), from["name"].text()));
    let is_here = own["name"] == name && from.get("namespace").is_none_or(|it| *it == own["namespace"]);
    (from["kind"] == "ImageStreamTag" && is_here).then_some(target)
}

/// Gives each alias the image of the tag that it follows, where that has moved since `old` or the alias is new.
pub fn follow_aliases(stream: &mut Value, old: &Value, now: &str) {
    const LONGEST_CHAIN: usize = 8;
    let tags = stream["spec"]["tags"].items().iter();
    let alias = |tag: &Value| Some((tag["name"].text().to_owned(), alias_of(stream, tag)?.to_owned()));
    let mut waiting: Vec<_> = tags.filter_map(alias).collect();
    for _ in 0..LONGEST_CHAIN {
        let before = waiting.len();
        waiting.retain(|(alias, target)| {
            let is_new = asked(stream, alias)["from"] != asked(old, alias)["from"];
            let moved = latest(stream, target).filter(|event| is_new || latest(old, target) != Some(event)).cloned();
            let image = |event: &Value| {
                record(stream, alias, (event["dockerImageReference"].text(), event["image"].text()), now)
            };
            moved.as_ref().map(image).is_none()
        });
        if waiting.len() == before {
            break;
        }
    }
}
