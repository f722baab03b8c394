//! What the nodes should do with a Service's port, to hold their rules against.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use evenkeel_acknowledge::SERVICE_NAME;
use evenkeel_evidence::examination::{Sight, Task};
use evenkeel_kinds::json::Json;
use serde_json::Value;

use crate::acknowledgements::SLICES;
use crate::failure::Failure;
use crate::server::Server;
use crate::stored::{self, Summarized};

/// One pod on each of this many nodes is dialled, besides the Service's own address.
const MOST_DIALLED: usize = 4;

pub(super) struct Expected {
    namespace: String,
    name: String,
    /// Of each of its slices.
    revisions: Vec<u64>,
    /// Ready or not.
    listed: BTreeSet<SocketAddrV4>,
    /// Whether every node must have some endpoint for it.
    is_served: bool,
    /// Those of its pods.
    pub(super) nodes: BTreeSet<String>,
}

fn slices(server: &Server, namespace: &str, name: &str) -> Vec<Summarized> {
    server.summaries(SLICES, namespace).filter(|slice| slice.label(SERVICE_NAME) == Some(name)).collect()
}

impl Expected {
    /// The endpoints of a Service without a selector are anybody's choice, so they are dialled only if `is_trusted`.
    pub(super) fn of(
        server: &Server,
        service: &Value,
        port: u16,
        is_trusted: bool,
    ) -> Result<Option<(Task, Self)>, Failure> {
        let (spec, [namespace, name]) =
            (&service["spec"], ["namespace", "name"].map(|it| service["metadata"][it].text()));
        let ports: Vec<_> = spec["ports"].items().iter().filter(|it| it["port"] == port).collect();
        let Some(ip) = spec["clusterIP"].text().parse().ok().filter(|_| !ports.is_empty()) else { return Ok(None) };
        let (slices, mut listed, mut nodes) = (slices(server, namespace, name), BTreeSet::new(), BTreeSet::new());
        let (mut ready, mut over_tcp) = (false, BTreeMap::new());
        for slice in slices.iter().map(|slice| stored::decode(&slice.entry)) {
            let slice = slice?;
            let own = slice["ports"]
                .items()
                .iter()
                .filter(|it| ports.iter().any(|own| own["name"].text() == it["name"].text()));
            for (target, endpoint) in
                own.flat_map(|target| slice["endpoints"].items().iter().map(move |it| (target, it)))
            {
                let (Ok(ip), Ok(port)) = (endpoint["addresses"][0].text().parse(), target["port"].int().try_into())
                else {
                    continue;
                };
                let (address, node) = (SocketAddrV4::new(ip, port), endpoint["nodeName"].text().to_owned());
                listed.insert(address);
                ready |= endpoint["conditions"]["ready"] != false;
                if endpoint["conditions"]["ready"] != false && target["protocol"] == "TCP" {
                    over_tcp.entry(node.clone()).or_insert(address);
                }
                nodes.insert(node);
            }
        }
        let (address, is_served) = (SocketAddrV4::new(ip, port), ready && spec["internalTrafficPolicy"] != "Local");
        let may_dial = !over_tcp.is_empty() && (is_trusted || !spec["selector"].is_blank());
        let dial = is_served.then_some(address).into_iter().chain(over_tcp.into_values().take(MOST_DIALLED));
        let task = Task::Service {
            name: format!("{name}.{namespace}.svc"),
            address,
            dial: dial.filter(|_| may_dial).collect(),
        };
        let revisions = slices.iter().map(|slice| slice.entry.revision).collect();
        Ok(Some((task, Self { namespace: namespace.into(), name: name.into(), revisions, listed, is_served, nodes })))
    }

    /// Whether the endpoints are still those that the nodes were asked about. If not, a pod that was dialled may be gone.
    pub(super) fn is_current(&self, server: &Server) -> bool {
        slices(server, &self.namespace, &self.name)
            .iter()
            .map(|it| it.entry.revision)
            .eq(self.revisions.iter().copied())
    }

    /// Whether a node has long been behind, or says that it isn't and has other rules.
    pub(super) fn is_missed_by(&self, server: &Server, node: &str, sight: &Sight) -> bool {
        let latest = self.revisions.iter().copied().max().unwrap_or(0);
        let differs = |programmed: &Vec<SocketAddrV4>| {
            (programmed.is_empty() && self.is_served) || programmed.iter().any(|it| !self.listed.contains(it))
        };
        server.acknowledgements.is_long_behind(node, latest)
            || matches!(sight, Sight::Service(seen) if seen.revision >= latest && seen.programmed.as_ref().is_some_and(differs) && self.is_current(server))
    }
}
