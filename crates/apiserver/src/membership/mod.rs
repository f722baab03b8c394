//! How a node joins, and how its membership ends.
//!
//! A node fetches the [`AUTHORITY`] and checks it against its token. Over a connection that it now trusts, it reads the
//! [`SETTINGS`], and if those suit it, asks to [`JOIN`]. That creates its Node, and gives it certificates which hold for
//! as long as that object does. With them it can [`RENEW`] or, once they have expired, [`REVIVE`].
//!
//! A server asks to [`JOIN_AS_SERVER`] instead, and gets the cluster's own keys.

pub(crate) mod recall;
pub mod token;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_kinds::check::names;
use evenkeel_kinds::core::JOINED_WITH;
use evenkeel_kinds::json::Json;
use evenkeel_pki::{Authority, Binding, NodeSet, Revival};
use futures::future::BoxFuture;
use http::request::Parts;
use http::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::access::User;
use crate::failure::Failure;
use crate::http::{Body, Response, respond};
use crate::nodes::{NODES, Nodes};
use crate::read::narrowed::{By, Narrowed};
use crate::server::Server;
use crate::{own, write};

/// GET: the PEM of the cluster's authority.
pub const AUTHORITY: &str = "/evenkeel/v1/authority";
/// POST a token, as a JSON string: [`Config::settings`].
pub const SETTINGS: &str = "/evenkeel/v1/settings";
/// POST an [`Application`]: a [`Grant`].
pub const JOIN: &str = "/evenkeel/v1/join";
/// POST new public keys, as the node: a [`Grant`].
pub const RENEW: &str = "/evenkeel/v1/renew";
/// POST a [`Revival`]: a [`Grant`].
pub const REVIVE: &str = "/evenkeel/v1/revive";
/// POST a [`Candidate`]: an [`Inheritance`].
pub const JOIN_AS_SERVER: &str = "/evenkeel/v1/join-as-server";
/// The reason of the 401 that the certificates of a removed node get.
pub const REMOVED: &str = "NodeRemoved";
/// Anybody may send these, so they may hold a seat only briefly.
const BODY_TIME: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 64 << 10;

pub struct Config {
    /// The PEM of the authority that the server's own certificate is from.
    pub authority: String,
    /// The server trusts it for clients and for nodes' ports, but no client trusts it for the API.
    pub signer: Arc<Authority>,
    /// What nodes are told about the cluster.
    pub settings: Value,
    /// The name of the server's own node, which is taken even while that has no object.
    pub own_node: Option<String>,
    /// How many nodes the pod range has room for.
    pub most_nodes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    pub token: String,
    pub name: String,
    pub address: Ipv4Addr,
    pub keys: NodeSet,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub settings: Value,
    pub certificates: NodeSet,
}

/// It shows the token's hash. With the token itself, the server that is asked could open what it only keeps.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub token_id: String,
    pub token_hash: String,
    /// The name and the address of its node, if it is to run one.
    pub node: Option<(String, Ipv4Addr)>,
}

#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    /// What the token's maker sealed with it.
    pub sealed: Vec<u8>,
    pub store_keys: evenkeel_store::Keys,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Authority,
    Settings,
    Join,
    Renew,
    Revive,
    JoinAsServer,
}

impl Step {
    pub(crate) fn of(request: &Parts) -> Option<Self> {
        match (request.method.as_str(), request.uri.path()) {
            ("GET", AUTHORITY) => Some(Self::Authority),
            ("POST", SETTINGS) => Some(Self::Settings),
            ("POST", JOIN) => Some(Self::Join),
            ("POST", RENEW) => Some(Self::Renew),
            ("POST", REVIVE) => Some(Self::Revive),
            ("POST", JOIN_AS_SERVER) => Some(Self::JoinAsServer),
            _ => None,
        }
    }
}

/// Boxed, because a join makes a request of its own.
pub(crate) fn answer<'a>(
    server: &'a Arc<Server>,
    user: &'a User,
    step: Step,
    body: Body,
) -> BoxFuture<'a, Result<Response, Failure>> {
    Box::pin(take(server, user, step, body))
}

async fn take(server: &Arc<Server>, user: &User, step: Step, body: Body) -> Result<Response, Failure> {
    let config = &server.config.joining;
    let (node, keys) = match step {
        Step::Authority => return Ok(respond::bytes(StatusCode::OK, respond::TEXT, config.authority.clone())),
        Step::Settings => {
            token::check(server, &read::<String>(body).await?)?;
            return Ok(respond::json(StatusCode::OK, &config.settings));
        }
        Step::Join => {
            let application: Application = read(body).await?;
            (admit(server, &application).await?, application.keys)
        }
        Step::Renew => {
            let node = user.node().map(|name| binding(server, name)).transpose()?.flatten();
            let node = node.filter(|node| node.uid == user.uid);
            let refused = || refusal(403, "Forbidden", "only a node that has joined can renew its certificates");
            (node.ok_or_else(refused)?, read(body).await?)
        }
        Step::Revive => {
            let revival: Revival = read(body).await?;
            let sender = revival.sender(&config.signer).filter(|peer| peer.user.starts_with("system:node:"));
            let node = sender.and_then(|peer| peer.node).ok_or(Failure::Unauthorized)?;
            require_member(server, &node)?;
            (node, revival.keys)
        }
        Step::JoinAsServer => return Ok(respond::json(StatusCode::OK, &json!(bequeath(server, &read(body).await?)?))),
    };
    let certificates = config.signer.certify_node(&node, &keys).map_err(Failure::bad_request)?;
    Ok(respond::json(StatusCode::OK, &json!(Grant { settings: config.settings.clone(), certificates })))
}

