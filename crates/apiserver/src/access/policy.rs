//! Roles, bindings, groups and logins, parsed once.

use std::collections::HashSet;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::{ACCESS_TOKENS, CODES};
use evenkeel_kinds::openshift::user::GROUPS;
use evenkeel_kinds::rbac::GROUP;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::login::Login;
use super::user::{account_of, account_user_name};
use super::{Action, User};
use crate::catalog::Resource;

const ANY: &str = "*";

pub(crate) enum Policy {
    Role(Vec<Rule>),
    Binding(Binding),
    Members(HashSet<String>),
    Login(Login),
}

impl Policy {
    pub(crate) fn of(object: &Value, resource: &Resource) -> Option<Self> {
        Some(match &*resource.collection {
            GROUPS => Self::Members(object["users"].texts().map(String::from).collect()),
            ACCESS_TOKENS | CODES => Self::Login(Login::new(object)),
            _ if resource.group != GROUP => return None,
            _ if object.get("roleRef").is_some() => Self::Binding(Binding::of(object)),
            _ => Self::Role(Rule::list(&object["rules"])),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
    pub(crate) verbs: Vec<String>,
    pub(crate) api_groups: Vec<String>,
    pub(crate) resources: Vec<String>,
    pub(crate) resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    pub(crate) urls: Vec<String>,
}

impl Rule {
    pub(crate) fn list(rules: &Value) -> Vec<Self> {
        rules.items().iter().filter_map(|rule| Self::deserialize(rule).ok()).collect()
    }

    pub(crate) fn allows(&self, action: &Action) -> bool {
        let covers = |listed: &[String], wanted: &str| listed.iter().any(|it| it == ANY || it == wanted);
        if !covers(&self.verbs, action.verb) {
            return false;
        }
        if let Some(url) = action.url {
            return self
                .urls
                .iter()
                .any(|it| it == url || (it.ends_with(ANY) && url.starts_with(it.trim_end_matches(ANY))));
        }
        let covers_resource = |listed: &String| match listed.split_once('/') {
            Some((resource, subresource)) => {
                !subresource.is_empty()
                    && subresource == action.subresource
                    && (resource == ANY || resource == action.resource)
            }
            None => listed == ANY || (listed == action.resource && action.subresource.is_empty()),
        };
        covers(&self.api_groups, action.group)
            && self.resources.iter().any(covers_resource)
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == action.name))
    }
}

pub(crate) struct Binding {
    pub(crate) role: String,
    pub(crate) cluster_role: bool,
    /// Service accounts are here, by their user names.
    pub(super) users: Vec<String>,
    pub(super) groups: Vec<String>,
}

impl Binding {
    pub(crate) fn of(object: &Value) -> Self {
        let (mut users, mut groups) = (Vec::new(), Vec::new());
        for subject in object["subjects"].items() {
            let namespace = subject["namespace"].as_str().unwrap_or(object["metadata"]["namespace"].text());
            match (subject["kind"].text(), subject["name"].text()) {
                ("Group", name) => groups.push(name.to_owned()),
                ("ServiceAccount", name) => users.push(account_user_name(namespace, name)),
                (_, name) => users.push(name.to_owned()),
            }
        }
        let role = &object["roleRef"];
        Self { role: role["name"].text().to_owned(), cluster_role: role["kind"] == "ClusterRole", users, groups }
    }

    /// The subject by which it includes `user`.
    pub(super) fn describe(&self, user: &User) -> String {
        match (self.groups.iter().find(|group| user.groups.contains(group)), account_of(&user.name)) {
            (Some(group), _) => format!("Group {group:?}"),
            (None, Some((namespace, name))) => format!("ServiceAccount \"{name}/{namespace}\""),
            (None, None) => format!("User {:?}", user.name),
        }
    }

    pub(crate) fn includes(&self, user: &User) -> bool {
        self.users.contains(&user.name) || self.groups.iter().any(|group| user.groups.contains(group))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rules() {
        let pod = Action { name: "a", ..Action::on("get", "", "pods") };
        let log = Action { subresource: "log", ..pod };
        for (rule, allowed, refused) in [
            (json!({"resources": ["pods"]}), pod, log),
            (json!({"resources": ["pods/log"]}), log, pod),
            (json!({"resources": ["*/log"]}), log, pod),
            (json!({"resources": ["*"]}), log, Action { group: "apps", ..pod }),
            (json!({"resources": ["*"]}), pod, Action::on_url("get", "/version")),
            (json!({"resources": ["pods"], "resourceNames": ["a"]}), pod, Action { name: "", ..pod }),
            (json!({"nonResourceURLs": ["/api/*"]}), Action::on_url("get", "/api/v1"), Action::on_url("get", "/apis")),
            (json!({"nonResourceURLs": ["*"]}), Action::on_url("get", "/x"), pod),
        ] {
            let rule =
                Rule { verbs: vec!["get".into()], api_groups: vec![String::new()], ..Rule::deserialize(rule).unwrap() };
            assert!(rule.allows(&allowed), "{rule:?} {allowed}");
            assert!(!rule.allows(&refused), "{rule:?} {refused}");
            assert!(!rule.allows(&Action { verb: "delete", ..allowed }), "{rule:?}");
        }
    }
}
