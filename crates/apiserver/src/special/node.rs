//! Asking a node, on its own port.

use std::net::{IpAddr, SocketAddr};

use evenkeel_kinds::json::Json;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;

use crate::failure::{Failure, Subject};
use crate::http::{Body, Request};
use crate::server::Server;
use crate::{membership, outbound};

const MAX_ERROR_BYTES: usize = 8 << 10;

pub(crate) fn address(server: &Server, name: &str) -> Result<SocketAddr, Failure> {
    let node = server.object("nodes", "", name)?.ok_or_else(|| Failure::NotFound(Subject::core("nodes", name)))?;
    address_of(&node).ok_or_else(|| Failure::Unavailable(format!("node {name} has reported no address")))
}

fn address_of(node: &Value) -> Option<SocketAddr> {
    let status = &node["status"];
    let of_type = |sort| status["addresses"].items().iter().find(|address| address["type"] == sort);
    let ip: IpAddr = of_type("InternalIP").or_else(|| of_type("ExternalIP"))?["address"].text().parse().ok()?;
    Some(SocketAddr::new(ip, u16::try_from(status["daemonEndpoints"]["kubeletEndpoint"]["Port"].int()).ok()?))
}

/// Sends a request with the server's own certificate.
pub(crate) async fn send(server: &Server, name: &str, request: Request) -> Result<http::Response<Incoming>, Failure> {
    let address = address(server, name)?;
    let expected = match membership::binding(server, name)? {
        Some(node) => node.server_name().try_into().map_err(Failure::internal)?,
        None => address.ip().into(),
    };
    let answer = outbound::send_to(address, Some((server.config.node_tls.clone(), expected)), request).await;
    answer.map_err(|cause| Failure::Unavailable(format!("node {name} can't be reached: {cause}")))
}

/// The same for a request without a body. The node's refusal becomes a Status.
pub(crate) async fn ask(
    server: &Server,
    name: &str,
    request: http::request::Builder,
) -> Result<http::Response<Incoming>, Failure> {
    let answer = send(server, name, request.body(Body::default()).map_err(Failure::bad_request)?).await?;
    let code = answer.status();
    if code.is_success() || code == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(answer);
    }
    let body = Limited::new(answer.into_body(), MAX_ERROR_BYTES).collect().await.unwrap_or_default().to_bytes();
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    let why = status["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body).trim().to_owned(), String::from);
    Err(if code.is_client_error() { Failure::BadRequest(why) } else { Failure::Unavailable(why) })
}
