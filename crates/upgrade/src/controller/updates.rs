//! The releases that a repository offers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_cluster::Cluster;
use evenkeel_images::{Digest, Reference, Source};
use semver::Version;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Error;
use crate::release::registry::{self, Remote};
use crate::release::{self, Manifest, Signed};
use crate::state::Release;

const LOOK_EVERY: Duration = Duration::from_secs(30);
/// The tags that are read: the highest versions, and then those that are none.
const MOST_TAGS: usize = 30;

/// What ClusterVersion's `spec` says.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Setting {
    pub(super) upstream: String,
    pub(super) channel: String,
    /// The cluster's.
    pub(super) version: Option<Version>,
}

/// Those that are signed by a trusted key, or the reason and the message of a condition.
pub(super) type Offers = Result<Vec<(Release, Manifest)>, (&'static str, String)>;

pub(super) fn unconfigured() -> Offers {
    Err(("NoUpstream", "No repository of releases is set: name one in spec.upstream of this ClusterVersion.".into()))
}

pub(super) async fn follow(
    cluster: &Cluster,
    mut setting: watch::Receiver<Setting>,
    offers: &watch::Sender<Offers>,
) -> Infallible {
    // Registries ration manifests, so a tag is read again only while it is an update, which may yet be mended.
    let mut known = BTreeMap::new();
    loop {
        let Setting { upstream, channel, version } = setting.borrow_and_update().clone();
        let found = match upstream.is_empty() {
            true => unconfigured(),
            false => match list(cluster, &upstream, &mut known).await {
                Ok(all) => Ok(all
                    .into_iter()
                    .filter(|it| it.0.version.pre.is_empty() || channel.starts_with("candidate"))
                    .collect()),
                Err(error) => Err(("RemoteFailed", format!("The tags of {upstream} can't be read: {error}"))),
            },
        };
        let is_update = |digest: &Digest| {
            found.iter().flatten().any(|(it, _)| it.digest == *digest && Some(&it.version) > version.as_ref())
        };
        known.retain(|_, it: &mut Option<(Digest, Signed)>| it.as_ref().is_none_or(|(digest, _)| !is_update(digest)));
        offers.send_if_modified(|offers| std::mem::replace(offers, found.clone()) != found);
        if timeout(if upstream.is_empty() { Duration::MAX } else { LOOK_EVERY }, setting.changed()).await.is_ok() {
            known.clear();
        }
    }
}

async fn list(
    cluster: &Cluster,
    repository: &str,
    known: &mut BTreeMap<String, Option<(Digest, Signed)>>,
) -> Result<Vec<(Release, Manifest)>, Error> {
    let (client, keys, name) =
        (registry::client(cluster).await?, release::trusted(cluster).await?, repository.parse::<Reference>()?);
    let mut tags =
        client.first(std::slice::from_ref(&name), |source: Source| async move { source.tags().await }).await?;
    tags.sort_by_cached_key(|tag| std::cmp::Reverse(Version::parse(tag.trim_start_matches('v')).ok()));
    tags.truncate(MOST_TAGS);
    known.retain(|tag, _| tags.contains(tag));
    tags.retain(|tag| !known.contains_key(tag));
    for tag in tags {
        match Remote::find(&client, &name.tagged(&tag)?).await {
            Ok(remote) => _ = known.insert(tag, Some((remote.digest().clone(), remote.signed))),
            Err(Error::Registry(cause)) => tracing::info!("reading {repository}:{tag}: {cause}"),
            Err(_) => _ = known.insert(tag, None),
        }
    }
    let offer = |(digest, signed): &(Digest, Signed)| {
        let (manifest, repository) =
            (signed.verify(&keys).ok()?.0, format!("{}/{}", name.registry(), name.repository()));
        Some((
            Release {
                version: manifest.version.clone(),
                repository,
                digest: digest.clone(),
                data_format: manifest.data_format,
            },
            manifest,
        ))
    };
    Ok(known.values().flatten().filter_map(offer).collect())
}
