//! The group `autoscaling`.

use crate::check::At;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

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
