//! Removes what nothing refers to: the far end of tags' histories, then Images, then blobs.
//!
//! An image stays if a history has it, a workload names it, or a push has lately used it. Whatever a push is about to
//! rely on is renewed first, and nothing is removed without a last look at its age.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use evenkeel_cluster::{Api, Error, Key, Kind, Metadata, Queue};
use evenkeel_images::{Digest, Listing};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::Phase;
use evenkeel_kinds::openshift::image::{TAGGED_AT, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::storage::Storage;
use crate::{Shared, image_kind, manifests};

/// The images that each tag keeps, besides those in use.
const HISTORY: usize = 10;
const UPLOAD_IDLE: Duration = Duration::from_secs(3600);

/// The kinds whose objects can name an image.
const USERS: [(&str, &str); 12] = [
    ("v1", "Pod"),
    ("v1", "ReplicationController"),
    ("apps/v1", "ControllerRevision"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
    ("apps.openshift.io/v1", "DeploymentConfig"),
    ("build.openshift.io/v1", "Build"),
    ("build.openshift.io/v1", "BuildConfig"),
];

pub(crate) struct Schedule {
    queue: Queue<()>,
    keep: Duration,
}

impl Schedule {
    pub(crate) fn new(keep: Duration) -> Self {
        Self { queue: Queue::default(), keep }
    }

    /// A pass comes soon enough to find a long push under way before its first layers are old.
    pub(crate) fn ask(&self) {
        self.queue.add_after((), self.keep / 2);
    }
}

pub(crate) async fn run(shared: &Shared) {
    let (schedule, mut changes) = (
        &shared.pruning,
        shared.cluster.metadata(image_kind("ImageStream")).await.subscribe().watched("image streams"),
    );
    let asking = async {
        loop {
            schedule.ask();
            changes.batch().await;
        }
    };
    let pruning = async {
        loop {
            let _job = schedule.queue.next().await;
            let outcome = pass(shared).await.inspect_err(|fault| tracing::warn!("pruning images: {fault}"));
            if outcome.unwrap_or(true) {
                schedule.ask();
            }
        }
    };
    tokio::join!(asking, pruning);
}

/// Says whether anything is left that may go later without any stream changing.
async fn pass(shared: &Shared) -> Result<bool, Fault> {
    // What is needed is read from the manifests, so all must be here. Only one server prunes the objects.
    crate::replicas::complete(shared).await?;
    let is_eldest = shared.peers.is_eldest();
    let ago = |time| SystemTime::now().checked_sub(time).unwrap_or(SystemTime::UNIX_EPOCH);
    let (before, idle) = (ago(shared.pruning.keep), ago(UPLOAD_IDLE));
    let tend = move |storage: &Storage| Ok((storage.tend_uploads(idle)?, storage.recent(before)?));
    let (has_uploads, recent) = shared.storage.work(tend).await?;
    let (mut images, mut streams, mut used) = (HashMap::new(), Vec::new(), HashSet::new());
    each(&shared.api("Image"), |image| images.extend(Image::of(image))).await?;
    each(&shared.api("ImageStream"), |stream| streams.push(stream)).await?;
    for (api_version, kind) in USERS {
        let plural = format!("{}s", kind.to_lowercase());
        let api = shared.cluster.api_for(Kind {
            api_version: api_version.into(),
            kind: kind.into(),
            plural,
            namespaced: true,
        });
        each(&api, |object| used.extend(named_by(kind, &object))).await?;
    }
    let references = streams.iter().flat_map(stream::events).filter(|event| event["image"].is_blank());
    used.extend(references.flat_map(|event| named_by("ImageStream", event)));
    // What is trimmed now counts for this pass, in case it has just been tagged elsewhere.
    let tagged = HashSet::<Digest>::from_iter(
        streams.iter().flat_map(stream::events).filter_map(|it| it["image"].text().parse().ok()),
    );
    let mut is_any_left = has_uploads || recent.iter().any(|it| !tagged.contains(it));
    is_any_left |= used.iter().any(|it| images.contains_key(it) && !tagged.contains(it));
    for mut stream in streams {
        if is_eldest && trim(&mut stream, &used) {
            let key = Key::new(stream["metadata"]["namespace"].text(), stream["metadata"]["name"].text());
            unless_overtaken(shared.api("ImageStream").replace(&key, "status", &stream).await.map(drop))?;
        }
        is_any_left |= stream["status"]["tags"].items().iter().any(|tag| tag["items"].items().len() > HISTORY);
    }
    let young = images.iter().filter(|(_, image)| image.renewed >= before).map(|(digest, _)| digest.clone());
    let young = Vec::from_iter(young.filter(|digest| !tagged.contains(digest)));
    is_any_left |= !young.is_empty();
    let roots = tagged.into_iter().chain(used).chain(young).collect();
    let (mut needed, images) =
        shared.storage.work(move |storage| Ok((needed(storage, &images, roots)?, images))).await?;
    needed.extend(recent);
    for (_, Image { metadata, .. }) in images.into_iter().filter(|(digest, _)| is_eldest && !needed.contains(digest)) {
        let unchanged = json!({"preconditions": {"resourceVersion": metadata.metadata.resource_version}});
        // One that has just been tagged needs its blobs after all, so this ends the pass.
        shared.api("Image").delete(&metadata.metadata, unchanged).await?;
    }
    Ok(shared.storage.work(move |storage| Ok(storage.sweep(before, |it| needed.contains(it))?)).await? || is_any_left)
}

struct Image {
    metadata: Metadata,
    /// When it was made, or last tagged.
    renewed: SystemTime,
    manifests: Vec<Digest>,
}

impl Image {
    fn of(mut image: Value) -> Option<(Digest, Self)> {
        let own = image.unset("metadata");
        let time = own["annotations"].get(TAGGED_AT).unwrap_or(&own["creationTimestamp"]).text().parse::<Timestamp>();
        // The API's times are rounded down to the second.
        let renewed = time.map_or_else(|_| SystemTime::now(), SystemTime::from) + Duration::from_secs(1);
        let manifests = image["dockerImageManifests"].items().iter().filter_map(|it| it["digest"].text().parse().ok());
        let (digest, metadata) =
            (own["name"].text().parse().ok()?, Metadata { metadata: serde_json::from_value(own).ok()? });
        Some((digest, Self { metadata, renewed, manifests: manifests.collect() }))
    }
}

/// The images of `waiting`, and all their parts.
fn needed(
    storage: &Storage,
    images: &HashMap<Digest, Image>,
    mut waiting: Vec<Digest>,
) -> std::io::Result<HashSet<Digest>> {
    let (mut manifests, mut blobs) = (HashSet::new(), HashSet::new());
    while let Some(digest) = waiting.pop() {
        if !manifests.insert(digest.clone()) {
            continue;
        }
        waiting.extend(images.get(&digest).into_iter().flat_map(|image| image.manifests.clone()));
        if let Some(Ok(listing)) = storage.document(&digest, manifests::MAX_BYTES)?.map(|it| Listing::parse(it, None)) {
            blobs.extend(listing.blobs().map(|blob| blob.digest.clone()));
            waiting.extend(listing.manifests.into_iter().map(|entry| entry.digest));
        }
    }
    Ok(&manifests | &blobs)
}

/// The digests that an object has anywhere in it. A build that is over needs none.
fn named_by(kind: &str, object: &Value) -> Vec<Digest> {
    let text = match kind {
        "Build" if Phase::of(&object["status"]).is_over() => return Vec::new(),
        "BuildConfig" => object["spec"].to_string(),
        _ => object.to_string(),
    };
    let digests =
        text.split('@').skip(1).filter_map(|rest| rest.split(|c: char| c != ':' && !c.is_alphanumeric()).next());
    digests.filter_map(|digest| digest.parse().ok()).collect()
}

/// Says whether it has removed anything.
fn trim(stream: &mut Value, used: &HashSet<Digest>) -> bool {
    let before = stream::events(stream).count();
    for tag in stream.pointer_mut("/status/tags").into_iter().flat_map(Json::items_mut) {
        let is_used = |event: &Value| event["image"].text().parse().is_ok_and(|digest| used.contains(&digest));
        let kept = tag["items"].items().iter().enumerate().filter(|(age, event)| *age < HISTORY || is_used(event));
        tag["items"] = kept.map(|(_, event)| event.clone()).collect();
    }
    stream::events(stream).count() < before
}

async fn each(api: &Api, mut visit: impl FnMut(Value)) -> Result<(), Error> {
    let mut token = String::new();
    loop {
        let page = api.list("", "", &token).await?;
        for item in page.items() {
            visit(serde_json::from_str(item)?);
        }
        let Some(next) = page.next() else { return Ok(()) };
        token = next.into();
    }
}

fn unless_overtaken(outcome: Result<(), Error>) -> Result<(), Error> {
    outcome.or_else(|error| if error.is_conflict() || error.is_not_found() { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_keeps_its_newest_and_what_a_workload_names() {
        let digest = |age: usize| Digest::of(&age.to_le_bytes());
        let items = Value::from_iter((0..15).map(|age| json!({"image": digest(age)})));
        let mut stream = json!({"status": {"tags": [{"tag": "latest", "items": items}]}});
        let user = json!({"spec": {"image": format!("a.example/b@{}", digest(12))}, "status": {"phase": "Complete"}});
        assert_eq!(named_by("Build", &user), []);
        let used = HashSet::from_iter(named_by("Pod", &user));
        assert!(trim(&mut stream, &used) && !trim(&mut stream, &used));
        let kept = Vec::from_iter(stream::events(&stream).map(|event| event["image"].clone()));
        assert_eq!(kept, Vec::from_iter((0..HISTORY).chain([12]).map(|age| json!(digest(age)))));
    }
}
