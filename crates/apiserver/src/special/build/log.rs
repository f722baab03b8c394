//! A Build's log, which is its pod's once that runs.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{BUILDS, POD_NAME, Phase};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::timeout;

use super::describe;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Response, relay, respond};
use crate::special::follow::{of_pod, until};

/// For a build to start, if its log is followed and if it isn't.
const FOLLOWING_PATIENCE: Duration = Duration::from_secs(24 * 3600);
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn read(call: &Call) -> Result<Response, Failure> {
    let mut call = call.clone();
    if call.query.flag("previous") {
        call = call.about(BUILDS, &previous(&call.object().await?)?)?;
        call.query = call.query.without("previous");
    }
    let build = call.object().await?;
    if has_begun(&build) {
        return of_build(&call, &build).await;
    } else if call.query.flag("nowait") {
        return Ok(respond::bytes(StatusCode::NO_CONTENT, respond::TEXT, ""));
    } else if !call.query.flag("follow") {
        return once_begun(call, PATIENCE).await;
    }
    // The answer begins at once, since a queued build may wait for longer than a request may.
    let server = call.server.clone();
    let chunks = once_begun(call, FOLLOWING_PATIENCE).map(|answer| {
        let answer = answer.unwrap_or_else(|why| respond::bytes(StatusCode::OK, respond::TEXT, format!("{why}\n")));
        answer.into_body().into_data_stream().map_ok(Vec::from).map_err(Failure::Internal)
    });
    Ok(relay::until(&server.cutting, respond::stream(respond::TEXT, chunks.into_stream().flatten())))
}

fn previous(build: &Value) -> Result<String, Failure> {
    let parts = build["metadata"]["name"].text().rsplit_once('-');
    let earlier = parts.and_then(|(config, number)| Some((config, number.parse::<u64>().ok()?.checked_sub(1)?)));
    let earlier = earlier.filter(|(_, number)| *number > 0).map(|(config, number)| format!("{config}-{number}"));
    earlier.ok_or_else(|| Failure::bad_request("this build has no previous one"))
}

fn has_begun(build: &Value) -> bool {
    Phase::of(&build["status"]) >= Phase::Running
}

async fn once_begun(call: Call, patience: Duration) -> Result<Response, Failure> {
    // However that ends, the build then says how it stands.
    let _ = timeout(patience, until(&call, BUILDS, &call.name, |build| build.is_none_or(has_begun))).await;
    of_build(&call, &call.object().await?).await
}

async fn of_build(call: &Call, build: &Value) -> Result<Response, Failure> {
    let pod = build["metadata"]["annotations"][POD_NAME].text();
    let is_its_own = |pod: Value| {
        pod["metadata"]["ownerReferences"].items().iter().any(|owner| owner["uid"] == build["metadata"]["uid"])
    };
    if !has_begun(build) || !call.server.object("pods", &call.namespace, pod)?.is_some_and(is_its_own) {
        return Err(Failure::BadRequest(format!("build {} has no log. It is {}", call.name, describe(build))));
    }
    of_pod(call, pod, call.query.without("container")).await
}
