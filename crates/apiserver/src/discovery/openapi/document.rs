//! Writing the documents. Paths go out a resource at a time, so that a document is never in memory whole.

use std::io::{self, Write};
use std::sync::Arc;

use evenkeel_schema::openapi::{Components, gnostic, v2};
use serde_json::{Value, json};

use super::operation::{self, Version};
use crate::KUBERNETES_VERSION;
use crate::catalog::Resource;

fn info() -> Value {
    json!({"title": "Kubernetes", "version": KUBERNETES_VERSION})
}

pub(super) fn write_v3(out: &mut impl Write, resources: &[Arc<Resource>]) -> io::Result<()> {
    let mut components = Components::default();
    write!(out, r#"{{"openapi":"3.0.0","info":{},"paths":"#, info())?;
    write_object(out, resources.iter().flat_map(|it| operation::paths(&mut components, it, Version::V3)))?;
    out.write_all(br#","components":{"schemas":"#)?;
    write_object(out, components.into_schemas().into_iter())?;
    out.write_all(b"}}\n")
}

pub(super) fn write_v2_json(out: &mut impl Write, resources: &[Arc<Resource>]) -> io::Result<()> {
    let mut components = Components::default();
    write!(out, r#"{{"swagger":"2.0","info":{},"paths":"#, info())?;
    write_object(out, resources.iter().flat_map(|it| operation::paths(&mut components, it, Version::V2)))?;
    out.write_all(br#","definitions":"#)?;
    write_object(out, definitions(components))?;
    out.write_all(b"}\n")
}

pub(super) fn write_v2_protobuf(out: &mut impl Write, resources: &[Arc<Resource>]) -> io::Result<()> {
    let mut components = Components::default();
    out.write_all(&gnostic::encode(&json!({"swagger": "2.0", "info": info()})))?;
    for resource in resources {
        out.write_all(&gnostic::encode(&json!({"paths": operation::paths(&mut components, resource, Version::V2)})))?;
    }
    definitions(components)
        .try_for_each(|(name, schema)| out.write_all(&gnostic::encode(&json!({"definitions": {name: schema}}))))
}

fn definitions(components: Components) -> impl Iterator<Item = (String, Value)> {
    components.into_schemas().into_iter().map(|(name, mut schema)| {
        v2::reduce(&mut schema);
        // Clients look a kind's patch rules up only in an object.
        if schema.get("x-kubernetes-group-version-kind").is_some() {
            schema["type"] = "object".into();
        }
        (name, schema)
    })
}

fn write_object(out: &mut impl Write, entries: impl Iterator<Item = (String, Value)>) -> io::Result<()> {
    out.write_all(b"{")?;
    for (index, (key, value)) in entries.enumerate() {
        write!(out, "{}{}:", if index == 0 { "" } else { "," }, Value::from(key))?;
        serde_json::to_writer(&mut *out, &value)?;
    }
    out.write_all(b"}")
}
