//! What the server itself asks about nodes. It is worked out once for each version of one, since a question is often
//! about all of them.

use std::net::IpAddr;

use evenkeel_acknowledge::ANNOTATION;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::router;
use serde_json::Value;

use crate::server::Server;
use crate::stored::Summarized;

pub(crate) const NODES: &str = "nodes";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    /// It has yet to report.
    New,
    Ready,
    NotReady,
    /// It has fallen silent.
    Lost,
}

pub(crate) struct Facts {
    pub(crate) readiness: Readiness,
    pub(crate) has_proxy: bool,
    pub(crate) has_router: bool,
    pub(crate) addresses: Vec<IpAddr>,
}

impl Facts {
    pub(crate) fn of(node: &Value) -> Self {
        let (metadata, conditions) = (&node["metadata"], &node["status"]["conditions"]);
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let readiness = match conditions.items().iter().find(|it| it["type"] == "Ready").map(|it| it["status"].text()) {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Lost,
            None if conditions.is_null() => Readiness::New,
            _ => Readiness::NotReady,
        };
        Self {
            readiness,
            has_proxy: annotation(ANNOTATION).is_some(),
            has_router: router::ports(metadata["labels"][router::LABEL].is_string(), annotation).is_some(),
            addresses: addresses(node).collect(),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }
}

/// The addresses by which others reach a node. A `Hostname` is not among them, whatever it looks like.
pub(crate) fn addresses(node: &Value) -> impl Iterator<Item = IpAddr> {
    let listed = node["status"]["addresses"].items().iter();
    let used = listed.filter(|it| it["type"] == "InternalIP" || it["type"] == "ExternalIP");
    used.filter_map(|it| it["address"].text().parse().ok()).map(|address: IpAddr| address.to_canonical())
}

/// All nodes, at one moment.
pub(crate) struct Nodes(Vec<Summarized>);

impl Nodes {
    pub(crate) fn of(server: &Server) -> Self {
        Self(server.summaries(NODES, "").collect())
    }

    /// In the order of their names.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Facts)> {
        self.0.iter().filter_map(|it| Some((&*it.entry.key, it.node.as_deref()?)))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Facts> {
        self.0.get(self.0.binary_search_by(|it| (*it.entry.key).cmp(name)).ok()?)?.node.as_deref()
    }

    /// Those that have this address.
    pub(crate) fn at(&self, address: IpAddr) -> impl Iterator<Item = (&str, &Facts)> {
        self.iter().filter(move |(_, node)| node.addresses.contains(&address))
    }
}
