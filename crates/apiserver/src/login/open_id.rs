//! Logging in at an OpenID Connect provider.
//!
//! An ID token is only ever taken from the provider's token endpoint, over TLS that was checked. That shows who issued
//! it, so its signature isn't looked at (OpenID Connect Core 1.0, 3.1.3.7).

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use evenkeel_kinds::json::Json;
use evenkeel_pki::secret;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Builder;
use http::{Request, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::provider::{self, Account, Provider, ProviderError};
use super::{CALLBACK, Refusal, Visit, encode, pages, password, with_query};
use crate::http::Response;
use crate::server::Server;
use crate::{outbound, own};

const CALL_TIME: Duration = Duration::from_secs(10);
const LEEWAY_SECONDS: f64 = 60.0;
const STATE: &str = "state";

/// Sends the browser to the provider. `ask` comes back with it.
pub(super) async fn send_away(visit: &Visit<'_>, provider: &Provider, ask: &str) -> Result<Response, Refusal> {
    let failed = |cause| provider.refusal(&cause);
    let _turn = password::turn(&visit.server.logins.calling).await.map_err(failed)?;
    let (remote, nonce) = (Remote::discover(visit.server, provider).await.map_err(failed)?, secret::random()?);
    let state = visit.seal(STATE, &json!({"ask": ask, "provider": provider.name(), "nonce": nonce}))?;
    let (redirect, scope, challenge) =
        (callback(visit, provider), remote.scope(), secret::digest(&visit.browser.proof(&nonce)));
    let mut pairs = vec![
        ("client_id", remote.settings["clientID"].text()),
        ("response_type", "code"),
        ("redirect_uri", &redirect),
        ("scope", &scope),
        ("state", &state),
        ("nonce", &nonce),
        ("code_challenge", &challenge),
        ("code_challenge_method", "S256"),
    ];
    pairs.extend(remote.settings["extraAuthorizeParameters"].entries().map(|(key, it)| (key.as_str(), it.text())));
    pages::redirect(&with_query(remote.endpoint("authorization_endpoint").map_err(failed)?, &pairs))
}

/// Returns who has come back from where, and what they were sent away with.
pub(super) async fn receive(visit: &Visit<'_>) -> Result<(Provider, Account, String), Refusal> {
    let state = visit.unseal(STATE, visit.query.text("state"))?;
    let provider = provider::chosen(visit.server, state["provider"].text())?.pop().ok_or(Refusal::Stale)?;
    let (redirect, nonce) = (callback(visit, &provider), state["nonce"].text());
    // One provider's code must never be sent to another.
    let path = percent_encoding::percent_decode_str(visit.request.uri.path()).decode_utf8_lossy();
    if path.strip_prefix(CALLBACK) != Some(provider.name()) {
        return Err(Refusal::Stale);
    }
    if let Some(error) = visit.query.all("error").next() {
        let why = format!("{} refused the login: {error}. {}", provider.name(), visit.query.text("error_description"));
        return Err(Refusal::Protocol("access_denied", why));
    }
    let verifier = visit.browser.proof(nonce);
    let grant = [
        ("grant_type", "authorization_code"),
        ("code", visit.query.text("code")),
        ("redirect_uri", &redirect),
        ("code_verifier", &verifier),
    ];
    let account = async {
        let _turn = password::turn(&visit.server.logins.calling).await?;
        Remote::discover(visit.server, &provider).await?.account(&grant, Some(nonce)).await
    };
    let account = account.await.map_err(|cause| provider.refusal(&cause))?;
    Ok((provider, account, state["ask"].text().to_owned()))
}

pub(super) async fn takes_passwords(server: &Server, provider: &Provider) -> Result<bool, ProviderError> {
    let _turn = password::turn(&server.logins.calling).await?;
    Ok(Remote::discover(server, provider).await?.takes_passwords())
}

/// `None` if the password is wrong, or the provider doesn't say that it takes passwords.
pub(super) async fn check_password(
    server: &Server,
    provider: &Provider,
    name: &str,
    password: &str,
) -> Result<Option<Account>, ProviderError> {
    let remote = Remote::discover(server, provider).await?;
    if !remote.takes_passwords() {
        return Ok(None);
    }
    let scope = remote.scope();
    let grant = [("grant_type", "password"), ("username", name), ("password", password), ("scope", &scope)];
    match remote.account(&grant, None).await {
        Err(ProviderError::Call {
            cause: outbound::Error::Status(StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED),
            ..
        }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn callback(visit: &Visit, provider: &Provider) -> String {
    format!("{}{CALLBACK}{}", visit.issuer, own::escaped(provider.name()))
}

struct Remote<'r> {
    server: &'r Server,
    /// An `OpenIDIdentityProvider`.
    settings: &'r Value,
    authorities: String,
    /// Its discovery document.
    described: Value,
}

impl<'r> Remote<'r> {
    async fn discover(server: &'r Server, provider: &'r Provider) -> Result<Self, ProviderError> {
        let settings = &provider.0["openID"];
        let authorities = provider::authorities(server, &settings["ca"])?;
        let mut remote = Self { server, settings, authorities, described: Value::Null };
        let issuer = settings["issuer"].text().trim_end_matches('/');
        let url = format!("{issuer}/.well-known/openid-configuration");
        remote.described = remote.call(&url, Request::get("/"), String::new()).await?;
        let is_itself = remote.described["issuer"].text().trim_end_matches('/') == issuer;
        if is_itself { Ok(remote) } else { Err(ProviderError::Claim("issuer")) }
    }

    fn endpoint(&self, name: &'static str) -> Result<&str, ProviderError> {
        self.described[name].as_str().filter(|url| url.starts_with("https://")).ok_or(ProviderError::Endpoint(name))
    }

    fn takes_passwords(&self) -> bool {
        self.described["grant_types_supported"].texts().any(|it| it == "password")
    }

    fn scope(&self) -> String {
        ["openid"].into_iter().chain(self.settings["extraScopes"].texts()).collect::<Vec<_>>().join(" ")
    }

    async fn call(&self, url: &str, request: Builder, body: String) -> Result<Value, ProviderError> {
        let answer = outbound::fetch_url(self.server, url, &self.authorities, request, body, CALL_TIME).await;
        answer.map_err(|cause| ProviderError::Call { url: url.into(), cause })
    }

    async fn account(&self, grant: &[(&str, &str)], nonce: Option<&str>) -> Result<Account, ProviderError> {
        let client = self.settings["clientID"].text();
        let secret = provider::secret(self.server, &self.settings["clientSecret"], "clientSecret")?;
        let (mut request, mut form) = (Request::post("/"), grant.to_vec());
        if self.described["token_endpoint_auth_methods_supported"].texts().any(|it| it == "client_secret_post") {
            form.extend([("client_id", client), ("client_secret", secret.trim())]);
        } else {
            let basic = STANDARD.encode(format!("{}:{}", own::escaped(client), own::escaped(secret.trim())));
            request = request.header(AUTHORIZATION, format!("Basic {basic}"));
        }
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let tokens = self.call(self.endpoint("token_endpoint")?, request, encode(&form)).await?;
        let mut claims = claims_of(tokens["id_token"].text()).ok_or(ProviderError::Claim("id_token"))?;
        check(&claims, self.described["issuer"].text(), client, nonce, Timestamp::now())
            .map_err(ProviderError::Claim)?;
        if !self.described["userinfo_endpoint"].is_blank() {
            let request = Request::get("/").header(AUTHORIZATION, format!("Bearer {}", tokens["access_token"].text()));
            let more = self.call(self.endpoint("userinfo_endpoint")?, request, String::new()).await?;
            if more["sub"] != claims["sub"] {
                return Err(ProviderError::Claim("sub"));
            }
            more.entries().for_each(|(claim, value)| claims.set(claim, value.clone()));
        }
        Ok(account_of(&claims, &self.settings["claims"]))
    }
}

fn claims_of(token: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?).ok()
}

/// Otherwise, the claim that is wrong.
fn check(claims: &Value, issuer: &str, client: &str, nonce: Option<&str>, now: Timestamp) -> Result<(), &'static str> {
    let verdicts = [
        ("iss", claims["iss"] == issuer),
        ("sub", !claims["sub"].text().is_empty()),
        ("aud", claims["aud"] == client || claims["aud"].texts().any(|it| it == client)),
        ("azp", claims["azp"].is_null() || claims["azp"] == client),
        ("exp", claims["exp"].as_f64().is_some_and(|end| end > now.as_duration().as_secs_f64() - LEEWAY_SECONDS)),
        ("nonce", nonce.is_none_or(|nonce| claims["nonce"] == nonce)),
    ];
    verdicts.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(claim, _)| Err(claim))
}

