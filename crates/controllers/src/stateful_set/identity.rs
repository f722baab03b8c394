//! What a StatefulSet's pod has because of its ordinal: a name, a host name, labels and claims.

use std::ops::Range;

use evenkeel_cluster::Kind;
use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::history::REVISION_LABEL;
use crate::pods::{self, set_label};

#[derive(Clone, Copy)]
pub(super) struct Set<'a> {
    pub(super) meta: &'a ObjectMeta,
    pub(super) spec: &'a StatefulSetSpec,
}

/// A revision's name and template.
#[derive(Clone, Copy)]
pub(super) struct Version<'a>(pub(super) &'a str, pub(super) &'a PodTemplateSpec);

impl<'a> Set<'a> {
    pub(super) fn of(set: &'a StatefulSet) -> Option<Self> {
        Some(Self { meta: &set.metadata, spec: set.spec.as_ref()? })
    }

    pub(super) fn ordinals(self) -> Range<i64> {
        let start = i64::from(self.spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0));
        start..start + i64::from(self.spec.replicas.unwrap_or(1))
    }

    pub(super) fn pod_name(self, ordinal: i64) -> String {
        format!("{}-{ordinal}", self.meta.name.as_deref().unwrap_or_default())
    }

    /// `None` for a name that none of the set's pods could have.
    pub(super) fn ordinal(self, pod_name: &str) -> Option<i64> {
        let digits = pod_name.strip_prefix(self.meta.name.as_deref()?)?.strip_prefix('-')?;
        digits.parse::<u32>().ok().filter(|ordinal| ordinal.to_string() == digits).map(i64::from)
    }

    pub(super) fn labels(self, ordinal: i64) -> [(&'static str, String); 2] {
        [
            ("statefulset.kubernetes.io/pod-name", self.pod_name(ordinal)),
            ("apps.kubernetes.io/pod-index", ordinal.to_string()),
        ]
    }

    /// Each claim template with its name.
    pub(super) fn claim_templates(self) -> impl Iterator<Item = (&'a str, &'a PersistentVolumeClaim)> {
        self.spec
            .volume_claim_templates
            .iter()
            .flatten()
            .map(|it| (it.metadata.name.as_deref().unwrap_or_default(), it))
    }

    pub(super) fn claim_name(self, template: &str, ordinal: i64) -> String {
        format!("{template}-{}", self.pod_name(ordinal))
    }

    pub(super) fn claim_ordinal(self, claim_name: &str) -> Option<i64> {
        self.claim_templates().find_map(|(name, _)| self.ordinal(claim_name.strip_prefix(name)?.strip_prefix('-')?))
    }

    pub(super) fn new_pod(self, ordinal: i64, Version(revision, template): Version<'_>) -> Pod {
        let mut pod = pods::from_template(&Kind::of::<StatefulSet>(), self.meta, template);
        pod.metadata.name = Some(self.pod_name(ordinal));
        for (key, value) in self.labels(ordinal) {
            set_label(&mut pod.metadata, key, value);
        }
        set_label(&mut pod.metadata, REVISION_LABEL, revision);
        let spec = pod.spec.get_or_insert_default();
        spec.hostname = Some(self.pod_name(ordinal));
        spec.subdomain.clone_from(&self.spec.service_name);
        let mut volumes: Vec<Volume> = Vec::new();
        let claimed = self.claim_templates().map(|(name, _)| {
            let claim =
                PersistentVolumeClaimVolumeSource { claim_name: self.claim_name(name, ordinal), read_only: None };
            Volume { name: name.into(), persistent_volume_claim: Some(claim), ..Volume::default() }
        });
        for volume in claimed.chain(spec.volumes.take().into_iter().flatten()) {
            if volumes.iter().all(|earlier| earlier.name != volume.name) {
                volumes.push(volume);
            }
        }
        spec.volumes = Some(volumes);
        pod
    }
}
