//! An authenticated identity.

use std::collections::BTreeMap;

use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};

pub(super) const ANONYMOUS: &str = "system:anonymous";
pub(super) const AUTHENTICATED: &str = "system:authenticated";
pub(super) const UNAUTHENTICATED: &str = "system:unauthenticated";
/// Its members may do anything, whatever the roles say.
const ADMINISTRATORS: &str = "system:masters";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Clone, Debug, Default)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub(crate) fn authenticated(name: impl Into<String>, mut groups: Vec<String>) -> Self {
        if !groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
            groups.push(AUTHENTICATED.into());
        }
        Self { name: name.into(), groups, ..Self::default() }
    }

    pub(crate) fn anonymous() -> Self {
        Self::authenticated(ANONYMOUS, vec![UNAUTHENTICATED.into()])
    }

    pub(crate) fn administrator(name: &str) -> Self {
        Self::authenticated(name, vec![ADMINISTRATORS.into()])
    }

    pub(crate) fn service_account(namespace: &str, name: &str) -> Self {
        let groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        Self::authenticated(account_user_name(namespace, name), groups)
    }

    pub(crate) fn is_administrator(&self) -> bool {
        self.groups.iter().any(|group| group == ADMINISTRATORS)
    }

    /// As a `UserInfo`.
    pub(crate) fn to_json(&self) -> Value {
        let mut info = json!({"username": self.name, "groups": self.groups});
        info.set("uid", Some(self.uid.as_str()).filter(|uid| !uid.is_empty()));
        info.set("extra", (!self.extra.is_empty()).then(|| json!(self.extra)));
        info
    }
}

pub(super) fn account_user_name(namespace: &str, name: &str) -> String {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The namespace and name of the service account that a user name stands for.
pub(super) fn account_of(user_name: &str) -> Option<(&str, &str)> {
    let parts = user_name.strip_prefix(ACCOUNT_PREFIX)?.split_once(':');
    parts.filter(|(namespace, name)| names::label(namespace).and(names::subdomain(name)).is_ok())
}
