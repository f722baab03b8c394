//! `pods/log` and `pods/exec`, which the pod's node answers. The server authorizes, and then only passes bytes.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use evenkeel_kinds::json::Json;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderName, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::admission;
use crate::call::Call;
use crate::failure::{Failure, Subject};
use crate::http::{Body, BoxError, Response, boxed, respond, tunnel};
use crate::server::Server;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 8 << 10;
const LOG_PARAMETERS: [&str; 7] =
    ["follow", "previous", "timestamps", "tailLines", "sinceSeconds", "sinceTime", "limitBytes"];

pub(crate) async fn logs(call: &Call) -> Result<Response, Failure> {
    let pod = call.object().await?;
    let container = container(call, &pod)?;
    if pod["spec"]["nodeName"].is_null() {
        return Ok(respond::bytes(StatusCode::NO_CONTENT, respond::TEXT, ""));
    }
    let parameters = LOG_PARAMETERS.iter().flat_map(|name| call.query.all(name).map(move |value| (*name, value)));
    let request = request(call, "containerLogs", container, parameters);
    let answer = ask_about(call, &pod, request).await?;
    Ok(respond::with_body(StatusCode::OK, respond::TEXT, boxed(answer.into_body())))
}

pub(crate) async fn exec(call: &Call, client: Option<OnUpgrade>) -> Result<Response, Failure> {
    let pod = call.object().await?;
    let container = container(call, &pod)?;
    let mut options = json!({"kind": "PodExecOptions", "apiVersion": "v1", "container": container});
    options.set("command", call.query.all("command").collect::<Value>());
    for stream in ["stdin", "stdout", "stderr", "tty"] {
        options.set(stream, call.query.flag(stream).then_some(true));
    }
    admission::validate_connection(call, &options).await?;
    let client = client.ok_or_else(|| Failure::bad_request("Upgrade request required"))?;
    let streams = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];
    let streams = streams.into_iter().filter(|(asked, _)| call.query.flag(asked)).map(|(_, name)| (name, "1"));
    let mut request =
        request(call, "exec", container, call.query.all("command").map(|word| ("command", word)).chain(streams));
    for (name, value) in call.headers.iter().filter(|(name, _)| is_handshake(name)) {
        request = request.header(name, value);
    }
    let mut answer = ask_about(call, &pod, request).await?;
    tunnel::spawn(&call.server, client, hyper::upgrade::on(&mut answer));
    Ok(answer.map(boxed))
}

/// The headers that set up a stream. No other is passed on, least of all the client's credentials.
fn is_handshake(name: &HeaderName) -> bool {
    [CONNECTION, UPGRADE].contains(name)
        || name.as_str().starts_with("sec-websocket-")
        || name == "x-stream-protocol-version"
}

pub(super) fn container_names(pod: &Value) -> impl Iterator<Item = &str> {
    let lists = ["containers", "initContainers", "ephemeralContainers"].into_iter();
    lists.flat_map(|list| pod["spec"][list].items()).map(|container| container["name"].text())
}

/// The container that the call names, or the pod's only one.
fn container<'p>(call: &Call, pod: &'p Value) -> Result<&'p str, Failure> {
    let all: Vec<&str> = container_names(pod).collect();
    let (pod_name, choices) = (&call.name, all.join(" "));
    match call.query.text("container") {
        "" if pod["spec"]["containers"].items().len() == 1 => Ok(all[0]),
        "" => Err(Failure::BadRequest(format!(
            "a container name must be specified for pod {pod_name}, choose one of: [{choices}]"
        ))),
        asked => all.into_iter().find(|name| *name == asked).ok_or_else(|| {
            Failure::BadRequest(format!(
                "container {asked} is not valid for pod {pod_name}, choose one of: [{choices}]"
            ))
        }),
    }
}

/// The names in the path are those of a stored pod, so they need no escaping.
fn request<'q>(
    call: &Call,
    what: &str,
    container: &str,
    query: impl Iterator<Item = (&'q str, &'q str)>,
) -> http::request::Builder {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    http::Request::get(format!("/{what}/{}/{}/{container}?{query}", call.namespace, call.name))
}

async fn ask_about(
    call: &Call,
    pod: &Value,
    request: http::request::Builder,
) -> Result<http::Response<Incoming>, Failure> {
    let name = pod["spec"]["nodeName"].as_str();
    let name = name.ok_or_else(|| Failure::BadRequest(format!("pod {} does not have a host assigned", call.name)))?;
    accepted(ask(&call.server, name, request, Body::default()).await?).await
}

/// Sends a request to the node of this name, with the server's own certificate.
pub(super) async fn ask(
    server: &Server,
    name: &str,
    request: http::request::Builder,
    body: Body,
) -> Result<http::Response<Incoming>, Failure> {
    let node = server.object("nodes", "", name)?.ok_or_else(|| Failure::NotFound(Subject::core("nodes", name)))?;
    let address =
        address_of(&node).ok_or_else(|| Failure::Unavailable(format!("node {name} has reported no address")))?;
    let request = request.header(HOST, address.to_string()).body(body).map_err(Failure::bad_request)?;
    let exchange = async {
        let connecting = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            TlsConnector::from(server.config.node_tls.clone()).connect(address.ip().into(), socket).await
        };
        let stream = tokio::time::timeout(CONNECT_TIME, connecting).await??;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok::<_, BoxError>(sender.send_request(request).await?)
    };
    exchange.await.map_err(|cause| Failure::Unavailable(format!("node {name} can't be reached at {address}: {cause}")))
}

fn address_of(node: &Value) -> Option<SocketAddr> {
    let status = &node["status"];
    let of_type = |sort| status["addresses"].items().iter().find(|address| address["type"] == sort);
    let ip: IpAddr = of_type("InternalIP").or_else(|| of_type("ExternalIP"))?["address"].text().parse().ok()?;
    Some(SocketAddr::new(ip, u16::try_from(status["daemonEndpoints"]["kubeletEndpoint"]["Port"].int()).ok()?))
}

/// Turns a node's refusal into a Status.
pub(super) async fn accepted(answer: http::Response<Incoming>) -> Result<http::Response<Incoming>, Failure> {
    let code = answer.status();
    if code.is_success() || code == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(answer);
    }
    let body = Limited::new(answer.into_body(), MAX_ERROR_BYTES).collect().await.unwrap_or_default().to_bytes();
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    let why = status["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body).trim().to_owned(), String::from);
    Err(if code.is_client_error() { Failure::BadRequest(why) } else { Failure::Unavailable(why) })
}
