//! Reviews: questions about identity and access that are asked by creating an object.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::oauth;
use evenkeel_schema::conform;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::access::token::{self, Token};
use crate::access::{self, Action, User, login};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;

pub(crate) async fn create(call: &Call, body: Body) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let (mut review, _) = super::read_request(call, body).await?;
    let spec = &review["spec"];
    let status = match call.resource.kind.as_str() {
        "SelfSubjectReview" => json!({"userInfo": call.user.to_json()}),
        "TokenReview" => review_token(call, spec)?,
        "SelfSubjectRulesReview" => review_rules(call, spec["namespace"].text())?,
        "SelfSubjectAccessReview" => review_access(call, &call.user, spec),
        _ => {
            let groups = spec["groups"].texts().map(String::from).collect();
            let extra = spec["extra"].entries().map(|(key, it)| (key.clone(), it.texts().map(String::from).collect()));
            let user = User { name: spec["user"].text().to_owned(), groups, extra: extra.collect(), ..User::default() };
            review_access(call, &user, spec)
        }
    };
    review.set("status", status);
    conform(&mut review, &call.resource.shape).map_err(Failure::internal)?;
    // Some clients refuse an answer whose mandatory lists are null.
    if call.resource.kind == "SelfSubjectRulesReview" {
        review.set("spec", json!({}));
        ["resourceRules", "nonResourceRules"].iter().for_each(|list| review["status"].default_to(list, json!([])));
    }
    view.respond_with_object(StatusCode::CREATED, review)
}

fn review_token(call: &Call, spec: &Value) -> Result<Value, Failure> {
    if spec["token"].is_blank() {
        return Err(Failure::bad_request("spec.token is required"));
    }
    let asked: Vec<&str> = spec["audiences"].texts().collect();
    let audiences = if asked.is_empty() { &[token::ISSUER] } else { &asked[..] };
    let (server, text, now) = (&call.server, spec["token"].text(), Timestamp::now());
    let reviewed = match oauth::object_name(text) {
        Some(_) if !audiences.contains(&token::ISSUER) => Err(token::Refusal::Audience),
        Some(name) => login::user(server, name, now).map(|user| (user, vec![token::ISSUER])),
        None => {
            Token::verify(server, text).and_then(|it| Ok((it.user(server, audiences, now)?, it.audiences(audiences))))
        }
    };
    let reviewed = reviewed
        .map(|(user, audiences)| json!({"authenticated": true, "user": user.to_json(), "audiences": audiences}));
    Ok(reviewed.unwrap_or_else(|refusal| json!({"error": format!("invalid bearer token: {refusal}")})))
}

fn review_rules(call: &Call, namespace: &str) -> Result<Value, Failure> {
    if namespace.is_empty() {
        return Err(Failure::bad_request("spec.namespace is required"));
    }
    let rules = access::rules(&call.server, &call.user, namespace);
    let (on_resources, on_urls): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.urls.is_empty());
    Ok(json!({"resourceRules": on_resources, "nonResourceRules": on_urls, "incomplete": call.user.scopes().is_some()}))
}

fn review_access(call: &Call, user: &User, spec: &Value) -> Value {
    let action = match (&spec["resourceAttributes"], &spec["nonResourceAttributes"]) {
        (Value::Null, url) => Action::on_url(url["verb"].text(), url["path"].text()),
        (asked, _) => Action {
            subresource: asked["subresource"].text(),
            namespace: asked["namespace"].text(),
            name: asked["name"].text(),
            ..Action::on(asked["verb"].text(), asked["group"].text(), asked["resource"].text())
        },
    };
    let reason = access::grant(&call.server, user, &action);
    json!({"allowed": reason.is_some(), "reason": reason})
}
