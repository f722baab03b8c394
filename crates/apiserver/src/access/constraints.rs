//! Which SecurityContextConstraints there are, and which somebody may use.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::security;
use evenkeel_store::Revision;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Action, User, grant};
use crate::failure::Failure;
use crate::server::Server;

/// The constraints as they were last read, since each new pod asks for them twice.
#[derive(Default)]
pub(crate) struct Ranking(Mutex<Option<(Revision, Arc<[Value]>)>>);

/// All constraints, in the order in which they are tried.
pub(crate) fn ranked(server: &Server) -> Result<Arc<[Value]>, Failure> {
    // Read before the objects, so that a change in between only makes the next caller read them again.
    let revision = server.store.changed_at(security::COLLECTION);
    if let Some((_, all)) = server.ranking.0.lock().as_ref().filter(|(read_at, _)| *read_at == revision) {
        return Ok(all.clone());
    }
    let mut all = server.objects(security::COLLECTION, "")?;
    security::in_order(&mut all);
    Ok(server.ranking.0.lock().insert((revision, all.into())).1.clone())
}

/// By the object's own lists, or by a role in `namespace`.
pub(crate) fn may_use(server: &Server, user: &User, namespace: &str, constraints: &Value) -> bool {
    let name = constraints["metadata"]["name"].text();
    let action = Action { namespace, name, ..Action::on("use", security::GROUP, security::PLURAL) };
    constraints["users"].texts().any(|name| name == user.name)
        || constraints["groups"].texts().any(|group| user.groups.iter().any(|own| own == group))
        || grant(server, user, &action).is_some()
}
