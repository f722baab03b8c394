//! The forms in which objects are shown: whole, as metadata only, or as a table's rows; in JSON, YAML or protobuf.

use std::sync::Arc;

use evenkeel_kinds::table::Column;
use evenkeel_schema::codec::{write_protobuf, write_protobuf_event, write_protobuf_list, write_yaml};
use evenkeel_schema::{Shape, shape_of};
use http::StatusCode;
use http::header::ACCEPT;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::network;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::{MediaType, Response, accepted, respond};
use crate::stored::{self, Entry};

const META_GROUP: &str = "meta.k8s.io";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(crate) struct View {
    resource: Arc<Resource>,
    form: Form,
    /// Of the metadata and table forms.
    meta_version: &'static str,
    pub(super) encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Json,
    Yaml,
    Protobuf,
}

enum Form {
    Whole,
    Metadata,
    /// See [`network`].
    Network,
    Table {
        columns: Vec<Column>,
        with_rows: Box<Option<Form>>,
    },
}

impl View {
    /// The first form in `Accept` that can be served.
    pub(crate) fn negotiate(call: &Call, resource: Arc<Resource>) -> Result<Self, Failure> {
        let servable = |media: &MediaType| {
            let known_form = media.parameter("as").is_none_or(|form| {
                ["Table", "PartialObjectMetadata", "PartialObjectMetadataList"].contains(&form)
                    && !(form == "Table" && resource.traits.review)
                    && media.parameter("g") == Some(META_GROUP)
                    && matches!(media.parameter("v"), Some("v1" | "v1beta1"))
            });
            let has_protobuf = || media.parameter("as").map_or(resource.shape.has_protobuf(), |form| form != "Table");
            known_form
                && (media.is_json() || media.essence() == YAML || (media.essence() == PROTOBUF && has_protobuf()))
        };
        let offers: Vec<_> = accepted(call.header(ACCEPT)).into_iter().filter(servable).collect();
        let first = *offers.first().ok_or(Failure::NotAcceptable)?;
        // Objects rest as JSON, so protobuf costs more, and is only for a client that takes nothing else.
        let is_cheaper =
            |it: &MediaType| first.essence() == PROTOBUF && it.is_json() && it.parameter("as") == first.parameter("as");
        let media = offers.into_iter().find(is_cheaper).unwrap_or(first);
        let encoding = match media.essence() {
            YAML => Encoding::Yaml,
            PROTOBUF => Encoding::Protobuf,
            _ => Encoding::Json,
        };
        let form = match media.parameter("as") {
            _ if resource.kind == "Pod" && resource.api_version == "v1" && network::is_named(&call.query) => {
                Form::Network
            }
            None => Form::Whole,
            Some("Table") => table_form(&resource, call.query.text("includeObject"))?,
            Some(_) => Form::Metadata,
        };
        let meta_version =
            if media.parameter("v") == Some("v1beta1") { "meta.k8s.io/v1beta1" } else { "meta.k8s.io/v1" };
        Ok(Self { resource, form, meta_version, encoding })
    }

    pub(crate) fn respond_with_entry(&self, code: StatusCode, entry: &Entry) -> Result<Response, Failure> {
        let mut json = Vec::with_capacity(entry.value.len() + 64);
        self.write_one(&mut json, entry, entry.revision)?;
        self.respond_with_json(code, json)
    }

    pub(crate) fn respond_with_object(&self, code: StatusCode, object: Value) -> Result<Response, Failure> {
        self.respond_with_json(code, serde_json::to_vec(&self.one(object))?)
    }

    pub(super) fn respond_with_json(&self, code: StatusCode, mut json: Vec<u8>) -> Result<Response, Failure> {
        if self.encoding == Encoding::Json {
            json.push(b'\n');
            return Ok(respond::bytes(code, respond::JSON, json));
        }
        let value: Value = serde_json::from_slice(&json)?;
        Ok(match self.encoding {
            Encoding::Yaml => respond::bytes(code, YAML, write_yaml(&value).map_err(Failure::internal)?),
            _ if value["items"].is_array() => {
                respond::bytes(code, PROTOBUF, write_protobuf_list(&value, &self.shape()))
            }
            _ => respond::bytes(code, PROTOBUF, write_protobuf(&value, &self.shape())),
        })
    }

    /// Turns a watch's events from lines of JSON into this view's encoding.
    pub(super) fn encode_events(&self, lines: Vec<u8>) -> Result<Vec<u8>, Failure> {
        if self.encoding == Encoding::Json {
            return Ok(lines);
        }
        let mut frames = Vec::new();
        for event in serde_json::Deserializer::from_slice(&lines).into_iter::<Value>() {
            let event = event?;
            let status = shape_of("meta/v1.Status").filter(|_| event["type"] == "ERROR");
            let sort = event["type"].as_str().unwrap_or_default();
            frames.extend(write_protobuf_event(sort, &event["object"], &status.unwrap_or_else(|| self.shape())));
        }
        Ok(frames)
    }

