//! The group `apps.openshift.io`: DeploymentConfig, and what its rollouts record on their ReplicationControllers.

pub mod requests;
pub mod rollout;
mod strategy;

use serde_json::{Value, json};

use crate::Subresource::{Instantiate, Log, Rollback, Scale, Status};
use crate::apps::workload;
use crate::check::{At, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::{Column, join};
use crate::{Context, Kind, Rules, Traits, meta};

pub const GROUP: &str = "apps.openshift.io";
pub const KIND: &str = "DeploymentConfig";
pub const COLLECTION: &str = "deploymentconfigs.apps.openshift.io";

pub const CONFIG_CHANGE: &str = "ConfigChange";
const IMAGE_CHANGE: &str = "ImageChange";

pub(super) fn kinds() -> Vec<Kind> {
    let kind = Kind::new(GROUP, "openshift/apps/v1.DeploymentConfig", "deploymentconfigs", DeploymentConfig)
        .short("dc")
        .category("all")
        .traits(Traits { generations: true, ..Traits::default() })
        .subresources(&[Instantiate, Log, Rollback, Scale, Status]);
    vec![kind]
}

/// Why nothing can be rolled out, if one of these triggers has yet to find its image.
pub fn awaited_image(triggers: &[Value]) -> Option<String> {
    let trigger = image_triggers(triggers).find(|it| it["lastTriggeredImage"].is_blank())?;
    let (namespace, name) = (trigger["from"]["namespace"].text(), trigger["from"]["name"].text());
    let when = if trigger["automatic"] == true { "" } else { ", and then for `oc rollout latest`" };
    Some(format!("an ImageChange trigger waits for the image stream tag {namespace}/{name} to have an image{when}"))
}

/// The namespaces and names of the image stream tags that its triggers follow.
pub fn followed(triggers: &[Value]) -> impl Iterator<Item = (&str, &str)> {
    image_triggers(triggers).map(|it| (it["from"]["namespace"].text(), it["from"]["name"].text()))
}

/// Gives the containers of each trigger that `applies` the image of its tag. Returns a cause for each that has moved.
pub fn follow_images(
    config: &mut Value,
    applies: impl Fn(&Value) -> bool,
    image_of: impl Fn(&str, &str) -> Option<String>,
) -> Vec<Value> {
    let (spec, mut moved) = (&mut config["spec"], Vec::new());
    for trigger in image_triggers_mut(spec).filter(|trigger| applies(trigger)) {
        let image = image_of(trigger["from"]["namespace"].text(), trigger["from"]["name"].text());
        if let Some(image) = image.filter(|image| trigger["lastTriggeredImage"] != **image) {
            trigger.set("lastTriggeredImage", image);
            moved.push(trigger.clone());
        }
    }
    moved.iter().for_each(|trigger| give_image(spec, trigger, |_| true));
    let from = |trigger: &Value| json!({"kind": "DockerImage", "name": trigger["lastTriggeredImage"]});
    moved.iter().map(|it| json!({"type": IMAGE_CHANGE, "imageTrigger": {"from": from(it)}})).collect()
}

fn give_image(spec: &mut Value, trigger: &Value, replaces: impl Fn(&str) -> bool) {
    for list in ["/template/spec/initContainers", "/template/spec/containers"] {
        for container in spec.pointer_mut(list).into_iter().flat_map(Json::items_mut) {
            if trigger["containerNames"].items().contains(&container["name"]) && replaces(container["image"].text()) {
                container.set("image", trigger["lastTriggeredImage"].clone());
            }
        }
    }
}

/// A manifest that is applied again has no images, and must not undo what the triggers have found.
fn keep_found_images(spec: &mut Value, old: &Value) {
    let mut kept = Vec::new();
    for trigger in image_triggers_mut(spec) {
        let same = image_triggers(old["triggers"].items()).find(|it| it["from"] == trigger["from"]);
        trigger.default_to("lastTriggeredImage", same.map(|it| it["lastTriggeredImage"].clone()));
        kept.extend(Some(trigger.clone()).filter(|it| !it["lastTriggeredImage"].is_blank()));
    }
    kept.iter().for_each(|trigger| give_image(spec, trigger, |image| image.trim().is_empty()));
}

fn image_triggers(triggers: &[Value]) -> impl Iterator<Item = &Value> {
    triggers.iter().filter(|it| it["type"] == IMAGE_CHANGE).map(|it| &it["imageChangeParams"])
}

fn image_triggers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec["triggers"].items_mut().iter_mut().filter_map(|trigger| trigger.get_mut("imageChangeParams"))
}

fn latest_version(config: &Value) -> i64 {
    config["status"]["latestVersion"].int()
}

/// A `status.details`.
pub fn cause(sort: &str, message: &str) -> Value {
    json!({"message": message, "causes": [{"type": sort}]})
}

struct DeploymentConfig;

