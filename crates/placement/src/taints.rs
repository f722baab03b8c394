//! Taints and tolerations.

use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};

pub fn tolerates(pod: &PodSpec, taint: &Taint) -> bool {
    toleration(pod, taint).is_some()
}

/// The first of the pod's tolerations that covers the taint.
pub fn toleration<'a>(pod: &'a PodSpec, taint: &Taint) -> Option<&'a Toleration> {
    pod.tolerations.iter().flatten().find(|toleration| {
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
