//! A DeploymentConfig, as this controller reads it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::CONFIG_NAME;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::Status;
use crate::deployment::goal::Goal;
use crate::ownership::Owner;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct DeploymentConfig {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

evenkeel_cluster::typed!(DeploymentConfig, "apps.openshift.io", "deploymentconfigs", NamespaceResourceScope);

impl DeploymentConfig {
    pub(crate) fn triggers(&self) -> &[Value] {
        &self.spec.triggers
    }
}

/// It has every field, since each rollout records it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) strategy: Strategy,
    pub(super) min_ready_seconds: i32,
    pub(super) triggers: Vec<Value>,
    pub(super) replicas: i32,
    pub(super) revision_history_limit: usize,
    pub(super) test: bool,
    pub(super) paused: bool,
    pub(super) selector: BTreeMap<String, String>,
    pub(super) template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Strategy(pub(super) Value);

impl DeploymentConfig {
    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Owner for DeploymentConfig {
    fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
        let labels = BTreeMap::from([(CONFIG_NAME.into(), self.name().into())]);
        Some(Cow::Owned(LabelSelector { match_labels: Some(labels), match_expressions: None }))
    }
}

impl Strategy {
    fn recreates(&self) -> bool {
        self.0["type"] == "Recreate"
    }

    /// One of the parameters of its type.
    pub(super) fn parameter(&self, name: &str) -> &Value {
        &self.0[if self.recreates() { "recreateParams" } else { "rollingParams" }][name]
    }

    pub(super) fn deadline_seconds(&self) -> i64 {
        self.0["activeDeadlineSeconds"].int()
    }

    pub(super) fn goal(&self, replicas: i32) -> Goal {
        let limit = |name| IntOrString::deserialize(self.parameter(name)).ok();
        match self.recreates() {
            true => Goal::recreating(replicas.into()),
            false => Goal::rolling(replicas.into(), limit("maxSurge").as_ref(), limit("maxUnavailable").as_ref()),
        }
    }
}
