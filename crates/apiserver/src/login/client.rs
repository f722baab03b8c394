//! The programs that ask for tokens: OAuthClients, and service accounts.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::{CLIENT_UID, CLIENTS};
use evenkeel_pki::secret;
use http::Uri;
use jiff::Timestamp;
use serde_json::Value;

use super::{Refusal, Visit, account};
use crate::access::account_of;
use crate::access::token::{self, Token};
use crate::server::Server;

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
                server.object("serviceaccounts", namespace, name)?.map(|it| account::as_client(server, &it))
            }
            None => server.object(CLIENTS, "", name)?,
        };
        let unknown = || Refusal::Protocol("unauthorized_client", format!("There is no OAuth client {name:?}."));
        let object = object.ok_or_else(unknown)?;
        let absolute = |uri: &str| if uri.starts_with('/') { format!("{}{uri}", visit.issuer) } else { uri.to_owned() };
        Ok(Self { name: name.into(), redirects: object["redirectURIs"].texts().map(absolute).collect(), object })
    }

    pub(super) fn uid(&self) -> &str {
        self.object["metadata"]["uid"].text()
    }

    /// Whether an approval or a code is this client's, and not that of an earlier one with its name.
    pub(super) fn was_given(&self, record: &Value) -> bool {
        record["clientName"] == self.name
            && record["metadata"]["annotations"].get(CLIENT_UID).is_none_or(|uid| uid == self.uid())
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
