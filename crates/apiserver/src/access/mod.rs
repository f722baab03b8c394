//! Who is asking, and whether they may.

mod action;
mod authenticate;
pub(crate) mod escalation;
pub(crate) mod impersonate;
pub(crate) mod node;
mod policy;
pub(crate) mod rbac;
pub(crate) mod token;
mod user;

use evenkeel_kinds::selector::Selector;

pub(crate) use action::{Action, Verb};
pub(crate) use authenticate::Caller;
pub(crate) use policy::Policy;
pub(crate) use user::User;

use crate::failure::{Failure, Subject};
use crate::http::{Query, Target};
use crate::read::network;
use crate::server::Server;

/// What allows `user` to do this, if anything does.
pub(crate) fn grant(server: &Server, user: &User, action: &Action) -> Option<String> {
    if user.is_administrator() || user.node().is_some_and(|name| node::allows(server, name, action)) {
        return Some(String::new());
    }
    rbac::grant(server, user, action)
}

pub(crate) fn require(server: &Server, user: &User, action: &Action) -> Result<(), Failure> {
    authorize(server, user, action).map(drop)
}

/// As [`require`], and says what allows it.
pub(crate) fn authorize(server: &Server, user: &User, action: &Action) -> Result<String, Failure> {
    if let Some(reason) = grant(server, user, action) {
        return Ok(reason);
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
) -> Result<String, Failure> {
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
        action.selected_node = selector.exactly("spec.nodeName").unwrap_or_default();
    }
    if matches!(verb, Verb::List | Verb::Watch) && network::is_asked_for(target, query) {
        action.subresource = network::VIEW;
    }
    // A namespace counts as being within itself.
    if target.group.is_empty() && target.plural == "namespaces" && target.namespace.is_empty() {
        action.namespace = &target.name;
    }
    // A WebSocket opens with GET, but the right to read everything must not be enough to enter a pod.
    if target.group.is_empty() && matches!(&*target.subresource, "attach" | "exec" | "portforward") {
        action.verb = Verb::Create.name();
    }
    authorize(server, user, &action)
}
