//! Between the version in which an object is stored and the version that a request is in.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::catalog::{Custom, Resource};
use crate::failure::Failure;
use crate::outbound;
use crate::server::Server;
use crate::stored::{self, Entry};

const WEBHOOK_TIME: Duration = Duration::from_secs(30);
/// How much goes to a webhook at a time: so little that its answer is within the limits that one object has.
const BATCH_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
#[error("conversion webhook for {resource} failed: {problem}")]
struct WebhookError {
    resource: Arc<str>,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Call(#[from] outbound::Error),
    #[error("{0}")]
    Refused(String),
    #[error("it answered with other objects than it was given, or in another version than {0}")]
    Mismatch(String),
}

/// Whether the entry's bytes can be shown as they are.
fn is_presentable(resource: &Resource, entry: &Entry) -> bool {
    match &resource.custom {
        Some(custom) => entry.revision > custom.since && stored::is_in_version(entry, &resource.api_version),
        None => resource.conversion.is_none(),
    }
}

/// Whether storing the entry's object again would leave it as it is. Migrations rewrite objects without changing them.
pub(crate) fn is_up_to_date(resource: &Resource, entry: &Entry) -> bool {
    resource.custom.as_ref().is_none_or(|custom| stored::is_in_version(entry, &custom.storage_version))
}

/// The entries as `resource` shows them.
pub(crate) async fn present(
    server: &Server,
    resource: &Resource,
    mut entries: Vec<Arc<Entry>>,
) -> Result<Vec<Arc<Entry>>, Failure> {
    let mut stale: Vec<_> = entries.iter_mut().filter(|entry| !is_presentable(resource, entry)).collect();
    let mut bytes = 0;
    let batches = stale.chunk_by_mut(|last, next| {
        bytes += last.value.len();
        let fits = bytes + next.value.len() <= BATCH_BYTES;
        bytes = if fits { bytes } else { 0 };
        fits
    });
    for batch in batches.collect::<Vec<_>>() {
        let objects = batch.iter().map(|entry| stored::decode(entry)).collect::<Result<_, _>>()?;
        for (entry, object) in batch.iter_mut().zip(from_stored(server, resource, objects).await?) {
            let (key, revision) = (entry.key.clone(), entry.revision);
            **entry = Arc::new(Entry { key, revision, value: stored::encode(&object)?, derived: OnceLock::new() });
        }
    }
    Ok(entries)
}

/// The entry's object, in the version of `resource`.
pub(crate) async fn read(server: &Server, resource: &Resource, entry: &Entry) -> Result<Value, Failure> {
    let object = stored::decode(entry)?;
    if is_presentable(resource, entry) {
        return Ok(object);
    }
    Ok(from_stored(server, resource, vec![object]).await?.pop().unwrap_or_default())
}

/// An object of `resource`, in the version in which it is stored.
pub(crate) async fn to_stored(server: &Server, resource: &Resource, object: Value) -> Result<Value, Failure> {
    let Some(storage) = server.catalog.collection(&resource.collection).filter(|_| !resource.is_storage_version())
    else {
        return Ok(object);
    };
    let mut objects = vec![object];
    match (&resource.custom, resource.conversion) {
        (Some(custom), _) => change_version(server, &storage, custom, &mut objects).await?,
        (_, conversion) => {
            objects = objects.into_iter().flat_map(|it| conversion.map(|by| (by.to_stored)(it))).collect()
        }
    }
    Ok(settle(&storage, objects)?.pop().unwrap_or_default())
}

/// An object of one version of a resource, in another.
pub(crate) async fn between(server: &Server, from: &Resource, to: &Resource, object: Value) -> Result<Value, Failure> {
    if from.api_version == to.api_version {
        return Ok(object);
    }
    // A definition's webhook converts between any two versions.
    let object = if from.custom.is_some() { object } else { to_stored(server, from, object).await? };
    Ok(from_stored(server, to, vec![object]).await?.pop().unwrap_or_default())
}

async fn from_stored(server: &Server, resource: &Resource, mut objects: Vec<Value>) -> Result<Vec<Value>, Failure> {
    if let Some(custom) = &resource.custom {
        change_version(server, resource, custom, &mut objects).await?;
    } else if let Some(conversion) = resource.conversion {
        objects = objects.into_iter().map(conversion.from_stored).collect();
    }
    settle(resource, objects)
}

fn settle(resource: &Resource, mut objects: Vec<Value>) -> Result<Vec<Value>, Failure> {
    for object in &mut objects {
        object.set("apiVersion", resource.api_version.as_str());
        object.set("kind", resource.kind.as_str());
        resource.normalize(object).map_err(Failure::internal)?;
    }
    Ok(objects)
}

/// Has the definition's webhook, if there is one, convert the objects that aren't in the version of `target`.
async fn change_version(
    server: &Server,
    target: &Resource,
    custom: &Custom,
    objects: &mut [Value],
) -> Result<(), Failure> {
    let mut others: Vec<&mut Value> = objects.iter_mut().filter(|it| it["apiVersion"] != target.api_version).collect();
    let Some(webhook) = custom.converter.as_ref().filter(|_| !others.is_empty()) else { return Ok(()) };
    let failed = |problem| Failure::internal(WebhookError { resource: target.collection.clone(), problem });
    let converted = ask(server, webhook, &target.api_version, &others).await.map_err(failed)?;
    for (object, mut converted) in others.iter_mut().zip(converted) {
        // A webhook may change labels and annotations, and no other metadata.
        let mut metadata = object.unset("metadata");
        ["labels", "annotations"].iter().for_each(|field| metadata.copy_from(&converted["metadata"], field));
        converted.set("metadata", metadata);
        **object = converted;
    }
    Ok(())
}

async fn ask(server: &Server, webhook: &Value, version: &str, objects: &[&mut Value]) -> Result<Vec<Value>, Problem> {
    let review_version =
        webhook["conversionReviewVersions"].texts().find(|it| ["v1", "v1beta1"].contains(it)).unwrap_or("v1");
    let uid = uuid::Uuid::new_v4().to_string();
    let review = json!({
        "apiVersion": format!("apiextensions.k8s.io/{review_version}"), "kind": "ConversionReview",
        "request": {"uid": uid, "desiredAPIVersion": version, "objects": objects},
    });
    let mut response =
        outbound::post_json(server, &webhook["clientConfig"], &review, WEBHOOK_TIME).await?.unset("response");
    if response["result"]["status"] != "Success" {
        return Err(Problem::Refused(
            response["result"]["message"].as_str().unwrap_or("it didn't report success").into(),
        ));
    }
    let is_same = |(new, old): (&Value, &&mut Value)| {
        new["apiVersion"] == version
            && ["name", "namespace", "uid"].iter().all(|it| new["metadata"][it].text() == old["metadata"][it].text())
    };
    match response.unset("convertedObjects") {
        Value::Array(converted)
            if response["uid"] == uid
                && converted.len() == objects.len()
                && converted.iter().zip(objects).all(is_same) =>
        {
            Ok(converted)
        }
        _ => Err(Problem::Mismatch(version.to_owned())),
    }
}
