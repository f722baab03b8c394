//! What a token's scopes leave of its user's rights.

use evenkeel_kinds::openshift::scope::{MAX_SCOPES, Scope};
use evenkeel_kinds::openshift::{authorization, oauth, project, user};
use evenkeel_kinds::rbac::GROUP as RBAC;

use super::policy::Rule;
use super::rbac::{self, CLUSTER_ROLES};
use super::{Action, User};
use crate::server::Server;

/// No client works without these.
const DISCOVERY: [&str; 9] =
    ["/", "/.well-known/*", "/api", "/api/*", "/apis", "/apis/*", "/openapi/*", "/version", "/version/"];

pub(super) fn allows(server: &Server, user: &User, action: &Action) -> bool {
    let Some(scopes) = user.scopes() else { return true };
    let allows = |scope: Scope| {
        let is_held_back = matches!(scope, Scope::Role { escalating: false, .. }) && is_escalating(action);
        !is_held_back && rules(server, scope, action.namespace).iter().any(|rule| rule.allows(action))
    };
    let discovery = Rule { verbs: vec!["get".into()], urls: DISCOVERY.map(String::from).into(), ..Rule::default() };
    discovery.allows(action) || scopes.iter().take(MAX_SCOPES).filter_map(|text| Scope::parse(text)).any(allows)
}

/// For a list of rights, which may say too little but not too much. So a rule that is partly held back is left out.
pub(super) fn listed_rules(server: &Server, scopes: &[String], within: &str) -> impl Iterator<Item = Rule> {
    let is_harmless = |rule: &Rule| {
        rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |it| (group, it))).all(|(group, it)| {
            let (resource, subresource) = it.split_once('/').unwrap_or((it, ""));
            group != "*"
                && resource != "*"
                && !is_escalating(&Action { subresource, ..Action::on("", group, resource) })
        })
    };
    scopes.iter().take(MAX_SCOPES).filter_map(|text| Scope::parse(text)).flat_map(move |scope| {
        let is_whole = !matches!(scope, Scope::Role { escalating: false, .. });
        rules(server, scope, within).into_iter().filter(move |rule| is_whole || is_harmless(rule))
    })
}

/// The rules that a scope other than `user:full` stands for in a namespace.
fn rules(server: &Server, scope: Scope, within: &str) -> Vec<Rule> {
    let rule = |verbs: &str, group: &str, resources: &str| {
        let [verbs, api_groups, resources] =
            [verbs, group, resources].map(|it| it.split(' ').map(Into::into).collect());
        Rule { verbs, api_groups, resources, ..Rule::default() }
    };
    let projects = || rule("list watch", project::GROUP, "projects");
    match scope {
        Scope::Info => vec![
            Rule { resource_names: vec![user::ME.into()], ..rule("get", user::GROUP, "users") },
            rule("create", "authentication.k8s.io", "selfsubjectreviews"),
        ],
        Scope::CheckAccess => vec![
            rule("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
            rule("create", authorization::GROUP, "selfsubjectrulesreviews"),
        ],
        Scope::ListScopedProjects => vec![projects()],
        Scope::ListProjects => vec![projects(), rule("get", "", "namespaces")],
        Scope::Role { name, namespace, .. } if namespace == "*" || namespace == within => {
            server.summary(CLUSTER_ROLES, "", name).map(|role| rbac::rules_in(&role).to_vec()).unwrap_or_default()
        }
        Scope::Role { .. } | Scope::Full => Vec::new(),
    }
}

/// Whether it gives a credential or a right, either of which outlasts the token and has no scope.
fn is_escalating(action: &Action) -> bool {
    match (action.group, action.resource) {
        ("", "serviceaccounts") => action.subresource == "token",
        ("", "secrets") | (oauth::GROUP, _) => true,
        (RBAC | authorization::GROUP, "roles" | "rolebindings" | "clusterroles" | "clusterrolebindings") => true,
        _ => action.subresource == "secrets",
    }
}
