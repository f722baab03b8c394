//! The group `user.openshift.io`: who can log in, through which accounts, and in which groups.

use serde_json::Value;

use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits};

pub const GROUP: &str = "user.openshift.io";
pub const USERS: &str = "users.user.openshift.io";
pub const IDENTITIES: &str = "identities.user.openshift.io";
pub const GROUPS: &str = "groups.user.openshift.io";

/// In a URL, the name of whoever asks.
pub const ME: &str = "~";

pub(super) fn kinds() -> Vec<Kind> {
    fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
        let traits = Traits { cluster_scoped: true, ..Traits::default() };
        Kind::new(GROUP, &format!("openshift/user/v1.{name}"), plural, rules).traits(traits)
    }
    vec![
        kind("Group", "groups", Group),
        kind("Identity", "identities", Identity).selectable(&[
            "providerName",
            "providerUserName",
            "user.name",
            "user.uid",
        ]),
        kind("UserIdentityMapping", "useridentitymappings", Mapping)
            .verbs(&["create", "delete", "get", "patch", "update"]),
        kind("User", "users", User),
    ]
}

/// Of a user, a group or a provider. Without colons, none can pass for one of the system's.
pub fn name(text: &str) -> names::Verdict {
    names::path_segment(text)?;
    names::require((1..=253).contains(&text.len()), "must be 1 to 253 bytes")?;
    names::require(!text.contains(':') && text != ME, "may not contain ':', or be '~'")?;
    names::require(
        text.trim() == text && !text.contains(char::is_control),
        "may not contain control characters, or start or end with a space",
    )
}

fn identity_name(text: &str) -> names::Verdict {
    names::path_segment(text)?;
    let (provider, account) = text.split_once(':').unwrap_or_default();
    names::require(name(provider).is_ok() && !account.is_empty(), "must be PROVIDER:ACCOUNT")
}

fn listed(title: &str, field: &'static str) -> Column {
    Column::text(title, move |object| object[field].texts().collect::<Vec<_>>().join(", "))
}

fn check_names(list: At, rule: fn(&str) -> names::Verdict) {
    let mut seen = Unique::default();
    for item in list.list() {
        item.check(rule);
        seen.add(&item);
    }
}

struct User;

impl Rules for User {
    fn name(&self, text: &str) -> names::Verdict {
        name(text)
    }

    fn validate(&self, user: &At) {
        check_names(user.get("identities"), identity_name);
        user.get("groups").absent("list the user in a Group instead");
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("UID", "/metadata/uid", ""),
            Column::field("Full Name", "/fullName", ""),
            listed("Identities", "identities"),
        ]
    }
}

struct Group;

impl Rules for Group {
    fn name(&self, text: &str) -> names::Verdict {
        name(text)
    }

    fn validate(&self, group: &At) {
        group.each("users").for_each(|user| user.check(name));
    }

    fn columns(&self) -> Vec<Column> {
        vec![listed("Users", "users")]
    }
}

struct Identity;

impl Rules for Identity {
    fn name(&self, text: &str) -> names::Verdict {
        identity_name(text)
    }

    fn defaults(&self, identity: &mut Value) {
        let (provider, account) = (identity["providerName"].text(), identity["providerUserName"].text());
        let own = (!provider.is_empty()).then(|| format!("{provider}:{account}"));
        identity["metadata"].default_to("name", own);
    }

    fn validate(&self, identity: &At) {
        identity.get("providerName").must(name);
        identity.get("providerUserName").need();
        let expected = format!("{}:{}", identity["providerName"].text(), identity["providerUserName"].text());
        identity
            .get("metadata.name")
            .check(|it| names::require(it == expected, "must be providerName:providerUserName"));
        identity.get("user.name").check(name);
        if identity["user"]["name"].is_blank() != identity["user"]["uid"].is_blank() {
            identity.get("user").invalid("must have both a name and a uid, or neither");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("IDP Name", "/providerName", ""),
            Column::field("IDP User Name", "/providerUserName", ""),
            Column::field("User Name", "/user/name", ""),
            Column::field("User UID", "/user/uid", ""),
        ]
    }
}

/// Not stored: it stands for an Identity and a User that name each other.
struct Mapping;

impl Rules for Mapping {
    fn name(&self, text: &str) -> names::Verdict {
        identity_name(text)
    }

    fn defaults(&self, mapping: &mut Value) {
        let identity = mapping["identity"]["name"].clone();
        mapping["metadata"].default_to("name", identity);
    }

    fn validate(&self, mapping: &At) {
        let own = mapping["metadata"]["name"].text();
        mapping.get("identity.name").must(|it| names::require(it == own, "must be the same as metadata.name"));
        mapping.get("user.name").must(name);
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("Identity", "/identity/name", ""), Column::field("User Name", "/user/name", "")]
    }
}
