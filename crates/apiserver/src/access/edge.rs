//! What a node's edge process may read without any role. Routes hold keys, so only a router's node sees them.

use evenkeel_kinds::openshift::{route, router, service_ca};

use super::{Action, User};
use crate::server::Server;

const GROUP: &str = "system:evenkeel";
const PREFIX: &str = "system:evenkeel:edge:";

/// The node whose edge process this user is.
pub(crate) fn node_of(user: &User) -> Option<&str> {
    user.name.strip_prefix(PREFIX).filter(|_| user.groups.iter().any(|group| group == GROUP))
}

pub(crate) fn allows(server: &Server, user: &User, action: &Action) -> bool {
    let Some(node) = node_of(user) else { return false };
    if !matches!(action.verb, "list" | "watch") || action.url.is_some() || !action.subresource.is_empty() {
        return false;
    }
    match (action.group, action.resource, action.namespace, action.name) {
        ("", "nodes", _, name) => name == node,
        (route::GROUP, "routes", ..)
        | ("", "secrets", router::NAMESPACE, router::DEFAULT_CERTIFICATE)
        | ("", "configmaps", router::NAMESPACE, service_ca::BUNDLE_MAP) => is_selected(server, node),
        _ => false,
    }
}

fn is_selected(server: &Server, node: &str) -> bool {
    server.config.joining.own_node.as_deref() == Some(node)
        || server.summary("nodes", "", node).is_some_and(|node| node.label(router::LABEL).is_some())
}
