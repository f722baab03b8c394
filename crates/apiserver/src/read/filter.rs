//! Which objects of a collection a request is about.

use std::sync::Arc;

use evenkeel_kinds::selector::Selector;

use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::stored::{self, Entry, Summary};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

pub(crate) struct Filter {
    resource: Arc<Resource>,
    /// What every matching key starts with.
    pub(crate) prefix: String,
    name: String,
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
        Ok(Self { resource: call.resource.clone(), prefix, name: call.name.clone(), labels, fields })
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    /// The object is parsed only if its key doesn't decide.
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        let (namespace, name) = stored::split_key(&entry.key);
        let summary = || Summary::of(entry, &self.resource);
        entry.key.starts_with(&self.prefix)
            && (self.name.is_empty() || self.name == name)
            && self.fields.matches(|field| match field {
                NAME => Some(name),
                NAMESPACE => Some(namespace),
                _ => summary().field(field, &self.resource),
            })
            && self.labels.matches(|key| summary().label(key))
    }
}
