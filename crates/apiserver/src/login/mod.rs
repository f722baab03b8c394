//! The OAuth server, on the API's own port.
//!
//! A client sends its user to [`AUTHORIZE`]. There they prove who they are, by a password or at an OpenID provider, and
//! are sent back with a code, for which the client gets an access token at [`TOKEN`]. There is no session: what must
//! last from one page to the next is signed, and travels with the browser.

mod account;
mod authorize;
mod browser;
mod client;
mod grant;
pub(crate) mod identity;
pub(crate) mod inactivity;
mod open_id;
mod pages;
mod password;
mod provider;
mod refusal;
mod throttle;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::openshift::oauth::{DISPLAY_PATH, IMPLICIT_PATH};
use evenkeel_kinds::openshift::scope;
use http::header::{AUTHORIZATION, AsHeaderName, CACHE_CONTROL, HOST};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::browser::Browser;
pub(crate) use self::provider::check_file;
use self::refusal::Refusal;
use self::throttle::Throttle;
use crate::call::Notes;
use crate::failure::Failure;
use crate::http::{Body, Query, Response, respond};
use crate::server::Server;
use crate::write::read_up_to;

const METADATA: &str = "/.well-known/oauth-authorization-server";
const AUTHORIZE: &str = "/oauth/authorize";
const APPROVE: &str = "/oauth/authorize/approve";
const TOKEN: &str = "/oauth/token";
const REQUEST_TOKEN: &str = "/oauth/token/request";
/// A provider's name follows.
const CALLBACK: &str = "/oauth2callback/";

/// In the audit log: `allow` or `deny`.
pub(crate) const DECISION: &str = "authentication.openshift.io/decision";
const USER_NAME: &str = "authentication.openshift.io/username";

const MAX_FORM_BYTES: usize = 32 << 10;
const FORM_TIME: Duration = Duration::from_secs(10);
/// How many passwords may be checked at once, and how many calls to providers made.
const AT_ONCE: usize = 4;

/// What all logins share.
pub(crate) struct Logins {
    pub(crate) activity: inactivity::Activity,
    throttle: Throttle,
    hashing: Arc<Semaphore>,
    calling: Arc<Semaphore>,
    /// Held while an account is matched with its user and groups.
    mapping: tokio::sync::Mutex<()>,
}

impl Default for Logins {
    fn default() -> Self {
        let half_the_cores = std::thread::available_parallelism().map_or(1, usize::from) / 2;
        Self {
            activity: inactivity::Activity::default(),
            throttle: Throttle::default(),
            hashing: Arc::new(Semaphore::new(half_the_cores.clamp(1, AT_ONCE))),
            calling: Arc::new(Semaphore::new(AT_ONCE)),
            mapping: tokio::sync::Mutex::default(),
        }
    }
}

/// One request. It is anonymous: its `Authorization` header is a password or a client's secret, and never a token.
struct Visit<'v> {
    server: &'v Arc<Server>,
    request: &'v Parts,
    address: Option<IpAddr>,
    notes: &'v Notes,
    issuer: String,
    query: Query,
    form: Query,
    browser: Browser,
}

pub(crate) fn serves(path: &str) -> bool {
    path == METADATA || path.starts_with("/oauth/") || path.starts_with(CALLBACK)
}

pub(crate) async fn answer(
    server: &Arc<Server>,
    request: &Parts,
    address: Option<IpAddr>,
    notes: &Notes,
    body: Body,
) -> Result<Response, Failure> {
    let form = if request.method == Method::POST { read_form(body).await? } else { Query::default() };
    let (issuer, query) = (issuer(server, request)?, Query::parse(request.uri.query().unwrap_or_default()));
    let visit = Visit { server, request, address, notes, issuer, query, form, browser: Browser::of(request)? };
    let outcome = match (request.method.as_str(), request.uri.path()) {
        ("GET" | "HEAD", METADATA) => Ok(respond::json(StatusCode::OK, &metadata(&visit.issuer))),
        ("GET" | "POST", AUTHORIZE) => authorize::begin(&visit).await,
        ("POST", APPROVE) => authorize::approve(&visit).await,
        ("GET", path) if path.starts_with(CALLBACK) => authorize::resume(&visit).await,
        ("POST", TOKEN) => Ok(grant::exchange(&visit).await.unwrap_or_else(|refusal| refusal.to_json())),
        ("GET", REQUEST_TOKEN) => grant::request(&visit),
        ("GET", DISPLAY_PATH) => grant::display(&visit).await,
        ("GET", IMPLICIT_PATH) => Ok(pages::implicit()),
        (_, METADATA | AUTHORIZE | APPROVE | TOKEN | REQUEST_TOKEN) => return Err(Failure::MethodNotAllowed),
        _ => return Err(Failure::NoSuchPath),
    };
    let mut response = outcome.unwrap_or_else(|refusal| refusal.to_page());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    visit.browser.remember(&mut response);
    Ok(response)
}

/// The server as this client reached it. No other name is sure to lead here from there, or to be one for which the
/// client accepts the certificate. A pod asks on behalf of browsers, though, and those can't reach a Service.
fn issuer(server: &Server, request: &Parts) -> Result<String, Failure> {
    let stated = || Authority::try_from(request.headers.get(HOST)?.as_bytes()).ok();
    let authority = request.uri.authority().cloned().or_else(stated).filter(|it| !it.as_str().contains('@'));
    let authority = authority.ok_or_else(|| Failure::bad_request("the Host header must name this server"))?;
    let host = authority.host();
    let is_service = (host == "kubernetes" || host.starts_with("kubernetes.default"))
        || server.config.service_range.hosts().next().is_some_and(|ip| ip.to_string() == host);
    Ok(match server.config.advertised.filter(|_| is_service) {
        Some(address) => format!("https://{address}"),
        None => format!("https://{authority}"),
    })
}

fn metadata(issuer: &str) -> Value {
    json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}{AUTHORIZE}"),
        "token_endpoint": format!("{issuer}{TOKEN}"),
        "scopes_supported": scope::NAMED.map(|(name, _)| name),
        "response_types_supported": ["code", "token"],
        "grant_types_supported": ["authorization_code", "implicit"],
        "code_challenge_methods_supported": ["plain", "S256"],
    })
}

async fn read_form(body: Body) -> Result<Query, Failure> {
    let bytes =
        tokio::time::timeout(FORM_TIME, read_up_to(MAX_FORM_BYTES, body)).await.map_err(|_| Failure::Timeout)??;
    Ok(Query::parse(&String::from_utf8_lossy(&bytes)))
}

impl Visit<'_> {
    fn header(&self, name: impl AsHeaderName) -> &str {
        self.request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// `NAME:SECRET`, from Basic authentication.
    fn basic(&self) -> Option<String> {
        let (scheme, encoded) = self.header(AUTHORIZATION).split_once(' ')?;
        String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
    }

    /// Has the audit log say how somebody's attempt to log in ended.
    fn record<T>(&self, name: &str, outcome: &Result<T, Refusal>) {
        let decision = if outcome.is_ok() { "allow" } else { "deny" };
        self.notes.annotations.lock().extend([(DECISION.into(), decision.into()), (USER_NAME.into(), name.into())]);
    }
}

fn encode(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs.iter().filter(|it| !it.1.is_empty())).finish()
}

/// `url`, with those of `pairs` that have a value added to its query.
fn with_query(url: &str, pairs: &[(&str, &str)]) -> String {
    format!("{url}{}{}", if url.contains('?') { '&' } else { '?' }, encode(pairs))
}
