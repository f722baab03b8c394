//! Whether the cluster works: its operators, each node's connectivity checks made on the spot, and a new pod behind a new
//! Service and Route.

use std::time::Duration;

use evenkeel_cluster::{Cluster, Error, Key, Kind};
use evenkeel_evidence::examination::{self, At, Goal, Look, Seen, Sight};
use evenkeel_evidence::health::NODE_NOT_READY;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::object::Object;
use evenkeel_kinds::openshift::operator::message;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::plan::{Machine, Question};
use crate::kind;
use crate::state::{CANARY, CANARY_PORT};

const NAMESPACE: &str = "openshift-cluster-version";
/// A step lasts this long at least, so that a release which fails just after its start reaches only one machine.
const SOAK: Duration = Duration::from_secs(2);
/// For what is broken, and for what has yet to work.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(40)];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    Waiting(String),
    Failed(String),
}

impl Verdict {
    pub(super) fn cause(&self) -> &str {
        if let Self::Waiting(cause) | Self::Failed(cause) = self { cause } else { "" }
    }
}

enum Trouble {
    Unproven(String),
    Broken(String),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Unproven(format!("a request of the checks failed: {error}"))
    }
}

/// One question, asked again and again.
pub(super) struct Trial {
    pub(super) question: Question,
    /// Of its canary.
    name: String,
    began: Instant,
    broken_since: Option<Instant>,
}

impl Trial {
    pub(super) fn new(question: Question) -> Self {
        Self { question, name: format!("canary-{:08x}", fastrand::u32(..)), began: Instant::now(), broken_since: None }
    }

    pub(super) async fn judge(&mut self, cluster: &Cluster, machines: &[Machine]) -> Verdict {
        let ready: Vec<_> = machines.iter().filter(|it| it.is_ready).map(|it| &*it.name).collect();
        let (finding, least) = match &self.question {
            Question::Health => (
                health(cluster, &ready, &ready).await.and(admits_canary(cluster, ready.first().unwrap_or(&"")).await),
                Duration::ZERO,
            ),
            Question::Gate(node) => {
                let asked = [node.as_str()];
                match tokio::join!(health(cluster, &asked, &ready), canary(cluster, node, &self.name)) {
                    (broken @ Err(Trouble::Broken(_)), _) | (_, broken @ Err(Trouble::Broken(_))) => (broken, SOAK),
                    (health, canary) => (health.and(canary), SOAK),
                }
            }
        };
        self.broken_since =
            matches!(finding, Err(Trouble::Broken(_))).then(|| self.broken_since.unwrap_or_else(Instant::now));
        let is_over =
            self.broken_since.is_some_and(|since| since.elapsed() > PATIENCE[0]) || self.began.elapsed() > PATIENCE[1];
        match finding {
            Ok(()) if self.began.elapsed() >= least => Verdict::Passed,
            Ok(()) => Verdict::Waiting("it has only just started".into()),
            Err(Trouble::Unproven(cause) | Trouble::Broken(cause)) if is_over => Verdict::Failed(cause),
            Err(Trouble::Unproven(cause) | Trouble::Broken(cause)) => Verdict::Waiting(cause),
        }
    }

    /// Of any trial, since one may have been cut short.
    pub(super) async fn remove_canaries(cluster: &Cluster) {
        for (root, plural) in [("/apis/route.openshift.io/v1", "routes"), ("/api/v1", "services"), ("/api/v1", "pods")]
        {
            let request = http::Request::delete(format!("{root}/namespaces/{NAMESPACE}/{plural}?labelSelector=canary"));
            if let Err(error) = async { cluster.send(request.body(Vec::new())?).await }.await {
                tracing::warn!("cannot delete the canaries' {plural}: {error}");
            }
        }
    }
}

async fn look(cluster: &Cluster, looks: impl Iterator<Item = Look>) -> Result<Vec<Seen>, Error> {
    let request = http::Request::post(examination::PATH).body(serde_json::to_vec(&Vec::from_iter(looks))?)?;
    Ok(serde_json::from_str::<Vec<Vec<Seen>>>(&cluster.send(request).await?)?.concat())
}

/// A machine that is away is left out: it catches up later.
async fn health(cluster: &Cluster, asked: &[&str], ready: &[&str]) -> Result<(), Trouble> {
    let looks = asked.iter().take(examination::MOST_LOOKS).map(|node| Look {
        namespace: String::new(),
        name: (*node).into(),
        at: At::Node,
    });
    for Seen { node, sight, .. } in look(cluster, looks).await? {
        let paths = if let Sight::Machine(machine) = sight { machine.paths } else { Vec::new() };
        let mut counted = paths.iter().filter(|it| !matches!(&it.to, Goal::Peer(peer) if !ready.contains(&&**peer)));
        match counted.find_map(|path| Some((&path.to, path.failure.as_ref()?))) {
            Some((goal, failure)) => {
                return Err(Trouble::Broken(format!("the pods of {node} can't reach {goal}: {failure}")));
            }
            None if paths.is_empty() => return Err(Trouble::Unproven(format!("{node} makes no connectivity checks"))),
            None => {}
        }
    }
    let operators = cluster.api_for(kind("config.openshift.io/v1", "ClusterOperator", false)).list("", "", "").await?;
    for operator in operators.items().filter_map(|json| serde_json::from_str::<Value>(json).ok()) {
        let [available, progressing, degraded] =
            ["Available", "Progressing", "Degraded"].map(|name| operator.condition(name));
        if available["status"] != "True"
            || progressing["status"] == "True"
            || (degraded["status"] == "True" && degraded["reason"] != NODE_NOT_READY)
        {
            let (name, message) = (operator["metadata"]["name"].text(), message(&operator).trim_end_matches('.'));
            return Err(Trouble::Unproven(format!("the operator {name} is not healthy: {message}")));
        }
    }
    Ok(())
}

