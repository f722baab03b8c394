//! How objects rest in the store, and what is worked out from them once.
//!
//! An object is its canonical JSON without `resourceVersion`, laid out as
//! `{"kind":…,"apiVersion":…,"metadata":{…},…}`. Answering with one is a copy with the revision spliced in.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_kinds::json::Json;
use evenkeel_schema::{time, zero};
use jiff::Timestamp;
use serde_json::Value;

use crate::access::Policy;
use crate::admission::{Allocated, Configuration};
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::nodes;
use crate::server::Server;

pub(crate) type Entry = evenkeel_store::Entry<Summary>;

const METADATA: &[u8] = b"\"metadata\":{";

/// `NAMESPACE/NAME`, or `NAME` alone. With an empty name, it is the prefix of a namespace's keys.
pub(crate) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

pub(crate) fn encode(object: &Value) -> Result<Bytes, Failure> {
    fn entries<'v>(out: &mut Vec<u8>, from: impl Iterator<Item = (&'v String, &'v Value)>) -> serde_json::Result<()> {
        for (key, value) in from {
            if out.last() != Some(&b'{') {
                out.push(b',');
            }
            serde_json::to_writer(&mut *out, key)?;
            out.push(b':');
            serde_json::to_writer(&mut *out, value)?;
        }
        out.push(b'}');
        Ok(())
    }
    let mut out = format!("{{\"kind\":{},\"apiVersion\":{},", object["kind"], object["apiVersion"]).into_bytes();
    out.extend(METADATA);
    entries(&mut out, object["metadata"].entries().filter(|(key, _)| *key != "resourceVersion"))?;
    entries(&mut out, object.entries().filter(|(key, _)| !["kind", "apiVersion", "metadata"].contains(&key.as_str())))?;
    Ok(out.into_boxed_slice().into())
}

pub(crate) fn decode(entry: &Entry) -> Result<Value, Failure> {
    let mut object: Value = serde_json::from_slice(&entry.value)?;
    object["metadata"].set("resourceVersion", entry.revision.to_string());
    Ok(object)
}

fn metadata_start(entry: &Entry) -> usize {
    entry.value.windows(METADATA.len()).position(|window| window == METADATA).unwrap_or_default()
}

pub(crate) fn is_in_version(entry: &Entry, api_version: &str) -> bool {
    let head = entry.value[..metadata_start(entry)].strip_suffix(b"\",");
    head.and_then(|head| head.strip_suffix(api_version.as_bytes())).is_some_and(|head| head.ends_with(b"\""))
}

/// Appends the object as of `revision`. The items of a built-in list go without their kind and version.
pub(crate) fn splice(out: &mut Vec<u8>, entry: &Entry, revision: u64, with_type: bool) {
    let (head, rest) = entry.value.split_at(metadata_start(entry));
    out.extend_from_slice(if with_type { head } else { b"{" });
    out.extend_from_slice(METADATA);
    // Writing to a vector can't fail.
    let _ = write!(out, "\"resourceVersion\":\"{revision}\",");
    out.extend_from_slice(rest.get(METADATA.len()..).unwrap_or_default());
}

/// Appends the object's `metadata` field alone, as of `revision`.
pub(crate) fn splice_metadata(out: &mut Vec<u8>, entry: &Entry, revision: u64) -> Result<(), Failure> {
    let object = entry.value.get(metadata_start(entry) + METADATA.len() - 1..).unwrap_or_default();
    let mut reader = serde_json::Deserializer::from_slice(object).into_iter::<serde::de::IgnoredAny>();
    reader.next().transpose()?;
    out.extend_from_slice(METADATA);
    let _ = write!(out, "\"resourceVersion\":\"{revision}\",");
    out.extend_from_slice(object.get(1..reader.byte_offset()).unwrap_or_default());
    Ok(())
}

/// What selectors, authentication, authorization and allocation need to know of an object.
pub(crate) struct Summary {
    pub(crate) uid: Box<str>,
    pub(crate) deleted: Option<Timestamp>,
    labels: Box<[(Box<str>, Box<str>)]>,
    /// The values of the kind's selectable fields, in their order.
    fields: Box<[Box<str>]>,
    pub(crate) admission: Option<Box<Configuration>>,
    pub(crate) policy: Option<Box<Policy>>,
    pub(crate) allocated: Option<Box<Allocated>>,
    pub(crate) node: Option<Box<nodes::Facts>>,
    /// Worked out only once a quota asks.
    pub(crate) charge: std::sync::OnceLock<Box<evenkeel_kinds::core::quota::Charge>>,
}

