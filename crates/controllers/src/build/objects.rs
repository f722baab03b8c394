//! Builds and BuildConfigs as this controller reads them, and the images that they name.

use std::collections::BTreeMap;

use evenkeel_cluster::{Key, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{CONFIG_NAME, NUMBER, Phase, RUN_POLICY, strategy, strategy_mut};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Build {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Value,
    pub(super) status: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct BuildConfig {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Value,
    pub(super) status: Value,
}

evenkeel_cluster::typed!(Build, "build.openshift.io", "builds", NamespaceResourceScope);
evenkeel_cluster::typed!(BuildConfig, "build.openshift.io", "buildconfigs", NamespaceResourceScope);

impl Build {
    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(super) fn phase(&self) -> Phase {
        Phase::of(&self.status)
    }

    /// Builds of one family take turns. It is named as their BuildConfig is, or else as nothing can be.
    pub(super) fn family(&self) -> String {
        selector::annotation(&self.metadata, CONFIG_NAME).map_or_else(|| format!("/{}", self.name()), String::from)
    }

    pub(super) fn number(&self) -> i64 {
        selector::annotation(&self.metadata, NUMBER).and_then(|it| it.parse().ok()).unwrap_or_default()
    }

    pub(super) fn account(&self) -> &str {
        self.spec["serviceAccount"].as_str().unwrap_or("builder")
    }

    pub(super) fn policy(&self) -> &str {
        selector::label(&self.metadata, RUN_POLICY).unwrap_or("Serial")
    }

    /// What must be looked up before it can start.
    pub(super) fn wanted(&self) -> Vec<Wanted> {
        let images = self.spec["source"]["images"].items().iter().map(|image| &image["from"]);
        let inputs = images.chain([&strategy(&self.spec)["from"]]).filter_map(|it| Wanted::image(&self.metadata, it));
        inputs.chain(Wanted::repository(&self.metadata, &self.spec["output"]["to"])).collect()
    }

    /// The references to the images that it reads.
    pub(super) fn for_each_input(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
        strategy_mut(spec).get_mut("from").into_iter().for_each(&mut change);
        let images = spec.pointer_mut("/source/images").into_iter().flat_map(Json::items_mut);
        images.for_each(|image| change(&mut image["from"]));
    }
}

impl BuildConfig {
    /// The tags that its triggers follow, each with whether its trigger is paused.
    pub(super) fn followed(&self) -> impl Iterator<Item = (Wanted, bool)> {
        let triggers = self.spec["triggers"].items().iter().filter(|trigger| trigger["type"] == "ImageChange");
        triggers.map(|trigger| &trigger["imageChange"]).filter_map(|trigger| {
            let from = trigger.get("from").unwrap_or(&strategy(&self.spec)["from"]);
            Some((Wanted::image(&self.metadata, from)?, trigger["paused"] == true))
        })
    }
}

/// An object of the image API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wanted {
    pub(super) kind: &'static str,
    pub(super) key: Key,
}

/// The name in a registry of each [`Wanted`] that exists.
pub(super) type Found = BTreeMap<Wanted, String>;

impl Wanted {
    /// `None` for an image that is named directly.
    pub(super) fn image(holder: &ObjectMeta, reference: &Value) -> Option<Self> {
        let kind = ["ImageStreamTag", "ImageStreamImage"].into_iter().find(|kind| reference["kind"] == *kind)?;
        let namespace = reference["namespace"].as_str().or(holder.namespace.as_deref())?;
        Some(Self { kind, key: Key::new(namespace, reference["name"].text()) })
    }

    /// The stream to which an output goes. Its tag need not exist.
    pub(super) fn repository(holder: &ObjectMeta, reference: &Value) -> Option<Self> {
        Self::image(holder, reference).map(|tag| Self { kind: "ImageStream", key: crate::images::stream_of(&tag.key) })
    }
}