    fn shape(&self) -> Shape {
        let metadata = shape_of("meta/v1.PartialObjectMetadata").filter(|_| matches!(self.form, Form::Metadata));
        metadata.unwrap_or_else(|| self.resource.shape.clone())
    }

    /// Appends an object that stands alone, as it does in a get or a watch event.
    pub(super) fn write_one(&self, out: &mut Vec<u8>, entry: &Entry, revision: u64) -> Result<(), Failure> {
        if matches!(self.form, Form::Whole) {
            stored::splice(out, entry, revision, true);
            return Ok(());
        }
        if matches!(self.form, Form::Metadata) {
            out.extend(
                [r#"{"kind":"PartialObjectMetadata","apiVersion":""#, self.meta_version, "\","].concat().bytes(),
            );
            return stored::splice_metadata(out, entry, revision).map(|()| out.push(b'}'));
        }
        let mut object = stored::decode(entry)?;
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        Ok(serde_json::to_writer(out, &self.one(object))?)
    }

    /// Appends an item of a list, or a row of a table.
    pub(super) fn write_item(&self, out: &mut Vec<u8>, entry: &Entry) -> Result<(), Failure> {
        if matches!(self.form, Form::Whole) {
            stored::splice(out, entry, entry.revision, self.resource.custom.is_some());
            return Ok(());
        }
        if matches!(self.form, Form::Metadata) {
            return self.write_one(out, entry, entry.revision);
        }
        Ok(serde_json::to_writer(out, &self.item(&self.form, stored::decode(entry)?))?)
    }

    /// A list without its items, and the name of the field that they go in.
    pub(super) fn empty_list(&self, metadata: &Value) -> (Value, &'static str) {
        let list = |kind: &str, version: &str| json!({"kind": kind, "apiVersion": version, "metadata": metadata});
        match &self.form {
            Form::Whole | Form::Network => (list(&self.resource.list_kind, &self.resource.api_version), "items"),
            Form::Metadata => (list("PartialObjectMetadataList", self.meta_version), "items"),
            Form::Table { columns, .. } => {
                let mut table = list("Table", self.meta_version);
                table["columnDefinitions"] = columns.iter().map(define).collect();
                (table, "rows")
            }
        }
    }

    /// The object of a bookmark, which has nothing but `metadata`.
    pub(super) fn bookmark(&self, metadata: &Value) -> Value {
        let (kind, version) = match self.form {
            Form::Whole | Form::Network => (self.resource.kind.as_str(), self.resource.api_version.as_str()),
            Form::Metadata => ("PartialObjectMetadata", self.meta_version),
            Form::Table { .. } => ("Table", self.meta_version),
        };
        json!({"kind": kind, "apiVersion": version, "metadata": metadata})
    }

    fn one(&self, object: Value) -> Value {
        if !matches!(self.form, Form::Table { .. }) {
            return self.item(&self.form, object);
        }
        let (mut table, rows) = self.empty_list(&json!({"resourceVersion": object["metadata"]["resourceVersion"]}));
        table[rows] = json!([self.item(&self.form, object)]);
        table
    }

    fn item(&self, form: &Form, mut object: Value) -> Value {
        match form {
            Form::Whole => object,
            Form::Network => network::trim(&object),
            Form::Metadata => {
                let mut partial = json!({"kind": "PartialObjectMetadata", "apiVersion": self.meta_version});
                partial["metadata"] = object["metadata"].take();
                partial
            }
            Form::Table { columns, with_rows } => {
                let now = Timestamp::now();
                let mut row = json!({"cells": columns.iter().map(|it| it.cell(&object, now)).collect::<Value>()});
                row["object"] = with_rows.as_ref().as_ref().map(|form| self.item(form, object)).into();
                row
            }
        }
    }
}

fn table_form(resource: &Resource, include: &str) -> Result<Form, Failure> {
    let with_rows = match include {
        "" | "Metadata" => Some(Form::Metadata),
        "Object" => Some(Form::Whole),
        "None" => None,
        other => {
            return Err(Failure::BadRequest(format!("includeObject must be None, Metadata or Object, not {other:?}")));
        }
    };
    let (name, mut columns) = (Column::name(), resource.rules.columns());
    if columns.iter().all(|column| column.name != name.name) {
        columns.insert(0, name);
    }
    Ok(Form::Table { columns, with_rows: Box::new(with_rows) })
}

fn define(column: &Column) -> Value {
    let Column { name, cell_type, format, description, priority, .. } = column;
    json!({"name": name, "type": cell_type, "format": format, "description": description, "priority": priority})
}
