//! Defaults of the types that several kinds hold, applied wherever such a type occurs.

use evenkeel_schema::{Quantity, Shape, visit_structs};
use serde_json::{Value, json};

use crate::json::Json;

/// Read and write for the owner, read for all.
const FILE_MODE: i32 = 0o644;

pub(crate) fn apply(object: &mut Value, shape: &Shape) {
    visit_structs(object, shape, &mut |layout, value| {
        for field in &layout.fields {
            if let Some(default) = &field.default {
                value.default_to(&field.name, default.clone());
            }
            if matches!(&field.shape, Shape::Map(entry) if matches!(**entry, Shape::Quantity)) {
                value.get_mut(field.name.as_ref()).into_iter().for_each(round_resources);
            }
        }
        if let Some(name) = layout.name.strip_prefix("core/v1.") {
            core_type(name, value);
        }
    });
}

fn core_type(name: &str, value: &mut Value) {
    match name {
        "PodSpec" => pod_spec(value),
        "Container" | "EphemeralContainer" => {
            value.default_to("imagePullPolicy", pull_policy(value["image"].text()));
            value.default_to("terminationMessagePath", "/dev/termination-log");
            value.default_to("terminationMessagePolicy", "File");
        }
        "Probe" => {
            for (key, default) in
                [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
            {
                value.default_to(key, default);
            }
        }
        "HTTPGetAction" => {
            value.default_to("path", "/");
            value.default_to("scheme", "HTTP");
        }
        "Volume" if value.entries().all(|(key, _)| key == "name") => value.set("emptyDir", json!({})),
        "SecretVolumeSource" | "ConfigMapVolumeSource" | "DownwardAPIVolumeSource" | "ProjectedVolumeSource" => {
            value.default_to("defaultMode", FILE_MODE);
        }
        "HostPathVolumeSource" => value.default_to("type", ""),
        "ServiceAccountTokenProjection" => value.default_to("expirationSeconds", 3600),
        "ObjectFieldSelector" => value.default_to("apiVersion", "v1"),
        "PersistentVolumeClaimStatus" => value.default_to("phase", "Pending"),
        "PersistentVolumeClaimSpec" => value.default_to("volumeMode", "Filesystem"),
        _ => {}
    }
}

fn pod_spec(spec: &mut Value) {
    spec.default_to("dnsPolicy", "ClusterFirst");
    spec.default_to("restartPolicy", "Always");
    spec.default_to("securityContext", json!({}));
    spec.default_to("terminationGracePeriodSeconds", 30);
    spec.default_to("schedulerName", "default-scheduler");
    // `serviceAccount` is the older name of the same field.
    spec.default_to("serviceAccountName", spec["serviceAccount"].clone());
    spec.set("serviceAccount", spec["serviceAccountName"].clone());
}

/// An image that names no fixed version is pulled every time.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let last = name.rsplit('/').next().unwrap_or_default();
    let (repository, tag) = last.split_once(':').map_or((last, None), |(repository, tag)| (repository, Some(tag)));
    let well_formed = !repository.is_empty()
        && !repository.contains(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:[]".contains(c));
    if well_formed && tag.map_or(digest.is_none(), |tag| tag == "latest") { "Always" } else { "IfNotPresent" }
}

fn round_resources(resources: &mut Value) {
    for amount in resources.as_object_mut().into_iter().flat_map(|entries| entries.values_mut()) {
        if let Ok(quantity) = Quantity::parse(amount.text()) {
            *amount = quantity.rounded_to_milli().to_string().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_floating_images_are_always_pulled() {
        for image in ["a", "a:latest", "host:5000/a", "a:latest@sha256:00"] {
            assert_eq!(pull_policy(image), "Always", "{image}");
        }
        for image in ["a:1", "host:5000/a:1", "a@sha256:00", "", " ", "Upper"] {
            assert_eq!(pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
