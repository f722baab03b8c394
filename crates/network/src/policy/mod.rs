//! Network policies: the kernel judges each new connection, and this keeps its rules in step with the API.
//!
//! [`World::judge`] says what the policies mean, and `layout` says the same in nftables. The node names its own pods
//! to a [`Guard`] before it connects them. Nothing but the policies themselves is watched until one needs more.

mod guard;
mod layout;
mod member;
mod rules;
mod table;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use evenkeel_cluster::{Cache, Change, Cluster, Key, Kind, Metadata, Object, Observer};
use evenkeel_netfilter::Watcher;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

pub use self::guard::Guard;
pub(crate) use self::layout::{STAND_IN, TABLE};
pub use self::member::Member;
pub use self::rules::Direction;
use self::table::Table;
pub use self::world::{Flow, Others, Policies, Verdict, World};
use crate::Error;
use crate::surroundings::Surroundings;

type Local = BTreeMap<Ipv4Addr, Arc<Member>>;

/// Runs until dropped, or until the kernel refuses a whole new table. What it set up stays in force afterwards, and a
/// later run leaves that alone until it knows every policy and pod.
pub async fn run(guard: Arc<Guard>, node: String, dns: Ipv4Addr) -> Result<Infallible, Error> {
    let (mut roster, mut table, mut watcher) = (guard.roster.subscribe(), Table::open()?, Watcher::tables(&[TABLE])?);
    let _ = roster.wait_for(|roster| roster.version > 0).await;
    let (mut sources, around) =
        tokio::join!(Sources::open(&guard.cluster, &node), Surroundings::open(&guard.cluster, &node));
    let (mut local, mut anew, mut intrusion) = (Local::new(), true, None);
    loop {
        // In this order: the cache has a pod's policies before the roster has the pod.
        let (version, admitted) = {
            let roster = roster.borrow_and_update();
            (roster.version, roster.pods.clone())
        };
        let policies = sources.policies().await;
        if anew || table.is_written() || !policies.is_empty() {
            guard.mark(!policies.is_empty());
            local = sources.current(admitted, &local);
            let world = World::new(&node, dns, policies, local.clone(), sources.others());
            table = spawn_blocking(move || table.apply(world, anew).map(|()| table)).await??;
        }
        guard.enforced.send_replace(version);
        intrusion.iter().for_each(|intrusion| around.table_restored(TABLE, intrusion));
        intrusion = tokio::select! {
            _ = roster.changed() => None,
            () = sources.changed.notified() => None,
            intrusion = watcher.changed() => Some(intrusion),
        };
        anew = intrusion.is_some();
    }
}

/// A cache, and the callback that tells of its changes.
type Watched<K> = (Cache<K>, Observer);

/// The caches that the policies call for.
struct Sources<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    changed: Arc<Notify>,
    policies: Watched<NetworkPolicy>,
    parsed: (Vec<Arc<NetworkPolicy>>, Policies),
    own: Option<Watched<Pod>>,
    others: Option<(Watched<Member>, Watched<Metadata>, Watched<Node>)>,
}

impl<'a> Sources<'a> {
    async fn open(cluster: &'a Cluster, node: &'a str) -> Self {
        let changed = Arc::default();
        let policies = watched(cluster.cache().await, &changed, |_, _| true);
        Self { cluster, node, changed, policies, parsed: Default::default(), own: None, others: None }
    }

    /// The latest policies. Starts the caches that they need, and ends the others.
    async fn policies(&mut self) -> Policies {
        let listed = self.policies.0.list();
        if !listed.iter().map(Arc::as_ptr).eq(self.parsed.0.iter().map(Arc::as_ptr)) {
            let policies = Policies::of(&listed);
            self.parsed = (listed, policies);
        }
        let (cluster, changed, policies) = (self.cluster, &self.changed, self.parsed.1.clone());
        if policies.is_empty() {
            self.own = None;
        } else if self.own.is_none() {
            let pods = cluster.cache_where::<Pod>(&format!("spec.nodeName={}", self.node)).await;
            self.own = Some(watched(pods, changed, |old, new| old.metadata.labels != new.metadata.labels));
        }
        if !policies.name_others() {
            self.others = None;
        } else if self.others.is_none() {
            let (pods, namespaces, nodes) = tokio::join!(
                cluster.view::<Member>(Kind::of::<Pod>(), "network"),
                cluster.metadata(Kind::of::<Namespace>()),
                cluster.cache::<Node>(),
            );
            self.others = Some((
                watched(pods, changed, |old, new| old != new),
                watched(namespaces, changed, |old, new| old.metadata.labels != new.metadata.labels),
                watched(nodes, changed, |_, _| true),
            ));
        }
        policies
    }

    /// The node's pods with their latest labels. One that has left the API keeps those that it had `before`.
    fn current(&self, mut admitted: Local, before: &Local) -> Local {
        for (address, member) in &mut admitted {
            let (uid, key) = (&member.metadata.uid, Key::of(&member.metadata));
            let live = self.own.as_ref().and_then(|own| own.0.get(&key)).filter(|pod| pod.metadata.uid == *uid);
            let known = || before.get(address).filter(|known| known.metadata.uid == *uid).cloned();
            if let Some(latest) = live.map(|pod| Arc::new(Member::of(&pod))).or_else(known) {
                *member = latest;
            }
        }
        admitted
    }

    fn others(&self) -> Option<Others> {
        let (pods, namespaces, nodes) = self.others.as_ref()?;
        Some(Others { pods: pods.0.list(), namespaces: namespaces.0.list(), nodes: nodes.0.list() })
    }
}

/// Tells `changed` of objects that come and go, and of updates that `matter`.
fn watched<K: Object>(cache: Cache<K>, changed: &Arc<Notify>, matter: fn(&K, &K) -> bool) -> Watched<K> {
    let changed = changed.clone();
    let observer = cache.on_change(move |Change { old, new, .. }| {
        if old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| matter(old, new)) {
            changed.notify_one();
        }
    });
    (cache, observer)
}
