//! `componentstatuses`. The store is the one component that this server can speak for.

use std::sync::{Arc, OnceLock};

use http::StatusCode;
use serde_json::json;

use crate::call::Call;
use crate::failure::Failure;
use crate::http::Response;
use crate::read::{self, View};
use crate::stored::{self, Entry};

/// The name that clients know the store by.
const STORE: &str = "etcd-0";

pub(crate) fn read(call: &Call) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let status = json!({
        "kind": "ComponentStatus", "apiVersion": "v1", "metadata": {"name": STORE},
        "conditions": [{"type": "Healthy", "status": "True", "message": "ok"}],
    });
    match call.name.as_str() {
        STORE => view.respond_with_object(StatusCode::OK, status),
        "" => {
            let revision = call.server.store.revision();
            let entry =
                Entry { key: STORE.into(), revision, value: stored::encode(&status)?, derived: OnceLock::new() };
            let selected = read::Filter::of(call)?.matches(&entry).then(|| Arc::new(entry));
            read::respond_with_list(view, &json!({}), selected.into_iter().collect())
        }
        other => Err(Failure::NotFound(call.subject(other))),
    }
}
