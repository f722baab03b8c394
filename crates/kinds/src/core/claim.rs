//! The specification of a PersistentVolumeClaim, which pods hold too.

use crate::check::{At, names};
use crate::json::Json;
use crate::meta;

const ACCESS_MODES: &[&str] = &["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];

pub(crate) fn validate_spec(spec: &At) {
    access_modes(&spec.get("accessModes"));
    meta::selector(&spec.get("selector"));
    let storage = spec.get("resources").key("storage").holding(&spec.value()["resources"]["requests"]["storage"]);
    if storage.need().is_some() && storage.quantity() <= Default::default() {
        storage.invalid("must be greater than zero");
    }
    for class in ["storageClassName", "volumeAttributesClassName"].map(|name| spec.get(name)) {
        if !class.is_blank() {
            class.check(names::subdomain);
        }
    }
    spec.get("volumeMode").one_of(&["Block", "Filesystem"]);
    for source in ["dataSource", "dataSourceRef"].iter().filter_map(|name| spec.some(name)) {
        source.need_all(&["name", "kind"]);
        match source.get("apiGroup") {
            group if !group.is_blank() => group.check(names::subdomain),
            _ if source["kind"] == "PersistentVolumeClaim" => {}
            _ => source.invalid("without an apiGroup, the kind must be PersistentVolumeClaim"),
        }
    }
    if let (Some(old), Some(new)) = (spec.some("dataSource"), spec.some("dataSourceRef"))
        && ["apiGroup", "kind", "name"].iter().any(|field| old[field] != new[field])
    {
        spec.invalid("dataSource must match dataSourceRef");
    }
}

pub(crate) fn access_modes(modes: &At) {
    if modes.is_blank() {
        modes.required("at least one access mode is required");
    }
    modes.items().iter().for_each(|mode| modes.holding(mode).one_of(ACCESS_MODES));
    if modes.texts().any(|mode| mode == "ReadWriteOncePod") && modes.texts().any(|mode| mode != "ReadWriteOncePod") {
        modes.forbidden("ReadWriteOncePod may not be used with other access modes");
    }
}
