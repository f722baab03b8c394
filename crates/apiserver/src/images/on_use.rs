//! Streams that are imported only once somebody reads them, so that a cluster asks no registry unprompted.
//!
//! `oc new-app` picks a builder from one list, and passes over tags without an image. So the read waits for the import.

use std::collections::HashMap;
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{GROUP, ON_USE, STREAMS, stream};
use futures::future::join_all;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::builders;
use crate::call::Call;
use crate::failure::Failure;
use crate::{CONTROLLERS_USER, own, stored};

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(300);
const MAX_ATTEMPTS: usize = 256;

/// By a stream's UID: when its import began, and what ends with that.
#[derive(Default)]
pub(super) struct Attempts(Mutex<HashMap<String, (Instant, CancellationToken)>>);

impl Attempts {
    /// What has failed may succeed now.
    pub(super) fn forget(&self) {
        self.0.lock().clear();
    }
}

/// Imports what the call is about to read.
pub(super) async fn import(call: &Call) -> Result<(), Failure> {
    // The controllers read streams to look after them. Only their asking for a tag or an image is a use.
    let is_upkeep = call.user.name == CONTROLLERS_USER && (call.name.is_empty() || call.resource.kind == "ImageStream");
    if is_upkeep || call.namespace.is_empty() {
        return Ok(());
    }
    let (wanted, mut awaited) = (call.name.split([':', '@']).next().unwrap_or_default(), Vec::new());
    for found in call.server.summaries_where(STREAMS, &call.namespace, |it| it.label(ON_USE).is_some()) {
        if wanted.is_empty() || stored::split_key(&found.entry.key).1 == wanted {
            awaited.extend(begin(call, &stored::decode(&found.entry)?));
        }
    }
    join_all(awaited.iter().map(|(began, done)| timeout_at(*began + PATIENCE, done.cancelled()))).await;
    Ok(())
}

fn begin(call: &Call, stream: &Value) -> Option<(Instant, CancellationToken)> {
    let tags = stream["spec"]["tags"].items().iter().filter(|tag| stream::awaits_use(stream, tag));
    let (images, own) = (Value::from_iter(tags.take(stream::MAX_IMPORTS).map(stream::import_of)), &stream["metadata"]);
    let mut attempts = call.server.imports.on_use.0.lock();
    attempts.retain(|_, (began, _)| began.elapsed() < RETRY_AFTER);
    if images.is_blank() || (attempts.len() >= MAX_ATTEMPTS && call.namespace != builders::NAMESPACE) {
        return None;
    }
    let attempt = attempts.entry(own["uid"].text().into()).or_insert_with(|| {
        let metadata = json!({"name": own["name"], "uid": own["uid"], "generation": own["generation"]});
        let request = Request::post(format!("/apis/{GROUP}/v1/namespaces/{}/imagestreamimports", call.namespace));
        let body = json!({"metadata": metadata, "spec": {"import": true, "images": images}});
        let (sending, done) = (own::send(&call.server, request, &body), CancellationToken::new());
        let ends = done.clone().drop_guard();
        call.server.spawn(async move {
            sending.await.unwrap_or_else(|cause| tracing::warn!("importing a stream at its first use: {cause}"));
            drop(ends);
        });
        (Instant::now(), done)
    });
    Some(attempt.clone())
}
