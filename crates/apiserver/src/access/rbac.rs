//! Role-based access control. It follows the store itself, so a change of rights holds as soon as it is acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::policy::{Binding, Rule};
use super::user::ADMINISTRATORS;
use super::{Action, Policy, User};
use crate::server::Server;
use crate::stored::{Summarized, Summary, split_key};

pub(crate) const ROLES: &str = "roles.rbac.authorization.k8s.io";
pub(crate) const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
pub(crate) const BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";
pub(crate) const CLUSTER_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";

type Roles = Arc<[(Summarized, Summarized)]>;

/// The roles that a user had at their last request, with the revisions of what those came from, and the namespace. A
/// connection keeps its user, so its next request needn't search every binding. A clone may be altered, so it starts afresh.
#[derive(Default)]
pub(crate) struct Recent(Mutex<Option<([u64; 4], String, Roles)>>);

impl Clone for Recent {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl std::fmt::Debug for Recent {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Recent").finish_non_exhaustive()
    }
}

/// The binding that allows the action, in words.
pub(super) fn grant(server: &Server, user: &User, action: &Action) -> Option<String> {
    let allows = |role: &Summarized| rules_in(role).iter().any(|rule| rule.allows(action));
    let roles = roles_of(server, user, action.namespace);
    let (binding, _) = roles.iter().find(|(_, role)| allows(role))?;
    let Some(Policy::Binding(subjects)) = binding.policy.as_deref() else { return None };
    let (role_kind, subject) = (if subjects.cluster_role { "ClusterRole" } else { "Role" }, subjects.describe(user));
    let role = format_args!("{role_kind} {:?} to {subject}", subjects.role);
    Some(match split_key(&binding.entry.key) {
        ("", name) => format!("RBAC: allowed by ClusterRoleBinding {name:?} of {role}"),
        (namespace, name) => format!("RBAC: allowed by RoleBinding \"{name}/{namespace}\" of {role}"),
    })
}

/// Every rule that `user` has in `namespace`, or across the cluster if that is empty.
pub(super) fn rules_of(server: &Server, user: &User, namespace: &str) -> Vec<Rule> {
    roles_of(server, user, namespace).iter().flat_map(|(_, role)| rules_in(role).to_vec()).collect()
}

/// The users and the groups whose roles allow the action.
pub(crate) fn who_may(server: &Server, action: &Action) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut users, mut groups) = (BTreeSet::new(), BTreeSet::from([ADMINISTRATORS.to_owned()]));
    let local = (!action.namespace.is_empty()).then(|| server.summaries(BINDINGS, action.namespace));
    for stored in server.summaries(CLUSTER_BINDINGS, "").chain(local.into_iter().flatten()) {
        let Some(Policy::Binding(binding)) = stored.policy.as_deref() else { continue };
        let role = role_of(server, binding, action.namespace);
        if role.is_some_and(|role| rules_in(&role).iter().any(|rule| rule.allows(action))) {
            users.extend(binding.users.iter().cloned());
            groups.extend(binding.groups.iter().cloned());
        }
    }
    (users, groups)
}

/// The role that a binding in `namespace` refers to.
pub(super) fn role_of(server: &Server, binding: &Binding, namespace: &str) -> Option<Summarized> {
    if binding.cluster_role {
        server.summary(CLUSTER_ROLES, "", &binding.role)
    } else {
        server.summary(ROLES, namespace, &binding.role)
    }
}

pub(super) fn rules_in(role: &Summarized) -> &[Rule] {
    match role.policy.as_deref() {
        Some(Policy::Role(rules)) => rules,
        _ => &[],
    }
}

/// Each binding that includes the user, with its role.
fn roles_of(server: &Server, user: &User, namespace: &str) -> Roles {
    // Read first, so that a change during the search makes its result stale.
    let revisions = [ROLES, CLUSTER_ROLES, BINDINGS, CLUSTER_BINDINGS].map(|it| server.store.changed_at(it));
    if let Some((.., roles)) = user.roles.0.lock().as_ref().filter(|it| it.0 == revisions && it.1 == namespace) {
        return roles.clone();
    }
    let roles: Roles = search(server, user, namespace).collect();
    *user.roles.0.lock() = Some((revisions, namespace.into(), roles.clone()));
    roles
}

fn search(server: &Server, user: &User, namespace: &str) -> impl Iterator<Item = (Summarized, Summarized)> {
    let includes = |it: &Summary| matches!(it.policy.as_deref(), Some(Policy::Binding(it)) if it.includes(user));
    let local = (!namespace.is_empty()).then(|| server.summaries_where(BINDINGS, namespace, includes));
    server.summaries_where(CLUSTER_BINDINGS, "", includes).chain(local.into_iter().flatten()).filter_map(
        move |stored| {
            let Some(Policy::Binding(binding)) = stored.policy.as_deref() else { return None };
            let role = role_of(server, binding, namespace)?;
            Some((stored, role))
        },
    )
}
