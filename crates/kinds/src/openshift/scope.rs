//! The scopes of an access token. A token may do what both its user and one of its scopes allow.

use serde_json::Value;

use crate::check::names;
use crate::json::Json;

/// The key under which a user's `extra` holds them.
pub const EXTRA: &str = "scopes.authorization.openshift.io";
pub const FULL: &str = "user:full";
pub const MAX_SCOPES: usize = 32;

/// The scopes that are no role's.
pub const NAMED: [(&str, Scope); 5] = [
    ("user:check-access", Scope::CheckAccess),
    (FULL, Scope::Full),
    ("user:info", Scope::Info),
    ("user:list-projects", Scope::ListProjects),
    ("user:list-scoped-projects", Scope::ListScopedProjects),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope<'s> {
    Full,
    Info,
    CheckAccess,
    ListProjects,
    ListScopedProjects,
    /// `role:CLUSTERROLE:NAMESPACE`, where `*` is every namespace. `:!` at the end makes it escalating.
    Role {
        name: &'s str,
        namespace: &'s str,
        escalating: bool,
    },
}

impl<'s> Scope<'s> {
    pub fn parse(text: &'s str) -> Option<Self> {
        let Some(rest) = text.strip_prefix("role:") else {
            return NAMED.iter().find(|(name, _)| *name == text).map(|(_, scope)| *scope);
        };
        let (rest, escalating) = rest.strip_suffix(":!").map_or((rest, false), |rest| (rest, true));
        let (name, namespace) = rest.rsplit_once(':')?;
        let is_sound = !name.is_empty() && (namespace == "*" || names::label(namespace).is_ok());
        is_sound.then_some(Self::Role { name, namespace, escalating })
    }

    /// What it allows, for the user who is asked to approve it.
    pub fn describe(self) -> String {
        match self {
            Self::Full => "Do anything that you can".into(),
            Self::Info => "Read your name and groups".into(),
            Self::CheckAccess => "Ask what you may do".into(),
            Self::ListProjects => "List your projects".into(),
            Self::ListScopedProjects => "List the projects that its other scopes reach".into(),
            Self::Role { name, namespace, escalating } => {
                let place = if namespace == "*" { "the whole cluster" } else { namespace };
                let reach = if escalating { "including" } else { "apart from" };
                format!("Use your rights of the role {name} in {place}, {reach} secrets, tokens and roles")
            }
        }
    }
}

pub fn check(text: &str) -> names::Verdict {
    names::require(
        Scope::parse(text).is_some(),
        "must be user:full, user:info, user:check-access, user:list-projects, user:list-scoped-projects or \
         role:ROLE:NAMESPACE",
    )
}

/// Whether a client with these `scopeRestrictions` may ask for a scope.
pub fn is_permitted(restrictions: &Value, text: &str) -> bool {
    let permits = |restriction: &Value| {
        let roles = &restriction["clusterRole"];
        let may_escalate = roles["allowEscalation"] == true;
        let has = |list: &str, wanted: &str| roles[list].texts().any(|it| it == "*" || it == wanted);
        restriction["literals"].texts().any(|literal| literal == text)
            || matches!(Scope::parse(text), Some(Scope::Role { name, namespace, escalating })
                if has("roleNames", name) && has("namespaces", namespace) && (may_escalate || !escalating))
    };
    restrictions.is_blank() || restrictions.items().iter().any(permits)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn forms() {
        let role = |name, namespace, escalating| Some(Scope::Role { name, namespace, escalating });
        for (text, expected) in [
            ("user:info", Some(Scope::Info)),
            ("role:view:shop", role("view", "shop", false)),
            ("role:system:deployer:*:!", role("system:deployer", "*", true)),
            ("role:view", None),
            ("role:view:", None),
            ("role::shop", None),
            ("role:view:!", None),
            ("user:all", None),
        ] {
            assert_eq!(Scope::parse(text), expected, "{text}");
        }
    }

    #[test]
    fn restrictions() {
        let own = json!([{"literals": ["user:info"]}, {"clusterRole": {"roleNames": ["*"], "namespaces": ["shop"]}}]);
        let asked = ["user:info", "role:edit:shop", FULL, "role:edit:shop:!", "role:edit:*", "role:edit:bank"];
        assert_eq!(asked.map(|it| is_permitted(&own, it)), [true, true, false, false, false, false]);
        assert!(is_permitted(&Value::Null, FULL));
    }
}
