//! The authorization endpoint: what the client asks for, who the user is, and whether they agree.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth::{APPROVALS, CLIENT_UID};
use evenkeel_kinds::openshift::scope::{self, MAX_SCOPES, Scope};
use http::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::provider::{self, Provider};
use super::{AUTHORIZE, Refusal, Visit, account, encode, grant, identity, open_id, pages, password, with_query};
use crate::http::{Query, Response};
use crate::own;

const MAX_QUERY_BYTES: usize = 8 << 10;
const CONSENT: &str = "consent";

/// What a client asks for. It is read anew at each step, so that a change of the client holds at once.
pub(super) struct Ask {
    /// The query that it came in.
    pub(super) text: String,
    pub(super) query: Query,
    pub(super) client: Client,
    pub(super) redirect: String,
    pub(super) scopes: Vec<String>,
}

impl Ask {
    fn read(visit: &Visit, text: &str) -> Result<Self, Refusal> {
        let invalid = |why: String| Refusal::Protocol("invalid_request", why);
        if text.len() > MAX_QUERY_BYTES {
            return Err(invalid(format!("The request is longer than {MAX_QUERY_BYTES} bytes.")));
        }
        let query = Query::parse(text);
        let (client, asked) = (Client::find(visit, query.text("client_id"))?, query.text("redirect_uri"));
        let hint = if client.is_account() { account::HINT } else { "" };
        let unregistered = || invalid(format!("The client has not registered the redirect_uri {asked:?}.{hint}"));
        let redirect = client.redirect(asked).ok_or_else(unregistered)?;
        let mut scopes: Vec<_> = query.text("scope").split_whitespace().map(String::from).collect();
        scopes.extend(scopes.is_empty().then(|| scope::FULL.to_owned()));
        Ok(Self { text: text.into(), query, client, redirect, scopes })
    }

    /// Otherwise, one of OAuth's error codes and what is wrong.
    fn check(&self, issuer: &str) -> Result<(), (&'static str, String)> {
        let is_usable =
            |it: &str| Scope::parse(it).is_some() && scope::is_permitted(&self.client.object["scopeRestrictions"], it);
        if let Some(scope) = self.scopes.iter().find(|it| !is_usable(it)).or(self.scopes.get(MAX_SCOPES)) {
            return Err(("invalid_scope", format!("The client may not ask for the scope {scope:?}.")));
        }
        let invalid = |why: &str| Err(("invalid_request", why.to_owned()));
        let [sort, challenge, method] =
            ["response_type", "code_challenge", "code_challenge_method"].map(|it| self.query.text(it));
        let stays_here = self.redirect.strip_prefix(issuer).is_some_and(|path| path.starts_with('/'));
        match (sort, challenge.len()) {
            ("code", 0) if self.client.is_public() && !stays_here => {
                invalid("A client without a secret must use PKCE.")
            }
            ("token", _) | ("code", 0) => Ok(()),
            ("code", 43..=128) if ["", "plain", "S256"].contains(&method) => Ok(()),
            ("code", _) => invalid("The code_challenge must be 43 to 128 characters, and its method S256 or plain."),
            _ => Err(("unsupported_response_type", "The response_type must be code or token.".into())),
        }
    }

    /// Sends the user back to the client.
    fn answer(&self, pairs: &[(&str, &str)]) -> Result<Response, Refusal> {
        pages::redirect(&with_query(&self.redirect, &[pairs, &[("state", self.query.text("state"))]].concat()))
    }

    fn deny(&self, code: &str, why: &str) -> Result<Response, Refusal> {
        self.answer(&[("error", code), ("error_description", why)])
    }

    fn takes_challenges(&self) -> bool {
        self.client.object["respondWithChallenges"] == true
    }
}

pub(super) async fn begin(visit: &Visit<'_>) -> Result<Response, Refusal> {
    let ask = Ask::read(visit, visit.request.uri.query().unwrap_or_default())?;
    match ask.check(&visit.issuer) {
        Ok(()) => {}
        // Otherwise any project could have a link to this server lead anywhere.
        Err((code, why)) if ask.client.is_account() => return Err(Refusal::Protocol(code, why)),
        Err((code, why)) => return ask.deny(code, &why),
    }
    if ask.takes_challenges() {
        return challenge(visit, &ask).await.or_else(|refusal| Ok(refusal.to_challenge()));
    }
    let providers = provider::chosen(visit.server, ask.query.text("idp"))?;
    let (files, remote): (Vec<_>, Vec<_>) = providers.into_iter().partition(Provider::is_file);
    let page = |refusal: Option<&Refusal>| {
        let link = |it: &Provider| {
            (it.name().to_owned(), with_query(&format!("{AUTHORIZE}?{}", ask.text), &[("idp", it.name())]))
        };
        pages::login(visit, !files.is_empty(), &remote.iter().map(link).collect::<Vec<_>>(), refusal)
    };
    if visit.request.method != Method::POST {
        return match (&files[..], &remote[..]) {
            ([], [only]) => open_id::send_away(visit, only, &ask.text).await,
            _ => Ok(page(None)),
        };
    }
    visit.check_form()?;
    match password::log_in(visit, &files, visit.form.text("username"), visit.form.text("password")).await {
        Ok(user) => conclude(visit, &ask, &user).await,
        Err(refusal) => Ok(refusal.finish(page(Some(&refusal)))),
    }
}

