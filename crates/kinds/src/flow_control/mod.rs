//! The group `flowcontrol.apiserver.k8s.io`.

mod level;
mod schema;

use crate::Subresource::Status;
use crate::check::{At, Unique};
use crate::{Kind, Traits};

const GROUP: &str = "flowcontrol.apiserver.k8s.io";

pub(crate) fn kinds() -> Vec<Kind> {
    let kinds = [
        Kind::new(GROUP, "flowcontrol/v1.FlowSchema", "flowschemas", schema::FlowSchema),
        Kind::new(
            GROUP,
            "flowcontrol/v1.PriorityLevelConfiguration",
            "prioritylevelconfigurations",
            level::PriorityLevel,
        ),
    ];
    let traits = Traits { cluster_scoped: true, generations: true, ..Traits::default() };
    kinds.map(|kind| kind.traits(traits).subresources(&[Status])).into()
}

fn validate_conditions(object: &At) {
    let mut types = Unique::default();
    for sort in object.each("status.conditions").map(|condition| condition.get("type")) {
        sort.need();
        types.add(&sort);
    }
}
