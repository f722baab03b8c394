//! The ways to ask for a change: a whole new object, three kinds of patch, or an apply.

use evenkeel_kinds::Nulls;
use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_schema::codec::{Document, read_json, read_yaml};
use evenkeel_schema::patch::{self, JsonPatchError, StrategicError};
use evenkeel_schema::{conform, zero};
use http::header::CONTENT_TYPE;
use serde_json::Value;

use super::ownership::Ownership;
use super::{Options, body};
use crate::access::Verb;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::{Failure, Subject};
use crate::http::{Body, MediaType};

const PATCH_TYPES: &str = "application/json-patch+json, application/merge-patch+json, \
                           application/apply-patch+yaml, application/strategic-merge-patch+json";
/// A definition can't say how a strategic merge treats its lists.
const CUSTOM_PATCH_TYPES: &str =
    "application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml";

pub(crate) struct Edit<'c> {
    call: &'c Call,
    kind: &'c Resource,
    pub(crate) options: Options,
    style: Style,
    document: Document,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Replace,
    Json,
    Merge,
    Strategic,
    Apply,
}

impl<'c> Edit<'c> {
    /// Reads the body of an update or a patch to an object of `kind`.
    pub(crate) async fn read(call: &'c Call, kind: &'c Resource, verb: Verb, body: Body) -> Result<Self, Failure> {
        if verb == Verb::Update {
            let options = Options::of(call, "UpdateOptions")?;
            let value = body::read_object(call, &options, kind, body).await?;
            return Ok(Self { call, kind, options, style: Style::Replace, document: value.into() });
        }
        let style = match MediaType(call.header(CONTENT_TYPE)).essence() {
            "application/json-patch+json" => Style::Json,
            "application/merge-patch+json" => Style::Merge,
            "application/apply-patch+yaml" => Style::Apply,
            _ if kind.custom.is_some() => return Err(Failure::UnsupportedMediaType(CUSTOM_PATCH_TYPES)),
            "application/strategic-merge-patch+json" => Style::Strategic,
            _ => return Err(Failure::UnsupportedMediaType(PATCH_TYPES)),
        };
        let refuse =
            |field, problem, why| Err(Failure::invalid_options("PatchOptions", Fault::new(field, problem, why)));
        if style == Style::Apply && call.query.text("fieldManager").is_empty() {
            return refuse("fieldManager", Problem::Required, "is required for apply patch");
        } else if style != Style::Apply && call.query.choice("force").is_some() {
            return refuse("force", Problem::Forbidden, "may be given only for an apply patch");
        }
        let (options, bytes) = (Options::of(call, "PatchOptions")?, body::read_bytes(body).await?);
        let document = if style == Style::Apply { read_yaml(&bytes) } else { read_json(&bytes) };
        let edit = Self { call, kind, options, style, document: document.map_err(Failure::bad_request)? };
        if style == Style::Apply {
            edit.check_configuration()?;
        }
        Ok(edit)
    }

    pub(super) fn is_replacement(&self) -> bool {
        self.style == Style::Replace
    }

    /// Whether it makes the object when there is none.
    pub(super) fn creates(&self) -> bool {
        self.call.subresource.is_none()
            && (self.style == Style::Apply || (self.is_replacement() && self.kind.traits.create_on_update))
    }

    /// The object that is asked for, given the one that there is: canonical, with defaults and ownership.
    pub(crate) fn result(&self, current: Option<&Value>) -> Result<Value, Failure> {
        let ownership = Ownership::new(self.call, self.kind, &self.options);
        let start = || current.cloned().unwrap_or_else(|| zero(&self.kind.shape));
        let (request, shape) = (&self.document.value, &self.kind.shape);
        let mut object = match self.style {
            Style::Replace => request.clone(),
            Style::Apply => return self.settle(ownership.apply(current, request, self.call.query.flag("force"))?),
            Style::Json => self.patched(start(), |object| patch::json(object, request).map_err(json_patch_failure))?,
            Style::Strategic => {
                self.patched(start(), |it| patch::strategic(it, request, shape).map_err(strategic_failure))?
            }
            Style::Merge => self.patched(start(), |object| {
                patch::merge(object, request);
                Ok(())
            })?,
        };
        ownership.update(current, &mut object);
        Ok(object)
    }

    fn patched(
        &self,
        mut object: Value,
        patch: impl FnOnce(&mut Value) -> Result<(), Failure>,
    ) -> Result<Value, Failure> {
        patch(&mut object)?;
        self.settle(object)
    }

    /// Treats the outcome of a patch as if it had been sent whole.
    fn settle(&self, mut object: Value) -> Result<Value, Failure> {
        let invalid = |why: String| {
            let subject = Subject { kind: self.kind.kind.clone(), ..self.call.subject(&self.call.name) };
            Failure::Invalid(subject, vec![Fault::new("patch", Problem::Invalid(Value::Null), why)])
        };
        body::check_type(&mut object, self.kind)?;
        // An apply doesn't remove a field by stating null, or by leaving nothing in it.
        let nulls = if self.style == Style::Apply { Nulls::Keep } else { Nulls::Drop };
        let unknown = self.kind.normalize_with(&mut object, nulls).map_err(|mismatch| invalid(mismatch.to_string()))?;
        body::judge_fields(self.call, &self.options, &unknown, &self.document.repeated).map_err(invalid)?;
        body::check_address(self.call, &mut object)?;
        Ok(object)
    }

    /// An applier comes to own each field that it states, so every one of them must exist.
    fn check_configuration(&self) -> Result<(), Failure> {
        let mut configuration = self.document.value.clone();
        if configuration["apiVersion"].is_blank() || configuration["kind"].is_blank() {
            return Err(Failure::bad_request("an apply patch must have apiVersion and kind"));
        }
        if !configuration["metadata"]["managedFields"].is_blank() {
            return Err(Failure::bad_request("metadata.managedFields must be nil"));
        }
        body::check_type(&mut configuration, self.kind)?;
        // A value of the wrong type is refused once it is merged, so that conflicts are reported first.
        match conform(&mut configuration, &self.kind.shape).unwrap_or_default().first() {
            Some(unknown) => Err(Failure::BadRequest(format!(".{unknown}: field not declared in schema"))),
            None => Ok(()),
        }
    }
}

fn json_patch_failure(cause: JsonPatchError) -> Failure {
    match cause {
        JsonPatchError::Malformed(_) => Failure::bad_request(cause),
        JsonPatchError::TooManyOperations(_) | JsonPatchError::CopiesTooMuch => Failure::TooLarge(cause.to_string()),
        JsonPatchError::TooDeep | JsonPatchError::Failed { .. } => Failure::Inapplicable(cause.to_string()),
    }
}

fn strategic_failure(cause: StrategicError) -> Failure {
    match cause {
        StrategicError::NotRetained(_) => Failure::Inapplicable(cause.to_string()),
        _ => Failure::bad_request(cause),
    }
}
