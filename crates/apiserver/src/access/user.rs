//! An authenticated identity.

use std::collections::BTreeMap;

use evenkeel_kinds::check::names;
use evenkeel_kinds::openshift::scope;
use serde::Serialize;
use serde_json::{Value, json};

const ANONYMOUS: &str = "system:anonymous";
pub(super) const AUTHENTICATED: &str = "system:authenticated";
pub(super) const UNAUTHENTICATED: &str = "system:unauthenticated";
/// Its members may do anything, whatever the roles say.
pub(super) const ADMINISTRATORS: &str = "system:masters";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const NODES: &str = "system:nodes";
const NODE_PREFIX: &str = "system:node:";

/// Its serialized form is a `UserInfo`.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct User {
    #[serde(rename = "username", skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) extra: BTreeMap<String, Vec<String>>,
    /// The name of the OAuth access token that they came with.
    #[serde(skip)]
    pub(crate) login: Option<String>,
    #[serde(skip)]
    pub(crate) roles: super::rbac::Recent,
}

impl User {
    pub(crate) fn authenticated(name: impl Into<String>, mut groups: Vec<String>) -> Self {
        let name = name.into();
        if !groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
            groups.push(if name == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED }.into());
        }
        Self { name, groups, ..Self::default() }
    }

    pub(crate) fn anonymous() -> Self {
        Self::authenticated(ANONYMOUS, Vec::new())
    }

    pub(crate) fn administrator(name: &str) -> Self {
        Self::authenticated(name, vec![ADMINISTRATORS.into()])
    }

    pub(crate) fn service_account(namespace: &str, name: &str) -> Self {
        let groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        Self::authenticated(account_user_name(namespace, name), groups)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    pub(crate) fn is_administrator(&self) -> bool {
        self.groups.iter().any(|group| group == ADMINISTRATORS)
    }

    /// The scopes that limit their rights, if any do.
    pub(crate) fn scopes(&self) -> Option<&Vec<String>> {
        self.extra.get(scope::EXTRA).filter(|scopes| !scopes.is_empty() && scopes.iter().all(|it| it != scope::FULL))
    }

    /// The name of the node that this user is.
    pub(crate) fn node(&self) -> Option<&str> {
        let name = self.name.strip_prefix(NODE_PREFIX)?;
        (!name.is_empty() && self.groups.iter().any(|group| group == NODES)).then_some(name)
    }

    /// As a `UserInfo`.
    pub(crate) fn to_json(&self) -> Value {
        json!(self)
    }
}

pub(super) fn account_user_name(namespace: &str, name: &str) -> String {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The namespace and name of the service account that a user name stands for.
pub(crate) fn account_of(user_name: &str) -> Option<(&str, &str)> {
    let parts = user_name.strip_prefix(ACCOUNT_PREFIX)?.split_once(':');
    parts.filter(|(namespace, name)| names::label(namespace).and(names::subdomain(name)).is_ok())
}
