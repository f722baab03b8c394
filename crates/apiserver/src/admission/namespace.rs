//! Nothing is created in a namespace or under a definition that is absent or going. The cluster's own namespaces stay.

use evenkeel_kinds::json::Json;
use evenkeel_store::Guard;
use serde_json::Value;
use tokio::sync::{RwLockReadGuard, RwLockWriteGuard};

use crate::call::Call;
use crate::definitions;
use crate::failure::{Failure, Subject};

const IMMORTAL: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(super) fn check_open(call: &Call, object: &Value) -> Result<(), Failure> {
    if call.resource.custom.is_some() {
        let definition = call.server.summary(definitions::COLLECTION, "", &call.resource.collection);
        if definition.ok_or(Failure::NoSuchPath)?.deleted.is_some() {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(call.forbidden(object["metadata"]["name"].text(), why));
        }
    }
    if call.namespace.is_empty() {
        return Ok(());
    }
    match call.server.summary("namespaces", "", &call.namespace) {
        None => Err(Failure::NotFound(Subject::core("namespaces", &call.namespace))),
        Some(namespace) if namespace.deleted.is_some() => {
            Err(Failure::NamespaceTerminating(call.subject(object["metadata"]["name"].text()), call.namespace.clone()))
        }
        Some(_) => Ok(()),
    }
}

/// The lock must be held until the new object is stored. The guards do the same against other servers.
pub(crate) async fn hold_namespace_open<'c>(
    call: &'c Call,
    object: &Value,
) -> Result<(RwLockReadGuard<'c, ()>, Vec<Guard>), Failure> {
    let (lock, store) = (call.server.closing_namespace.read().await, &call.server.store);
    let holders = [("namespaces", &*call.namespace), (definitions::COLLECTION, &*call.resource.collection)];
    let guards = holders.into_iter().filter(|_| store.is_shared()).filter_map(|(collection, key)| {
        Some(Guard::Unchanged {
            revision: store.get(collection, key)?.revision,
            collection: collection.into(),
            key: key.into(),
        })
    });
    let guards = guards.collect();
    check_open(call, object).map(|()| (lock, guards))
}

/// For a namespace or a definition, the guard must be held until its deletion is stored.
pub(crate) async fn hold_back_creations(call: &Call) -> Option<RwLockWriteGuard<'_, ()>> {
    match &*call.resource.collection {
        "namespaces" | definitions::COLLECTION => Some(call.server.closing_namespace.write().await),
        _ => None,
    }
}

pub(super) fn check_mortal(call: &Call, object: &Value) -> Result<(), Failure> {
    let name = object["metadata"]["name"].text();
    if &*call.resource.collection == "namespaces" && IMMORTAL.contains(&name) {
        return Err(call.forbidden(name, "this namespace may not be deleted"));
    }
    Ok(())
}
