//! Codes and access tokens. Only their hashes are stored.

use std::cmp::Reverse;
use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config;
use evenkeel_kinds::openshift::oauth::{self, ACCESS_TOKENS, BROWSER_CLIENT, CLIENT_UID, CODES, DISPLAY_PATH, PREFIX};
use evenkeel_pki::secret;
use futures::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::authorize::Ask;
use super::client::Client;
use super::{AUTHORIZE, Refusal, Visit, inactivity, pages, with_query};
use crate::access::login::Login;
use crate::failure::Failure;
use crate::http::{Response, respond};
use crate::own;
use crate::server::Server;

const CODE_SECONDS: i64 = 5 * 60;
const DEFAULT_TOKEN_SECONDS: i64 = 24 * 60 * 60;
/// A user's oldest tokens give way to new ones beyond this, and so do their codes.
const MOST_PER_USER: usize = 1000;
const SWEPT_AT_ONCE: usize = 64;
const DISPLAY: &str = "display";

/// What a code and a token both say.
pub(super) fn record(ask: &Ask, user: &Value) -> Value {
    json!({
        "metadata": {"annotations": {CLIENT_UID: ask.client.uid()}},
        "clientName": ask.client.name, "userName": user["name"], "userUID": user["uid"],
        "scopes": ask.scopes, "redirectURI": ask.redirect,
    })
}

pub(super) async fn code(visit: &Visit<'_>, ask: &Ask, user: &Value) -> Result<String, Refusal> {
    let mut code = record(ask, user);
    code.set("expiresIn", CODE_SECONDS);
    let challenge = ask.query.text("code_challenge");
    if !challenge.is_empty() {
        code.set("codeChallenge", challenge);
        code.set(
            "codeChallengeMethod",
            if ask.query.text("code_challenge_method") == "S256" { "S256" } else { "plain" },
        );
    }
    issue(visit.server, CODES, code).await
}

/// Returns the fields of a token endpoint's answer.
pub(super) async fn token(visit: &Visit<'_>, client: &Client, mut record: Value) -> Result<Value, Refusal> {
    let settings = visit.server.object(config::OAUTHS, "", config::NAME)?.unwrap_or_default();
    let usual = settings["spec"]["tokenConfig"]["accessTokenMaxAgeSeconds"].as_i64().unwrap_or(DEFAULT_TOKEN_SECONDS);
    let seconds = Some(client.object["accessTokenMaxAgeSeconds"].as_i64().unwrap_or(usual)).filter(|it| *it > 0);
    let mut answer = json!({"token_type": "Bearer", "scope": record["scopes"].texts().collect::<Vec<_>>().join(" ")});
    record.set("expiresIn", seconds);
    record.set("inactivityTimeoutSeconds", inactivity::allowance(visit.server, &client.object)?);
    answer.set("expires_in", seconds);
    answer.set("access_token", issue(visit.server, ACCESS_TOKENS, record).await?);
    Ok(answer)
}

/// The token endpoint.
pub(super) async fn exchange(visit: &Visit<'_>) -> Result<Response, Refusal> {
    let form = &visit.form;
    if form.text("grant_type") != "authorization_code" {
        return Err(Refusal::Protocol("unsupported_grant_type", "The grant_type must be authorization_code.".into()));
    }
    let client = authenticate(visit)?;
    let code = redeem(visit, &client, form.text("code"), form.text("redirect_uri"), form.text("code_verifier")).await?;
    Ok(respond::json(StatusCode::OK, &token(visit, &client, code).await?))
}

/// Starts the login that ends at [`display`]. PKCE ties its code to this browser.
pub(super) fn request(visit: &Visit) -> Result<Response, Refusal> {
    let (redirect, challenge) =
        (format!("{}{DISPLAY_PATH}", visit.issuer), secret::digest(&visit.browser.proof(DISPLAY)));
    let pairs = [
        ("client_id", BROWSER_CLIENT),
        ("response_type", "code"),
        ("redirect_uri", &redirect),
        ("code_challenge", &challenge),
        ("code_challenge_method", "S256"),
    ];
    pages::redirect(&with_query(AUTHORIZE, &pairs))
}

