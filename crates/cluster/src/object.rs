//! How objects and their kinds are named.

use std::any::{Any, TypeId};
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Names one object of a known kind. Keys sort by namespace, then name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a kind without namespaces.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of an object that is in no namespace.
    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// A kind that the API serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// `v1` or `apps/v1`.
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn of<K: Typed>() -> Self {
        Self {
            api_version: K::API_VERSION.into(),
            kind: K::KIND.into(),
            plural: K::URL_PATH_SEGMENT.into(),
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
        }
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

/// What a cache can hold: any [`Typed`] object, or [`Metadata`].
pub trait Object: DeserializeOwned + Send + Sync + 'static {
    fn object_meta(&self) -> &ObjectMeta;

    /// Drops what no part reads. Managed fields are gone already.
    fn trim(&mut self) {}
}

/// An object type of `k8s-openapi`.
pub trait Typed: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + Sync + 'static {}

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + Sync + 'static> Typed for K {}

/// Makes a struct with a `metadata` field the [`Typed`] view of an OpenShift kind. It is named as the kind is, and
/// needs only the fields that its part reads.
#[macro_export]
macro_rules! typed {
    ($kind:ident, $group:literal, $plural:literal, $scope:ident) => {
        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!($group, "/v1");
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}

impl<K: Typed> Object for K {
    fn object_meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn trim(&mut self) {
        (self as &mut dyn Any).downcast_mut().into_iter().for_each(shrink);
    }
}

/// A decoded list has room for at least four items, and these are of kilobytes each. That room would be most of a pod.
fn shrink(pod: &mut Pod) {
    if let Some(spec) = &mut pod.spec {
        spec.containers.shrink_to_fit();
        spec.init_containers.iter_mut().for_each(Vec::shrink_to_fit);
        spec.volumes.iter_mut().for_each(Vec::shrink_to_fit);
    }
    pod.status.iter_mut().flat_map(|it| &mut it.container_statuses).for_each(Vec::shrink_to_fit);
}

/// The metadata of an object of any kind.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

impl Object for Metadata {
    fn object_meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn trim(&mut self) {
        // `kubectl apply` copies the whole object into an annotation, a Secret's data included.
        if let Some(annotations) = &mut self.metadata.annotations {
            annotations.retain(|key, _| key.ends_with(".openshift.io/inject-cabundle"));
        }
        self.metadata.annotations.take_if(|it| it.is_empty());
    }
}

/// Points at an object, as an event does. Set `field_path` to point at one container.
pub fn reference<K: Typed>(object: &K) -> ObjectReference {
    let meta = object.metadata();
    ObjectReference {
        api_version: Some(K::API_VERSION.into()),
        kind: Some(K::KIND.into()),
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        resource_version: meta.resource_version.clone(),
        field_path: None,
    }
}

/// The time in whole seconds, as the API stores it, so that a status compares equal after a round trip.
pub fn now() -> Timestamp {
    let exact = Timestamp::now();
    Timestamp::from_second(exact.as_second()).unwrap_or(exact)
}
