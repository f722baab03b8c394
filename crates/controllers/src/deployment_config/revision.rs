//! One version of a DeploymentConfig: its ReplicationController, with the changes that a plan has made to it so far.

use std::collections::BTreeMap;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_cluster::{Kind, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::{
    self, CONFIG_NAME, ENCODED_CONFIG, PHASE, POD_LABEL, Phase, REASON, STORY, VERSION,
};
use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use serde_json::{Value, json};

use super::config::{DeploymentConfig, Spec};
use crate::deployment::goal::Goal;
use crate::deployment::sizing::{self, Size};
use crate::ownership::{controlled_by, controls};
use crate::pods::{set_annotation, set_label};
use crate::replica_set::Replicated;

/// The annotation that gives a pod the name of its rollout.
pub(super) const ROLLOUT_NAME: &str = "openshift.io/deployment.name";
const CONFIG_LABEL: &str = "deploymentconfig";

pub(super) struct Revision<'a> {
    pub(super) controller: &'a ReplicationController,
    pub(super) version: i64,
    pub(super) size: Size,
    changes: BTreeMap<&'static str, String>,
}

impl<'a> Revision<'a> {
    /// From the oldest to the latest.
    pub(super) fn all(controllers: &[&'a ReplicationController]) -> Vec<Self> {
        let revision = |controller: &&'a ReplicationController| {
            let version = selector::annotation(&controller.metadata, VERSION)?.parse().ok()?;
            Some(Self { controller, version, size: Size::of(&controller.as_set()), changes: BTreeMap::new() })
        };
        let mut all: Vec<_> = controllers.iter().filter_map(revision).collect();
        all.sort_by_key(|it| it.version);
        all
    }

    pub(super) fn name(&self) -> &'a str {
        self.controller.metadata.name.as_deref().unwrap_or_default()
    }

    pub(super) fn annotation(&self, key: &str) -> &str {
        self.changes.get(key).map(String::as_str).or(selector::annotation(&self.controller.metadata, key)).unwrap_or("")
    }

    pub(super) fn annotate(&mut self, key: &'static str, value: impl Into<String>) {
        let value = value.into();
        if self.annotation(key) != value {
            self.changes.insert(key, value);
        }
    }

    pub(super) fn phase(&self) -> Phase {
        Phase::of(self.annotation(PHASE))
    }

    /// What the configuration was when this version was made.
    pub(super) fn recorded(&self) -> Option<Spec> {
        Some(serde_json::from_str::<DeploymentConfig>(self.annotation(ENCODED_CONFIG)).ok()?.spec)
    }

    pub(super) fn tell(&mut self, now: Timestamp, line: &str) {
        let mut story = self.annotation(STORY).to_owned();
        rollout::tell(&mut story, now, line);
        self.annotate(STORY, story);
    }

    pub(super) fn fail(&mut self, now: Timestamp, why: &str) {
        self.tell(now, &format!("error: {why}"));
        self.annotate(PHASE, Phase::Failed.name());
        self.annotate(REASON, why);
    }

    pub(super) fn stored_replicas(&self) -> i64 {
        self.controller.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1).into()
    }

    /// Why its pods can't be made or removed.
    pub(super) fn replica_failure(&self) -> Option<(&'a str, &'a str)> {
        let conditions = self.controller.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let failure = conditions.into_iter().find(|it| it.type_ == "ReplicaFailure")?;
        Some((failure.reason.as_deref().unwrap_or_default(), failure.message.as_deref().unwrap_or_default()))
    }

    /// Whether none of its pods runs, not even one that is terminating, and none will be made.
    pub(super) fn has_stopped(&self, pods: &[&Pod]) -> bool {
        let ReplicationController { metadata, status, .. } = self.controller;
        self.stored_replicas() == 0
            && status.as_ref().and_then(|status| status.observed_generation) >= metadata.generation
            && !pods.iter().any(|pod| controls(metadata, &pod.metadata) && !pod_is_finished(pod))
    }

    /// The merge patch that stores the changes, if there are any.
    pub(super) fn patch(&self) -> Option<Value> {
        let metadata = json!({"uid": self.controller.metadata.uid, "annotations": self.changes});
        let is_changed = !self.changes.is_empty() || self.size.wanted != self.stored_replicas();
        is_changed.then(|| json!({"metadata": metadata, "spec": {"replicas": self.size.wanted}}))
    }
}

/// Moves one step from `others` toward `target`.
pub(super) fn roll(goal: Goal, others: &mut [&mut Revision], target: &mut Revision) {
    let mut sizes: Vec<_> = others.iter().map(|it| it.size).collect();
    sizing::roll(goal, &mut sizes, &mut target.size);
    others.iter_mut().zip(sizes).for_each(|(revision, size)| revision.size = size);
}

/// The ReplicationController of the latest version, with no replicas yet.
pub(super) fn new_controller(config: &DeploymentConfig) -> Value {
    let (DeploymentConfig { metadata, spec, status }, owner) = (config, config.name());
    let (name, version) = (rollout::name(owner, status.latest_version), status.latest_version.to_string());
    let (mut template, mut selector) = (spec.template.clone(), spec.selector.clone());
    let pod = template.metadata.get_or_insert_default();
    for (key, value) in [(CONFIG_LABEL, owner), (POD_LABEL, &name)] {
        set_label(pod, key, value);
        selector.insert(key.into(), value.into());
    }
    for (key, value) in [(CONFIG_NAME, owner), (ROLLOUT_NAME, &name), (VERSION, &version)] {
        set_annotation(pod, key, value);
    }
    let recorded = json!({
        "apiVersion": DeploymentConfig::API_VERSION, "kind": DeploymentConfig::KIND, "spec": spec,
        "metadata": {"name": owner, "namespace": metadata.namespace, "uid": metadata.uid, "labels": metadata.labels},
        "status": {"latestVersion": status.latest_version, "details": status.details},
    });
    let mut labels = json!(metadata.labels);
    labels.set(CONFIG_NAME, owner);
    let annotations = json!({
        CONFIG_NAME: owner, VERSION: version, ENCODED_CONFIG: recorded.to_string(), PHASE: Phase::New.name(),
        REASON: status.details["message"].text(),
    });
    let owners = [controlled_by(&Kind::of::<DeploymentConfig>(), metadata)];
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": owners},
        "spec": {"replicas": 0, "minReadySeconds": spec.min_ready_seconds, "selector": selector, "template": template},
    })
}
