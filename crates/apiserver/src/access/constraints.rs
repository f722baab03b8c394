//! Which SecurityContextConstraints somebody may use.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security;
use serde_json::Value;

use super::{Action, User, grant};
use crate::server::Server;

/// By the object's own lists, or by a role in `namespace`.
pub(crate) fn may_use(server: &Server, user: &User, namespace: &str, constraints: &Value) -> bool {
    let name = constraints["metadata"]["name"].text();
    let action = Action { namespace, name, ..Action::on("use", security::GROUP, security::PLURAL) };
    constraints["users"].texts().any(|name| name == user.name)
        || constraints["groups"].texts().any(|group| user.groups.iter().any(|own| own == group))
        || grant(server, user, &action).is_some()
}
