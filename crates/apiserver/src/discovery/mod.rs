//! The paths that aren't resources: version, discovery and OpenAPI.

mod groups;
mod openapi;

use http::header::ACCEPT;
use http::request::Parts;
use http::{Method, StatusCode};
use serde_json::{Value, json};

pub(crate) use openapi::Documents;

use self::groups::Groups;
use crate::KUBERNETES_VERSION;
use crate::access::token;
use crate::failure::Failure;
use crate::http::{Response, accepted, respond};
use crate::server::Server;

const PATHS: &[&str] = &[
    "/.well-known/oauth-authorization-server",
    "/.well-known/openid-configuration",
    "/api",
    "/apis",
    "/healthz",
    "/livez",
    "/metrics",
    "/openapi/v2",
    "/openapi/v3",
    "/openid/v1/jwks",
    "/readyz",
    "/version",
];
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub(crate) async fn answer(server: &Server, request: &Parts) -> Result<Response, Failure> {
    let segments: Vec<&str> = request.uri.path().trim_matches('/').split('/').collect();
    let document = match segments[..] {
        _ if request.method != Method::GET && request.method != Method::HEAD => return Err(Failure::MethodNotAllowed),
        [root @ ("api" | "apis")] if wants_aggregated(request) => {
            return Ok(respond::bytes(
                StatusCode::OK,
                AGGREGATED,
                Groups::of(server).aggregated(root == "api").to_string(),
            ));
        }
        [""] => Some(json!({"paths": PATHS})),
        ["version"] => Some(version(server.config.version)),
        [".well-known", "openid-configuration"] => Some(token::issuer_configuration(server)),
        ["openid", "v1", "jwks"] => {
            let keys = json!({"keys": [server.config.signing_key.public_jwk()]});
            return Ok(respond::bytes(StatusCode::OK, "application/jwk-set+json", keys.to_string()));
        }
        ["api"] => Some(groups::core_versions(server.config.advertised)),
        ["apis"] => Some(Groups::of(server).list()),
        ["apis", group] => Groups::of(server).one(group),
        ["api", version] => Groups::of(server).resources("", version),
        ["apis", group, version] => Groups::of(server).resources(group, version),
        ["openapi", "v2"] => return openapi::v2(server, request).await,
        ["openapi", "v3"] => Some(openapi::index(server)),
        ["openapi", "v3", ..] => return openapi::v3(server, request, format!("/{}", segments[2..].join("/"))).await,
        _ => None,
    };
    Ok(respond::json(StatusCode::OK, &document.ok_or(Failure::NoSuchPath)?))
}

fn wants_aggregated(request: &Parts) -> bool {
    let header = request.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut known =
        accepted(header).into_iter().filter(|it| it.is_json() && matches!(it.parameter("v"), None | Some("v2")));
    known.next().is_some_and(|media| media.parameter("as") == Some("APIGroupDiscoveryList"))
}

fn version(own: &str) -> Value {
    let mut numbers = KUBERNETES_VERSION.trim_start_matches('v').split('.');
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": numbers.next(), "minor": numbers.next(),
        "gitVersion": format!("{KUBERNETES_VERSION}+evenkeel.{own}"),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "",
        "compiler": "rustc", "platform": format!("linux/{architecture}"),
    })
}
