//! From a request's body to an object of the expected kind.

use evenkeel_kinds::json::Json;
use evenkeel_schema::Shape;
use evenkeel_schema::codec::{Document, Envelope, read_json, read_yaml};
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use serde_json::Value;

use super::options::{Options, Strictness};
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::{Body, MediaType};

/// The most that a request, or the object that results from one, may hold.
pub(super) const MAX_BYTES: usize = 3 << 20;

const MEDIA_TYPES: &str = "application/json, application/yaml, application/vnd.kubernetes.protobuf";
const TEXT_TYPES: &str = "application/json, application/yaml";
const MAX_NAMED_FIELDS: usize = 100;

pub(crate) async fn read_bytes(body: Body) -> Result<Vec<u8>, Failure> {
    read_up_to(MAX_BYTES, body).await
}

pub(crate) async fn read_up_to(most: usize, mut body: Body) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|cause| Failure::BadRequest(format!("reading the body: {cause}")))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        if bytes.len() > most {
            return Err(Failure::TooLarge(format!("limit is {most} bytes")));
        }
    }
    Ok(bytes)
}

/// Decodes by the request's `Content-Type`. Only protobuf needs to be told the shape.
pub(super) fn decode(call: &Call, bytes: &[u8], shape: &Shape) -> Result<Document, Failure> {
    match MediaType(call.header(CONTENT_TYPE)).essence() {
        "application/json" | "" => read_json(bytes).map_err(Failure::bad_request),
        "application/yaml" => read_yaml(bytes).map_err(Failure::bad_request),
        _ if !shape.has_protobuf() => Err(Failure::UnsupportedMediaType(TEXT_TYPES)),
        "application/vnd.kubernetes.protobuf" => {
            let value =
                Envelope::open(bytes).and_then(|envelope| envelope.decode(shape)).map_err(Failure::bad_request)?;
            Ok(value.into())
        }
        _ => Err(Failure::UnsupportedMediaType(MEDIA_TYPES)),
    }
}

/// The body as an object of `kind`, in canonical form and with its defaults.
pub(crate) async fn read_object(call: &Call, options: &Options, kind: &Resource, body: Body) -> Result<Value, Failure> {
    let Document { value: mut object, repeated, .. } = decode(call, &read_bytes(body).await?, &kind.shape)?;
    let unusable =
        |why: &dyn std::fmt::Display| Failure::BadRequest(format!("the body can't be read as a {}: {why}", kind.kind));
    if kind.custom.is_some() && (object["apiVersion"].is_blank() || object["kind"].is_blank()) {
        return Err(unusable(&"a custom resource must state its apiVersion and kind"));
    }
    check_type(&mut object, kind)?;
    let unknown = kind.normalize(&mut object).map_err(|mismatch| unusable(&mismatch))?;
    judge_fields(call, options, &unknown, &repeated).map_err(|why| unusable(&why))?;
    check_address(call, &mut object)?;
    Ok(object)
}

/// An object need not say what it is, but must not say that it is something else.
pub(crate) fn check_type(object: &mut Value, kind: &Resource) -> Result<(), Failure> {
    if !object.is_object() {
        return Err(Failure::BadRequest(format!("the body must be an object of kind {}", kind.kind)));
    }
    for (field, expected) in [("apiVersion", &kind.api_version), ("kind", &kind.kind)] {
        if !object[field].is_blank() && object[field] != *expected {
            return Err(Failure::BadRequest(format!("{field} is {}, but this URL takes {expected:?}", object[field])));
        }
        object.set(field, expected.as_str());
    }
    Ok(())
}

/// The object must be the one that the URL names.
pub(crate) fn check_address(call: &Call, object: &mut Value) -> Result<(), Failure> {
    let metadata = &mut object["metadata"];
    if call.namespace.is_empty() {
        metadata.unset("namespace");
    } else {
        metadata.default_to("namespace", call.namespace.as_str());
    }
    if call.subresource.is_some() {
        metadata.default_to("name", call.name.as_str());
    }
    for (field, expected) in [("namespace", &call.namespace), ("name", &call.name)] {
        let found = metadata[field].text();
        if !expected.is_empty() && found != expected {
            let why = format!("the {field} of the object ({found}) does not match the {field} on the URL ({expected})");
            return Err(Failure::BadRequest(why));
        }
    }
    Ok(())
}

/// Ignores, warns of or refuses unknown and repeated fields, as the request asks.
pub(super) fn judge_fields(
    call: &Call,
    options: &Options,
    unknown: &[String],
    repeated: &[String],
) -> Result<(), String> {
    let unknown = unknown.iter().map(|path| format!("unknown field {path:?}"));
    let complaints = repeated.iter().map(|path| format!("duplicate field {path:?}")).chain(unknown);
    let complaints: Vec<String> = complaints.take(MAX_NAMED_FIELDS).collect();
    match options.strictness {
        Strictness::Strict if !complaints.is_empty() => {
            return Err(format!("strict decoding error: {}", complaints.join(", ")));
        }
        Strictness::Warn => call.warn(complaints),
        _ => {}
    }
    Ok(())
}