fn bequeath(server: &Server, candidate: &Candidate) -> Result<Inheritance, Failure> {
    let sealed = token::sealed(server, &candidate.token_id, &candidate.token_hash)?;
    match candidate.node.as_ref().and_then(|(name, address)| obstacle(server, name, *address)) {
        Some(why) => Err(refusal(409, "Conflict", &why)),
        None => Ok(Inheritance { sealed, store_keys: server.store.keys().borrow().clone() }),
    }
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Failure> {
    let bytes =
        tokio::time::timeout(BODY_TIME, write::read_up_to(MOST_BYTES, body)).await.map_err(|_| Failure::Timeout)?;
    serde_json::from_slice(&bytes?).map_err(Failure::bad_request)
}

/// Creates the Node, after every check that could refuse it.
async fn admit(server: &Arc<Server>, application: &Application) -> Result<Binding, Failure> {
    let Application { token, name, address, keys } = application;
    let token = token::check(server, token)?;
    keys.check().map_err(Failure::bad_request)?;
    if names::routable_ip(&address.to_string()).is_err() || server.config.service_range.contains(address) {
        return Err(refusal(400, "BadRequest", &format!("{address} can't be a node's address: set another --node-ip")));
    }
    let _alone = server.joining.lock().await;
    if let Some(why) = obstacle(server, name, *address) {
        return Err(refusal(409, "Conflict", &why));
    }
    let labels = json!({"node-role.kubernetes.io/worker": ""});
    let node = json!({
        "metadata": {"name": name, "labels": labels, "annotations": {JOINED_WITH: token.id}},
        "status": {"addresses": [{"type": "InternalIP", "address": address}]},
    });
    own::send(server, Request::post("/api/v1/nodes"), &node).await?;
    binding(server, name)?.ok_or_else(|| refusal(409, "Conflict", "the node was deleted or changed as it joined"))
}

fn obstacle(server: &Server, name: &str, address: Ipv4Addr) -> Option<String> {
    let (Config { own_node, most_nodes: most, .. }, nodes) = (&server.config.joining, Nodes::of(server));
    if own_node.as_deref() == Some(name) {
        Some(format!("the name {name} is taken by the server: set another --node-name"))
    } else if nodes.get(name).is_some() {
        Some(format!("the name {name} is taken: set another --node-name, or free it with `oc delete node {name}`"))
    } else if let Some((other, _)) = nodes.at(address.into()).next() {
        Some(format!("node {other} has the address {address}: set another --node-ip, or `oc delete node {other}`"))
    } else {
        let count = nodes.iter().count() + own_node.iter().filter(|own| nodes.get(own).is_none()).count();
        (count >= *most).then(|| format!("the cluster's pod range has no room for more nodes than {most}"))
    }
}

fn refusal(code: u16, reason: &str, message: &str) -> Failure {
    Failure::Relayed(json!({"code": code, "reason": reason, "message": message}))
}

pub(crate) fn has_joined(node: &Value) -> bool {
    node["metadata"]["annotations"][JOINED_WITH].is_string()
}

/// What the certificates of the node of this name are bound to, if it is one that has joined.
pub(crate) fn binding(server: &Server, name: &str) -> Result<Option<Binding>, Failure> {
    let node = server.object("nodes", "", name)?.filter(has_joined);
    Ok(node.map(|node| Binding { name: name.into(), uid: node["metadata"]["uid"].text().into() }))
}

fn is_member(server: &Server, node: &Binding) -> bool {
    server.summary("nodes", "", &node.name).is_some_and(|found| *found.uid == node.uid)
}

pub(crate) fn require_member(server: &Server, node: &Binding) -> Result<(), Failure> {
    match is_member(server, node) {
        true => Ok(()),
        false => Err(refusal(401, REMOVED, &format!("node {} was removed from the cluster", node.name))),
    }
}

/// Completes when a member is removed, whose watches must not go on to show what is meant for its successor.
pub(crate) async fn removal(server: &Arc<Server>, node: Option<&Binding>) {
    let mut since = server.store.revision();
    // One that is no member any more keeps its connection, to be told so.
    let member = node.filter(|node| is_member(server, node)).zip(server.catalog.collection(NODES));
    let Some((node, resource)) = member else { return std::future::pending().await };
    while is_member(server, node) {
        let mut changes = Narrowed::new(server, &resource, since, Some((By::Name, &node.name)));
        while changes.next().await.is_ok_and(|all| all.iter().all(|it| *it.entry.key != node.name)) {}
        since = server.store.revision();
        // A store that has closed ends the wait at once.
        tokio::task::yield_now().await;
    }
}
