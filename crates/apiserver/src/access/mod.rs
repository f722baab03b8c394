//! Who is asking, and whether they may.

mod action;
mod authenticate;
pub(crate) mod escalation;
mod impersonate;
mod policy;
pub(crate) mod rbac;
pub(crate) mod token;
mod user;

use std::sync::Arc;

use evenkeel_kinds::selector::Selector;
use http::HeaderMap;

pub(crate) use action::{Action, Verb};
pub(crate) use authenticate::Caller;
pub(crate) use policy::Policy;
pub(crate) use user::User;

use crate::failure::{Failure, Subject};
use crate::http::{Query, Target};
use crate::server::Server;

/// The user that a request acts as.
pub(crate) fn identify(server: &Server, caller: &Caller, headers: &HeaderMap) -> Result<Arc<User>, Failure> {
    impersonate::apply(server, caller.authenticate(server, headers)?, headers)
}

/// What allows `user` to do this, if anything does.
pub(crate) fn grant(server: &Server, user: &User, action: &Action) -> Option<String> {
    if user.is_administrator() { Some(String::new()) } else { rbac::grant(server, user, action) }
}

pub(crate) fn require(server: &Server, user: &User, action: &Action) -> Result<(), Failure> {
    if grant(server, user, action).is_some() {
        return Ok(());
    }
    let kind = action.url.unwrap_or(action.resource).to_owned();
    let subject = Subject { group: action.group.into(), kind, name: action.name.into() };
    Err(Failure::Forbidden(subject, format!("User {:?} cannot {action}", user.name)))
}

/// Authorizes a request for a resource. It need not exist: a user without the right must not learn whether it does.
pub(crate) fn require_for(
    server: &Server,
    user: &User,
    verb: Verb,
    target: &Target,
    query: &Query,
) -> Result<(), Failure> {
    let mut action = Action {
        subresource: &target.subresource,
        namespace: &target.namespace,
        name: &target.name,
        ..Action::on(verb.name(), &target.group, &target.plural)
    };
    // A list of one name needs only the right to that name.
    let selector = Selector::fields(query.text("fieldSelector")).unwrap_or_default();
    if matches!(verb, Verb::List | Verb::Watch) && target.name.is_empty() {
        action.name = selector.exactly("metadata.name").unwrap_or_default();
    }
    // A namespace counts as being within itself.
    if target.group.is_empty() && target.plural == "namespaces" && target.namespace.is_empty() {
        action.namespace = &target.name;
    }
    // A WebSocket opens with GET, but the right to read everything must not be enough to run commands.
    if target.subresource == "exec" {
        action.verb = Verb::Create.name();
    }
    require(server, user, &action)
}
