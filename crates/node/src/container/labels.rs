//! What the node notes on a container. A later release reads it too, so a label may be added but not changed.

use evenkeel_runtime::{Container, Record};
use k8s_openapi::api::core::v1 as api;

use super::RESOURCES;
use crate::pod::PodExt;

/// By these, a node that has restarted knows a container again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    /// The pod's UID.
    pub(crate) pod: String,
    pub(crate) name: String,
    /// The restart count.
    pub(crate) attempt: i32,
    /// How many crashes in a row came before it.
    pub(crate) crashes: u32,
    /// As the pod's spec wrote it.
    pub(crate) image: String,
    pub(crate) image_id: String,
    pub(crate) sandbox: String,
    /// Those in force.
    pub(crate) resources: api::ResourceRequirements,
}

impl Labels {
    /// For a container's first attempt.
    pub(crate) fn new(pod: &api::Pod, spec: &api::Container) -> Self {
        let (image, resources) = (spec.image.clone().unwrap_or_default(), spec.resources.clone().unwrap_or_default());
        Self { pod: pod.uid().to_owned(), name: spec.name.clone(), image, resources, ..Self::default() }
    }

    pub(crate) fn pod_of(container: &Container) -> &str {
        container.record().labels.get("pod").map_or("unknown", String::as_str)
    }

    pub(crate) fn of(container: &Container) -> Self {
        let text = |name: &str| container.record().labels.get(name).cloned().unwrap_or_default();
        Self {
            pod: text("pod"),
            name: text("name"),
            attempt: text("attempt").parse().unwrap_or(0),
            crashes: text("crashes").parse().unwrap_or(0),
            image: text("image"),
            image_id: text("imageID"),
            sandbox: text("sandbox"),
            resources: container
                .noted(RESOURCES)
                .or_else(|| serde_json::from_str(&text(RESOURCES)).ok())
                .unwrap_or_default(),
        }
    }

    pub(super) fn into_record(self) -> Record {
        let labels = [
            ("pod", self.pod),
            ("name", self.name),
            ("attempt", self.attempt.to_string()),
            ("crashes", self.crashes.to_string()),
            ("image", self.image),
            ("imageID", self.image_id),
            ("sandbox", self.sandbox),
            (RESOURCES, serde_json::json!(self.resources).to_string()),
        ];
        Record { labels: labels.map(|(name, value)| (name.to_owned(), value)).into(), ..Record::default() }
    }
}
