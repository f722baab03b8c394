//! The group `autoscaling`.

mod autoscaler;
mod columns;
mod v1;

use crate::Subresource::Status;
use crate::check::At;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

pub(crate) fn kinds() -> Vec<Kind> {
    let plural = "horizontalpodautoscalers";
    let stored = Kind::new("autoscaling", "autoscaling/v2.HorizontalPodAutoscaler", plural, autoscaler::Autoscaler);
    let older = Kind::new("autoscaling", "autoscaling/v1.HorizontalPodAutoscaler", plural, v1::AutoscalerV1);
    let versions = [stored, Kind { conversion: Some(v1::CONVERSION), ..older }];
    versions.map(|kind| kind.short("hpa").category("all").subresources(&[Status])).into()
}

/// The body of the `scale` subresource.
pub(crate) fn scale() -> Kind {
    Kind::new("autoscaling", "autoscaling/v1.Scale", "scales", Scale)
        .traits(Traits { review: true, ..Traits::default() })
}

struct Scale;

impl Rules for Scale {
    fn validate(&self, scale: &At) {
        scale.get("spec.replicas").at_least(0);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::number("Desired", "/spec/replicas"),
            Column::number("Available", "/status/replicas"),
            Column::age(),
        ]
    }
}
