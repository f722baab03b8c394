//! The group `oauth.openshift.io`: logins, and the programs that may ask for them.

use std::convert::identity;

use evenkeel_schema::time;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::providers::MIN_IDLE_SECONDS;
use super::{console, scope, user};
use crate::check::{At, names};
use crate::json::Json;
use crate::table::{self, Column};
use crate::{Conversion, Kind, Rules, Traits};

pub const GROUP: &str = "oauth.openshift.io";
pub const ACCESS_TOKENS: &str = "oauthaccesstokens.oauth.openshift.io";
pub const CODES: &str = "oauthauthorizetokens.oauth.openshift.io";
pub const CLIENTS: &str = "oauthclients.oauth.openshift.io";
pub const APPROVALS: &str = "oauthclientauthorizations.oauth.openshift.io";
/// The kind that shows each user their own access tokens.
pub const OWN_TOKEN: &str = "UserOAuthAccessToken";

/// What tokens and codes start with, and their objects' names too.
pub const PREFIX: &str = "sha256~";

/// On an approval, a code or a token, so that a later client of the same name doesn't inherit it.
pub const CLIENT_UID: &str = "evenkeel.io/client-uid";

/// Whom the console's one-time link logs in. No User can have this name, so no provider's account can come by it.
pub const ADMINISTRATOR: &str = "kube:admin";

pub const BROWSER_CLIENT: &str = "openshift-browser-client";
pub const DISPLAY_PATH: &str = "/oauth/token/display";
pub const IMPLICIT_PATH: &str = "/oauth/token/implicit";

pub(super) fn kinds() -> Vec<Kind> {
    fn kind(name: &str, plural: &str, rules: impl Rules + 'static) -> Kind {
        let traits = Traits { cluster_scoped: true, ..Traits::default() };
        Kind::new(GROUP, &format!("openshift/oauth/v1.{name}"), plural, rules).traits(traits)
    }
    let parties = &["clientName", "userName", "userUID"];
    let tokens = kind("OAuthAccessToken", "oauthaccesstokens", Token).selectable(parties);
    let own_tokens = Kind {
        kind: OWN_TOKEN.into(),
        list_kind: format!("{OWN_TOKEN}List"),
        plural: "useroauthaccesstokens".into(),
        singular: "useroauthaccesstoken".into(),
        conversion: Some(Conversion { collection: ACCESS_TOKENS, to_stored: identity, from_stored: identity }),
        ..tokens.clone()
    };
    vec![
        tokens,
        kind("OAuthAuthorizeToken", "oauthauthorizetokens", Token).selectable(parties),
        kind("OAuthClientAuthorization", "oauthclientauthorizations", Approval).selectable(parties),
        kind("OAuthClient", "oauthclients", Client),
        own_tokens.verbs(&["delete", "get", "list", "watch"]),
    ]
}

/// The name of the object that stands for a token or a code.
pub fn object_name(token: &str) -> Option<String> {
    Some(format!("{PREFIX}{}", evenkeel_pki::secret::digest(token.strip_prefix(PREFIX)?)))
}

/// When a token or a code ends unless it is used again, if it does.
pub fn expiry(token: &Value) -> Option<Timestamp> {
    let created = time::parse(token["metadata"]["creationTimestamp"].text()).unwrap_or_default();
    let seconds = ["expiresIn", "inactivityTimeoutSeconds"].iter().filter_map(|limit| token[limit].as_i64()).min()?;
    created.checked_add(SignedDuration::from_secs(seconds)).ok()
}

/// Those of `oc login`, of `oc login --web`, of the page that shows a token, and of the console.
pub fn default_clients() -> [Value; 4] {
    let client = |name: &str, challenges: bool, redirects: &[&str]| {
        json!({
            "metadata": {"name": name}, "grantMethod": "auto", "respondWithChallenges": challenges,
            "redirectURIs": redirects,
        })
    };
    [
        client("openshift-challenging-client", true, &[IMPLICIT_PATH]),
        client("openshift-cli-client", false, &["http://127.0.0.1/callback", "http://[::1]/callback"]),
        client(BROWSER_CLIENT, false, &[DISPLAY_PATH]),
        client(console::CLIENT, false, &[console::CALLBACK]),
    ]
}