async fn ensure(cluster: &Cluster, kind: Kind, name: &str, mut object: Value) -> Result<Value, Error> {
    let key = Key::new(if kind.namespaced { NAMESPACE } else { "" }, name);
    object["metadata"].set("name", name);
    let api = cluster.api_for(kind);
    match api.get(&key).await? {
        Some(existing) => existing.decode(),
        None => api.create(&key.namespace, &object).await?.decode(),
    }
}

async fn make_namespace(cluster: &Cluster) -> Result<Value, Error> {
    ensure(
        cluster,
        Kind::of::<Namespace>(),
        NAMESPACE,
        json!({"metadata": {"annotations": {"openshift.io/node-selector": ""}}}),
    )
    .await
}

/// What would refuse the canary, such as a webhook, must not be taken for a fault of the release.
async fn admits_canary(cluster: &Cluster, node: &str) -> Result<(), Trouble> {
    make_namespace(cluster).await?;
    let pod = json!({"metadata": {"name": "canary", "labels": {"canary": "dry-run"}}, "spec": pod_on(node)});
    let request = http::Request::post(format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"))
        .header("content-type", "application/json");
    let outcome = async { cluster.send(request.body(pod.to_string().into())?).await }.await;
    outcome.map(drop).map_err(|error| Trouble::Unproven(format!("no canary pod can be made in {NAMESPACE}: {error}")))
}

async fn canary(cluster: &Cluster, node: &str, name: &str) -> Result<(), Trouble> {
    let labels = json!({"canary": name});
    let object = |spec: Value| json!({"metadata": {"labels": labels}, "spec": spec});
    make_namespace(cluster).await?;
    ensure(cluster, Kind::of::<Service>(), name, object(json!({"selector": labels, "ports": [{"port": CANARY_PORT}]})))
        .await?;
    ensure(cluster, kind("route.openshift.io/v1", "Route", true), name, object(json!({"to": {"name": name}}))).await?;
    let pod = ensure(cluster, Kind::of::<Pod>(), name, object(pod_on(node))).await?;
    if pod["status"]["reason"].text().starts_with("OutOf") {
        tracing::info!("{node} has no room for a canary, so only its operators and connectivity checks count");
        return Ok(());
    }
    if pod.condition("Ready")["status"] != "True" {
        let (status, state) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]);
        let said = [&state["waiting"]["message"], &state["waiting"]["reason"], &status["message"], &status["phase"]];
        return Err(Trouble::Unproven(format!(
            "a new pod on {node} is not ready: {}",
            said.iter().find_map(|it| it.as_str()).unwrap_or_default()
        )));
    }
    let looks = [At::ServicePort(CANARY_PORT), At::RouteVisit { secure: false, path: "/".into() }];
    let seen =
        look(cluster, looks.into_iter().map(|at| Look { namespace: NAMESPACE.into(), name: name.into(), at })).await?;
    seen.iter().try_for_each(|it| judge_sight(it, node))?;
    let has_dialled = seen.iter().any(|it| matches!(&it.sight, Sight::Service(service) if !service.dialled.is_empty()));
    has_dialled.then_some(()).ok_or_else(|| Trouble::Unproven(format!("a new pod on {node} is in no Service yet")))
}

fn judge_sight(Seen { node: from, sight, .. }: &Seen, node: &str) -> Result<(), Trouble> {
    let (way, failure) = match sight {
        Sight::Service(service) => match (service.dialled.iter().find_map(|it| it.1.as_ref()), &service.resolved) {
            (Some(failure), _) => ("Service", failure.to_string()),
            (_, Some(Err(failure))) => ("Service's name", failure.to_string()),
            _ => return Ok(()),
        },
        Sight::Visit(visit) if visit.status != Some(200) => (
            "Route",
            visit
                .failure
                .as_ref()
                .map(ToString::to_string)
                .or(visit.router_error.clone())
                .unwrap_or("no answer".into()),
        ),
        _ => return Ok(()),
    };
    Err(Trouble::Broken(format!("a new pod on {node} can't be reached from {from} through its {way}: {failure}")))
}

fn pod_on(node: &str) -> Value {
    let container = json!({
        "name": "canary", "image": CANARY, "imagePullPolicy": "Never",
        "readinessProbe": {"httpGet": {"port": CANARY_PORT}, "periodSeconds": 1},
        "securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}},
    });
    json!({
        "nodeName": node, "containers": [container], "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical", "terminationGracePeriodSeconds": 1,
    })
}
