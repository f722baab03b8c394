//! Validation of a pod's volumes.

use std::collections::HashSet;

use super::env;
use crate::check::{At, Unique, names};
use crate::core::storage::{claim, source};
use crate::json::Json;
use crate::meta;

/// Of two that are both set, the later is the one at fault.
const SOURCES: &[&str] = &[
    "emptyDir",
    "hostPath",
    "gitRepo",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "secret",
    "nfs",
    "iscsi",
    "glusterfs",
    "flocker",
    "persistentVolumeClaim",
    "rbd",
    "cinder",
    "cephfs",
    "quobyte",
    "downwardAPI",
    "fc",
    "flexVolume",
    "configMap",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "storageos",
    "projected",
    "scaleIO",
    "csi",
    "ephemeral",
];

pub(super) fn validate_all(spec: &At) {
    let mut seen = Unique::default();
    for volume in spec.each("volumes") {
        volume.get("name").must(names::label);
        seen.add(&volume.get("name"));
        match source::choose(&volume, SOURCES) {
            Some((sort, chosen)) => validate(sort, &chosen),
            None => volume.required("must have a volume type"),
        }
    }
}

/// An ephemeral volume gets a claim named `POD-VOLUME`, which is that volume's alone.
pub(super) fn validate_generated_claims(pod: &At) {
    let mut generated = HashSet::new();
    for volume in pod.each("spec.volumes").filter(|volume| !volume["ephemeral"].is_null()) {
        let claim = format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text());
        if claim.len() > 253 {
            volume
                .get("name")
                .invalid("together with the pod's name, it must fit the 253 characters of a claim's name");
        }
        generated.insert(claim);
    }
    for volume in
        pod.each("spec.volumes").filter(|it| generated.contains(it["persistentVolumeClaim"]["claimName"].text()))
    {
        volume
            .get("persistentVolumeClaim.claimName")
            .invalid("must not be the claim of one of the pod's ephemeral volumes");
    }
}

fn validate(sort: &str, source: &At) {
    match sort {
        "emptyDir" if source.get("sizeLimit").quantity().is_negative() => {
            source.get("sizeLimit").forbidden("must not be negative")
        }
        "secret" | "configMap" | "downwardAPI" => {
            source.need_all(match sort {
                "secret" => &["secretName"],
                "configMap" => &["name"],
                _ => &[],
            });
            mode(&source.get("defaultMode"));
            files(sort, source, &mut HashSet::new());
        }
        "persistentVolumeClaim" => source.need_all(&["claimName"]),
        "projected" => projected(source),
        "csi" => {
            source::validate(sort, source);
            if let Some(secret) = source.some("nodePublishSecretRef").filter(|it| it.get("name").need().is_some()) {
                source.holding(secret.value()).get("name").check(names::subdomain);
            }
        }
        "ephemeral" => source.get("volumeClaimTemplate").need().into_iter().for_each(claim_template),
        _ => source::validate(sort, source),
    }
}

fn claim_template(template: &At) {
    let metadata = template.get("metadata");
    meta::labels_and_annotations(&metadata);
    for (field, _) in metadata.entries().filter(|(field, _)| *field != "labels" && *field != "annotations") {
        metadata.get(field).forbidden("only labels and annotations can be set");
    }
    claim::validate_spec(&template.get("spec"));
}

fn mode(mode: &At) {
    if mode.as_i64().is_some_and(|mode| !(0..=0o777).contains(&mode)) {
        mode.invalid("must be a number between 0 and 0777 (octal), both inclusive");
    }
}

/// Checks the files that a Secret, a ConfigMap or the pod's own fields become. False if one's path is already `taken`.
fn files<'a>(sort: &str, source: &At<'a>, taken: &mut HashSet<&'a str>) -> bool {
    let mut distinct = true;
    for item in source.each("items") {
        let item = if sort == "downwardAPI" { downward_file(source.holding(item.value())) } else { item };
        item.need_all(if sort == "downwardAPI" { &[] } else { &["key"] });
        item.get("path").must(names::volume_file);
        mode(&item.get("mode"));
        distinct &= taken.insert(item.get("path").str());
    }
    distinct
}

fn downward_file(file: At) -> At {
    match (file.some("fieldRef"), file.some("resourceFieldRef")) {
        (Some(field), None) => env::field_reference(&field, env::VOLUME_FIELDS),
        (None, Some(resource)) if resource["containerName"].is_null() => resource.need_all(&["containerName"]),
        (None, Some(resource)) => env::resource_reference(&resource),
        _ => file.required("exactly one of fieldRef and resourceFieldRef is needed"),
    }
    file
}

fn projected(volume: &At) {
    mode(&volume.get("defaultMode"));
    let mut taken = HashSet::new();
    for source in volume.each("sources") {
        if source.entries().count() > 1 {
            source.forbidden("may not have more than one type");
        }
        for (sort, part) in ["secret", "configMap", "downwardAPI"].iter().filter_map(|it| Some((*it, source.some(it)?)))
        {
            part.need_all(if sort == "downwardAPI" { &[] } else { &["name"] });
            if !files(sort, &part, &mut taken) {
                volume.holding(source.value()).invalid("two files have the same path");
            }
        }
        if let Some(token) = source.some("serviceAccountToken") {
            token.get("expirationSeconds").within(600..=1 << 32);
            volume.under("path").holding(&token.value()["path"]).must(names::volume_file);
        }
    }
}
