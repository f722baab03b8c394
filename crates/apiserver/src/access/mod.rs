//! Who is asking, and whether they may.

mod action;
mod authenticate;
pub(crate) mod constraints;
pub(crate) mod edge;
pub(crate) mod escalation;
pub(crate) mod impersonate;
pub(crate) mod login;
pub(crate) mod node;
mod policy;
pub(crate) mod rbac;
mod residents;
mod scope;
pub(crate) mod sight;
mod standing;
pub(crate) mod token;
mod user;

use evenkeel_kinds::openshift::user::GROUPS;
use evenkeel_kinds::openshift::{authorization, project};
use evenkeel_kinds::selector::Selector;

pub(crate) use action::{Action, Verb};
pub(crate) use authenticate::Caller;
pub(crate) use policy::Policy;
pub(crate) use residents::Residents;
pub(crate) use standing::Standing;
pub(crate) use user::{User, account_of};

use self::policy::Rule;
use crate::failure::{Failure, Subject};
use crate::http::{Query, Target};
use crate::read::network;
use crate::server::Server;

/// The collections that decide what a user may do.
const RIGHTS: [&str; 5] = [rbac::BINDINGS, rbac::CLUSTER_BINDINGS, rbac::ROLES, rbac::CLUSTER_ROLES, GROUPS];

/// What allows `user` to do this, if anything does.
pub(crate) fn grant(server: &Server, user: &User, action: &Action) -> Option<String> {
    if login::is_logout(user, action) {
        return Some(String::new());
    }
    if !scope::allows(server, user, action) {
        return None;
    }
    if user.is_administrator() || user.node().is_some_and(|name| node::allows(server, name, action)) {
        return Some(String::new());
    }
    edge::allows(server, user, action).then(String::new).or_else(|| rbac::grant(server, user, action))
}

/// The rules that `user` has in `namespace`. With scopes, only those of the scopes' rules that they hold in full.
pub(crate) fn rules(server: &Server, user: &User, namespace: &str) -> Vec<Rule> {
    let held = rbac::rules_of(server, user, namespace);
    let Some(scopes) = user.scopes() else { return held };
    scope::listed_rules(server, scopes, namespace).filter(|rule| escalation::is_covered(rule, &held)).collect()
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
    let scopes = user.scopes().filter(|_| !scope::allows(server, user, action));
    let because = scopes.map(|scopes| format!(": the token's scopes are {}", scopes.join(", "))).unwrap_or_default();
    Err(Failure::Forbidden(subject, format!("User {:?} cannot {action}{because}", user.name)))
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
    let resource = (target.group.as_str(), target.plural.as_str());
    if matches!(resource, ("", "namespaces") | (project::GROUP, "projects")) && target.namespace.is_empty() {
        action.namespace = &target.name;
    }
    // A WebSocket opens with GET, but the right to read everything must not be enough to enter a pod.
    if target.group.is_empty() && matches!(&*target.subresource, "attach" | "exec" | "portforward") {
        action.verb = Verb::Create.name();
    }
    // Such a review is about its author unless its body names somebody, for which its handler asks for the full right.
    if matches!(resource, (authorization::GROUP, "subjectaccessreviews" | "localsubjectaccessreviews")) {
        let personal = Action { group: "authorization.k8s.io", resource: "selfsubjectaccessreviews", ..action };
        if let Some(reason) = grant(server, user, &personal) {
            return Ok(reason);
        }
    }
    authorize(server, user, &action)
}
