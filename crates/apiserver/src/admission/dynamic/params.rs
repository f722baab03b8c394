//! The objects that a binding gives its policy as `params`.

use std::sync::Arc;

use evenkeel_kinds::check::{Fault, Problem};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::selector::Selector;
use serde_json::Value;

use super::{BINDINGS, POLICIES};
use crate::access::{self, Action};
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::{convert, stored};

#[derive(Debug, thiserror::Error)]
pub(super) enum Misconfigured {
    #[error("failed to configure policy: failed to find resource referenced by paramKind: '{0}, Kind={1}'")]
    UnknownKind(String, String),
    #[error(
        "failed to configure binding: cannot use namespaced paramRef in policy binding that matches cluster-scoped resources"
    )]
    NoNamespace,
    #[error("failed to configure binding: paramRef.namespace must not be provided for a cluster-scoped `paramKind`")]
    NeedlessNamespace,
    #[error("failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction")]
    NotFound,
    #[error("failed to configure binding: {0}")]
    Unreadable(#[from] Failure),
}

fn resource_of(call: &Call, kind: &Value) -> Option<Arc<Resource>> {
    call.server.catalog.all().iter().find(|it| kind["kind"] == it.kind && kind["apiVersion"] == it.api_version).cloned()
}

/// The policy runs once for each. Without a `paramKind` or a `paramRef`, that is once, with null.
pub(super) async fn find(call: &Call, kind: &Value, reference: &Value) -> Result<Vec<Value>, Misconfigured> {
    let unknown = || Misconfigured::UnknownKind(kind["apiVersion"].text().into(), kind["kind"].text().into());
    let resource = (!kind.is_null()).then(|| resource_of(call, kind).ok_or_else(unknown)).transpose()?;
    let Some(resource) = resource.filter(|_| !reference.is_null()) else { return Ok(vec![Value::Null]) };
    let namespace = match (resource.traits.cluster_scoped, reference["namespace"].as_str()) {
        (true, None) => "",
        (true, Some(_)) => return Err(Misconfigured::NeedlessNamespace),
        (false, None) if call.namespace.is_empty() => return Err(Misconfigured::NoNamespace),
        (false, named) => named.unwrap_or(&call.namespace),
    };
    let (server, selector) = (&call.server, Selector::from_object(&reference["selector"]));
    let entries = match reference["name"].as_str() {
        Some(name) => Vec::from_iter(server.store.get(&resource.collection, &stored::key(namespace, name))),
        None => {
            let all = server.summaries(&resource.collection, namespace);
            all.filter(|it| selector.matches(|key| it.label(key))).map(|it| it.entry).collect()
        }
    };
    if entries.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
        return Err(Misconfigured::NotFound);
    }
    let mut params = Vec::new();
    for entry in entries {
        params.push(convert::read(server, &resource, &entry).await?);
    }
    Ok(params)
}

/// A policy can show its params in a message, so whoever chooses them must be allowed to read them.
pub(in crate::admission) fn check_access(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let spec = &object["spec"];
    let chooses = |field: &str, also: &str| {
        !spec[field].is_null() && old.is_none_or(|old| [field, also].iter().any(|it| spec[it] != old["spec"][it]))
    };
    let (field, kind) = match &*call.resource.collection {
        POLICIES if chooses("paramKind", "paramKind") => ("spec.paramKind", spec["paramKind"].clone()),
        BINDINGS if chooses("paramRef", "policyName") => {
            match call.server.object(POLICIES, "", spec["policyName"].text())? {
                Some(policy) if policy["spec"]["paramKind"].is_null() => return Ok(()),
                policy => ("spec.paramRef", policy.unwrap_or_default()["spec"]["paramKind"].clone()),
            }
        }
        _ => return Ok(()),
    };
    // What isn't known yet could turn out to be anything.
    let resource = resource_of(call, &kind);
    let group = kind["apiVersion"].as_str().map_or("*", |it| it.split_once('/').unwrap_or_default().0);
    let action = Action {
        namespace: spec["paramRef"]["namespace"].text(),
        name: spec["paramRef"]["name"].text(),
        ..Action::on("get", group, resource.as_ref().map_or("*", |it| &it.plural))
    };
    let lacking = access::grant(&call.server, &call.user, &action).is_none();
    let fault = lacking.then(|| {
        Fault::new(field, Problem::Forbidden, format!("user {:?} must be allowed to {action}", call.user.name))
    });
    call.refuse(&call.resource, object["metadata"]["name"].text(), Vec::from_iter(fault))
}
