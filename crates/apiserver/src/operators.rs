//! Takes the processes' reports of their parts, and keeps a ClusterOperator true for each part.
//!
//! Reports are held in memory, and told to any other servers. The objects go straight to the store, so that they stay true under a broken webhook.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_evidence::health::{self, Health, PARTS, REPORT_EVERY, Report, SILENCE, State};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::registry;
use evenkeel_kinds::openshift::operator::COLLECTION;
use evenkeel_kinds::openshift::{config, connectivity, hosted, router, service_ca};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::access::{User, edge};
use crate::bootstrap::Seeds;
use crate::failure::{Failure, Subject};
use crate::http::{Body, Response, respond};
use crate::nodes::{Nodes, Readiness};
use crate::server::Server;
use crate::{own, servers, write};

const TOPIC: &str = "health";
const MOST_BYTES: usize = 16 << 10;
const PAUSE_FOR_A_REPORT: Duration = Duration::from_micros(100);
/// `oc adm upgrade status` counts only the operators that have such an annotation.
const INCLUDED: &str = "include.release.openshift.io/self-managed-high-availability";

#[derive(Default)]
pub(crate) struct Operators {
    /// By part and node.
    reports: Mutex<BTreeMap<(String, String), (Health, Instant)>>,
    changed: Notify,
}

pub(crate) async fn answer(server: &Server, user: &User, body: Body) -> Result<Response, Failure> {
    let report: Report =
        serde_json::from_slice(&write::read_up_to(MOST_BYTES, body).await?).map_err(Failure::bad_request)?;
    let (node, own_parts): (_, &[&str]) = match (user.node(), edge::node_of(user)) {
        (Some(node), _) => (node, &[health::NODE, health::NETWORK, health::CONNECTIVITY]),
        (_, Some(node)) => (node, &[health::DNS, health::ROUTER]),
        _ if user.is_administrator() => (&*report.node, &PARTS),
        _ => return Err(Failure::Forbidden(Subject::default(), "only the platform's processes may report".into())),
    };
    let mut reports = server.operators.reports.lock();
    for health in report.parts.iter().filter(|health| own_parts.contains(&&*health.part)) {
        let before = reports.insert((health.part.clone(), node.into()), (health.clone(), Instant::now()));
        if before.is_none_or(|(before, heard)| before != *health || heard.elapsed() > SILENCE) {
            server.operators.changed.notify_one();
        }
    }
    Ok(respond::json(StatusCode::OK, &json!({})))
}

pub(crate) async fn run(server: Arc<Server>) {
    let (started, mut since) = (Instant::now(), server.store.revision());
    loop {
        let news = async {
            tokio::select! {
                () = server.operators.changed.notified() => {}
                () = servers::news(&server, TOPIC, since) => {}
            }
        };
        let _ = timeout(REPORT_EVERY, news).await;
        since = server.store.revision();
        if let Err(cause) = publish(&server, started.elapsed() > SILENCE).await {
            tracing::debug!("cannot write the ClusterOperators: {cause}");
        }
        // Each pass reads every report, so many nodes that report at once must share one.
        let reports = server.operators.reports.lock().len();
        tokio::time::sleep(PAUSE_FOR_A_REPORT * u32::try_from(reports).unwrap_or(u32::MAX)).await;
    }
}

/// Until `all_have_had_time`, a part that hasn't reported to this server is left as it stands.
async fn publish(server: &Server, all_have_had_time: bool) -> Result<(), Failure> {
    let nodes = Nodes::of(server);
    let mut reports = heard(server, &nodes);
    servers::tell(server, TOPIC, &reports).await?;
    if !servers::is_eldest(server) {
        return Ok(());
    }
    reports.extend(servers::told::<Vec<(String, Health)>>(server, TOPIC).into_iter().flat_map(|(_, theirs)| theirs));
    // A node that has turned to another server is silent only at its last.
    reports.sort_by_key(|(_, health)| health.state != State::Silent);
    let away: Vec<_> = servers::away(server).into_iter().filter(|name| nodes.get(name).is_some()).collect();
    let mut seeds = Seeds::default();
    for part in PARTS {
        let stand_in = |state| Health { part: part.into(), state, last_restart: None, version: None };
        let mut instances = BTreeMap::new();
        instances.extend(away.iter().filter(|_| part == health::API).map(|name| (&**name, stand_in(State::Silent))));
        for (node, health) in reports.iter().filter(|(_, health)| health.part == part) {
            if nodes.get(node).is_none_or(|node| node.is_ready() && (part != health::ROUTER || node.has_router)) {
                instances.insert(&**node, health.clone());
            }
        }
        let is_planned = server.config.parts.contains(&part);
        if part == health::NODE && (is_planned || !instances.is_empty()) {
            let unready = nodes.iter().filter(|(_, node)| node.readiness != Readiness::New && !node.is_ready());
            instances.extend(unready.map(|(name, _)| (name, stand_in(State::NodeNotReady))));
        }
        if instances.is_empty() && is_planned && all_have_had_time {
            instances.insert("the server", stand_in(State::Silent));
        }
        match (server.object(COLLECTION, "", part)?, instances.is_empty()) {
            (Some(stored), true) if !is_planned && all_have_had_time => seeds.remove(COLLECTION, stored)?,
            (_, true) => {}
            (stored, false) => {
                let wanted = operator(server, part, stored.clone(), &Vec::from_iter(instances))?;
                if stored.as_ref() != Some(&wanted) {
                    seeds.add(COLLECTION, wanted)?;
                }
            }
        }
    }
    seeds.store_unless_overtaken(server).await.map(drop)
}

