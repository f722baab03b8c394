//! Which objects of a collection a request is about.

use std::cell::OnceCell;
use std::sync::Arc;

use evenkeel_kinds::openshift::oauth;
use evenkeel_kinds::selector::Selector;

use super::narrowed::By;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::stored::{self, Entry, Summary};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

pub(crate) struct Filter {
    pub(super) resource: Arc<Resource>,
    /// What every matching key starts with.
    pub(crate) prefix: String,
    /// Whether it looks at fields that an object has only once it is in the version asked for.
    pub(super) needs_presented: bool,
    name: String,
    /// The user whose tokens alone are shown.
    owner: Option<String>,
    labels: Selector,
    fields: Selector,
}

impl Filter {
    pub(crate) fn of(call: &Call) -> Result<Self, Failure> {
        let labels = Selector::labels(call.query.text("labelSelector")).map_err(Failure::bad_request)?;
        let fields = Selector::fields(call.query.text("fieldSelector")).map_err(Failure::bad_request)?;
        let known =
            || [NAME, NAMESPACE].into_iter().chain(call.resource.selectable.iter().map(|(name, _)| name.as_str()));
        if let Some(unknown) = fields.keys().find(|key| !known().any(|known| known == *key)) {
            let known = known().collect::<Vec<_>>().join(", ");
            return Err(Failure::BadRequest(format!("field label not supported: {unknown} (supported: {known})")));
        }
        let prefix = stored::key(&call.namespace, "");
        let needs_presented = (call.resource.conversion.is_some() || call.resource.custom.is_some())
            && fields.keys().any(|key| key != NAME && key != NAMESPACE);
        let stored = call.server.catalog.collection(&call.resource.collection).filter(|_| !needs_presented);
        let is_own = call.resource.group == oauth::GROUP && call.resource.kind == oauth::OWN_TOKEN;
        Ok(Self {
            resource: stored.unwrap_or_else(|| call.resource.clone()),
            needs_presented,
            prefix,
            name: call.name.clone(),
            owner: is_own.then(|| call.user.name.clone()),
            labels,
            fields,
        })
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    fn only_name(&self) -> Option<&str> {
        Some(&*self.name).filter(|name| !name.is_empty()).or_else(|| self.fields.exactly(NAME))
    }

    /// As [`Self::prefix`], with the name where only one matches.
    pub(super) fn narrowest_prefix(&self) -> String {
        let is_placed = self.resource.traits.cluster_scoped || !self.prefix.is_empty();
        format!("{}{}", self.prefix, self.only_name().filter(|_| is_placed).unwrap_or_default())
    }

    /// What all matching objects share, if anything.
    pub(super) fn concern(&self) -> Option<(By, &str)> {
        let node = self.fields.exactly(By::NODE_FIELD).filter(|_| &*self.resource.collection == "pods");
        let namespace = self.prefix.strip_suffix('/').or_else(|| self.fields.exactly(NAMESPACE));
        let all = [(By::Name, self.only_name()), (By::Node, node), (By::Namespace, namespace)];
        all.into_iter().find_map(|(by, term)| Some((by, term?)))
    }

    /// The object is parsed only if its key doesn't decide.
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        let (namespace, name) = stored::split_key(&entry.key);
        let summary = || Summary::of(entry, &self.resource);
        // A summary is kept with the entry, so it can't hold what differs between versions or definitions.
        let parsed = OnceCell::new();
        let fields = || {
            if self.needs_presented { parsed.get_or_init(|| Summary::new(entry, &self.resource)) } else { summary() }
        };
        entry.key.starts_with(&self.prefix)
            && (self.name.is_empty() || self.name == name)
            && self.owner.as_deref().is_none_or(|it| fields().field("userName", &self.resource) == Some(it))
            && self.fields.matches(|field| match field {
                NAME => Some(name),
                NAMESPACE => Some(namespace),
                _ => fields().field(field, &self.resource),
            })
            && self.labels.matches(|key| summary().label(key))
    }
}