/// `wanted` is an `OpenIDClaims`: for each purpose, the claims to try.
fn account_of(claims: &Value, wanted: &Value) -> Account {
    // Where anybody may state any address, an unverified one could claim somebody else's name and roles.
    // Some providers write the flag as a string.
    let is_unverified = claims["email_verified"] == false || claims["email_verified"] == "false";
    let is_trusted = |claim: &&str| *claim != "email" || !is_unverified;
    let first = |purpose: &str| {
        let mut values = wanted[purpose].texts().filter(is_trusted).map(|claim| claims[claim].text());
        values.find(|it| !it.is_empty()).map(String::from)
    };
    let listed = wanted["groups"].texts().flat_map(|claim| claims[claim].texts().chain(claims[claim].as_str()));
    let id = claims["sub"].text().to_owned();
    Account {
        name: first("preferredUsername").unwrap_or_else(|| id.clone()),
        full_name: first("name").unwrap_or_default(),
        email: first("email").unwrap_or_default(),
        groups: (!wanted["groups"].is_blank()).then(|| listed.map(String::from).collect()),
        id,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_token_must_be_for_this_login() {
        let good = json!({"iss": "https://id", "sub": "7", "aud": ["us", "them"], "exp": 2000.5, "nonce": "n"});
        let judge =
            |claims: &Value| check(claims, "https://id", "us", Some("n"), Timestamp::from_second(1000).unwrap());
        assert_eq!(judge(&good), Ok(()));
        let changes =
            json!({"iss": "https://other", "sub": "", "aud": "them", "azp": "them", "exp": 900, "nonce": null});
        for (claim, value) in changes.entries() {
            let mut claims = good.clone();
            claims.set(claim, value.clone());
            assert_eq!(judge(&claims), Err(claim.as_str()));
        }
    }

    #[test]
    fn the_first_claim_with_a_value_names_the_user() {
        let wanted = json!({"preferredUsername": ["nick", "email"], "groups": ["teams", "role"]});
        for (claims, name) in [
            (json!({"sub": "7", "nick": "ada", "email": "a@example.com"}), "ada"),
            (json!({"sub": "7", "nick": "", "email": "a@example.com"}), "a@example.com"),
            (json!({"sub": "7", "email": "a@example.com", "email_verified": false}), "7"),
            (json!({"sub": "7", "email": "a@example.com", "email_verified": "false"}), "7"),
        ] {
            assert_eq!(account_of(&claims, &wanted).name, name);
        }
        let claims = json!({"sub": "7", "teams": ["a", "b"], "role": "c"});
        assert_eq!(account_of(&claims, &wanted).groups.unwrap(), ["a", "b", "c"]);
        assert_eq!(account_of(&claims, &json!({})).groups, None);
    }
}
