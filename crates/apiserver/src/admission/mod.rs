//! The rules that depend on other objects, and so can't be a kind's pure functions.

mod addresses;
mod binding_restriction;
mod build;
mod certificate;
mod claim_resize;
mod constraints;
mod default_class;
mod dynamic;
mod id_range;
mod image_lookup;
mod image_stream;
mod limit_range;
mod namespace;
pub(crate) mod node_restriction;
mod node_selector;
mod pod;
mod pod_security;
mod priority;
mod protection;
mod quota;
mod route;
mod runtime_class;
mod service;
mod service_catalog;
mod singleton;
mod template_instance;
mod turn;

use serde_json::Value;

pub(crate) use self::turn::Turn;

pub(crate) use certificate::name_requester;
pub(crate) use dynamic::{Configuration, admit_request};
pub(crate) use image_stream::{settle as settle_stream, stamp_tags};
pub(crate) use namespace::{hold_back_creations, hold_namespace_open};
pub(crate) use quota::charge;
pub(crate) use route::give_host;
pub(crate) use service::{Allocated, delete_endpoints};
pub(crate) use service_catalog::{name_deleter, name_originator};
pub(crate) use template_instance::check_requester;

use crate::access::escalation;
use crate::call::Call;
use crate::failure::Failure;

/// Runs before the kind's own rules, and may change the object.
pub(crate) async fn mutate(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    complete(call, object, old).await?;
    dynamic::mutate(call, object, old).await
}

/// The built-in changes. They are made again after a webhook's, so each must leave its own result as it is.
async fn complete(call: &Call, object: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    if old.is_none() {
        namespace::check_open(call, object)?;
        limit_range::give_defaults(call, object)?;
        default_class::give(call, object)?;
        protection::add_finalizer(call, object);
    }
    image_lookup::resolve(call, object, old)?;
    if &*call.resource.collection == "pods" && call.subresource.is_none() {
        pod::mutate(call, object, old).await?;
    }
    if build::is_build_pod(call, object) { Ok(()) } else { constraints::complete(call, object, old) }
}

/// Gives a valid object its share of what is scarce. The turn must be held until it is stored.
pub(crate) async fn allocate<'c>(call: &'c Call, object: &mut Value) -> Result<Option<Turn<'c>>, Failure> {
    match (&*call.resource.collection, call.subresource) {
        ("services", None) => service::allocate(call, object).await,
        ("namespaces", None) => id_range::allocate(call, object).await,
        _ => Ok(None),
    }
}

/// Runs last, on an object that is valid in itself.
pub(crate) async fn validate(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    node_restriction::check(call, object, old)?;
    singleton::check_author(call)?;
    certificate::check(call, object, old)?;
    limit_range::check(call, object, old)?;
    claim_resize::check(call, object, old)?;
    runtime_class::check_overhead(call, object, old)?;
    priority::check_one_default(call, object)?;
    node_selector::check(call, object, old)?;
    build::check(call, object, old)?;
    if !build::is_build_pod(call, object) {
        constraints::check(call, object, old)?;
        pod_security::check(call, object, old)?;
    }
    addresses::check(call, object, old)?;
    route::check(call, object, old)?;
    service_catalog::check(call, object, old)?;
    escalation::check(call, object, old)?;
    binding_restriction::check(call, object, old)?;
    dynamic::check_access(call, object, old)?;
    dynamic::validate(call, object, old).await
}

/// `options` is the `DeleteOptions`.
pub(crate) async fn validate_deletion(call: &Call, object: &Value, options: &Value) -> Result<(), Failure> {
    node_restriction::check_deletion(call, object)?;
    namespace::check_mortal(call, object)?;
    priority::check_mortal(call, object)?;
    singleton::check_mortal(call)?;
    dynamic::admit_deletion(call, object, options).await
}

/// Runs before a stream or a proxy is opened. `options` has the fields of such as a `PodExecOptions`.
pub(crate) async fn validate_connection(call: &Call, mut options: Value) -> Result<(), Failure> {
    build::check_entry(call)?;
    constraints::check_entry(call)?;
    (options["kind"], options["apiVersion"]) = (call.body_kind().kind.as_str().into(), "v1".into());
    dynamic::admit_connection(call, &options).await
}

/// Five characters to make a name unique. Without vowels, they spell no words.
pub(crate) fn random_suffix() -> String {
    std::iter::repeat_with(|| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789"))
        .flatten()
        .take(5)
        .map(|it| char::from(*it))
        .collect()
}