pub(super) async fn display(visit: &Visit<'_>) -> Result<Response, Refusal> {
    let (client, verifier) = (Client::find(visit, BROWSER_CLIENT)?, visit.browser.proof(DISPLAY));
    let code = redeem(visit, &client, visit.query.text("code"), "", &verifier).await?;
    let name = code["userName"].text().to_owned();
    Ok(pages::token(&visit.issuer, &name, token(visit, &client, code).await?["access_token"].text()))
}

fn authenticate(visit: &Visit) -> Result<Client, Refusal> {
    let basic = visit.basic();
    let posted = (visit.form.text("client_id"), visit.form.text("client_secret"));
    // Both parts should be escaped, but not every client does that, and a service account's name has colons.
    let sent = basic
        .as_deref()
        .and_then(|it| if it.starts_with("system:") { it.rsplit_once(':') } else { it.split_once(':') });
    let (name, secret) = sent.unwrap_or(posted);
    let unescaped = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let is_genuine =
        |it: &Client| it.has_secret(visit.server, secret) || it.has_secret(visit.server, &unescaped(secret));
    let client = Client::find(visit, &unescaped(name)).ok().filter(is_genuine);
    client.ok_or_else(|| Refusal::Protocol("invalid_client", "The client is unknown, or its secret is wrong.".into()))
}

/// Uses a code up, even if it is then refused. Returns the record of the token that it is good for.
async fn redeem(
    visit: &Visit<'_>,
    client: &Client,
    code: &str,
    redirect: &str,
    verifier: &str,
) -> Result<Value, Refusal> {
    let refuse = |why: &str| Refusal::Protocol("invalid_grant", why.into());
    let spent = || refuse("The code is wrong, has been used, or has expired. Start the login again.");
    let name = oauth::object_name(code).ok_or_else(spent)?;
    let stored = visit.server.object(CODES, "", &name)?.filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    let mut code = stored.ok_or_else(spent)?;
    match own::delete(visit.server, CODES, &name).await {
        Err(Failure::NotFound(_)) => return Err(spent()),
        outcome => outcome?,
    }
    if oauth::expiry(&code).is_none_or(|end| end <= Timestamp::now()) {
        return Err(spent());
    }
    if !client.was_given(&code) || client.redirect(redirect).is_none_or(|it| code["redirectURI"] != it) {
        return Err(refuse("The code was issued to another client, or for another redirect_uri."));
    }
    let proof = if code["codeChallengeMethod"] == "S256" { secret::digest(verifier) } else { verifier.to_owned() };
    if !secret::same(&proof, code["codeChallenge"].text()) {
        return Err(refuse("The code_verifier doesn't match the code_challenge."));
    }
    let mut token = json!({"metadata": {"annotations": {CLIENT_UID: client.uid()}}, "authorizeToken": name});
    for field in ["clientName", "userName", "userUID", "scopes", "redirectURI"] {
        token.set(field, code.unset(field));
    }
    Ok(token)
}

async fn issue(server: &Arc<Server>, collection: &str, mut record: Value) -> Result<String, Refusal> {
    let token = format!("{PREFIX}{}", secret::random()?);
    record["metadata"].set("name", oauth::object_name(&token));
    let swept = unwanted(server, collection, record["userName"].text());
    let sweeping: Vec<_> = swept.iter().map(|name| own::delete(server, collection, name)).collect();
    // What can't be deleted now is tried again at the next login.
    tokio::join!(own::save(server, collection, &record), join_all(sweeping)).0?;
    Ok(token)
}

/// Some of those that are dead, or too many. Each login clears away more than it adds, so no timer is needed.
fn unwanted(server: &Server, collection: &str, user: &str) -> Vec<Arc<str>> {
    let (now, mut dead, mut own) = (Timestamp::now(), Vec::new(), Vec::new());
    for token in server.summaries(collection, "") {
        match Login::of(&token) {
            Some(login) if login.check(server, now).is_err() => dead.push(token.entry.clone()),
            Some(login) if login.user == user => own.push(token.entry.clone()),
            _ => {}
        }
    }
    own.sort_unstable_by_key(|entry| Reverse(entry.revision));
    own.iter().skip(MOST_PER_USER - 1).chain(&dead).take(SWEPT_AT_ONCE).map(|entry| entry.key.clone()).collect()
}
