//! Where a repository's content is: here, or in the registry that an image was imported from.

use std::collections::HashSet;
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_images::{Client, Digest, Keyring, Policy, Reach, Reference, Source};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::stream;
use evenkeel_kinds::openshift::registries::{POLICY, POLICY_KEY};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use crate::call::Call;
use crate::fault::Fault;

pub(crate) enum Origin {
    Here,
    Elsewhere(Remote),
}

pub(crate) struct Remote {
    name: Reference,
    is_lax: bool,
}

impl Origin {
    /// Of an item in the history of `tag`. An import proves nothing about our own blobs: anybody's image can name them.
    pub(crate) fn of(stream: &Value, tag: &str, event: &Value) -> Option<Self> {
        let reference = event["dockerImageReference"].as_str().filter(|_| !event["image"].is_blank())?;
        if stream::is_own(reference) {
            return Some(Self::Here);
        }
        let asked = stream::asked(stream, tag);
        let source = stream::alias_of(stream, asked).map_or(asked, |target| stream::asked(stream, target));
        Some(Self::Elsewhere(Remote {
            name: reference.parse().ok()?,
            is_lax: source["importPolicy"]["insecure"] == true,
        }))
    }
}

/// Where the repository has this blob or manifest, if it does.
pub(crate) async fn locate(call: &Call<'_>, digest: &Digest) -> Result<Option<Origin>, Fault> {
    if call.shared.storage.is_linked(&call.repository, digest) {
        return Ok(Some(Origin::Here));
    }
    let Some(stream) = call.stream().await? else { return Ok(None) };
    let layers = call.shared.api("ImageStream").get_subresource(&call.repository.key, "layers").await?;
    let (images, wanted) = (layers.decode::<Value>()?.unset("images"), digest.to_string());
    let tags = stream["status"]["tags"].items().iter();
    let events = tags.flat_map(|tag| tag["items"].items().iter().map(|event| (tag["tag"].text(), event)));
    let holders = events.filter(|(_, event)| parts(&images, event["image"].text()).contains(&*wanted));
    let origins = holders.filter_map(|(tag, event)| Origin::of(&stream, tag, event));
    Ok(origins.min_by_key(|origin| !matches!(origin, Origin::Here)))
}

/// The digests that make an image up, its own too, given the `images` of an ImageStreamLayers.
pub(crate) fn parts<'v>(images: &'v Value, digest: &'v str) -> HashSet<&'v str> {
    let (mut found, mut waiting) = (HashSet::new(), vec![digest]);
    while let Some(digest) = waiting.pop() {
        if found.insert(digest) {
            found.extend(images[digest]["layers"].texts().chain(images[digest]["config"].as_str()));
            waiting.extend(images[digest]["manifests"].texts());
        }
    }
    found
}

impl Remote {
    /// Asks with the project's pull secrets, under the cluster's policy. Nothing that it gets is stored.
    pub(crate) async fn ask<T, F>(&self, call: &Call<'_>, work: impl Fn(Source) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, evenkeel_images::Error>>,
    {
        let (policy, keyring) = tokio::try_join!(policy(call), keyring(call))?;
        let (pauses, is_lax) = (call.shared.pauses.clone(), self.is_lax);
        // A name on loopback has been vouched for, or its import would have failed.
        let client =
            Client { policy: Arc::new(policy), keyring, pauses, is_lax, reach: Reach::Vouched, ..Client::default() };
        Ok(client.first(std::slice::from_ref(&self.name), work).await?)
    }
}

async fn policy(call: &Call<'_>) -> Result<Policy, evenkeel_cluster::Error> {
    let map = call.shared.cluster.api::<ConfigMap>().get(&Key::new(POLICY.0, POLICY.1)).await?;
    let map = map.map(|map| map.decode::<Value>()).transpose()?.unwrap_or_default();
    Ok(serde_json::from_str(map["data"][POLICY_KEY].text())?)
}

async fn keyring(call: &Call<'_>) -> Result<Keyring, evenkeel_cluster::Error> {
    let (api, mut keyring) = (call.shared.cluster.api::<Secret>(), Keyring::default());
    for sort in ["type=kubernetes.io/dockerconfigjson", "type=kubernetes.io/dockercfg"] {
        for item in api.list(&call.repository.key.namespace, sort, "").await?.items() {
            let Secret { metadata, data, .. } = serde_json::from_str(item)?;
            // The import has warned of one that can't be read.
            let _ =
                keyring.add_secret(&metadata.name.unwrap_or_default(), |key| Some(data.as_ref()?.get(key)?.0.clone()));
        }
    }
    Ok(keyring)
}
