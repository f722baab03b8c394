//! What a browser is shown. The pages have no script, and all text in them passes through [`escape`].

use evenkeel_kinds::openshift::scope::Scope;
use http::header::{CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY};
use http::{HeaderValue, StatusCode};

use super::authorize::Ask;
use super::{APPROVE, REQUEST_TOKEN, Refusal, Visit};
use crate::failure::Failure;
use crate::http::{Response, respond};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'";
/// In the console's colours, since its visitors pass through here.
const STYLE: &str = ":root{color-scheme:light dark;--accent:light-dark(#0b6783,#62c1de);\
    --card:light-dark(#fff,#1a2129);--line:light-dark(#d9dfe5,#2e3945)}*{box-sizing:border-box}\
    body{margin:0;padding:16vh 1rem 1rem;font:.9375rem/1.5 system-ui,sans-serif;\
    background:light-dark(#f4f6f8,#11161b);color:light-dark(#1b2530,#e3e9ef)}\
    main{max-width:28rem;margin:auto;padding:1.75rem;border:1px solid var(--line);border-radius:10px;\
    background:var(--card);overflow-wrap:anywhere}h1{margin:0 0 1rem;font-size:1.6rem}a{color:var(--accent)}\
    label,input{display:block;width:100%}label{font-weight:500}\
    input,button{font:inherit;padding:.4rem .8rem;border:1px solid light-dark(#8693a0,#66778a);border-radius:6px;\
    background:var(--card);color:inherit}input{margin:.2rem 0 1rem;font-weight:400}\
    button{margin-right:.5rem;cursor:pointer}\
    button:first-of-type{border-color:transparent;background:var(--accent);color:var(--card);font-weight:500}\
    :focus-visible{outline:2px solid var(--accent);outline-offset:2px}\
    pre{white-space:pre-wrap;padding:.75rem;border-radius:6px;background:#8882;user-select:all}\
    [role=alert]{padding:.5rem .75rem;border-left:4px solid #d33;border-radius:6px;background:#d332}";

pub(super) fn redirect(url: &str) -> Result<Response, Refusal> {
    let mut response = respond::bytes(StatusCode::FOUND, respond::TEXT, "");
    response.headers_mut().insert(LOCATION, HeaderValue::try_from(url).map_err(Failure::bad_request)?);
    Ok(response)
}

/// `links` has the name of each OpenID provider, and where a login there starts.
pub(super) fn login(visit: &Visit, has_form: bool, links: &[(String, String)], refusal: Option<&Refusal>) -> Response {
    let alert = refusal.map(|it| alert(&it.to_string())).unwrap_or_default();
    let (proof, name) = (hidden("csrf", &visit.form_proof()), escape(visit.form.text("username")));
    let form = format!(
        r#"<form method="post">{proof}
<label>User name<input name="username" value="{name}"
 autocomplete="username" autocapitalize="none" required autofocus></label>
<label>Password<input name="password" type="password" autocomplete="current-password" required></label>
<button>Log in</button></form>"#
    );
    let link = |(name, url): &(String, String)| {
        format!(r#"<p><a href="{}">Log in with {}</a></p>"#, escape(url), escape(name))
    };
    let content = [alert, if has_form { form } else { String::new() }, links.iter().map(link).collect()].concat();
    page(refusal.map_or(StatusCode::OK, Refusal::status), "Log in", &content)
}

pub(super) fn consent(visit: &Visit, ask: &Ask, user: &str, ticket: &str) -> Response {
    let described = ask.scopes.iter().filter_map(|it| Scope::parse(it)).map(Scope::describe);
    let scopes = described.map(|it| format!("<li>{}</li>", escape(&it))).collect::<Vec<_>>().concat();
    let [client, user, redirect] = [ask.client.name.as_str(), user, &ask.redirect].map(escape);
    let fields = hidden("csrf", &visit.form_proof()) + &hidden("ticket", ticket);
    let content = format!(
        r#"<p><b>{client}</b> asks to do this as <b>{user}</b>:</p><ul>{scopes}</ul>
<p>You will be sent to {redirect}.</p>
<form method="post" action="{APPROVE}">{fields}
<button name="decision" value="allow">Allow</button><button name="decision" value="deny">Deny</button></form>"#
    );
    page(StatusCode::OK, "Allow access?", &content)
}

pub(super) fn token(issuer: &str, user: &str, token: &str) -> Response {
    let [issuer, user, token] = [issuer, user, token].map(escape);
    let content = format!(
        r#"<p>This is a token for <b>{user}</b>. It is shown only once.</p><pre>{token}</pre>
<p>To log in with it:</p><pre>oc login --token={token} --server={issuer}</pre>
<p><a href="{REQUEST_TOKEN}">Get another token</a></p>"#
    );
    page(StatusCode::OK, "Your token", &content)
}

/// Clients read the answer from the address that leads here, and don't follow it.
pub(super) fn implicit() -> Response {
    page(StatusCode::OK, "For programs only", &format!(r#"<p><a href="{REQUEST_TOKEN}">Get a token</a></p>"#))
}

pub(super) fn refusal(code: StatusCode, why: &str) -> Response {
    page(code, "Can't log in", &alert(why))
}

fn alert(text: &str) -> String {
    format!(r#"<p role="alert">{}</p>"#, escape(text))
}

fn hidden(name: &str, value: &str) -> String {
    format!(r#"<input type="hidden" name="{name}" value="{}">"#, escape(value))
}

fn page(code: StatusCode, title: &str, content: &str) -> Response {
    let html = format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Evenkeel</title><style>{STYLE}</style>
<main><h1>{title}</h1>
{content}
</main></html>
"#
    );
    let mut response = respond::bytes(code, "text/html; charset=utf-8", html);
    for (name, value) in [(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "same-origin")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// For an element's content, or an attribute in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