/// Each part on each node that reports to this server.
fn heard(server: &Server, nodes: &Nodes) -> Vec<(String, Health)> {
    let mut reports = server.operators.reports.lock();
    reports.retain(|(_, node), (_, heard)| nodes.get(node).is_some() || heard.elapsed() <= SILENCE);
    let silent = |part: &str| Health { part: part.into(), state: State::Silent, last_restart: None, version: None };
    reports
        .iter()
        .map(|((part, node), (health, heard))| {
            (node.clone(), if heard.elapsed() > SILENCE { silent(part) } else { health.clone() })
        })
        .collect()
}

fn operator(
    server: &Server,
    part: &str,
    stored: Option<Value>,
    instances: &[(&str, Health)],
) -> Result<Value, Failure> {
    let resource = server.catalog.collection(COLLECTION).ok_or(Failure::NoSuchPath)?;
    let mut object = stored.unwrap_or_else(|| {
        let metadata = json!({"name": part, "generation": 1, "annotations": {INCLUDED: "true"}});
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata})
    });
    let status = &mut object["status"];
    // The first changes once an upgrade is complete, since `oc` takes it for that. The second, once the part has it everywhere.
    let version = server.object(config::VERSIONS, "", config::VERSION_NAME)?.unwrap_or_default();
    let mut versions = instances.iter().filter_map(|(_, health)| health.version.as_deref());
    let own = versions
        .next()
        .filter(|first| versions.all(|it| it == *first))
        .unwrap_or(status["versions"][1]["version"].text());
    let versions =
        json!([{"name": "operator", "version": config::completed(&version)}, {"name": "evenkeel", "version": own}]);
    status.set("versions", versions);
    status.set("relatedObjects", related(part));
    for it in health::conditions(instances) {
        own::set_condition(status, own::condition(it.name, it.holds, it.reason, &it.message));
    }
    resource.normalize(&mut object).map_err(Failure::internal)?;
    Ok(object)
}

/// What `oc adm inspect` collects with the operator.
fn related(part: &str) -> Vec<Value> {
    let object = |group: &str, resource: &str, name: &str| json!({"group": group, "resource": resource, "name": name});
    let namespace = |name| object("", "namespaces", name);
    match part {
        health::API => vec![namespace(config::NAMESPACE), object("apiregistration.k8s.io", "apiservices", "")],
        health::CONTROLLERS => vec![namespace(service_ca::NAMESPACE)],
        health::SCHEDULER => vec![object(config::GROUP, "schedulers", config::NAME)],
        health::DNS => vec![object(config::GROUP, "dnses", config::NAME)],
        health::NETWORK => vec![object(config::GROUP, "networks", config::NAME), object("", "nodes", "")],
        health::ROUTER => vec![namespace(router::NAMESPACE)],
        health::REGISTRY => vec![namespace(registry::NAMESPACE)],
        health::CATALOG => vec![object(evenkeel_kinds::service_catalog::GROUP, "clusterservicebrokers", "")],
        health::CONSOLE => vec![namespace(hosted::CONSOLE.namespace)],
        health::TEMPLATE_BROKER => vec![namespace(hosted::TEMPLATE_BROKER.namespace)],
        health::CONNECTIVITY => {
            let mut checks = object(connectivity::GROUP, connectivity::PLURAL, "");
            checks.set("namespace", connectivity::NAMESPACE);
            vec![namespace(connectivity::NAMESPACE), checks]
        }
        _ => vec![object("", "nodes", "")],
    }
}
