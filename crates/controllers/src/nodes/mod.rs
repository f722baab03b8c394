//! A node's life: its range of addresses, whether it is heard from, the taints that follow, and its pods' fate.

pub(crate) mod eviction;
pub(crate) mod liveness;
pub(crate) mod lost_pods;
pub(crate) mod ranges;
pub(crate) mod taints;

use std::sync::Arc;

use evenkeel_cluster::{Cache, Key, conditions};
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, Taint};

use crate::pods;

fn ready(node: &Node) -> Option<&NodeCondition> {
    conditions::find(&node.status.as_ref()?.conditions, "Ready")
}

/// Whether it has said that it isn't ready, or has gone silent. A new node is neither.
fn is_down(node: &Node) -> bool {
    ready(node).is_some_and(|ready| ready.status != "True")
}

fn taints_of(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

fn node_of(pod: &Pod) -> Option<Key> {
    pods::node(pod).filter(|name| !name.is_empty()).map(Key::global)
}

fn pods_on(pods: &Cache<Pod>, node: &Key) -> impl Iterator<Item = Arc<Pod>> {
    pods.list().into_iter().filter(|pod| pods::node(pod) == Some(&node.name))
}
