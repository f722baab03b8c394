//! The node's side of enforcement: it says who holds which address, and waits until the kernel knows.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Backoff, Cache, Cluster, Error, Gate, Key, Metadata, Shut};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::member::Member;

const PATIENCE: Duration = Duration::from_secs(10);
/// Static pods are for when the API may be away.
const STATIC_PATIENCE: Duration = Duration::from_secs(1);

/// What the node and [`super::run`] share. It outlives a restart of either.
pub struct Guard {
    pub(super) cluster: Cluster,
    /// Exists while the cluster has policies, and so says that after a reboot, while the API is away.
    marker: PathBuf,
    pub(super) roster: watch::Sender<Roster>,
    /// The version of the roster that the kernel follows.
    pub(super) enforced: watch::Sender<u64>,
}

#[derive(Default)]
pub(super) struct Roster {
    /// Zero until the node has taken stock.
    pub(super) version: u64,
    /// Each as it was when it got its address.
    pub(super) pods: BTreeMap<Ipv4Addr, Arc<Member>>,
}

impl Guard {
    /// `marker` is a file that it may write once the node has started.
    pub fn new(cluster: Cluster, marker: PathBuf) -> Self {
        Self { cluster, marker, roster: watch::Sender::default(), enforced: watch::Sender::default() }
    }

    pub(super) fn mark(&self, has_policies: bool) {
        let outcome = match (self.marker.exists(), has_policies) {
            (false, true) => std::fs::write(&self.marker, ""),
            (true, false) => std::fs::remove_file(&self.marker),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::warn!("cannot update {}: {error}", self.marker.display());
        }
    }

    /// Returns the roster's new version.
    fn change(&self, change: impl FnOnce(&mut BTreeMap<Ipv4Addr, Arc<Member>>)) -> u64 {
        self.roster.send_modify(|roster| {
            change(&mut roster.pods);
            roster.version += 1;
        });
        self.roster.borrow().version
    }

    /// Waits until the cache has the namespace's policies as they are now. Watches keep no order among kinds, so a pod
    /// can arrive before a policy that was written first.
    async fn catch_up(&self, namespace: &str) {
        let cache = self.cluster.cache::<NetworkPolicy>().await;
        for failures in 0.. {
            let listed = self.list(namespace).await;
            let is_current = || listed.as_ref().is_ok_and(|listed| listed.is_shown_by(&cache, namespace));
            if is_current() {
                return;
            }
            let mut changes = cache.subscribe();
            let following = async {
                while !is_current() {
                    changes.batch().await;
                }
            };
            // A policy that was listed may be deleted before the cache is looked at, so this can't wait for ever.
            if timeout(Backoff::RECONNECT.delay(failures), following).await.is_ok() {
                return;
            }
            sleep(Backoff::RECONNECT.first).await;
        }
    }

    async fn list(&self, namespace: &str) -> Result<Listed, Error> {
        let (api, mut policies, mut token) =
            (self.cluster.api::<NetworkPolicy>().metadata_only(), BTreeMap::new(), String::new());
        loop {
            let page = api.list(namespace, "", &token).await?;
            for item in page.items() {
                let Metadata { metadata } = serde_json::from_str(item)?;
                policies.insert(Key::of(&metadata), number(metadata.resource_version.as_deref()));
            }
            match page.next() {
                Some(next) => token = next.into(),
                None => return Ok(Listed { revision: number(page.metadata.resource_version.as_deref()), policies }),
            }
        }
    }
}

/// The versions of a namespace's policies, at one revision of the store.
struct Listed {
    revision: u64,
    policies: BTreeMap<Key, u64>,
}

impl Listed {
    fn is_shown_by(&self, cache: &Cache<NetworkPolicy>, namespace: &str) -> bool {
        let entry = |it: &Arc<NetworkPolicy>| (Key::of(&it.metadata), number(it.metadata.resource_version.as_deref()));
        self.is_no_newer_than(&cache.in_namespace(namespace).iter().map(entry).collect())
    }

    fn is_no_newer_than(&self, cached: &BTreeMap<Key, u64>) -> bool {
        self.policies.iter().all(|(key, version)| cached.get(key) >= Some(version))
            && cached.iter().all(|(key, version)| self.policies.contains_key(key) || *version > self.revision)
    }
}

fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Gate for Guard {
    fn adopt(&self, pods: &[(Ipv4Addr, Pod)]) {
        // Nobody is taken off: a sandbox that an earlier run of the node was still building may yet be finished.
        self.change(|all| all.extend(pods.iter().map(|(address, pod)| (*address, Arc::new(Member::of(pod))))));
    }

    fn admit<'a>(&'a self, address: Ipv4Addr, pod: &'a Pod, is_static: bool) -> BoxFuture<'a, Result<(), Shut>> {
        Box::pin(async move {
            let member = Arc::new(Member::of(pod));
            let patience = if is_static { STATIC_PATIENCE } else { PATIENCE };
            let is_read = timeout(patience, self.catch_up(member.namespace())).await.is_ok();
            if !is_read && !is_static {
                return Err(Shut::Unread);
            }
            let version = self.change(|pods| drop(pods.insert(address, member)));
            if !is_read && !self.marker.exists() {
                return Ok(());
            }
            let mut enforced = self.enforced.subscribe();
            let is_enforced = timeout(PATIENCE, enforced.wait_for(|enforced| *enforced >= version)).await.is_ok();
            if is_enforced { Ok(()) } else { Err(if is_read { Shut::Unenforced } else { Shut::Unread }) }
        })
    }

    fn dismiss(&self, address: Ipv4Addr) {
        self.change(|pods| drop(pods.remove(&address)));
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Guard").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_must_have_seen_every_write_and_deletion_before_the_list() {
        let versions = |pairs: &[(&str, u64)]| pairs.iter().map(|(name, at)| (Key::new("shop", *name), *at)).collect();
        let listed = Listed { revision: 10, policies: versions(&[("a", 5)]) };
        for (cached, expected) in [
            (&[][..], false),
            (&[("a", 4)], false),
            (&[("a", 5)], true),
            (&[("a", 12)], true),
            (&[("a", 5), ("deleted", 3)], false),
            (&[("a", 5), ("later", 11)], true),
        ] {
            assert_eq!(listed.is_no_newer_than(&versions(cached)), expected, "{cached:?}");
        }
    }
}
