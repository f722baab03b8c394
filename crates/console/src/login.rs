//! Logging in and out.
//!
//! The console is an OAuth client without a secret, and the token that it gets is the cookie. The OAuth server's pages are
//! passed through, so that a browser needs to reach and to trust only this one name.

use evenkeel_cluster::{Cluster, Key, Kind};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::console::{CALLBACK, CLIENT, PUBLIC_KEY, PUBLIC_MAP, PUBLIC_NAMESPACE};
use evenkeel_kinds::openshift::hosted::CONSOLE;
use evenkeel_kinds::openshift::{oauth, scope};
use evenkeel_pki::secret;
use http::header::{CONTENT_TYPE, HOST, SET_COOKIE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use k8s_openapi::api::core::v1::ConfigMap;
use maud::html;
use serde_json::{Value, json};

use crate::api::{self, Api};
use crate::fault::Fault;
use crate::view::layout;
use crate::visit::{Fields, Visit, check_origin, cookie, escaped, host};
use crate::{Body, Response, Shared, respond};

/// With this prefix, no other host can set them, such as a Route's under the same domain.
pub(crate) const TOKEN_COOKIE: &str = "__Host-console";
const VERIFIER_COOKIE: &str = "__Host-console-login";
const LINK_SECONDS: i64 = 3600;
const MOST_LINK_BYTES: usize = 1024;

fn setting(mut response: Response, name: &str, value: &str) -> Response {
    let end = if value.is_empty() { "; Max-Age=0" } else { "" };
    let cookie = HeaderValue::try_from(format!("{name}={value}; Path=/; Secure; HttpOnly; SameSite=Lax{end}"));
    cookie.map(|cookie| response.headers_mut().append(SET_COOKIE, cookie)).ok();
    response
}

/// Only a place on this host. A browser drops tabs from an address, and reads a backslash as a slash.
fn own_place(place: &str) -> &str {
    let is_plain = place.chars().all(|it| it.is_ascii_graphic() && it != '\\');
    if is_plain && place.starts_with('/') && !place.starts_with("//") && place.len() <= 2048 { place } else { "/" }
}

/// Sends the browser to log in, and then back to what it asked for.
pub(crate) fn begin(head: &Parts) -> Result<Response, Fault> {
    let verifier = cookie(head, VERIFIER_COOKIE).map_or_else(secret::random, |it| Ok(it.into()))?;
    let (place, challenge) =
        (own_place(head.uri.path_and_query().map_or("/", |it| it.as_str())), secret::digest(&verifier));
    let query = format!("client_id={CLIENT}&response_type=code&code_challenge_method=S256&code_challenge={challenge}");
    Ok(setting(
        respond::redirect(&format!("/oauth/authorize?{query}&state={}", escaped(place))),
        VERIFIER_COOKIE,
        &verifier,
    ))
}

/// PKCE ties the code to this browser, so nobody can have it log in as somebody else.
pub(crate) async fn finish(shared: &Shared, head: &Parts) -> Result<Response, Fault> {
    let query = Fields::of_query(head);
    let unstarted = || Fault::Input("This login was started in another browser, or cookies are turned off.".into());
    let token =
        redeem(shared, head, host(head), query.text("code"), cookie(head, VERIFIER_COOKIE).ok_or_else(unstarted)?)
            .await?;
    Ok(setting(respond::redirect(own_place(query.text("state"))), TOKEN_COOKIE, &token))
}

async fn redeem(shared: &Shared, head: &Parts, host: &str, code: &str, verifier: &str) -> Result<String, Fault> {
    let request = http::Request::post("/oauth/token")
        .header(HOST, host)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let form = format!(
        "grant_type=authorization_code&client_id={CLIENT}&code={}&code_verifier={}",
        escaped(code),
        escaped(verifier)
    );
    let answer =
        api::decode(Api::new(&shared.backend, head, None).pass(request.body(respond::body(form))?).await).await?;
    let why = answer["error_description"].as_str().unwrap_or(answer["message"].text());
    answer["access_token"].as_str().map(String::from).ok_or_else(|| Fault::Input(why.into()))
}

pub(crate) async fn log_out(visit: &Visit, head: &Parts) -> Result<Response, Fault> {
    if let Some(name) = cookie(head, TOKEN_COOKIE).and_then(oauth::object_name) {
        visit.api.delete(&format!("/apis/{}/v1/oauthaccesstokens/{name}", oauth::GROUP), None).await?;
    }
    Ok(setting(respond::redirect("/auth/logged-out"), TOKEN_COOKIE, ""))
}

pub(crate) fn logged_out() -> Response {
    respond::html(
        StatusCode::OK,
        layout::alone("You have logged out", html! { p { a.button.primary href="/" { "Log in" } } }),
    )
}

/// The link is used up only by this page's button, and not by whatever previews it.
pub(crate) fn offer_link(head: &Parts) -> Response {
    let content = html! {
        p { "This link logs you in as the cluster's administrator. It works once." }
        form method="post" action="/auth/link" {
            input type="hidden" name="code" value=(Fields::of_query(head).text("code"));
            button.primary autofocus { "Log in as " (oauth::ADMINISTRATOR) }
        }
    };
    respond::html(StatusCode::OK, layout::alone("Welcome to Evenkeel", content))
}

pub(crate) async fn use_link(shared: &Shared, head: &Parts, body: Body) -> Result<Response, Fault> {
    check_origin(head)?;
    let spent = || {
        Fault::Input(
            "This link has been used, or has expired. On the server, `evenkeel console` prints another.".into(),
        )
    };
    let code = Fields::read(body, MOST_LINK_BYTES).await?;
    let token = redeem(shared, head, &CONSOLE.host(), code.text("code"), "").await;
    let token = token.map_err(|fault| if matches!(fault, Fault::Input(_)) { spent() } else { fault })?;
    // Anybody can get a code for themselves, and could otherwise have another work in their name.
    let api = Api::new(&shared.backend, head, Some(&token));
    let review = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await?;
    let is_genuine = review["status"]["userInfo"]["username"] == oauth::ADMINISTRATOR;
    is_genuine.then(|| setting(respond::redirect("/"), TOKEN_COOKIE, &token)).ok_or_else(spent)
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the console has no address: its part doesn't run, or its Route isn't admitted")]
    NoAddress,
    #[error(transparent)]
    Api(#[from] evenkeel_cluster::Error),
    #[error(transparent)]
    Secret(#[from] evenkeel_pki::Error),
}

/// The console's URL.
pub async fn address(cluster: &Cluster) -> Result<String, LinkError> {
    let map = cluster.api::<ConfigMap>().get(&Key::new(PUBLIC_NAMESPACE, PUBLIC_MAP)).await?;
    let map: Value = map.map(|it| it.decode()).transpose()?.unwrap_or_default();
    map["data"][PUBLIC_KEY].as_str().map(String::from).ok_or(LinkError::NoAddress)
}

/// A URL that logs one browser in as an administrator, within an hour. `cluster` must be an administrator's.
pub async fn administrator_link(cluster: &Cluster) -> Result<String, LinkError> {
    let (address, code) = (address(cluster).await?, format!("{}{}", oauth::PREFIX, secret::random()?));
    let record = json!({
        "metadata": {"name": oauth::object_name(&code)}, "clientName": CLIENT, "expiresIn": LINK_SECONDS,
        "userName": oauth::ADMINISTRATOR, "userUID": oauth::ADMINISTRATOR, "scopes": [scope::FULL],
        "redirectURI": format!("https://{}{CALLBACK}", CONSOLE.host()),
    });
    let (api_version, kind) = (format!("{}/v1", oauth::GROUP), "OAuthAuthorizeToken".into());
    cluster
        .api_for(Kind { api_version, kind, plural: "oauthauthorizetokens".into(), namespaced: false })
        .create("", &record)
        .await?;
    Ok(format!("{address}/auth/link?code={code}"))
}

#[cfg(test)]
mod tests {
    use super::own_place;

    #[test]
    fn a_login_returns_to_this_host_only() {
        assert_eq!(own_place("/projects/shop/pods?q=a%20b"), "/projects/shop/pods?q=a%20b");
        for foreign in ["", "https://example.com", "//example.com", "/\\example.com", "/\t/example.com", "/a\r\nb: c"] {
            assert_eq!(own_place(foreign), "/", "{foreign:?}");
        }
    }
}