impl Summary {
    pub(crate) fn of<'e>(entry: &'e Entry, resource: &Resource) -> &'e Self {
        entry.derived.get_or_init(|| Self::new(entry, resource))
    }

    pub(crate) fn new(entry: &Entry, resource: &Resource) -> Self {
        let object: Value = serde_json::from_slice(&entry.value).unwrap_or_default();
        let metadata = &object["metadata"];
        Self {
            uid: metadata["uid"].text().into(),
            deleted: time::parse(metadata["deletionTimestamp"].text()),
            admission: Configuration::of(&object, &resource.collection).map(Box::new),
            labels: metadata["labels"].entries().map(|(key, it)| (key.as_str().into(), it.text().into())).collect(),
            fields: resource.selectable.iter().map(|(_, pointers)| field_text(&object, pointers, resource)).collect(),
            charge: Default::default(),
            policy: Policy::of(&object, resource).map(Box::new),
            allocated: (&*resource.collection == "services").then(|| Box::new(Allocated::of(&object))),
            node: (&*resource.collection == nodes::NODES).then(|| Box::new(nodes::Facts::of(&object))),
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(known, _)| &**known == key).map(|(_, value)| &**value)
    }

    pub(crate) fn field(&self, name: &str, resource: &Resource) -> Option<&str> {
        resource.selectable.iter().zip(&self.fields).find(|((known, _), _)| known == name).map(|(_, value)| &**value)
    }
}

/// An absent field is selected as its zero value: `false`, `0` or nothing.
fn field_text(object: &Value, pointers: &[String], resource: &Resource) -> Box<str> {
    let keys = pointers.iter().take(1).flat_map(|pointer| pointer.split('/').skip(1));
    let shape = keys.fold(&resource.shape, |shape, key| shape.child(key));
    match pointers.iter().find_map(|pointer| object.pointer(pointer)).cloned().unwrap_or_else(|| zero(shape)) {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

/// Reading the objects that a request depends on, by the name of their collection.
impl Server {
    pub(crate) fn object(&self, collection: &str, namespace: &str, name: &str) -> Result<Option<Value>, Failure> {
        self.store.get(collection, &key(namespace, name)).as_deref().map(decode).transpose()
    }

    pub(crate) fn objects(&self, collection: &str, namespace: &str) -> Result<Vec<Value>, Failure> {
        self.store.list(collection, &key(namespace, "")).entries.iter().map(|entry| decode(entry)).collect()
    }

    pub(crate) fn summary(&self, collection: &str, namespace: &str, name: &str) -> Option<Summarized> {
        let entry = self.store.get(collection, &key(namespace, name))?;
        Some(Summarized { entry, resource: self.catalog.collection(collection)? })
    }

    /// As [`Self::summaries`] with a filter, for a path so hot that it must not touch what it passes over.
    pub(crate) fn summaries_where(
        &self,
        collection: &str,
        namespace: &str,
        wanted: impl Fn(&Summary) -> bool,
    ) -> impl Iterator<Item = Summarized> {
        let resource = self.catalog.collection(collection);
        let entries = self.store.select(collection, &key(namespace, ""), |it| it.derived.get().is_none_or(&wanted));
        let all = entries.into_iter().filter_map(move |entry| Some(Summarized { entry, resource: resource.clone()? }));
        all.filter(move |it| wanted(it))
    }

    pub(crate) fn summaries(&self, collection: &str, namespace: &str) -> impl Iterator<Item = Summarized> {
        let resource = self.catalog.collection(collection);
        let entries = self.store.list(collection, &key(namespace, "")).entries;
        entries.into_iter().filter_map(move |entry| Some(Summarized { entry, resource: resource.clone()? }))
    }
}

/// A stored object, seen as its summary.
pub(crate) struct Summarized {
    pub(crate) entry: Arc<Entry>,
    resource: Arc<Resource>,
}

impl Summarized {
    pub(crate) fn selectable(&self, field: &str) -> Option<&str> {
        self.field(field, &self.resource)
    }
}

impl std::ops::Deref for Summarized {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        Summary::of(&self.entry, &self.resource)
    }
}
