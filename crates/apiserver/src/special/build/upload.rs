//! `instantiatebinary`: a build whose source is the request's body. It is passed to the build's pod, and never stored.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{BUILDS, Phase, pod};
use http_body_util::Limited;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::describe;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Query, boxed};
use crate::special::follow::until;
use crate::special::node;
use crate::write::{self, Options};

/// For the whole request, which has two parts.
pub(crate) const UPLOAD_TIME: Duration =
    START_TIME.saturating_add(SENDING_TIME).saturating_add(Duration::from_secs(60));
const START_TIME: Duration = Duration::from_secs(300);
const SENDING_TIME: Duration = Duration::from_secs(1800);
const MAX_BYTES: usize = 2 << 30;

pub(super) async fn instantiate(call: &Call, body: Body) -> Result<Value, Failure> {
    let (options, build) =
        (Options::of(call, "CreateOptions")?, super::instantiate(call, &request(&call.query)).await?);
    if options.dry_run {
        return Ok(build);
    }
    let call = call.about(BUILDS, build["metadata"]["name"].text())?;
    let Err(failure) = deliver(&call, body).await else { return call.object().await };
    // It would otherwise wait for its source, and hold up the builds behind it.
    let cancel = |build: &Value| {
        let mut build = build.clone();
        let is_open = !Phase::of(&build["status"]).is_over();
        build["status"].set("cancelled", is_open.then_some(true));
        Ok(build)
    };
    write::revise(&call, &options, cancel).await?;
    Err(failure)
}

fn request(query: &Query) -> Value {
    let revision = |field: &str| query.text(&format!("revision.{field}")).to_owned();
    let person =
        |role: &str| json!({"name": revision(&format!("{role}Name")), "email": revision(&format!("{role}Email"))});
    let git = json!({
        "commit": revision("commit"), "message": revision("message"),
        "author": person("author"), "committer": person("committer"),
    });
    json!({
        "binary": {"asFile": query.text("asFile")},
        "revision": (git["commit"] != "").then(|| json!({"type": "Git", "git": git})),
        "triggeredBy": [{"message": "Manually triggered"}],
    })
}

async fn deliver(call: &Call, body: Body) -> Result<(), Failure> {
    let has_begun = |build: Option<&Value>| build.is_none_or(|it| Phase::of(&it["status"]) >= Phase::Running);
    let _ = timeout(START_TIME, until(call, BUILDS, &call.name, has_begun)).await;
    let (build, name) = (call.object().await?, pod::name(&call.name));
    let running = call.server.object("pods", &call.namespace, &name)?;
    let running = running.filter(|it| Phase::of(&build["status"]) == Phase::Running && pod::builds(it));
    let not_begun = || Failure::BadRequest(format!("build {} did not start. It is {}", call.name, describe(&build)));
    let running = running.ok_or_else(not_begun)?;
    let request = http::Request::post(format!("/input/{}/{name}/{}", call.namespace, pod::CONTAINER));
    let request = request.body(boxed(Limited::new(body, MAX_BYTES))).map_err(Failure::internal)?;
    let failed = |why: &dyn std::fmt::Display| {
        let most = MAX_BYTES >> 30;
        Failure::BadRequest(format!("the upload for build {} failed (it may have {most} GiB): {why}", call.name))
    };
    match timeout(SENDING_TIME, node::send(&call.server, running["spec"]["nodeName"].text(), request)).await {
        Ok(Ok(answer)) if answer.status().is_success() => Ok(()),
        Ok(Ok(answer)) => Err(failed(&format_args!("the node answered {}", answer.status()))),
        Ok(Err(failure)) => Err(failed(&failure)),
        Err(_) => Err(Failure::Timeout),
    }
}