impl Rules for DeploymentConfig {
    fn defaults(&self, config: &mut Value) {
        let spec = &mut config["spec"];
        spec.default_to("triggers", json!([{"type": CONFIG_CHANGE}]));
        spec.default_to("revisionHistoryLimit", 10);
        spec.default_to("selector", spec.pointer("/template/metadata/labels").cloned());
        image_triggers_mut(spec).for_each(|trigger| trigger["from"].default_to("kind", "ImageStreamTag"));
        strategy::defaults(spec);
    }

    /// A client starts a rollout by counting `latestVersion` up, as `oc rollout undo` does.
    fn keep_status(&self, config: &mut Value, old: &Value) {
        let (version, details) = (latest_version(config), config["status"]["details"].clone());
        config.copy_from(old, "status");
        if latest_version(old).checked_add(1) == Some(version) {
            let is_new = !details.is_null() && details != old["status"]["details"];
            config["status"].set("details", if is_new { details } else { cause("Manual", "manual change") });
            config["status"].set("latestVersion", version);
        }
    }

    fn prepare(&self, config: &mut Value, old: Option<&Value>, context: &mut Context) {
        workload::prepare(config, old, context);
        let namespace = config["metadata"]["namespace"].clone();
        for trigger in image_triggers_mut(&mut config["spec"]) {
            trigger["from"].default_to("namespace", namespace.clone());
            if old.is_none() {
                trigger.unset("lastTriggeredImage");
            }
        }
        old.inspect(|old| keep_found_images(&mut config["spec"], &old["spec"]));
    }

    fn validate(&self, config: &At) {
        let spec = config.get("spec");
        spec.non_negative(&["replicas", "minReadySeconds", "revisionHistoryLimit"]);
        spec.get("selector").need().inspect(|selector| meta::labels(selector));
        spec.each("triggers").for_each(|trigger| validate_trigger(&trigger));
        strategy::validate(&spec);
        let Some(template) = spec.some("template") else { return spec.get("template").required("") };
        let labels = template.get("metadata.labels");
        if !Selector::from_map(&spec["selector"]).matches_map(&labels) {
            labels.invalid("`selector` does not match template `labels`");
        }
        workload::long_running_template(&template.holding(&with_images_to_come(&spec)));
    }

    fn prepare_status(&self, config: &mut Value, old: &Value) {
        meta::keep(config, old);
    }

    fn validate_status(&self, config: &At, old: &Value) {
        workload::validate_counts(&config.get("status"), &[]);
        if latest_version(config) < latest_version(old) {
            config.get("status.latestVersion").invalid("cannot be decremented");
        }
    }

    fn advise(&self, config: &At) {
        workload::advise(config);
        strategy::advise(&config.get("spec"));
    }

    fn is_new_generation(&self, config: &Value, old: &Value) -> bool {
        config["spec"] != old["spec"] || latest_version(config) != latest_version(old)
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::number("Revision", "/status/latestVersion"),
            Column::number("Desired", "/spec/replicas"),
            Column::number("Current", "/status/updatedReplicas"),
            Column::text("Triggered By", triggered_by),
        ];
        let selector = Column::labels("Selector", "/spec/selector").wide();
        own.into_iter().chain(Column::template("/spec/template")).chain([selector]).collect()
    }
}

fn validate_trigger(trigger: &At) {
    trigger.get("type").must_be(&[CONFIG_CHANGE, IMAGE_CHANGE]);
    if trigger["type"] != IMAGE_CHANGE {
        return;
    }
    let Some(image) = trigger.some("imageChangeParams") else { return trigger.get("imageChangeParams").required("") };
    let is_tag = |name: &str| name.split_once(':').is_some_and(|(stream, tag)| !stream.is_empty() && !tag.is_empty());
    image.get("from.kind").one_of(&["ImageStreamTag"]);
    image.get("from.name").must(|name| names::require(is_tag(name), "must be of the form STREAM:TAG"));
    image.get("from.namespace").check(names::label);
    image.get("containerNames").need();
}

/// The template, with a stand-in for each image that a trigger will set.
fn with_images_to_come(spec: &Value) -> Value {
    let triggers = image_triggers(spec["triggers"].items());
    let triggered: Value = triggers.flat_map(|it| it["containerNames"].items()).cloned().collect();
    let (triggered, mut template) = (triggered.item_set(), spec["template"].clone());
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).into_iter().flat_map(Json::items_mut);
        containers.filter(|it| triggered.contains(&it["name"])).for_each(|it| it.default_to("image", "awaited"));
    }
    template
}

fn triggered_by(config: &Value) -> String {
    let triggers = config["spec"]["triggers"].items();
    let images = image_triggers(triggers).filter(|it| it["automatic"] == true);
    let on_change = triggers.iter().any(|it| it["type"] == CONFIG_CHANGE).then(|| "config".to_owned());
    join(on_change.into_iter().chain(images.map(|it| format!("image({})", it["from"]["name"].text()))))
}
