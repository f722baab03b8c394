//! Validation of a pod's volumes.

use std::collections::HashSet;

use super::env;
use crate::check::{At, Unique, names};
use crate::core::claim;
use crate::json::Json;
use crate::meta;

/// Each type of volume with the fields that it must have. Of two that are both set, the later is the one at fault.
const SOURCES: &[(&str, &[&str])] = &[
    ("emptyDir", &[]),
    ("hostPath", &["path"]),
    ("gitRepo", &["repository"]),
    ("gcePersistentDisk", &[]),
    ("awsElasticBlockStore", &["volumeID"]),
    ("secret", &["secretName"]),
    ("nfs", &["server", "path"]),
    ("iscsi", &["targetPortal", "iqn"]),
    ("glusterfs", &["endpoints", "path"]),
    ("flocker", &[]),
    ("persistentVolumeClaim", &["claimName"]),
    ("rbd", &["monitors", "image"]),
    ("cinder", &["volumeID"]),
    ("cephfs", &["monitors"]),
    ("quobyte", &["registry", "volume"]),
    ("downwardAPI", &[]),
    ("fc", &[]),
    ("flexVolume", &["driver"]),
    ("configMap", &["name"]),
    ("azureFile", &["secretName", "shareName"]),
    ("vsphereVolume", &["volumePath"]),
    ("photonPersistentDisk", &["pdID"]),
    ("portworxVolume", &["volumeID"]),
    ("azureDisk", &["diskName", "diskURI"]),
    ("storageos", &["volumeName"]),
    ("projected", &[]),
    ("scaleIO", &["gateway", "system", "volumeName"]),
    ("csi", &["driver"]),
    ("ephemeral", &["volumeClaimTemplate"]),
];

const HOST_PATH_TYPES: &[&str] =
    &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

pub(super) fn validate_all(spec: &At) {
    let (sorts, mut seen): (Vec<&str>, _) = (SOURCES.iter().map(|(sort, _)| *sort).collect(), Unique::default());
    for volume in spec.each("volumes") {
        volume.get("name").must(names::label);
        seen.add(&volume.get("name"));
        match volume.choice(&sorts) {
            Some(("gcePersistentDisk", disk)) => {
                source("gcePersistentDisk", &volume.under("persistentDisk").holding(disk.value()))
            }
            Some((sort, chosen)) => source(sort, &chosen),
            None => volume.required("must have a volume type"),
        }
    }
}

/// One type of volume. Persistent volumes have many of the same.
pub(crate) fn source(sort: &str, source: &At) {
    SOURCES.iter().filter(|(known, _)| *known == sort).for_each(|(_, needed)| source.need_all(needed));
    match sort {
        "emptyDir" if source.get("sizeLimit").quantity().is_negative() => {
            source.get("sizeLimit").forbidden("must not be negative")
        }
        "hostPath" => {
            source.get("path").check(names::no_backsteps);
            source.get("type").one_of(HOST_PATH_TYPES);
        }
        "secret" | "configMap" | "downwardAPI" => {
            mode(&source.get("defaultMode"));
            files(sort, source, &mut HashSet::new());
        }
        "projected" => projected(source),
        "ephemeral" => {
            if let Some(template) = source.some("volumeClaimTemplate") {
                let metadata = template.get("metadata");
                meta::labels_and_annotations(&metadata);
                for (field, _) in metadata.entries().filter(|(field, _)| *field != "labels" && *field != "annotations")
                {
                    metadata.get(field).forbidden("only labels and annotations can be set");
                }
                claim::validate_spec(&template.get("spec"));
            }
        }
        _ => external(sort, source),
    }
}

/// Storage that lives outside the cluster.
fn external(sort: &str, source: &At) {
    match sort {
        "gitRepo" => source.get("directory").check(names::relative_path),
        "nfs" => source.get("path").check(|path| names::require(path.starts_with('/'), "must be an absolute path")),
        "gcePersistentDisk" | "awsElasticBlockStore" => {
            source.need_all(if sort == "gcePersistentDisk" { &["pdName"] } else { &[] });
            source.get("partition").within(0..=255);
        }
        "iscsi" => {
            let is_name = |name: &str| {
                name.starts_with("eui.") || name.starts_with("naa.") || (name.starts_with("iqn.") && name.contains(':'))
            };
            for field in ["iqn", "initiatorName"].map(|name| source.get(name)) {
                field.check(|name| {
                    names::require(is_name(name), "must be an iSCSI name that starts with iqn, eui or naa")
                });
            }
            source.get("lun").within(0..=255);
            if source["chapAuthDiscovery"] == true || source["chapAuthSession"] == true {
                source.need_all(if source["secretRef"].is_null() { &["secretRef"] } else { &[] });
            }
        }
        "fc" => match (source.get("targetWWNs"), source["wwids"].is_blank()) {
            (targets, true) if targets.is_blank() => targets.required("either targetWWNs or wwids is needed"),
            (targets, false) if !targets.is_blank() => targets.invalid("may not be set together with wwids"),
            (_, true) => source.get("lun").need().into_iter().for_each(|lun| lun.within(0..=255)),
            (_, false) => {}
        },
        "flocker" if source["datasetName"].is_null() == source["datasetUUID"].is_null() => {
            source.required("exactly one of datasetName and datasetUUID is needed");
        }
        "quobyte" => source.get("registry").check(|hosts| {
            names::require(
                hosts.split(',').all(|host| host.contains(':')),
                "must be HOST:PORT pairs, separated by commas",
            )
        }),
        "azureDisk" => {
            source.get("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
            source.get("kind").one_of(&["Dedicated", "Managed", "Shared"]);
            let prefix = if source["kind"] == "Managed" { "/subscriptions/" } else { "https://" };
            if !source["diskURI"].text().starts_with(prefix) {
                source.get("diskURI").invalid(format!("must start with {prefix}"));
            }
        }
        "csi" => {
            source.get("driver").max_bytes(63);
            source.get("driver").check(|name| names::subdomain(&name.to_lowercase()));
            source.some("nodePublishSecretRef").inspect(|secret| secret.get("name").must(names::subdomain));
        }
        "cinder" | "storageos" => drop(source.some("secretRef").inspect(|secret| secret.need_all(&["name"]))),
        _ => {}
    }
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
        (None, Some(resource)) => {
            resource.need_all(&["containerName"]);
            env::resource_reference(&resource);
        }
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
