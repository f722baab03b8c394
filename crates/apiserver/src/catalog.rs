//! The resources that are served: the built-in ones, and those that definitions add and take away.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use evenkeel_kinds::Kind;
use evenkeel_store::Revision;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A kind, with how it is stored.
pub(crate) struct Resource {
    kind: Kind,
    pub(crate) api_version: String,
    /// Its collection in the store, such as `deployments.apps`. Every version of a resource has the same.
    pub(crate) collection: Arc<str>,
    pub(crate) custom: Option<Custom>,
}

/// What a CustomResourceDefinition says beyond a kind's rules.
#[derive(Clone)]
pub(crate) struct Custom {
    pub(crate) served: bool,
    /// The `apiVersion` in which objects are written to the store.
    pub(crate) storage_version: String,
    /// The `webhook` that converts between versions. Without one, only `apiVersion` differs.
    pub(crate) converter: Option<Arc<Value>>,
    /// For a deprecated version: what each request is told.
    pub(crate) warning: Option<String>,
    /// Objects that were stored after this revision already fit the schema.
    pub(crate) since: Revision,
    /// Ends watches when the definition changes or goes.
    pub(crate) retired: CancellationToken,
}

impl Resource {
    pub(crate) fn new(kind: Kind) -> Self {
        let collection = kind.conversion.map_or_else(|| kind.resource(), |conversion| conversion.collection.into());
        Self { api_version: kind.api_version(), collection: collection.into(), kind, custom: None }
    }

    pub(crate) fn custom(kind: Kind, custom: Custom) -> Self {
        Self { custom: Some(custom), ..Self::new(kind) }
    }

    pub(crate) fn verbs(&self) -> &'static [&'static str] {
        if let Some(verbs) = self.traits.verbs {
            verbs
        } else if self.traits.review {
            &["create"]
        } else if self.traits.computed {
            &["get", "list"]
        } else if self.traits.no_delete_collection {
            &["create", "delete", "get", "list", "patch", "update", "watch"]
        } else {
            &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
        }
    }

    /// Whether it is in `metrics.k8s.io`, which is built in only until an APIService names another server.
    pub(crate) fn is_metrics(&self) -> bool {
        self.traits.computed && self.group == evenkeel_kinds::metrics::GROUP
    }

    /// Whether the type table describes it, and so gives it a schema.
    pub(crate) fn is_typed(&self) -> bool {
        self.custom.is_none() && !self.is_metrics()
    }

    /// The URL path of its group and version.
    pub(crate) fn root(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version)
    }

    /// Whether this is the version in which objects are written to the store.
    pub(crate) fn is_storage_version(&self) -> bool {
        self.conversion.is_none() && self.custom.as_ref().is_none_or(|it| it.storage_version == self.api_version)
    }
}

impl Deref for Resource {
    type Target = Kind;

    fn deref(&self) -> &Kind {
        &self.kind
    }
}

pub(crate) struct Catalog {
    built_in: Vec<Arc<Resource>>,
    current: RwLock<Index>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Index {
    served: Arc<[Arc<Resource>]>,
    /// Every version of each resource, served or not, by the plural name.
    by_plural: HashMap<String, Vec<Arc<Resource>>>,
    by_collection: HashMap<Arc<str>, Arc<Resource>>,
}

impl Catalog {
    pub(crate) fn built_in() -> Self {
        let built_in = evenkeel_kinds::built_in().into_iter().map(Resource::new).map(Arc::new).collect();
        let catalog = Self { built_in, current: RwLock::default(), changed: watch::Sender::new(()) };
        catalog.set_custom(Vec::new());
        catalog
    }

    /// Replaces all custom resources. They come in the order in which discovery prefers them.
    pub(crate) fn set_custom(&self, custom: Vec<Arc<Resource>>) {
        let all = || self.built_in.iter().chain(&custom).cloned();
        let mut index = Index { served: all().filter(|it| is_served(it)).collect(), ..Index::default() };
        for resource in all() {
            index.by_plural.entry(resource.plural.clone()).or_default().push(resource.clone());
            if resource.is_storage_version() {
                index.by_collection.insert(resource.collection.clone(), resource);
            }
        }
        *self.current.write() = index;
        self.changed.send_replace(());
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn is_built_in(&self, collection: &str) -> bool {
        self.built_in.iter().any(|it| *it.collection == *collection || it.resource() == collection)
    }

    pub(crate) fn all(&self) -> Arc<[Arc<Resource>]> {
        self.current.read().served.clone()
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Resource>> {
        let index = self.current.read();
        index
            .by_plural
            .get(plural)?
            .iter()
            .find(|it| it.group == group && it.version == version && is_served(it))
            .cloned()
    }

    /// The served resources that show the same objects.
    pub(crate) fn versions_of(&self, resource: &Resource) -> Vec<Arc<Resource>> {
        let index = self.current.read();
        let namesakes = index.by_plural.get(&resource.plural).into_iter().flatten();
        namesakes.filter(|it| it.collection == resource.collection && is_served(it)).cloned().collect()
    }

    /// The resource in its storage version.
    pub(crate) fn collection(&self, name: &str) -> Option<Arc<Resource>> {
        self.current.read().by_collection.get(name).cloned()
    }
}

fn is_served(resource: &Resource) -> bool {
    resource.custom.as_ref().is_none_or(|custom| custom.served)
}
