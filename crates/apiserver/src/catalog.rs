//! The resources that are served.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use evenkeel_kinds::Kind;

/// A kind, with the names that are derived from it.
pub(crate) struct Resource {
    kind: Kind,
    pub(crate) api_version: String,
    /// Its collection in the store, such as `deployments.apps`.
    pub(crate) collection: Arc<str>,
}

impl Resource {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { api_version: kind.api_version(), collection: kind.resource().into(), kind }
    }

    pub(crate) fn verbs(&self) -> &'static [&'static str] {
        if self.traits.review {
            &["create"]
        } else if self.traits.no_delete_collection {
            &["create", "delete", "get", "list", "patch", "update", "watch"]
        } else {
            &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
        }
    }

    /// The URL path of its group and version.
    pub(crate) fn root(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version)
    }
}

impl Deref for Resource {
    type Target = Kind;

    fn deref(&self) -> &Kind {
        &self.kind
    }
}

pub(crate) struct Catalog {
    resources: Vec<Arc<Resource>>,
    by_collection: HashMap<Arc<str>, Arc<Resource>>,
}

impl Catalog {
    pub(crate) fn built_in() -> Self {
        let resources: Vec<_> = evenkeel_kinds::built_in().into_iter().map(Resource::new).map(Arc::new).collect();
        let by_collection = resources.iter().map(|resource| (resource.collection.clone(), resource.clone())).collect();
        Self { resources, by_collection }
    }

    pub(crate) fn all(&self) -> &[Arc<Resource>] {
        &self.resources
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Resource>> {
        self.resources.iter().find(|it| it.plural == plural && it.group == group && it.version == version)
    }

    pub(crate) fn collection(&self, name: &str) -> Option<&Arc<Resource>> {
        self.by_collection.get(name)
    }
}
