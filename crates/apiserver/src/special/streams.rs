//! A pod's `log`, `exec`, `attach` and `portforward`, which its node answers. The server authorizes and admits, and
//! then only passes bytes.

use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use http::header::{CONNECTION, UPGRADE};
use http::request::Builder;
use http::{HeaderName, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use serde_json::{Value, json};

use super::node;
use crate::admission;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Response, boxed, relay, respond};

const LOG_PARAMETERS: [&str; 7] =
    ["follow", "previous", "timestamps", "tailLines", "sinceSeconds", "sinceTime", "limitBytes"];
/// What the API and a node call each.
const STREAMS: [(&str, &str); 4] = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];

pub(crate) async fn logs(call: &Call, client: Option<OnUpgrade>) -> Result<Response, Failure> {
    let pod = call.object().await?;
    let container = container(call, &pod)?;
    if pod["spec"]["nodeName"].is_null() {
        return Ok(respond::bytes(StatusCode::NO_CONTENT, respond::TEXT, ""));
    }
    let parameters = LOG_PARAMETERS.iter().flat_map(|name| call.query.all(name).map(move |value| (*name, value)));
    let request = request(call, "containerLogs", Some(container), parameters);
    if let Some(client) = client.filter(|_| call.header(UPGRADE).eq_ignore_ascii_case("websocket")) {
        return upgrade(call, &pod, request, client).await;
    }
    let answer = ask(call, &pod, request).await?;
    Ok(respond::with_body(StatusCode::OK, respond::TEXT, boxed(answer.into_body())))
}

/// `exec` and `attach`.
pub(crate) async fn command(call: &Call, client: Option<OnUpgrade>) -> Result<Response, Failure> {
    let pod = call.object().await?;
    let (container, is_exec) = (container(call, &pod)?, call.subresource == Some(Subresource::Exec));
    let words = || call.query.all("command").filter(move |_| is_exec);
    let streams = || STREAMS.into_iter().filter(|(asked, _)| call.query.flag(asked));
    let mut options = json!({"container": container});
    options.set("command", is_exec.then(|| words().collect::<Value>()));
    streams().for_each(|(asked, _)| options.set(asked, true));
    let query = words().map(|word| ("command", word)).chain(streams().map(|(_, name)| (name, "1")));
    let request = request(call, if is_exec { "exec" } else { "attach" }, Some(container), query);
    connect(call, &pod, options, request, client).await
}

pub(crate) async fn forward_ports(call: &Call, client: Option<OnUpgrade>) -> Result<Response, Failure> {
    let pod = call.object().await?;
    let asked = || call.query.all("ports").flat_map(|list| list.split(','));
    let number = |text: &str| text.parse::<u16>().map_err(|_| Failure::BadRequest(format!("{text:?} is not a port")));
    let ports = asked().map(number).collect::<Result<Vec<_>, _>>()?;
    let options = if ports.is_empty() { json!({}) } else { json!({"ports": ports}) };
    let request = request(call, "portForward", None, asked().map(|port| ("port", port)));
    connect(call, &pod, options, request, client).await
}

async fn connect(
    call: &Call,
    pod: &Value,
    options: Value,
    request: Builder,
    client: Option<OnUpgrade>,
) -> Result<Response, Failure> {
    admission::validate_connection(call, options).await?;
    upgrade(call, pod, request, client.ok_or_else(|| Failure::bad_request("Upgrade request required"))?).await
}

async fn upgrade(call: &Call, pod: &Value, mut request: Builder, client: OnUpgrade) -> Result<Response, Failure> {
    for (name, value) in relay::without_credentials(&call.headers).iter().filter(|(name, _)| is_handshake(name)) {
        request = request.header(name, value);
    }
    Ok(relay::answer(&call.server, Some(client), ask(call, pod, request).await?))
}

/// The headers that set up a stream. No other is passed on.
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
    container: Option<&str>,
    query: impl Iterator<Item = (&'q str, &'q str)>,
) -> Builder {
    let path: Vec<&str> = [what, &call.namespace, &call.name].into_iter().chain(container).collect();
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    http::Request::get(format!("/{}?{query}", path.join("/")))
}

async fn ask(call: &Call, pod: &Value, request: Builder) -> Result<http::Response<Incoming>, Failure> {
    let name = pod["spec"]["nodeName"].as_str();
    let name = name.ok_or_else(|| Failure::BadRequest(format!("pod {} does not have a host assigned", call.name)))?;
    node::ask(&call.server, name, request).await
}
