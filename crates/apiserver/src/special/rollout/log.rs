//! Which log a DeploymentConfig shows: a pod's once the latest rollout is complete, or else a rollout's story.

use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::awaited_image;
use evenkeel_kinds::openshift::deployment_config::rollout::{self, PHASE, POD_LABEL, Phase};
use serde_json::Value;

use super::{CONTROLLERS, story};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::Response;
use crate::special::follow::{of_pod, until};
use crate::stored;

/// For the latest version's ReplicationController to be made.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn read(call: &Call) -> Result<Response, Failure> {
    let (config, asked) = (call.object().await?, call.query.number::<i64>("version")?);
    let latest = config["status"]["latestVersion"].int();
    if latest == 0 {
        let why = awaited_image(config["spec"]["triggers"].items()).map(|why| format!(": {why}")).unwrap_or_default();
        return Err(Failure::BadRequest(format!("{:?} has had no rollout{why}", call.name)));
    }
    let version = asked.unwrap_or(latest).saturating_sub(call.query.flag("previous").into());
    if !(1..=latest).contains(&version) {
        return Err(Failure::BadRequest(format!("{:?} has versions 1 to {latest}, and no {version}", call.name)));
    }
    let name = rollout::name(&call.name, version);
    if version == latest && !call.query.flag("nowait") {
        // If it doesn't come, the next step says so.
        let _ = tokio::time::timeout(PATIENCE, until(call, CONTROLLERS, &name, |found| found.is_some())).await;
    }
    let controller = super::controller(call, &name)?;
    let is_complete = Phase::of(controller["metadata"]["annotations"][PHASE].text()) == Phase::Complete;
    if is_complete
        && version == latest
        && asked.is_none()
        && let Some(pod) = best_pod(call, &name)?
    {
        return of_pod(call, pod["metadata"]["name"].text(), call.query.clone()).await;
    }
    story::respond(call, name)
}

/// A pod that stays, is ready and runs, as far as there is one.
fn best_pod(call: &Call, rollout: &str) -> Result<Option<Value>, Failure> {
    let pods = call.server.summaries_where("pods", &call.namespace, |pod| pod.label(POD_LABEL) == Some(rollout));
    let pods = pods.map(|pod| stored::decode(&pod.entry)).collect::<Result<Vec<_>, _>>()?;
    Ok(pods.into_iter().max_by_key(|pod| {
        let is_ready =
            pod["status"]["conditions"].items().iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        (pod["metadata"]["deletionTimestamp"].is_null(), is_ready, pod["status"]["phase"] == "Running")
    }))
}
