//! What a change to an ImageStream's tags does to its status.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use evenkeel_images::Reference;
use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{GROUP, STREAMS, stream};
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;
use crate::images::{self, upkeep};
use crate::stored;

/// Of the tags that take their image from a tag or a name, how many one write may change. Each costs a look through a
/// whole stream, and an alias costs that at every write.
const MAX_AT_ONCE: usize = 200;

/// Runs once the object has its name.
pub(crate) fn settle(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    if &*call.resource.collection != STREAMS {
        return Ok(());
    }
    let (old, now) = (old.unwrap_or(&Value::Null), images::now());
    if !call.moves_tags {
        object.copy_from(old, "status");
    }
    upkeep::name_repositories(&call.server, object, upkeep::public_name(&call.server)?.as_deref());
    let changed = stamp_tags(object, old);
    let tags = object["spec"]["tags"].items();
    let is_alias = |tag: &Value| stream::alias_of(object, tag).is_some();
    let is_costly = |(index, tag): &(usize, &Value)| {
        is_alias(tag) || (changed.binary_search(index).is_ok() && !tag["from"].is_null() && !stream::is_imported(tag))
    };
    if tags.iter().enumerate().filter(is_costly).count() > MAX_AT_ONCE {
        let why = format!("its aliases, and the tags that one write copies or refers to, may be at most {MAX_AT_ONCE}");
        call.refuse(
            &call.resource,
            object["metadata"]["name"].text(),
            vec![Fault::new("spec.tags", Problem::TooMany, why)],
        )?;
    }
    let mut sources = Sources::new();
    for index in &changed {
        let tag = object["spec"]["tags"][index].clone();
        match source_of(call, object, &tag, &mut sources)? {
            Ok(Some((reference, digest))) => stream::record(object, tag["name"].text(), (&reference, &digest), &now),
            Ok(None) => {}
            Err(why) => {
                let problem = Problem::Invalid(tag["from"]["name"].clone());
                let fault = Fault::new(format!("spec.tags[{index}].from.name"), problem, why);
                call.refuse(&call.resource, object["metadata"]["name"].text(), vec![fault])?;
            }
        }
    }
    stream::follow_aliases(object, old, &now);
    keep_vouched(call, object, old, &changed);
    if !old.is_null() && object["spec"]["dockerImageRepository"] != old["spec"]["dockerImageRepository"] {
        object["metadata"]["annotations"].unset(stream::CHECKED);
    }
    Ok(())
}

/// Gives the tags that ask for something new the stream's next generation, and returns their places. A client asks for
/// the same again with a generation of 0.
pub(crate) fn stamp_tags(object: &mut Value, old: &Value) -> Vec<usize> {
    let (next, mut changed) = (old["metadata"]["generation"].int().saturating_add(1), Vec::new());
    let known = stream::all_asked(old);
    for (index, tag) in object.pointer_mut("/spec/tags").into_iter().flat_map(Json::items_mut).enumerate() {
        let was = known.get(tag["name"].text()).copied().unwrap_or(&Value::Null);
        let differs = ["name", "from", "reference", "importPolicy"].iter().any(|field| tag[field] != was[field]);
        if differs || tag["generation"] == 0 {
            changed.push(index);
            tag.set("generation", next);
        } else {
            tag.copy_from(was, "generation");
        }
    }
    changed
}

/// An image's name and digest.
type Source = (String, String);
/// The streams that have been read, by key.
type Sources = BTreeMap<String, Value>;

/// The image that a tag gets at once, if any, or what is wrong with its source.
fn source_of(
    call: &Call,
    object: &Value,
    tag: &Value,
    sources: &mut Sources,
) -> Result<Result<Option<Source>, String>, Failure> {
    let (from, own) = (&tag["from"], object["metadata"]["name"].text());
    let mark = match from["kind"].text() {
        "DockerImage" => {
            let plain = (tag["reference"] == true).then(|| (from["name"].text().to_owned(), String::new()));
            return Ok(from["name"].text().parse::<Reference>().map(|_| plain).map_err(|why| why.to_string()));
        }
        "ImageStreamImage" => '@',
        "ImageStreamTag" if stream::alias_of(object, tag).is_none() => ':',
        _ => return Ok(Ok(None)),
    };
    let (name, part) = from["name"].text().split_once(mark).unwrap_or(("", from["name"].text()));
    let (namespace, name) =
        (from["namespace"].as_str().unwrap_or(&call.namespace), if name.is_empty() { own } else { name });
    let action = Action { subresource: "layers", namespace, name, ..Action::on("get", GROUP, "imagestreams") };
    access::require(&call.server, &call.user, &action)?;
    let source = match sources.entry(stored::key(namespace, name)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(call.server.object(STREAMS, namespace, name)?.unwrap_or_default()),
    };
    let found = match mark {
        '@' => images::find(&call.server, source, part)?,
        _ => stream::latest(source, part).map(|event| (event, event["image"].text().into())),
    };
    let Some((event, digest)) = found else {
        return Ok(Err(format!("the stream {namespace}/{name} has no such image")));
    };
    let reference = match event["dockerImageReference"].text() {
        plain if digest.is_empty() => plain.into(),
        // It is now this stream's as well, so pulling it takes no right in the other.
        pushed if stream::is_own(pushed) => format!("{}@{digest}", stream::repository(object)),
        imported => format!("{}@{digest}", imported.split('@').next().unwrap_or_default()),
    };
    Ok(Ok(Some((reference, digest))))
}

fn keep_vouched(call: &Call, object: &mut Value, old: &Value, changed: &[usize]) {
    let (may_vouch, earlier) = (images::may_vouch(call), BTreeSet::from_iter(stream::vouched(old)));
    let policy = images::policy::current(&call.server).unwrap_or_default();
    let needs_it = |text: &str| {
        text.parse().is_ok_and(|name: Reference| name.is_on_loopback() || policy.check_import(&name, true).is_err())
    };
    let repository = &object["spec"]["dockerImageRepository"];
    let tags = object["spec"]["tags"].items().iter().enumerate().filter(|(_, tag)| stream::is_imported(tag));
    let sources = tags.map(|(index, tag)| (tag["from"]["name"].text(), changed.binary_search(&index).is_ok()));
    let sources = sources.chain([(repository.text(), *repository != old["spec"]["dockerImageRepository"])]);
    let kept = sources.filter(|(text, is_new)| earlier.contains(text) || (*is_new && may_vouch && needs_it(text)));
    let kept = Vec::from_iter(BTreeSet::from_iter(kept.map(|(text, _)| text))).join(" ");
    object["metadata"]["annotations"].set(stream::VOUCHED, Some(kept).filter(|it| !it.is_empty()));
}
