//! The group `resource.k8s.io`, dynamic resource allocation, which isn't supported.
//!
//! Upstream's scheduler places no pod until it has listed these kinds. So they can be listed, and are always empty, but
//! they can't be created and aren't in discovery.

use crate::{Kind, Rules, Traits};

/// Each kind, its plural, and whether it is cluster-scoped.
const KINDS: [(&str, &str, bool); 4] = [
    ("DeviceClass", "deviceclasses", true),
    ("ResourceClaim", "resourceclaims", false),
    ("ResourceClaimTemplate", "resourceclaimtemplates", false),
    ("ResourceSlice", "resourceslices", true),
];

struct Absent;

impl Rules for Absent {}

pub fn always_empty(group: &str, version: &str, plural: &str) -> Option<Kind> {
    let (kind, _, cluster_scoped) =
        KINDS.into_iter().find(|it| (group, version, plural) == ("resource.k8s.io", "v1", it.1))?;
    Some(
        Kind::new(group, &format!("resource/v1.{kind}"), plural, Absent)
            .traits(Traits { cluster_scoped, ..Traits::default() }),
    )
}
