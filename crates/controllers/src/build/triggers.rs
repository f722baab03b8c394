//! When a BuildConfig starts a build by itself.

use evenkeel_cluster::selector;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{PAUSED, Phase};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::{Build, BuildConfig, Found, Wanted};
use crate::ownership::is_deleting;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    /// A BuildRequest.
    pub(super) request: Option<Value>,
    /// The new `status.imageChangeTriggers`, to be stored once the request has been granted.
    pub(super) seen: Option<Value>,
}

/// However many triggers fire together, they start one build.
pub(super) fn plan(config: &BuildConfig, builds: &[&Build], found: &Found, now: Timestamp) -> Plan {
    let is_paused = selector::annotation(&config.metadata, PAUSED) == Some("true");
    // Nobody is there to upload a binary build's source.
    if is_paused || is_deleting(&config.metadata) || !config.spec["source"]["binary"].is_null() {
        return Plan::default();
    }
    let (version, recorded) = (config.status["lastVersion"].int(), config.status["imageChangeTriggers"].items());
    let on_creation = config.spec["triggers"].items().iter().any(|trigger| trigger["type"] == "ConfigChange");
    let mut cause = (on_creation && version == 0).then(|| json!({"message": "Build configuration change"}));
    let mut seen = Vec::new();
    for (tag, is_paused) in config.followed() {
        let from = json!({"namespace": tag.key.namespace, "name": tag.key.name});
        let last = recorded.iter().find(|it| it["from"] == from);
        let is_news = |image: &&String| !is_paused && last.is_none_or(|last| last["lastTriggeredImageID"] != **image);
        let Some(image) = found.get(&tag).filter(is_news) else {
            seen.extend(last.cloned());
            continue;
        };
        if !builds.iter().any(|build| awaits(build, &tag)) {
            let source = json!({"kind": tag.kind, "namespace": tag.key.namespace, "name": tag.key.name});
            let change = json!({"imageID": image, "fromRef": source});
            cause.get_or_insert(json!({"message": "Image change", "imageChangeBuild": change}));
        }
        seen.push(json!({"from": from, "lastTriggeredImageID": image, "lastTriggerTime": now}));
    }
    Plan {
        request: cause.map(|cause| json!({"lastVersion": version, "triggeredBy": [cause]})),
        seen: (seen != recorded).then(|| seen.into()),
    }
}

/// Such a build will get the tag's newest image when it starts, so another would only repeat it.
fn awaits(build: &Build, tag: &Wanted) -> bool {
    build.phase() == Phase::New && build.status["cancelled"] != true && build.wanted().contains(tag)
}
