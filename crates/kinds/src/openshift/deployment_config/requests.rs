//! What `instantiate` and `rollback` make of a DeploymentConfig.

use serde_json::Value;

use super::{GROUP, awaited_image, cause, follow_images, image_triggers_mut, latest_version, rollout};
use crate::check::At;
use crate::json::Json;
use crate::{Kind, Rules, Traits};

pub(crate) fn instantiation() -> Kind {
    body("DeploymentRequest")
}

pub(crate) fn rollback() -> Kind {
    body("DeploymentConfigRollback")
}

fn body(name: &str) -> Kind {
    let kind = Kind::new(GROUP, &format!("openshift/apps/v1.{name}"), "deploymentconfigs", Request);
    kind.traits(Traits { review: true, ..Traits::default() })
}

struct Request;

impl Rules for Request {
    fn validate(&self, request: &At) {
        request.get("name").need();
        request.get("spec.revision").at_least(0);
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it is paused")]
    Paused,
    #[error("it contains unresolved images: {0}")]
    Unresolved(String),
    #[error("it has no earlier rollout")]
    NothingEarlier,
    #[error("version {0} is already the latest")]
    AlreadyLatest(i64),
    #[error("{0} doesn't record the configuration that it was made from")]
    Unrecorded(String),
}

/// `image_of` looks a tag up. Without `force` or a new image nothing changes, since the controller starts each rollout that a trigger asks for.
pub fn instantiate(
    config: &Value,
    request: &Value,
    image_of: impl Fn(&str, &str) -> Option<String>,
) -> Result<Value, Refusal> {
    if config["spec"]["paused"] == true {
        return Err(Refusal::Paused);
    }
    let mut config = config.clone();
    let follows = request["latest"] == true && !request["excludeTriggers"].texts().any(|it| it == "ImageChange");
    let moved = follow_images(&mut config, |_| follows, image_of);
    if let Some(why) = awaited_image(config["spec"]["triggers"].items()) {
        return Err(Refusal::Unresolved(why));
    }
    if request["force"] == true || !moved.is_empty() {
        count_up(&mut config, "manual change");
    }
    Ok(config)
}

/// The name of the ReplicationController that a rollback asks for.
pub fn rollback_target(config: &Value, request: &Value) -> Result<String, Refusal> {
    let (name, latest) = (config["metadata"]["name"].text(), latest_version(config));
    match (request["spec"]["revision"].int(), request["spec"]["from"]["name"].as_str()) {
        _ if latest < 2 => Err(Refusal::NothingEarlier),
        (0, Some(named)) => Ok(named.into()),
        (0, None) => Ok(rollout::name(name, latest - 1)),
        (revision, _) if revision == latest => Err(Refusal::AlreadyLatest(latest)),
        (revision, _) => Ok(rollout::name(name, revision)),
    }
}

/// The configuration that a client must store to go back to `target`.
pub fn roll_back(config: &Value, request: &Value, target: &Value) -> Result<Value, Refusal> {
    let name = target["metadata"]["name"].text();
    let earlier = serde_json::from_str::<Value>(target["metadata"]["annotations"][rollout::ENCODED_CONFIG].text());
    let earlier = earlier.ok().filter(|it| it["metadata"]["name"] == config["metadata"]["name"]);
    let (earlier, mut config) = (earlier.ok_or_else(|| Refusal::Unrecorded(name.into()))?, config.clone());
    for (flag, field) in [
        ("includeTemplate", "template"),
        ("includeTriggers", "triggers"),
        ("includeStrategy", "strategy"),
        ("includeReplicationMeta", "replicas"),
        ("includeReplicationMeta", "selector"),
    ] {
        if request["spec"][flag] == true {
            config["spec"].copy_from(&earlier["spec"], field);
        }
    }
    // They would bring the newer image straight back.
    image_triggers_mut(&mut config["spec"]).filter(|it| it.is_object()).for_each(|it| it.set("automatic", false));
    for (key, value) in request["updatedAnnotations"].entries() {
        config["metadata"]["annotations"].set(key, value.clone());
    }
    count_up(&mut config, &format!("rollback to {name}"));
    Ok(config)
}

fn count_up(config: &mut Value, why: &str) {
    let next = latest_version(config).saturating_add(1);
    config["status"].set("latestVersion", next);
    config["status"].set("details", cause("Manual", why));
}
