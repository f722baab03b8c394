//! The group `storage.k8s.io`.

mod attachment;
mod class;
mod csi;

use crate::Subresource::Status;
use crate::{Kind, Rules, Traits};

pub use class::is_default;

fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
    Kind::new("storage.k8s.io", &format!("storage/v1.{name}"), plural, rules)
}

pub(crate) fn kinds() -> Vec<Kind> {
    let global = Traits { cluster_scoped: true, returns_deleted: true, ..Traits::default() };
    let careful = Traits { update_needs_version: true, ..global };
    vec![
        kind("CSIDriver", "csidrivers", csi::Driver).traits(careful),
        kind("CSINode", "csinodes", csi::Node).traits(careful),
        kind("CSIStorageCapacity", "csistoragecapacities", csi::Capacity)
            .traits(Traits { update_needs_version: true, ..Traits::default() }),
        kind("StorageClass", "storageclasses", class::StorageClass).short("sc").traits(global),
        kind("VolumeAttachment", "volumeattachments", attachment::VolumeAttachment)
            .traits(careful)
            .subresources(&[Status]),
        kind("VolumeAttributesClass", "volumeattributesclasses", class::AttributesClass).short("vac").traits(global),
    ]
}
