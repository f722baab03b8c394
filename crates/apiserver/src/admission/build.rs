//! Who may use which build strategy, and keeping the pods of builds as the controller made them.
//!
//! Such a pod is held to no constraints, since its node confines it. So nobody else may make, alter or enter one.

use evenkeel_images::{Reference, is_loopback};
use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{self, BUILDS, CONFIGS, GROUP, pod};
use serde_json::Value;

use crate::access::{self, Action};
use crate::call::Call;
use crate::failure::Failure;
use crate::{CONTROLLERS_USER, stored};

pub(super) fn is_build_pod(call: &Call, object: &Value) -> bool {
    &*call.resource.collection == "pods" && pod::builds(object)
}

pub(super) fn check(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    match &*call.resource.collection {
        "pods" => check_pod(call, object, old),
        BUILDS | CONFIGS if old.is_none_or(|old| old["spec"] != object["spec"]) => {
            check_strategy(call, object).and_then(|()| check_loopback(call, object, old))
        }
        _ => Ok(()),
    }
}

/// Strategies that never run need no right.
fn check_strategy(call: &Call, object: &Value) -> Result<(), Failure> {
    let (sort, subresource) = match build::strategy_names(&object["spec"]).0 {
        sort @ "Docker" => (sort, "docker"),
        sort @ "Source" => (sort, "source"),
        _ => return Ok(()),
    };
    let action = Action { subresource, namespace: &call.namespace, ..Action::on("create", GROUP, "builds") };
    match access::grant(&call.server, &call.user, &action) {
        Some(_) => Ok(()),
        None => Err(call.forbidden(object["metadata"]["name"].text(), format!("build strategy {sort} is not allowed"))),
    }
}

/// What a build names on loopback is on its node's, which is not for every user to reach.
fn check_loopback(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let config = call.server.object(CONFIGS, &call.namespace, object["status"]["config"]["name"].text())?;
    let admitted = Vec::from_iter(old.into_iter().chain(&config).flat_map(|it| loopback_places(&it["spec"])));
    let Some(place) = loopback_places(&object["spec"]).find(|it| !admitted.contains(it)) else { return Ok(()) };
    let action =
        Action { subresource: "loopback", namespace: &call.namespace, ..Action::on("create", GROUP, "builds") };
    let why = || format!("{place} is on a node's loopback, which takes the right to create builds/loopback");
    let refusal = || call.forbidden(object["metadata"]["name"].text(), why());
    access::grant(&call.server, &call.user, &action).map(drop).ok_or_else(refusal)
}

fn loopback_places(spec: &Value) -> impl Iterator<Item = &str> {
    let (uri, to) = (spec["source"]["git"]["uri"].text(), &spec["output"]["to"]);
    let pushes_there =
        to["kind"] == "DockerImage" && to["name"].text().parse().is_ok_and(|it: Reference| it.is_on_loopback());
    is_loopback(build::git_host(uri)).then_some(uri).into_iter().chain(pushes_there.then(|| to["name"].text()))
}

fn check_pod(call: &Call, object: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let is_right = match old {
        _ if !pod::builds(object) && !old.is_some_and(pod::builds) => true,
        // The controllers also make pods from users' templates, but a Build owns none of those.
        None => call.user.name == CONTROLLERS_USER && is_of_build(object),
        Some(old) => ["containers", "initContainers", "ephemeralContainers"]
            .iter()
            .all(|it| object["spec"][it] == old["spec"][it]),
    };
    let why = || format!("the image {} is only for the pods of Builds, whose containers can't change", pod::IMAGE);
    if is_right { Ok(()) } else { Err(call.forbidden(object["metadata"]["name"].text(), why())) }
}

fn is_of_build(pod: &Value) -> bool {
    let is_build = |it: &Value| it["kind"] == "Build" && it["apiVersion"] == format!("{GROUP}/v1");
    pod["metadata"]["ownerReferences"].items().iter().any(|it| it["controller"] == true && is_build(it))
}

pub(super) fn check_entry(call: &Call) -> Result<(), Failure> {
    let enters = matches!(call.subresource, Some(Subresource::Exec | Subresource::Attach));
    match enters && pod::builds(&stored::decode(&*call.entry()?)?) {
        true => Err(call.forbidden(&call.name, "the pod of a Build can't be entered")),
        false => Ok(()),
    }
}
