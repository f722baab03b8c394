//! Keeps the Secret with the credentials for a project's own broker while the project is deleted. Without it, the
//! project's instances could never be deprovisioned.

use evenkeel_cluster::{Key, patch};
use evenkeel_kinds::service_catalog::{FINALIZER, Scope, broker};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::world::World;
use super::{Again, Controller};
use crate::item::Item;

/// The Secret of a project's broker.
pub(super) fn of(broker: &Item) -> Option<Key> {
    let (_, namespace, name) = broker::credentials(&broker.spec, broker.namespace())?;
    (broker.scope() == Scope::Namespace).then(|| Key::new(namespace, name))
}

pub(super) fn is_named(world: &World, secret: &Key) -> bool {
    world.brokers.within(&secret.namespace).iter().any(|broker| of(broker).as_ref() == Some(secret))
}

pub(super) fn is_held(secret: &ObjectMeta) -> bool {
    secret.finalizers.iter().flatten().any(|name| name == FINALIZER)
}

pub(super) async fn reconcile(Controller { cluster, world, .. }: &Controller, key: &Key) -> Again {
    let (api, projects) = (cluster.api::<Secret>().metadata_only(), cluster.api::<Namespace>().metadata_only());
    let Some(secret) = Item::read(&api, key).await? else { return Ok(None) };
    let is_needed = is_named(world, key)
        && (!secret.is_deleting()
            || Item::read(&projects, &Key::global(&key.namespace)).await?.is_some_and(|it| it.is_deleting()));
    if !is_needed {
        secret.release(&api).await?;
    } else if !secret.is_deleting() && !is_held(&secret.metadata) {
        let all = Vec::from_iter(secret.metadata.finalizers.iter().flatten().map(String::as_str).chain([FINALIZER]));
        api.merge(key, &patch::unless_changed(&secret.metadata, json!({"metadata": {"finalizers": all}}))).await?;
    }
    Ok(None)
}
