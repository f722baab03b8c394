//! An object of any of this crate's kinds.

use evenkeel_cluster::{Api, Error, Key, Kind, Object, patch};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template;
use evenkeel_kinds::service_catalog::{API_VERSION, FINALIZER, Scope};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

/// Untyped, since each kind has a twin whose fields differ only in their names.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Item {
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) spec: Value,
    #[serde(default)]
    pub(crate) status: Value,
}

impl Object for Item {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}

/// `noun` is such as `Class`.
pub(crate) fn catalog_kind(scope: Scope, noun: &str) -> Kind {
    let namespaced = scope == Scope::Namespace;
    Kind { api_version: API_VERSION.into(), kind: scope.kind(noun), plural: scope.plural(noun), namespaced }
}

pub(crate) fn template_kind(kind: &str) -> Kind {
    let (api_version, plural) = (format!("{}/v1", template::GROUP), format!("{}s", kind.to_lowercase()));
    Kind { api_version, kind: kind.into(), plural, namespaced: !kind.starts_with("Broker") }
}

impl Item {
    pub(crate) async fn read(api: &Api, key: &Key) -> Result<Option<Self>, Error> {
        api.get(key).await?.map(|reply| reply.decode()).transpose()
    }

    pub(crate) fn key(&self) -> Key {
        Key::of(&self.metadata)
    }

    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::within(self.namespace())
    }

    pub(crate) fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or(1)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Null if it has none of that type.
    pub(crate) fn condition(&self, name: &str) -> &Value {
        self.status["conditions"].items().iter().find(|it| it["type"] == name).unwrap_or_default()
    }

    pub(crate) fn owns(&self, other: &ObjectMeta) -> bool {
        other.owner_references.iter().flatten().any(|owner| owner.uid == self.uid())
    }

    /// The `ownerReferences` of what belongs to it.
    pub(crate) fn as_owner(&self, kind: &Kind) -> Value {
        json!([{
            "apiVersion": kind.api_version, "kind": kind.kind, "name": self.name(), "uid": self.uid(),
            "controller": true, "blockOwnerDeletion": true,
        }])
    }

    pub(crate) fn reference(&self, kind: &Kind) -> ObjectReference {
        ObjectReference {
            api_version: Some(kind.api_version.clone()),
            kind: Some(kind.kind.clone()),
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// Removes the catalog's finalizer.
    pub(crate) async fn release(&self, api: &Api) -> Result<(), Error> {
        let all = self.metadata.finalizers.as_deref().unwrap_or_default();
        let others: Vec<_> = all.iter().filter(|name| *name != FINALIZER).collect();
        if others.len() < all.len() {
            let patch = patch::unless_changed(&self.metadata, json!({"metadata": {"finalizers": others}}));
            api.merge(&self.key(), &patch).await?;
        }
        Ok(())
    }
}