fn check_parties(object: &At) {
    object.need_all(&["clientName", "userUID", "scopes"]);
    object.get("userName").must(|name| if name == ADMINISTRATOR { Ok(()) } else { user::name(name) });
    object.each("scopes").for_each(|it| it.check(scope::check));
}

fn joined(title: &str, field: &'static str) -> Column {
    Column::text(title, move |object| table::join(object[field].texts()))
}

/// An access token, or the code that a client gets one for.
struct Token;

impl Rules for Token {
    fn name(&self, name: &str) -> names::Verdict {
        let is_digest = name.strip_prefix(PREFIX).is_some_and(|digest| digest.len() == 43);
        names::require(is_digest, "must be sha256~ and the SHA-256 of the rest of the token, in unpadded base64url")
    }

    fn validate(&self, token: &At) {
        check_parties(token);
        token.get("scopes").max_items(scope::MAX_SCOPES);
        token.non_negative(&["expiresIn", "inactivityTimeoutSeconds"]);
        token.get("codeChallengeMethod").one_of(&["S256", "plain"]);
    }

    fn validate_update(&self, token: &At, old: &Value) {
        if let Some(field) = token.changed_field(old, &["metadata", "inactivityTimeoutSeconds"]) {
            token.field(&field).invalid("field is immutable");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("User Name", "/userName", ""),
            Column::field("Client Name", "/clientName", ""),
            Column::timed("Created", |it, now| table::since(&it["metadata"]["creationTimestamp"], now)),
            Column::text("Expires", |it| expiry(it).map_or("never".into(), time::format)),
            Column::field("Redirect URI", "/redirectURI", ""),
            joined("Scopes", "scopes"),
        ]
    }
}

/// The scopes that a user has let a client have.
struct Approval;

impl Rules for Approval {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn validate(&self, approval: &At) {
        check_parties(approval);
        let expected = format!("{}:{}", approval["userName"].text(), approval["clientName"].text());
        approval.get("metadata.name").check(|it| names::require(it == expected, "must be userName:clientName"));
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::field("User Name", "/userName", ""),
            Column::field("Client Name", "/clientName", ""),
            joined("Scopes", "scopes"),
        ]
    }
}

struct Client;

impl Rules for Client {
    fn validate(&self, client: &At) {
        client.get("grantMethod").must_be(&["auto", "prompt"]);
        client.get("accessTokenMaxAgeSeconds").at_least(0);
        if client["accessTokenInactivityTimeoutSeconds"].int() != 0 {
            client.get("accessTokenInactivityTimeoutSeconds").at_least(MIN_IDLE_SECONDS);
        }
        for secret in client.each("additionalSecrets") {
            secret.need();
        }
        client.each("redirectURIs").for_each(|uri| uri.check(redirect_uri));
        for restriction in client.each("scopeRestrictions") {
            match restriction.choice(&["literals", "clusterRole"]) {
                None => restriction.required("either literals or clusterRole is needed"),
                Some(("literals", literals)) => literals.list().for_each(|it| it.check(scope::check)),
                Some((_, roles)) => roles.need_all(&["roleNames", "namespaces"]),
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let max_age = |client: &Value| match client["accessTokenMaxAgeSeconds"].as_i64() {
            None => "default".into(),
            Some(0) => "unexpiring".into(),
            Some(seconds) => table::duration(seconds),
        };
        vec![
            Column::field("Secret", "/secret", ""),
            Column::flag("WWW-Challenge", "/respondWithChallenges"),
            Column::text("Token-Max-Age", max_age),
            joined("Redirect URIs", "redirectURIs"),
        ]
    }
}

fn redirect_uri(text: &str) -> names::Verdict {
    names::require(text.starts_with('/') || text.contains("://"), "must be a URL, or a path on the API server")?;
    names::require(!text.contains('#'), "may not have a fragment")?;
    names::no_backsteps(text)
}
