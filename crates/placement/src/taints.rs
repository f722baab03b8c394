//! Taints and tolerations.

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint};

pub fn tolerates(pod: &PodSpec, taint: &Taint) -> bool {
    pod.tolerations.iter().flatten().any(|toleration| {
        let covers = |wanted: &Option<String>, actual: &str| text(wanted).is_empty() || text(wanted) == actual;
        covers(&toleration.effect, &taint.effect)
            && covers(&toleration.key, &taint.key)
            && match text(&toleration.operator) {
                "Exists" => true,
                "" | "Equal" => text(&toleration.value) == text(&taint.value),
                _ => false,
            }
    })
}

/// The node's taints, of any effect, that the pod doesn't tolerate.
pub fn untolerated<'a>(pod: &'a PodSpec, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).filter(|taint| !tolerates(pod, taint))
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}
