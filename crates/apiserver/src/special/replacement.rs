//! Replace before evict: on a cordoned node, a Deployment's pod is evicted only once another has taken its place.

use evenkeel_acknowledge::replacement::{CONDITION, REQUESTED, STARTING};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config;
use evenkeel_schema::time;
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::Failure;
use crate::own;
use crate::server::Server;

/// For a replacement to start, which may take a large image and a slow application.
const STARTING_SECONDS: i64 = 300;
/// For one that can't be made or placed. Room may yet be freed by pods that are stopping.
const STUCK_SECONDS: i64 = 15;

/// Refuses the eviction while a replacement is awaited, and asks for one if nobody has.
///
/// Where the wait has run out, the eviction goes on, and this returns what became of the replacement.
pub(super) async fn require(call: &Call, pod: &Value) -> Result<Option<String>, Failure> {
    if call.server.config.patience.is_zero() || !is_replaceable(&call.server, pod)? {
        return Ok(None);
    }
    let Some(condition) = condition(pod, CONDITION) else {
        let message = "a replacement has been asked for";
        request(call, pod, message).await?;
        return Err(wait(message, true));
    };
    if condition["status"] == "True" {
        return Ok(None);
    }
    let (reason, message) = (condition["reason"].text(), condition["message"].text());
    let since = time::parse(condition["lastTransitionTime"].text()).unwrap_or(Timestamp::UNIX_EPOCH);
    let bound = if reason == STARTING { STARTING_SECONDS } else { STUCK_SECONDS };
    match Timestamp::now().duration_since(since).as_secs().abs() < bound {
        true => Err(wait(message, reason == STARTING || reason == REQUESTED)),
        false => Ok(Some(message.into())),
    }
}

fn condition<'p>(pod: &'p Value, name: &str) -> Option<&'p Value> {
    pod["status"]["conditions"].items().iter().find(|condition| condition["type"] == name)
}

/// Clients that are told when to retry do so in silence. The others print the message, and try again later.
fn wait(message: &str, soon: bool) -> Failure {
    let mut details = json!({"causes": [{"reason": "AwaitingReplacement", "message": message}]});
    details.set("retryAfterSeconds", soon.then_some(1));
    let message = format!("Cannot evict pod until it is replaced: {message}");
    Failure::Relayed(json!({"code": 429, "reason": "TooManyRequests", "message": message, "details": details}))
}

async fn request(call: &Call, pod: &Value, message: &str) -> Result<(), Failure> {
    let mut condition = own::condition(CONDITION, false, REQUESTED, message);
    condition.set("lastTransitionTime", time::format(Timestamp::now()));
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"conditions": [condition]}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", call.namespace, call.name);
    let request = Request::patch(path).header(CONTENT_TYPE, "application/strategic-merge-patch+json");
    own::send(&call.server, request, &patch).await
}

/// Whether the pod serves, is being drained, and can have a twin without harm.
fn is_replaceable(server: &Server, pod: &Value) -> Result<bool, Failure> {
    let (namespace, spec) = (pod["metadata"]["namespace"].text(), &pod["spec"]);
    let serves = condition(pod, "Ready").is_some_and(|it| it["status"] == "True")
        && pod["metadata"]["deletionTimestamp"].is_null();
    let node = server.object("nodes", "", spec["nodeName"].text())?.unwrap_or_default();
    if !serves || node["spec"]["unschedulable"] != true || has_host_port(spec) {
        return Ok(false);
    }
    let surge = surge(server, pod)?;
    if surge.is_null() || surge == 0 || surge == "0%" {
        return Ok(false);
    }
    for name in spec["volumes"].items().iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()) {
        let claim = server.object("persistentvolumeclaims", namespace, name)?.unwrap_or_default();
        if !claim["spec"]["accessModes"].texts().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany") {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The `maxSurge` of the pod's Deployment or DeploymentConfig, if that is rolling, or else null.
fn surge(server: &Server, pod: &Value) -> Result<Value, Failure> {
    for (sets, workloads, rolling, parameters) in [
        ("replicasets.apps", "deployments.apps", "RollingUpdate", "rollingUpdate"),
        ("replicationcontrollers", deployment_config::COLLECTION, "Rolling", "rollingParams"),
    ] {
        let workload = controller(server, &controller(server, pod, sets)?, workloads)?;
        if workload["spec"]["strategy"]["type"] == rolling {
            return Ok(workload["spec"]["strategy"][parameters]["maxSurge"].clone());
        }
    }
    Ok(Value::Null)
}

fn has_host_port(spec: &Value) -> bool {
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    containers.flat_map(|container| container["ports"].items()).any(|port| port["hostPort"].int() != 0)
}

/// The object's controller if it is in `collection` and isn't being deleted, or else null.
fn controller(server: &Server, object: &Value, collection: &str) -> Result<Value, Failure> {
    let metadata = &object["metadata"];
    let Some(owner) = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true) else {
        return Ok(Value::Null);
    };
    let found = server.object(collection, metadata["namespace"].text(), owner["name"].text())?;
    let is_it = |it: &Value| it["metadata"]["uid"] == owner["uid"] && it["metadata"]["deletionTimestamp"].is_null();
    Ok(found.filter(is_it).unwrap_or_default())
}
