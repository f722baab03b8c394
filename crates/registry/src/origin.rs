//! Where a repository's content is: here, or in the registry that an image was imported from.

use std::collections::HashSet;
use std::sync::Arc;

use evenkeel_cluster::Key;
use evenkeel_images::{Client, Digest, Keyring, Policy, Reach, Reference, Source};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::stream;
use evenkeel_kinds::openshift::registries::{POLICY, POLICY_KEY};
use http::HeaderName;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use crate::call::Call;
use crate::fault::Fault;

/// A stream may be imported from a registry that pulls through itself, or even from this one.
const MAX_HOPS: u8 = 2;
const MAX_REMOTES: usize = 4;

pub(crate) enum Origin {
    Here,
    Elsewhere(Remotes),
}

/// Any of them will do.
pub(crate) struct Remotes(Vec<Remote>);

struct Remote {
    name: Reference,
    /// Its tag asks for no check of the certificate.
    is_lax: bool,
    is_vouched: bool,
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
        let is_vouched = stream::vouched(stream).any(|it| source["from"]["name"] == it);
        let remote =
            Remote { name: reference.parse().ok()?, is_lax: source["importPolicy"]["insecure"] == true, is_vouched };
        Some(Self::Elsewhere(Remotes(vec![remote])))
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
    let mut remotes = Vec::<Remote>::new();
    for origin in Vec::from_iter(holders.filter_map(|(tag, event)| Origin::of(&stream, tag, event))) {
        let Origin::Elsewhere(Remotes(more)) = origin else {
            // So that a workload which has pulled it from here still can once the tag is gone.
            let (repository, digest) = (call.repository.clone(), digest.clone());
            call.shared.storage.work(move |storage| Ok(storage.link(&repository, &digest)?)).await?;
            return Ok(Some(origin));
        };
        let place = |it: &Remote| it.name.pinned(digest);
        let new = Vec::from_iter(more.into_iter().filter(|it| remotes.iter().all(|known| place(known) != place(it))));
        remotes.extend(new);
    }
    Ok((!remotes.is_empty()).then_some(Origin::Elsewhere(Remotes(remotes))))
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

impl Remotes {
    /// Asks with the project's pull secrets, under the cluster's policy. Nothing that it gets is stored.
    pub(crate) async fn ask<T, F>(&self, call: &Call<'_>, work: impl Fn(Source) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, evenkeel_images::Error>>,
    {
        let hops = call.header(HeaderName::from_static(Client::HOPS)).map_or(Some(0), |it| it.parse::<u8>().ok());
        let hops = hops.filter(|hops| *hops < MAX_HOPS).ok_or(Fault::Circle)? + 1;
        let ((policy, keyring), pauses) = (tokio::try_join!(policy(call), keyring(call))?, call.shared.pauses.clone());
        // A name on loopback has been vouched for, or its import would have failed.
        let mut client =
            Client { policy: Arc::new(policy), keyring, pauses, hops, reach: Reach::Vouched, ..Client::default() };
        let mut outcome = Err(Fault::UnknownBlob);
        for Remote { name, is_lax, is_vouched } in self.0.iter().take(MAX_REMOTES) {
            client.is_lax = *is_lax && (*is_vouched || client.policy.check_import(name, true).is_ok());
            outcome = client.first(std::slice::from_ref(name), &work).await.map_err(Fault::from);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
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
