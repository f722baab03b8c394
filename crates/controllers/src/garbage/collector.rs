//! Carries out the garbage collector's plan. The graph says where to look; whatever can't be undone rests on live reads.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Cluster, Error, Key, Kind, Metadata};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::graph::{Graph, Item};
use super::plan::{self, FOREGROUND, ORPHAN, Owner, Step, awaits, blocks};
use super::view;
use crate::ownership::{is_deleting, owners, set_owners};
use crate::runner::{self, Outcome};
use crate::{discovery, patch};

/// How long a kind that doesn't answer may hold up a worker.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Collector<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) graph: &'a Mutex<Graph>,
}

impl Collector<'_> {
    pub(super) async fn reconcile(&self, uid: String) -> Outcome {
        let Some(item) = self.graph.lock().get(&uid) else { return Ok(None) };
        if awaits(item.meta(), ORPHAN) {
            self.orphan(&item, &uid).await?;
        } else if awaits(item.meta(), FOREGROUND) {
            self.finish_foreground(&item, &uid).await?;
        } else if !is_deleting(item.meta()) {
            self.collect(&item, &uid).await?;
        }
        Ok(None)
    }

    async fn collect(&self, item: &Item, uid: &str) -> Result<(), Error> {
        let meta = item.meta();
        let mut states = Vec::new();
        for reference in owners(meta) {
            states.push(self.look_up(item, reference).await?);
        }
        let dependents = self.graph.lock().dependents(uid);
        let api = self.cluster.api_for((*item.kind).clone());
        match plan::step(meta, &states, &dependents.iter().map(Item::meta).collect::<Vec<_>>()) {
            Step::Keep => Ok(()),
            Step::SetOwners(kept) => set_owners(&api, meta, &kept).await,
            Step::Delete(policy) => {
                // The version spares an object that has been orphaned or adopted since the cache saw it.
                let preconditions = json!({"uid": uid, "resourceVersion": meta.resource_version});
                api.delete(meta, json!({"propagationPolicy": policy, "preconditions": preconditions})).await
            }
        }
    }

    async fn look_up(&self, dependent: &Item, reference: &OwnerReference) -> Result<Owner, Error> {
        let group = reference.api_version.split_once('/').map_or("", |(group, _)| group);
        let stored = view::stored_as(group, &reference.kind);
        let kind = self.graph.lock().kinds().iter().find(|it| (it.group(), it.kind.as_str()) == stored).cloned();
        let kind = match kind {
            Some(kind) if dependent.kind.namespaced || !kind.namespaced => kind,
            None if self.graph.lock().saw_go(&reference.uid) => return Ok(Owner::Gone),
            _ => return Ok(Owner::Unknown),
        };
        let namespace = if kind.namespaced { Key::of(dependent.meta()).namespace } else { String::new() };
        let key = Key::new(namespace, &reference.name);
        let cached = self.graph.lock().get(&reference.uid).filter(|owner| Key::of(owner.meta()) == key);
        if Owner::judge(reference, cached.as_ref().map(Item::meta)) == Owner::Present {
            return Ok(Owner::Present);
        }
        let live = self.cluster.api_for((*kind).clone()).metadata_only();
        let live = timeout(PATIENCE, live.get(&key)).await.map_err(|_| Error::Timeout)??;
        Ok(Owner::judge(reference, live.map(|reply| reply.metadata()).transpose()?.as_ref()))
    }

    async fn orphan(&self, owner: &Item, uid: &str) -> Result<(), Error> {
        let dependents = self.live_dependents(owner, uid).await;
        runner::all(dependents.iter().map(|dependent| self.disown(dependent, uid).boxed()).collect()).await?;
        self.release(owner, ORPHAN).await
    }

    async fn disown(&self, dependent: &Item, uid: &str) -> Result<(), Error> {
        let others: Vec<_> = owners(dependent.meta()).iter().filter(|owner| owner.uid != uid).cloned().collect();
        set_owners(&self.cluster.api_for((*dependent.kind).clone()), dependent.meta(), &others).await
    }

    async fn finish_foreground(&self, owner: &Item, uid: &str) -> Result<(), Error> {
        let blocked = |dependents: Vec<Item>| dependents.iter().any(|dependent| blocks(dependent.meta(), uid));
        let cached = self.graph.lock().dependents(uid);
        if blocked(cached) || blocked(self.live_dependents(owner, uid).await) {
            return Ok(());
        }
        self.release(owner, FOREGROUND).await
    }

    /// The caches of different kinds aren't in step, so they could miss a dependent that was made just now. For a kind
    /// that doesn't answer, the cache is all there is.
    async fn live_dependents(&self, owner: &Item, uid: &str) -> Vec<Item> {
        let namespace = &Key::of(owner.meta()).namespace;
        let mut kinds = self.graph.lock().kinds().to_vec();
        kinds.retain(|kind| kind.namespaced || !owner.kind.namespaced);
        let of_kind = async |kind: Arc<Kind>| -> Vec<Item> {
            let Ok(Ok(objects)) = timeout(PATIENCE, discovery::live(self.cluster, &kind, namespace)).await else {
                return self.graph.lock().dependents(uid).into_iter().filter(|item| item.kind == kind).collect();
            };
            let owned = objects.into_iter().filter(|meta| owners(meta).iter().any(|owner| owner.uid == uid));
            owned.map(|metadata| Item { kind: kind.clone(), object: Arc::new(Metadata { metadata }) }).collect()
        };
        join_all(kinds.into_iter().map(of_kind)).await.concat()
    }

    async fn release(&self, item: &Item, finalizer: &str) -> Result<(), Error> {
        let others: Vec<_> = item.meta().finalizers.iter().flatten().filter(|held| *held != finalizer).collect();
        let patch = patch::unless_changed(item.meta(), json!({"metadata": {"finalizers": others}}));
        self.cluster.api_for((*item.kind).clone()).merge(&Key::of(item.meta()), &patch).await.map(drop)
    }
}
