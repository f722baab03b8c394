//! PersistentVolume and PersistentVolumeClaim.

pub(crate) mod claim;
pub(crate) mod source;
pub(crate) mod volume;

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::table::join;

/// The older place for the name of a storage class. It wins over the field.
pub(crate) const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
const UNSET: &str = "<unset>";

/// The storage class that a claim or a volume names. An empty name asks for none.
pub fn class_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][CLASS_ANNOTATION].as_str().or(object["spec"]["storageClassName"].as_str())
}

fn validate_access_modes(modes: &At) {
    if modes.is_blank() {
        modes.required(format!("at least one of {} is needed", ACCESS_MODES.join(", ")));
    }
    modes.items().iter().for_each(|mode| modes.holding(mode).one_of(&ACCESS_MODES));
    if modes.texts().any(|mode| mode == "ReadWriteOncePod") && modes.texts().any(|mode| mode != "ReadWriteOncePod") {
        modes.forbidden("ReadWriteOncePod may not be used with other access modes");
    }
}

fn abbreviate(modes: &Value) -> String {
    let all = ACCESS_MODES.iter().zip(["RWO", "ROX", "RWX", "RWOP"]);
    join(all.filter(|(mode, _)| modes.texts().any(|it| it == **mode)).map(|(_, short)| short))
}

fn phase(object: &Value) -> String {
    let deleted = !object["metadata"]["deletionTimestamp"].is_null();
    if deleted { "Terminating" } else { object["status"]["phase"].text() }.into()
}

fn advise_on_class(object: &At) {
    let annotation = object.get("metadata.annotations").key(CLASS_ANNOTATION);
    if !annotation.is_null() {
        annotation.warn("deprecated: use spec.storageClassName");
    }
}

fn advise_on_bytes(amount: &At) {
    if !amount.quantity().is_whole() {
        amount.warn(format!("{} is not a whole number of bytes", amount.str()));
    }
}

/// The finalizer that keeps a claim, a volume or a VolumeAttributesClass for as long as it is in use.
pub fn protection_finalizer(kind: &str) -> Option<&'static str> {
    match kind {
        "PersistentVolumeClaim" => Some("kubernetes.io/pvc-protection"),
        "PersistentVolume" => Some("kubernetes.io/pv-protection"),
        "VolumeAttributesClass" => Some("kubernetes.io/vac-protection"),
        _ => None,
    }
}
