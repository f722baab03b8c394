//! The cluster's OAuth settings: the identity providers, and how long a login lasts.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::config::only;
use super::user;
use crate::check::{At, Unique, names};
use crate::json::Json;

/// The provider of the passwords that `evenkeel user add` sets, and the Secret that holds them.
pub const OWN: &str = "evenkeel";
pub const OWN_SECRET: &str = "evenkeel-users";
/// The key of a Secret's password file.
pub const FILE_KEY: &str = "htpasswd";
pub(super) const MIN_IDLE_SECONDS: i64 = 300;

/// The server sets these in its request to an OpenID provider.
const OWN_PARAMETERS: [&str; 8] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_type",
    "scope",
    "state",
];

/// As it would stand among the `identityProviders`. It makes no users, so deleting one bars them.
pub fn own() -> Value {
    json!({"name": OWN, "type": "HTPasswd", "mappingMethod": "lookup", "htpasswd": {"fileData": {"name": OWN_SECRET}}})
}

/// The annotation on a Group whose members follow what this provider says.
pub fn group_mark(provider: &str) -> String {
    format!("oauth.openshift.io/idp.{provider}")
}

/// Of a duration such as `1h30m`. Go's clients can't read the other forms that `jiff` knows.
pub fn seconds(text: &str) -> Option<i64> {
    let is_plain = text.bytes().all(|it| it.is_ascii_digit() || b".hms".contains(&it));
    text.parse::<SignedDuration>().ok().filter(|_| is_plain).map(|it| it.as_secs())
}

pub(super) fn validate(spec: &At) {
    only(&spec.get("tokenConfig"), &["accessTokenMaxAgeSeconds", "accessTokenInactivityTimeout"]);
    let why = "must be a duration of at least five minutes, such as 10m or 1h30m";
    let timeout = spec.get("tokenConfig.accessTokenInactivityTimeout");
    timeout.check(|it| names::require(seconds(it).is_some_and(|it| it == 0 || it >= MIN_IDLE_SECONDS), why));
    spec.get("tokenConfig.accessTokenMaxAgeSeconds").at_least(0);
    let mut seen = Unique::default();
    for provider in spec.each("identityProviders") {
        let name = provider.get("name");
        name.must(|it| user::name(it).and(names::require(it != OWN, "is the provider of `evenkeel user add`")));
        seen.add(&name);
        provider.get("mappingMethod").one_of(&["claim", "lookup", "add"]);
        provider.get("type").must_be(&["HTPasswd", "OpenID"]);
        match provider["type"].text() {
            "HTPasswd" => {
                only(&provider, &["name", "mappingMethod", "type", "htpasswd"]);
                provider.get("htpasswd.fileData.name").must(names::subdomain);
            }
            "OpenID" => {
                only(&provider, &["name", "mappingMethod", "type", "openID"]);
                open_id(&provider.get("openID"));
                if !provider["openID"]["claims"]["groups"].is_blank() {
                    let why = "must be at most 59 letters, digits, '-', '_' or '.', to be part of a Group's annotation";
                    name.check(|it| names::require(names::qualified(&group_mark(it)).is_ok(), why));
                }
            }
            _ => {}
        }
    }
}

fn open_id(settings: &At) {
    settings.get("clientID").need();
    settings.get("clientSecret.name").must(names::subdomain);
    settings.get("issuer").must(|url| {
        let is_plain = url.strip_prefix("https://").is_some_and(|it| !it.is_empty() && !it.contains(['?', '#', ' ']));
        names::require(is_plain, "must be an https:// URL without a query or a fragment")
    });
    for scope in settings.each("extraScopes") {
        scope.check(|it| names::require(!it.is_empty() && !it.contains(' '), "must be one word"));
    }
    let parameters = settings.get("extraAuthorizeParameters");
    for (_, value) in parameters.pairs().filter(|(key, _)| OWN_PARAMETERS.contains(key)) {
        value.forbidden("the server sets this parameter");
    }
}
