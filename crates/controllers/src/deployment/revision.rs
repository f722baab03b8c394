//! A ReplicaSet as one revision of a Deployment: its name, its number and what `rollout history` reads.

use std::collections::BTreeMap;

use evenkeel_cluster::{Key, Kind, selector};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, ReplicaSet, ReplicaSetSpec};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::ownership::controlled_by;
use crate::pods::template_hash;

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
pub(super) const MOST: &str = "deployment.kubernetes.io/max-replicas";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
const NOT_INHERITED: [&str; 5] = [REVISION, DESIRED, MOST, HISTORY, "kubectl.kubernetes.io/last-applied-configuration"];
const HASH_LABEL: &str = "pod-template-hash";
const HISTORY_BYTES: usize = 2000;
/// Leaves room for the hash within the 253 bytes of a name.
const NAME_BYTES: usize = 242;

pub(super) type Annotations = BTreeMap<String, String>;

pub(super) fn number(set: &ReplicaSet, annotation: &str) -> Option<i64> {
    selector::annotation(&set.metadata, annotation)?.parse().ok()
}

pub(super) fn runs(set: &ReplicaSet, template: &PodTemplateSpec) -> bool {
    let unhashed = |template: &PodTemplateSpec| {
        let mut meta = template.metadata.clone().unwrap_or_default();
        meta.labels.get_or_insert_default().remove(HASH_LABEL);
        meta
    };
    let own = set.spec.as_ref().and_then(|spec| spec.template.as_ref());
    own.is_some_and(|own| own.spec == template.spec && unhashed(own) == unhashed(template))
}

/// An empty ReplicaSet for the Deployment's template.
pub(super) fn new_set(deployment: &Deployment, spec: &DeploymentSpec) -> ReplicaSet {
    let hash = template_hash(
        &spec.template,
        deployment.status.as_ref().and_then(|status| status.collision_count).unwrap_or(0),
    );
    let (mut template, mut selector) = (spec.template.clone(), spec.selector.clone());
    selector.match_labels.get_or_insert_default().insert(HASH_LABEL.into(), hash.clone());
    let labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    labels.insert(HASH_LABEL.into(), hash.clone());
    let Key { namespace, name } = Key::of(&deployment.metadata);
    let metadata = ObjectMeta {
        namespace: Some(namespace),
        name: Some(format!("{}-{hash}", name[..name.floor_char_boundary(NAME_BYTES)].trim_end_matches('.'))),
        labels: Some(labels.clone()),
        owner_references: Some(vec![controlled_by(&Kind::of::<Deployment>(), &deployment.metadata)]),
        ..ObjectMeta::default()
    };
    let spec = ReplicaSetSpec {
        replicas: Some(0),
        min_ready_seconds: spec.min_ready_seconds,
        selector,
        template: Some(template),
    };
    ReplicaSet { metadata, spec: Some(spec), status: None }
}

/// Makes `annotations` those of the current set: the Deployment's own, and a revision above `latest_other`. Says
/// whether it took a new revision.
pub(super) fn promote(annotations: &mut Annotations, deployment: &Deployment, latest_other: i64) -> bool {
    let inherited = deployment.metadata.annotations.iter().flatten();
    let inherited = inherited.filter(|(key, _)| !NOT_INHERITED.contains(&key.as_str()));
    annotations.extend(inherited.map(|(key, value)| (key.clone(), value.clone())));
    let next = latest_other.saturating_add(1);
    if annotations.get(REVISION).and_then(|own| own.parse::<i64>().ok()).is_some_and(|own| own >= next) {
        return false;
    }
    if let Some(former) = annotations.insert(REVISION.into(), next.to_string()) {
        let mut history = annotations.get(HISTORY).map_or(former.clone(), |history| format!("{history},{former}"));
        while history.len() > HISTORY_BYTES {
            history = history.split_once(',').map_or("", |(_, rest)| rest).into();
        }
        annotations.insert(HISTORY.into(), history);
    }
    true
}
