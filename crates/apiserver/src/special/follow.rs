//! For the requests that follow what a controller makes of their object.

use serde_json::Value;

use super::streams;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Query, Response};
use crate::{own, stored};

/// The log of a pod in the call's namespace.
pub(super) async fn of_pod(call: &Call, name: &str, query: Query) -> Result<Response, Failure> {
    let resource = call.server.catalog.collection("pods").ok_or(Failure::NoSuchPath)?;
    streams::logs(&Call { resource, name: name.into(), query, ..call.clone() }, None).await
}

/// Waits until an object of the call's namespace, or its absence, is `awaited`.
pub(super) async fn until(
    call: &Call,
    collection: &str,
    name: &str,
    awaited: impl Fn(Option<&Value>) -> bool,
) -> Result<Option<Value>, Failure> {
    let key = stored::key(&call.namespace, name);
    loop {
        let since = call.server.store.revision();
        let found = call.server.object(collection, &call.namespace, name)?;
        if awaited(found.as_ref()) {
            return Ok(found);
        }
        own::change(&call.server, collection, since, |changed| changed == key).await;
    }
}
