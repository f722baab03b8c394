//! The programs that ask for tokens: OAuthClients, and service accounts whose annotations say where to send a user.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::CLIENTS;
use evenkeel_kinds::openshift::scope;
use evenkeel_pki::secret;
use http::Uri;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Refusal, Visit};
use crate::access::account_of;
use crate::access::token::{self, Token};
use crate::server::Server;

const ROUTES: &str = "routes.route.openshift.io";
const REDIRECT: &str = "serviceaccounts.openshift.io/oauth-redirecturi.";
const REDIRECT_REFERENCE: &str = "serviceaccounts.openshift.io/oauth-redirectreference.";
const WANTS_CHALLENGES: &str = "serviceaccounts.openshift.io/oauth-want-challenges";

pub(super) struct Client {
    pub(super) name: String,
    /// An OAuthClient, or what a service account amounts to as one.
    pub(super) object: Value,
    /// Each is absolute.
    redirects: Vec<String>,
}

impl Client {
    pub(super) fn find(visit: &Visit, name: &str) -> Result<Self, Refusal> {
        let server = visit.server;
        let object = match account_of(name) {
            Some((namespace, name)) => {
                server.object("serviceaccounts", namespace, name)?.map(|it| of_account(server, &it))
            }
            None => server.object(CLIENTS, "", name)?,
        };
        let unknown = || Refusal::Protocol("unauthorized_client", format!("There is no OAuth client {name:?}."));
        let object = object.ok_or_else(unknown)?;
        let absolute = |uri: &str| if uri.starts_with('/') { format!("{}{uri}", visit.issuer) } else { uri.to_owned() };
        Ok(Self { name: name.into(), redirects: object["redirectURIs"].texts().map(absolute).collect(), object })
    }

    /// Whether any project's editor could have set it up.
    pub(super) fn is_account(&self) -> bool {
        account_of(&self.name).is_some()
    }

    /// Whether it has no secret to prove itself with.
    pub(super) fn is_public(&self) -> bool {
        !self.is_account() && self.secrets().next().is_none()
    }

    /// A service account's secret is any of its tokens.
    pub(super) fn has_secret(&self, server: &Server, given: &str) -> bool {
        if self.is_account() {
            let user = Token::verify(server, given).and_then(|it| it.user(server, &[token::ISSUER], Timestamp::now()));
            return user.is_ok_and(|user| user.name == self.name);
        }
        self.is_public() || self.secrets().any(|own| secret::same(own, given))
    }

    /// Where to send the user, if the client may ask for that place.
    pub(super) fn redirect(&self, asked: &str) -> Option<String> {
        match &self.redirects[..] {
            [only] if asked.is_empty() => Some(only.clone()).filter(|only| is_within(only, only)),
            all => all.iter().any(|registered| is_within(asked, registered)).then(|| asked.to_owned()),
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.object["secret"].as_str().into_iter().chain(self.object["additionalSecrets"].texts())
    }
}

/// It may ask only who the user is, and for their rights in its own namespace.
fn of_account(server: &Server, account: &Value) -> Value {
    let (namespace, annotations) = (account["metadata"]["namespace"].text(), &account["metadata"]["annotations"]);
    let mut redirects = Vec::new();
    for (key, value) in annotations.entries() {
        if let Some(suffix) = key.strip_prefix(REDIRECT_REFERENCE) {
            let path = annotations[format!("{REDIRECT}{suffix}")].text();
            redirects.extend(route_urls(server, namespace, value.text(), path).unwrap_or_default());
        } else if key.starts_with(REDIRECT) && value.text().contains("://") {
            redirects.push(value.text().to_owned());
        }
    }
    let literals: Vec<_> = scope::NAMED.iter().map(|(name, _)| *name).filter(|name| *name != scope::FULL).collect();
    let roles = json!({"roleNames": ["*"], "namespaces": [namespace], "allowEscalation": true});
    json!({
        "metadata": {"uid": account["metadata"]["uid"]}, "grantMethod": "prompt", "redirectURIs": redirects,
        "respondWithChallenges": annotations[WANTS_CHALLENGES] == "true",
        "scopeRestrictions": [{"literals": literals}, {"clusterRole": roles}],
    })
}

/// The addresses at which a router has admitted the Route that an `OAuthRedirectReference` names.
fn route_urls(server: &Server, namespace: &str, reference: &str, path: &str) -> Option<Vec<String>> {
    let reference = serde_json::from_str::<Value>(reference).ok()?.unset("reference");
    let route =
        server.object(ROUTES, namespace, reference["name"].text()).ok()?.filter(|_| reference["kind"] == "Route")?;
    let scheme = if route["spec"]["tls"].is_null() { "http" } else { "https" };
    let path = if path.is_empty() || path.contains("://") { route["spec"]["path"].text() } else { path };
    let is_admitted = |it: &Value| it["type"] == "Admitted" && it["status"] == "True";
    let admitted =
        route["status"]["ingress"].items().iter().filter(|it| it["conditions"].items().iter().any(is_admitted));
    Some(admitted.map(|it| format!("{scheme}://{}/{}", it["host"].text(), path.trim_start_matches('/'))).collect())
}

/// Whether `asked` is at or below `registered`. Whatever a browser might read otherwise than we do is refused.
fn is_within(asked: &str, registered: &str) -> bool {
    let (Ok(url), Ok(base)) = (asked.parse::<Uri>(), registered.parse::<Uri>()) else { return false };
    let (Some(authority), Some(own)) = (url.authority(), base.authority()) else { return false };
    let path = url.path().to_lowercase().replace("%2e", ".");
    let is_devious = asked.contains(['#', '\\'])
        || authority.as_str().contains('@')
        || ["%2f", "%5c"].iter().any(|escape| path.contains(escape))
        || path.split('/').any(|segment| segment.starts_with(".."));
    // A program on the user's own machine listens wherever it finds a free port.
    let takes_any_port = own.port().is_none() && ["127.0.0.1", "[::1]"].contains(&own.host());
    let below = url.path().strip_prefix(base.path().trim_end_matches('/'));
    !is_devious
        && url.scheme().is_some()
        && url.scheme() == base.scheme()
        && (authority == own || (takes_any_port && authority.host() == own.host()))
        && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::is_within;

    #[test]
    fn redirects() {
        let (app, local) = ("https://app.example.com/login", "http://127.0.0.1/callback");
        for (asked, registered, expected) in [
            (app, app, true),
            ("https://APP.example.com/login/done?to=x", app, true),
            ("https://app.example.com/any", "https://app.example.com", true),
            ("http://127.0.0.1:41234/callback", local, true),
            ("https://app.example.com/login2", app, false),
            ("https://app.example.com/login/../upload", app, false),
            ("https://app.example.com/login/%2E%2e/upload", app, false),
            ("https://app.example.com/login/\\..\\upload", app, false),
            ("https://app.example.com/login#x", app, false),
            ("https://app.example.com:8443/login", app, false),
            ("https://app.example.com.example.net/login", app, false),
            ("http://app.example.com/login", app, false),
            ("http://example.net@127.0.0.1/callback", local, false),
            ("http://127.0.0.1.example.net/callback", local, false),
            ("/login", app, false),
            ("", app, false),
        ] {
            assert_eq!(is_within(asked, registered), expected, "{asked}");
        }
    }
}
