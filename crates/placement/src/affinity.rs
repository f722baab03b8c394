//! Node selectors and node affinity.

use k8s_openapi::api::core::v1::{
    Node, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};

/// The first entry of the pod's `nodeSelector` that the node lacks.
pub(crate) fn missing_label<'a>(pod: &'a PodSpec, node: &Node) -> Option<(&'a String, &'a String)> {
    pod.node_selector.iter().flatten().find(|(key, value)| label(node, key) != Some(value))
}

pub(crate) fn meets_required(pod: &PodSpec, node: &Node) -> bool {
    let required = affinity(pod).and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    required.is_none_or(|required| meets(required, node))
}

pub(crate) fn meets(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| matches(term, node))
}

/// The summed weights of the pod's preferred node affinities that the node meets.
pub fn preference(pod: &PodSpec, node: &Node) -> i64 {
    let preferred = affinity(pod).and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref());
    let met = preferred.into_iter().flatten().filter(|term| matches(&term.preference, node));
    met.map(|term| i64::from(term.weight)).sum()
}

fn affinity(pod: &PodSpec) -> Option<&NodeAffinity> {
    pod.affinity.as_ref()?.node_affinity.as_ref()
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

/// An empty term matches no node.
fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let field = |key: &str| node.metadata.name.as_deref().filter(|_| key == "metadata.name");
    let labels = term.match_expressions.iter().flatten().map(|wanted| holds(wanted, label(node, &wanted.key)));
    let fields = term.match_fields.iter().flatten().map(|wanted| holds(wanted, field(&wanted.key)));
    labels.chain(fields).reduce(|all, next| all && next).unwrap_or(false)
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = values.iter().any(|candidate| Some(candidate.as_str()) == value);
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}
