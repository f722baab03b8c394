//! A request, as webhooks and policies see it.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_cel::{Authorizer, Decision, Question};
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

use crate::access::{self, Action, User};
use crate::call::Call;
use crate::catalog::Resource;
use crate::convert;
use crate::failure::Failure;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

pub(super) struct Attempt<'c> {
    pub(super) call: &'c Call,
    /// Of the objects, which for a subresource may not be the call's.
    pub(super) kind: Arc<Resource>,
    pub(super) operation: Operation,
    options: Value,
}

/// Each is null where there is none.
#[derive(Clone, Copy)]
pub(super) struct Objects<'o> {
    pub(super) new: &'o Value,
    pub(super) old: &'o Value,
}

/// An attempt, in the version of its resource that a rule asks for.
pub(super) struct Seen<'o> {
    /// Of the objects.
    pub(super) kind: Arc<Resource>,
    /// An `AdmissionRequest`, without its uid and objects.
    pub(super) request: Value,
    pub(super) new: Cow<'o, Value>,
    pub(super) old: Cow<'o, Value>,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl<'c> Attempt<'c> {
    pub(super) fn new(call: &'c Call, operation: Operation, mut options: Value) -> Self {
        let kind = match operation {
            Operation::Create => Some("CreateOptions"),
            Operation::Update => Some("UpdateOptions"),
            Operation::Delete => Some("DeleteOptions"),
            Operation::Connect => None,
        };
        options.set("kind", kind);
        options.set("apiVersion", kind.and(Some("meta.k8s.io/v1")));
        Self { call, kind: call.body_kind(), operation, options }
    }

    /// A creation or an update, however it was asked for.
    pub(super) fn write(call: &'c Call, old: Option<&Value>) -> Self {
        let mut options = Value::Null;
        options.set("dryRun", call.query.all("dryRun").next().map(|stages| json!([stages])));
        for field in ["fieldManager", "fieldValidation"] {
            options.set(field, Some(call.query.text(field)).filter(|it| !it.is_empty()));
        }
        Self::new(call, if old.is_some() { Operation::Update } else { Operation::Create }, options)
    }

    pub(super) fn subresource(&self) -> &'static str {
        self.call.subresource.map_or("", |subresource| subresource.name())
    }

    pub(super) fn is_about_namespace(&self) -> bool {
        &*self.call.resource.collection == "namespaces"
    }

    /// Empty for an object whose name is yet to be generated.
    pub(super) fn name<'a>(&'a self, objects: Objects<'a>) -> &'a str {
        let own = [objects.new, objects.old].into_iter().find_map(|it| it["metadata"]["name"].as_str());
        if self.call.name.is_empty() { own.unwrap_or_default() } else { &self.call.name }
    }

    pub(super) async fn seen_as<'o>(
        &self,
        resource: &Arc<Resource>,
        objects: Objects<'o>,
    ) -> Result<Seen<'o>, Failure> {
        let (call, name) = (self.call, self.name(objects));
        let kind = if Arc::ptr_eq(&self.kind, &call.resource) { resource } else { &self.kind }.clone();
        let of_kind = |it: &Resource| json!({"group": it.group, "version": it.version, "kind": it.kind});
        let of_resource = |it: &Resource| json!({"group": it.group, "version": it.version, "resource": it.plural});
        let mut request = json!({
            "kind": of_kind(&kind), "resource": of_resource(resource),
            "requestKind": of_kind(&self.kind), "requestResource": of_resource(&call.resource),
            "operation": self.operation.name(), "userInfo": call.user.to_json(),
            "dryRun": !self.options["dryRun"].is_blank(), "options": self.options,
        });
        let (namespace, part) = (if self.is_about_namespace() { name } else { &call.namespace }, self.subresource());
        for (field, text) in
            [("name", name), ("namespace", namespace), ("subResource", part), ("requestSubResource", part)]
        {
            request.set(field, Some(text).filter(|text| !text.is_empty()));
        }
        let (new, old) = (self.converted(objects.new, &kind).await?, self.converted(objects.old, &kind).await?);
        Ok(Seen { kind, request, new, old })
    }

    async fn converted<'o>(&self, object: &'o Value, to: &Resource) -> Result<Cow<'o, Value>, Failure> {
        if object.is_null() || to.api_version == self.kind.api_version {
            return Ok(Cow::Borrowed(object));
        }
        convert::between(&self.call.server, &self.kind, to, object.clone()).await.map(Cow::Owned)
    }
}

/// The `authorizer` of expressions.
pub(super) struct Rights<'a>(pub(super) &'a Call, pub(super) &'a Seen<'a>);

impl Authorizer for Rights<'_> {
    fn request_resource(&self) -> Question {
        let request = &self.1.request;
        Question {
            group: self.0.resource.group.clone(),
            resource: self.0.resource.plural.clone(),
            subresource: request["subResource"].text().into(),
            namespace: request["namespace"].text().into(),
            name: request["name"].text().into(),
            ..Question::default()
        }
    }

    /// Roles don't depend on selectors, so those in the question don't count.
    fn decide(&self, question: &Question) -> Decision {
        let Question { verb, group, resource, subresource, namespace, name, .. } = question;
        let action = match &question.path {
            Some(path) => Action::on_url(verb, path),
            None => Action { subresource, namespace, name, ..Action::on(verb, group, resource) },
        };
        let account = question.service_account.as_ref().map(|(namespace, name)| User::service_account(namespace, name));
        let reason = access::grant(&self.0.server, account.as_ref().unwrap_or(&self.0.user), &action);
        Decision { allowed: reason.is_some(), reason: reason.unwrap_or_default() }
    }
}
