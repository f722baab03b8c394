//! The group `metrics.k8s.io`. The API server asks the nodes for these, and stores none.

use evenkeel_schema::Quantity;
use serde_json::{Value, json};

use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

pub const GROUP: &str = "metrics.k8s.io";

pub(crate) fn kinds() -> Vec<Kind> {
    let traits = Traits { computed: true, ..Traits::default() };
    vec![
        Kind::new(GROUP, "metrics/v1beta1.NodeMetrics", "nodes", Metrics::Node)
            .traits(Traits { cluster_scoped: true, ..traits }),
        Kind::new(GROUP, "metrics/v1beta1.PodMetrics", "pods", Metrics::Pod).traits(traits),
    ]
}

enum Metrics {
    Node,
    Pod,
}

impl Rules for Metrics {
    fn openapi(&self) -> Option<Value> {
        let usage = json!({
            "description": "The mean use of CPU during the window, and the working set of memory at its end.",
            "type": "object", "additionalProperties": {"type": "string"},
        });
        let (description, field, schema) = match self {
            Self::Node => ("What a node's machine is using.", "usage", usage),
            Self::Pod => {
                let container = json!({"type": "object", "properties": {"name": {"type": "string"}, "usage": usage}});
                let containers = json!({"description": "Those that are running.", "type": "array", "items": container});
                ("What a pod's containers are using.", "containers", containers)
            }
        };
        let properties = json!({
            "timestamp": {"description": "When the window ended.", "type": "string", "format": "date-time"},
            "window": {"description": "For how long the use of CPU was measured.", "type": "string"},
            field: schema,
        });
        Some(json!({"description": description, "type": "object", "properties": properties}))
    }

    fn columns(&self) -> Vec<Column> {
        let total = |resource: &'static str| {
            let sum = move |object: &Value| {
                let users = object["containers"].items().iter().chain([object]);
                let amounts = users.filter_map(|user| Quantity::parse(user["usage"][resource].text()).ok());
                amounts.reduce(|sum, amount| sum + amount).map(|sum| sum.to_string()).unwrap_or_default()
            };
            Column::text(resource, sum).formatted("quantity")
        };
        vec![total("cpu"), total("memory"), Column::field("Window", "/window", "").formatted("duration")]
    }
}
