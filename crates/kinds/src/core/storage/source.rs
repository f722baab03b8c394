//! Storage that outlives a pod, as a pod's volume or a PersistentVolume names it.

use crate::check::{At, names};
use crate::json::Json;

/// The fields that each type must have.
const NEEDED: &[(&str, &[&str])] = &[
    ("awsElasticBlockStore", &["volumeID"]),
    ("azureDisk", &["diskName", "diskURI"]),
    ("azureFile", &["secretName", "shareName"]),
    ("cephfs", &["monitors"]),
    ("cinder", &["volumeID"]),
    ("flexVolume", &["driver"]),
    ("gcePersistentDisk", &["pdName"]),
    ("gitRepo", &["repository"]),
    ("glusterfs", &["endpoints", "path"]),
    ("hostPath", &["path"]),
    ("iscsi", &["targetPortal", "iqn"]),
    ("local", &["path"]),
    ("nfs", &["server", "path"]),
    ("photonPersistentDisk", &["pdID"]),
    ("portworxVolume", &["volumeID"]),
    ("quobyte", &["registry", "volume"]),
    ("rbd", &["monitors", "image"]),
    ("scaleIO", &["gateway", "system", "volumeName"]),
    ("storageos", &["volumeName"]),
    ("vsphereVolume", &["volumePath"]),
];

/// Types that Kubernetes has no driver for any longer.
const REMOVED: [&str; 9] =
    ["cephfs", "flocker", "gitRepo", "glusterfs", "photonPersistentDisk", "quobyte", "rbd", "scaleIO", "storageos"];

const HOST_PATH_TYPES: &[&str] =
    &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

const CSI_SECRETS: [&str; 4] =
    ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];

/// The one of `sorts` that `holder` has, at the path that its faults are known by.
pub(crate) fn choose<'a, 'n>(holder: &At<'a>, sorts: &[&'n str]) -> Option<(&'n str, At<'a>)> {
    holder.choice(sorts).map(|(sort, source)| match sort {
        "gcePersistentDisk" => (sort, holder.under("persistentDisk").holding(source.value())),
        _ => (sort, source),
    })
}

pub(crate) fn validate(sort: &str, source: &At) {
    NEEDED.iter().filter(|(known, _)| *known == sort).for_each(|(_, needed)| source.need_all(needed));
    match sort {
        "hostPath" | "local" if !source["path"].is_blank() => {
            source.get("path").check(names::no_backsteps);
            source.get("type").one_of(HOST_PATH_TYPES);
        }
        "gitRepo" => source.get("directory").check(names::relative_path),
        "nfs" => source.get("path").check(|path| names::require(path.starts_with('/'), "must be an absolute path")),
        "gcePersistentDisk" | "awsElasticBlockStore" => source.get("partition").within(0..=255),
        "iscsi" => iscsi(source),
        "fc" => match (source.get("targetWWNs"), source["wwids"].is_blank()) {
            (targets, true) if targets.is_blank() => targets.required("either targetWWNs or wwids is needed"),
            (targets, false) if !targets.is_blank() => targets.invalid("may not be set together with wwids"),
            (_, true) => source.get("lun").need().into_iter().for_each(|lun| lun.within(0..=255)),
            (_, false) => {}
        },
        "flocker" if source["datasetName"].is_null() == source["datasetUUID"].is_null() => {
            source.required("exactly one of datasetName and datasetUUID is needed");
        }
        "flocker" => {
            source.get("datasetName").check(|name| names::require(!name.contains('/'), "must not contain '/'"))
        }
        "quobyte" => {
            let pairs = |hosts: &str| hosts.split(',').all(|host| host.contains(':'));
            source
                .get("registry")
                .check(|it| names::require(pairs(it), "must be HOST:PORT pairs, separated by commas"));
            source.get("tenant").max_bytes(64);
        }
        "flexVolume" => {
            for (key, option) in source.get("options").pairs() {
                let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
                if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
                    option.invalid("the domains kubernetes.io and k8s.io are reserved");
                }
            }
        }
        "azureDisk" => {
            source.get("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
            source.get("kind").one_of(&["Dedicated", "Managed", "Shared"]);
            let prefix = if source["kind"] == "Managed" { "/subscriptions/" } else { "https://" };
            if !source["diskURI"].text().starts_with(prefix) {
                source.get("diskURI").invalid(format!("must start with {prefix}"));
            }
        }
        "csi" => source.get("driver").must(names::csi_driver),
        "cinder" | "storageos" => {
            source.some("secretRef").inspect(|secret| secret.need_all(&["name"]));
            ["volumeName", "volumeNamespace"].iter().for_each(|field| source.get(field).check(names::label));
        }
        _ => {}
    }
}

/// A PersistentVolume is in no namespace, so its references must name one.
pub(super) fn validate_persistent(sort: &str, source: &At) {
    validate(sort, source);
    match sort {
        "csi" => {
            source.need_all(&["volumeHandle"]);
            for secret in CSI_SECRETS.iter().filter_map(|field| source.some(field)) {
                secret.get("name").must(names::subdomain);
                secret.get("namespace").must(names::label);
            }
        }
        "cinder" | "storageos" => drop(source.some("secretRef").inspect(|secret| secret.need_all(&["namespace"]))),
        "iscsi" => drop(source.some("secretRef").inspect(|secret| secret.need_all(&["name"]))),
        "azureFile" => drop(source.some("secretNamespace").as_ref().map(At::need)),
        "glusterfs" => drop(source.some("endpointsNamespace").inspect(|namespace| namespace.must(names::label))),
        _ => {}
    }
}

fn iscsi(source: &At) {
    for field in [source.get("iqn"), source.under("initiatorname").holding(&source.value()["initiatorName"])] {
        field.check(|name| {
            names::require(is_iscsi_name(name), "must be iqn.YYYY-MM.DOMAIN:NAME, or eui. or naa. with 16 or 32 digits")
        });
    }
    source.get("lun").within(0..=255);
    if (source["chapAuthDiscovery"] == true || source["chapAuthSession"] == true) && source["secretRef"].is_null() {
        source.get("secretRef").required("CHAP needs a secret");
    }
}

fn is_iscsi_name(name: &str) -> bool {
    let is_code = |code: &str, length| code.len() == length && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_number = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_qualified = |rest: &str| {
        let (date, rest) = rest.split_once('.')?;
        let ((year, month), (domain, own)) = (date.split_once('-')?, rest.split_once(':')?);
        let plain = domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        let safe = !own.contains(|c: char| c.is_whitespace() || ",;*&$|".contains(c));
        Some(is_number(year, 4) && is_number(month, 2) && plain && safe && !domain.is_empty() && !own.is_empty())
    };
    match name.split_once('.') {
        Some(("eui", code)) => is_code(code, 16),
        Some(("naa", code)) => is_code(code, 32),
        Some(("iqn", rest)) => is_qualified(rest) == Some(true),
        _ => false,
    }
}

/// `holder` is a pod's volume, or the spec of a PersistentVolume.
pub(crate) fn advise(holder: &At) {
    for source in REMOVED.iter().filter_map(|sort| holder.some(sort)) {
        source.warn("deprecated: Kubernetes no longer has a driver for this type of volume");
    }
}