async fn challenge(visit: &Visit<'_>, ask: &Ask) -> Result<Response, Refusal> {
    // No page can make a browser add this header, so a password that the browser remembers can't be misused.
    if visit.header("x-csrf-token").is_empty() {
        return Err(Refusal::Protocol("invalid_request", "A password counts only with an X-CSRF-Token header.".into()));
    }
    let providers = provider::chosen(visit.server, ask.query.text("idp"))?;
    password::check_usable(visit, &providers).await?;
    let basic = visit.basic().ok_or(Refusal::WrongPassword)?;
    let (name, password) = basic.split_once(':').ok_or(Refusal::WrongPassword)?;
    conclude(visit, ask, &password::log_in(visit, &providers, name, password).await?).await
}

/// The user is back from an OpenID provider.
pub(super) async fn resume(visit: &Visit<'_>) -> Result<Response, Refusal> {
    let (provider, account, text) = open_id::receive(visit).await?;
    let ask = Ask::read(visit, &text)?;
    let user = identity::user_for(visit.server, &provider, &account).await;
    visit.record(user.as_ref().map_or(&account.name, |user| user["name"].text()), &user);
    conclude(visit, &ask, &user?).await
}

/// The user has answered the page that asks for their consent.
pub(super) async fn approve(visit: &Visit<'_>) -> Result<Response, Refusal> {
    visit.check_form()?;
    let ticket = visit.unseal(CONSENT, visit.form.text("ticket"))?;
    let (ask, user) = (Ask::read(visit, ticket["ask"].text())?, &ticket["user"]);
    if visit.form.text("decision") != "allow" {
        return ask.deny("access_denied", "The user did not agree.");
    }
    let (mut approval, mut scopes) = approval(visit, &ask, user)?;
    scopes.extend(ask.scopes.iter().cloned());
    scopes.sort_unstable();
    scopes.dedup();
    approval["metadata"]["annotations"].set(CLIENT_UID, ask.client.uid());
    approval.set("userUID", user["uid"].clone());
    approval.set("scopes", scopes);
    own::save(visit.server, APPROVALS, &approval).await?;
    conclude(visit, &ask, user).await
}

/// The user's approval of this client, stored or new, and the scopes for which it holds.
fn approval(visit: &Visit, ask: &Ask, user: &Value) -> Result<(Value, Vec<String>), Refusal> {
    let name = format!("{}:{}", user["name"].text(), ask.client.name);
    let new = || json!({"metadata": {"name": name}, "userName": user["name"], "clientName": ask.client.name});
    let approval = visit.server.object(APPROVALS, "", &name)?.unwrap_or_else(new);
    let holds = approval["userUID"] == user["uid"] && ask.client.was_given(&approval);
    let scopes = approval["scopes"].texts().filter(|_| holds).map(String::from).collect();
    Ok((approval, scopes))
}

/// `user` is the name and the UID of somebody who has proved who they are.
async fn conclude(visit: &Visit<'_>, ask: &Ask, user: &Value) -> Result<Response, Refusal> {
    ask.check(&visit.issuer).map_err(|(code, why)| Refusal::Protocol(code, why))?;
    let (_, approved) = approval(visit, ask, user)?;
    if ask.client.object["grantMethod"] != "auto" && !ask.scopes.iter().all(|scope| approved.contains(scope)) {
        if ask.takes_challenges() {
            return ask.deny("access_denied", "The user has no OAuthClientAuthorization for these scopes.");
        }
        let ticket = visit.seal(CONSENT, &json!({"ask": ask.text, "user": user}))?;
        return Ok(pages::consent(visit, ask, user["name"].text(), &ticket));
    }
    if ask.query.text("response_type") == "code" {
        return ask.answer(&[("code", grant::code(visit, ask, user).await?.as_str())]);
    }
    let token = grant::token(visit, &ask.client, grant::record(ask, user)).await?;
    let texts: Vec<_> =
        token.entries().map(|(key, it)| (key, it.as_str().map_or_else(|| it.to_string(), Into::into))).collect();
    let mut pairs: Vec<_> = texts.iter().map(|(key, text)| (key.as_str(), text.as_str())).collect();
    pairs.push(("state", ask.query.text("state")));
    pages::redirect(&format!("{}#{}", ask.redirect, encode(&pairs)))
}
