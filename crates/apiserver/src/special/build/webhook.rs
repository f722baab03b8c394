//! `buildconfigs/NAME/webhooks/SECRET/HOST`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::webhook::{Host, Verdict};
use evenkeel_schema::codec::{read_json, read_yaml};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, StatusCode};
use serde_json::{Value, json};

use crate::access::User;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, MediaType, Query, Response, Target, respond};
use crate::write;

const SECRET_KEY: &str = "WebHookSecretKey";

pub(super) async fn answer(call: &Call, parts: &Parts, body: Body) -> Result<Response, Failure> {
    let rest = Target::parse(parts.uri.path())?.unwrap_or_default().rest;
    let [secret, host] = &rest[..] else { return Err(Failure::NoSuchPath) };
    let host = Host::named(host).ok_or(Failure::NoSuchPath)?;
    // A stranger doesn't learn whether the BuildConfig exists.
    let config = call.object().await.map_err(|_| Failure::Unauthorized)?;
    let mut hooks = config["spec"]["triggers"].items().iter().map(|trigger| &trigger[host.field]);
    let hook = hooks.find(|hook| opens(call, hook, secret)).ok_or(Failure::Unauthorized)?;
    let event = HeaderName::try_from(host.event_header).map_or("", |header| call.header(header));
    let payload = match payload(call, &write::read_bytes(body).await?) {
        // Many callers send whatever they have.
        Err(why) if host.field == "generic" => {
            call.warn([format!("the body was ignored: {why}")]);
            Value::Null
        }
        payload => payload?,
    };
    match host.judge(&config, hook, event, &payload).map_err(Failure::bad_request)? {
        Verdict::Skip(message) => {
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "message": message, "code": 200});
            Ok(respond::json(StatusCode::OK, &status))
        }
        Verdict::Build(request) => {
            let user = Arc::new(User::administrator("system:apiserver"));
            let build = super::instantiate(&Call { user, query: Query::default(), ..call.clone() }, &request).await?;
            Ok(respond::json(StatusCode::OK, &summary(&build)))
        }
    }
}

/// The secret is a right to start builds, not to read their variables. Git hosts also show the answer to many.
fn summary(build: &Value) -> Value {
    let metadata = json!({"name": build["metadata"]["name"], "namespace": build["metadata"]["namespace"]});
    json!({"apiVersion": build["apiVersion"], "kind": build["kind"], "metadata": metadata, "status": build["status"]})
}

fn opens(call: &Call, hook: &Value, given: &str) -> bool {
    let stored = || {
        let secret =
            call.server.object("secrets", &call.namespace, hook["secretReference"]["name"].as_str()?).ok()??;
        String::from_utf8(STANDARD.decode(secret["data"][SECRET_KEY].text()).ok()?).ok()
    };
    let mut known = hook["secret"].as_str().map(String::from).into_iter().chain(stored());
    !given.is_empty() && known.any(|known| evenkeel_pki::secret::same(&known, given))
}

fn payload(call: &Call, bytes: &[u8]) -> Result<Value, Failure> {
    let document = match MediaType(call.header(CONTENT_TYPE)).essence() {
        _ if bytes.is_empty() => return Ok(Value::Null),
        "application/yaml" => read_yaml(bytes),
        "application/json" | "" => read_json(bytes),
        _ => return Err(Failure::UnsupportedMediaType("application/json, application/yaml")),
    };
    Ok(document.map_err(Failure::bad_request)?.value)
}
