//! Which right each look takes, and which nodes are to do what for it.
//!
//! A look needs the right with which the client could find the same out by hand. Every address comes from a stored
//! object, except that of a connection from a pod, which is admitted as an `exec` is.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::Arc;

use evenkeel_evidence::examination::{At, Look, Sight, Task};
use evenkeel_kinds::Subresource;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::{route, router};
use serde_json::{Value, json};

use super::service::Expected;
use crate::access::{self, Action, User};
use crate::admission;
use crate::call::{Call, Notes};
use crate::failure::Failure;
use crate::http::Query;
use crate::server::Server;
use crate::special::node;

/// A Service is looked at on this many nodes: first those of its pods, then by name.
const MOST_NODES: usize = 32;
/// Looks that send something, where the others only read.
const MOST_CONNECTIONS: usize = 512;

pub(super) enum Plan {
    /// No node is asked.
    Settled(Sight),
    Ask {
        nodes: Vec<String>,
        task: Task,
        expected: Option<Expected>,
    },
}

pub(super) struct Planner<'a> {
    server: &'a Arc<Server>,
    user: &'a Arc<User>,
    notes: &'a Arc<Notes>,
    /// The ready ones.
    nodes: BTreeMap<String, Value>,
    pub(super) knows_nodes: bool,
    connections: usize,
}

impl<'a> Planner<'a> {
    pub(super) fn new(server: &'a Arc<Server>, user: &'a Arc<User>, notes: &'a Arc<Notes>) -> Result<Self, Failure> {
        let ready = server.objects("nodes", "")?.into_iter().filter(|node| node.condition("Ready")["status"] == "True");
        let nodes = ready.map(|node| (node["metadata"]["name"].text().to_owned(), node)).collect();
        let knows_nodes = access::grant(server, user, &Action::on("list", "", "nodes")).is_some();
        Ok(Self { server, user, notes, nodes, knows_nodes, connections: 0 })
    }

    pub(super) async fn plan(&mut self, look: &Look) -> Result<Plan, Failure> {
        let on = |verb, group, resource, subresource| Action {
            namespace: &look.namespace,
            name: if verb == "list" { "" } else { &look.name },
            subresource,
            ..Action::on(verb, group, resource)
        };
        let (collection, needed) = match look.at {
            At::Node => ("nodes", vec![Action::on("list", "", "nodes")]),
            At::ServicePort(_) => {
                ("services", vec![on("get", "", "services", ""), on("list", "discovery.k8s.io", "endpointslices", "")])
            }
            At::RouteVisit { .. } => {
                let proxy = Action { name: "", ..on("get", "", "services", "proxy") };
                (route::COLLECTION, vec![on("get", route::GROUP, "routes", ""), proxy])
            }
            _ => ("pods", vec![on("get", "", "pods", ""), on("create", "", "pods", "exec")]),
        };
        if let Some(lacking) = needed.iter().find(|action| access::grant(self.server, self.user, action).is_none()) {
            return Ok(Plan::Settled(Sight::Forbidden(lacking.to_string())));
        }
        self.connections += usize::from(matches!(
            look.at,
            At::ServicePort(_) | At::RouteVisit { .. } | At::FromPod { .. } | At::PodFile { .. }
        ));
        if self.connections > MOST_CONNECTIONS {
            return Err(Failure::BadRequest(format!(
                "at most {MOST_CONNECTIONS} looks may be at Services, Routes and files"
            )));
        }
        let plan = match self.server.object(collection, &look.namespace, &look.name)? {
            None => None,
            Some(object) => match &look.at {
                At::Node => Some(self.on_node(&look.name, Task::Machine)),
                At::ServicePort(port) => self.of_service(&object, *port)?,
                At::RouteVisit { secure, path } => self.of_route(&object, *secure, path),
                _ => self.of_pod(&object, look).await?,
            },
        };
        Ok(plan.unwrap_or(Plan::Settled(Sight::Nothing)))
    }

    /// A node that isn't ready is known to be away, and would only use up the time.
    fn on_node(&self, name: &str, task: Task) -> Plan {
        match self.nodes.contains_key(name) {
            true => Plan::Ask { nodes: vec![name.into()], task, expected: None },
            false => Plan::Settled(Sight::Nothing),
        }
    }

    async fn of_pod(&self, pod: &Value, look: &Look) -> Result<Option<Plan>, Failure> {
        let uid = pod["metadata"]["uid"].text().to_owned();
        let (task, command) = match look.at.clone() {
            At::PodFile { container, path } => {
                (Task::File { uid, container, path: path.clone() }, Some(json!(["stat", path])))
            }
            At::FromPod { host, port } => {
                (Task::Dial { uid, host: host.clone(), port }, Some(json!(["connect", host, port.to_string()])))
            }
            At::PodSockets if pod["spec"]["hostNetwork"] == true && !self.knows_nodes => {
                return Ok(Some(Plan::Settled(Sight::Forbidden("look at a node's own sockets".into()))));
            }
            At::PodSockets => (Task::Sockets { uid }, None),
            _ => (Task::Machine, None),
        };
        if let Some(command) = command
            && let Err(refusal) = self.admit_as_exec(pod, look, command).await
        {
            return Ok(Some(Plan::Settled(Sight::Forbidden(format!("enter the pod: {refusal}")))));
        }
        Ok(pod["spec"]["nodeName"].as_str().map(|node| self.on_node(node, task)))
    }

    async fn admit_as_exec(&self, pod: &Value, look: &Look, command: Value) -> Result<(), Failure> {
        let call = Call {
            server: self.server.clone(),
            user: self.user.clone(),
            resource: self.server.catalog.collection("pods").ok_or(Failure::NoSuchPath)?,
            subresource: Some(Subresource::Exec),
            namespace: look.namespace.clone(),
            name: look.name.clone(),
            query: Query::parse(""),
            headers: http::HeaderMap::new(),
            notes: self.notes.clone(),
            moves_tags: false,
        };
        call.annotate(format!("examination.evenkeel.io/{}.{}", look.namespace, look.name), command.to_string());
        let container = &pod["spec"]["containers"][0]["name"];
        admission::validate_connection(&call, json!({"container": container, "command": command})).await
    }

    fn of_service(&self, service: &Value, port: u16) -> Result<Option<Plan>, Failure> {
        let Some((task, expected)) = Expected::of(self.server, service, port, self.knows_nodes)? else {
            return Ok(None);
        };
        let mut nodes: Vec<_> = self.nodes.keys().cloned().collect();
        nodes.sort_by_key(|node| !expected.nodes.contains(node));
        nodes.truncate(MOST_NODES);
        Ok(Some(Plan::Ask { nodes, task, expected: Some(expected) }))
    }

    fn of_route(&self, route: &Value, secure: bool, path: &str) -> Option<Plan> {
        let is_admitted =
            |it: &&Value| it["conditions"].items().iter().any(|it| it["type"] == "Admitted" && it["status"] == "True");
        let host = route["status"]["ingress"].items().iter().find(is_admitted)?["host"].text().to_owned();
        let (name, ports) = self.nodes.iter().find_map(|(name, node)| {
            let annotation = |key: &str| node["metadata"]["annotations"][key].as_str();
            Some((name, router::ports(node["metadata"]["labels"][router::LABEL].is_string(), annotation)?))
        })?;
        let std::net::IpAddr::V4(ip) = node::address(self.server, name).ok()?.ip() else { return None };
        let task =
            Task::Visit { router: SocketAddrV4::new(ip, ports[usize::from(secure)]), host, secure, path: path.into() };
        // A path that isn't one could name another host.
        path.starts_with('/').then(|| self.on_node(name, task))
    }
}
