//! One authorized request for one resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_kinds::Subresource;
use evenkeel_kinds::check::Fault;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::Value;

use crate::access::{Action, User, Verb};
use crate::catalog::Resource;
use crate::convert;
use crate::failure::{Failure, Subject};
use crate::http::Query;
use crate::server::Server;
use crate::stored::{self, Entry};

const MAX_ANNOTATIONS: usize = 64;

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) server: Arc<Server>,
    pub(crate) user: Arc<User>,
    pub(crate) resource: Arc<Resource>,
    pub(crate) subresource: Option<Subresource>,
    /// Empty for a cluster-scoped resource, or for all namespaces.
    pub(crate) namespace: String,
    /// Empty for a collection.
    pub(crate) name: String,
    pub(crate) query: Query,
    pub(crate) headers: HeaderMap,
    pub(crate) notes: Arc<Notes>,
    /// The server makes it for a request about an ImageStream's tags, so it may change that stream's status.
    pub(crate) moves_tags: bool,
}

/// What comes up while a request is handled, and outlasts its failure.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Mutex<Vec<String>>,
    /// For the audit log.
    pub(crate) annotations: Mutex<BTreeMap<String, String>>,
    /// The name of the object to create, which its URL doesn't have.
    pub(crate) created: Mutex<String>,
    /// The caller's, if it is a part that leads.
    pub(crate) term: Option<evenkeel_store::Guard>,
}

impl Call {
    pub(crate) fn header(&self, name: http::HeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The same user's call about another object of the namespace, with a body in JSON.
    pub(crate) fn about(&self, collection: &str, name: &str) -> Result<Self, Failure> {
        let resource = self.server.catalog.collection(collection).ok_or(Failure::NoSuchPath)?;
        let mut other = Self { resource, subresource: None, name: name.into(), ..self.clone() };
        other.headers.remove(http::header::CONTENT_TYPE);
        Ok(other)
    }

    pub(crate) fn subject(&self, name: &str) -> Subject {
        Subject { group: self.resource.group.clone(), kind: self.resource.plural.clone(), name: name.to_owned() }
    }

    pub(crate) fn forbidden(&self, name: &str, why: impl ToString) -> Failure {
        Failure::Forbidden(self.subject(name), why.to_string())
    }

    /// Fails if there are any faults in the object of this name.
    pub(crate) fn refuse(&self, kind: &Resource, name: &str, faults: Vec<Fault>) -> Result<(), Failure> {
        if faults.is_empty() {
            return Ok(());
        }
        Err(Failure::Invalid(Subject { group: kind.group.clone(), kind: kind.kind.clone(), name: name.into() }, faults))
    }

    /// What doing `verb` to the object of this call would be.
    pub(crate) fn action(&self, verb: Verb) -> Action<'_> {
        let resource = &self.resource;
        Action {
            namespace: &self.namespace,
            name: &self.name,
            ..Action::on(verb.name(), &resource.group, &resource.plural)
        }
    }

    pub(crate) fn find(&self) -> Option<Arc<Entry>> {
        self.server.store.get(&self.resource.collection, &stored::key(&self.namespace, &self.name))
    }

    pub(crate) fn entry(&self) -> Result<Arc<Entry>, Failure> {
        self.find().ok_or_else(|| Failure::NotFound(self.subject(&self.name)))
    }

    pub(crate) async fn object(&self) -> Result<Value, Failure> {
        self.read(&*self.entry()?).await
    }

    /// A stored object, in this call's version.
    pub(crate) async fn read(&self, entry: &Entry) -> Result<Value, Failure> {
        convert::read(&self.server, &self.resource, entry).await
    }

    pub(crate) async fn present(&self, entries: Vec<Arc<Entry>>) -> Result<Vec<Arc<Entry>>, Failure> {
        convert::present(&self.server, &self.resource, entries).await
    }

    /// What this call's body is: the resource's own kind, or that of the subresource.
    pub(crate) fn body_kind(&self) -> Arc<Resource> {
        let other = self.subresource.and_then(|subresource| self.resource.body_of(subresource));
        other.map_or_else(|| self.resource.clone(), |kind| Arc::new(Resource::new(kind)))
    }

    /// Adds to the request's line in the audit log.
    pub(crate) fn annotate(&self, key: String, value: String) {
        let mut annotations = self.notes.annotations.lock();
        if annotations.len() < MAX_ANNOTATIONS {
            annotations.insert(key, value);
        }
    }

    pub(crate) fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        self.notes.warnings.lock().extend(warnings);
    }
}
