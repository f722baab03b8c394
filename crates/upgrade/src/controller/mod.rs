//! Moves the stored state on. It remembers nothing but how long it has waited, so any server of either version can take
//! over at any step, as one must when its own process is replaced.

mod gate;
mod plan;
mod pools;
mod status;
#[cfg(test)]
mod tests;
mod updates;

use std::time::Duration;

use evenkeel_cluster::{Api, Cache, Change, Cluster, Error, Key, now, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config::{GROUP, VERSION_NAME};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Node};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::gate::{Trial, Verdict};
use self::plan::{Machine, Seen};
use self::updates::{Offers, Setting};
use crate::state::{KEY, MAP, Phase, REPORT, Release, State, Wish};
use crate::{config_map, kind, listed};

/// Leaves a new cluster to its first pods.
const START_AFTER: Duration = Duration::from_millis(500);
const BUSY_PAUSE: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const IDLE_PAUSE: Duration = Duration::from_secs(300);
/// A pass reads every node, so in a large cluster several changes must share one.
const PAUSE_FOR_A_NODE: Duration = Duration::from_micros(500);

struct Controller<'c> {
    cluster: &'c Cluster,
    own: Release,
    versions: Api,
    nodes: Cache<Node>,
    setting: watch::Sender<Setting>,
    offers: watch::Receiver<Offers>,
    trial: Option<Trial>,
    moved: Instant,
}

/// `own` is what a new cluster is taken to run.
#[inline(never)]
pub fn run(cluster: Cluster, own: Release) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        if config_map(&cluster, MAP).await.is_ok_and(|map| map.is_null()) {
            sleep(START_AFTER).await;
        }
        let (setting, offers) = (watch::Sender::default(), watch::Sender::new(updates::unconfigured()));
        let versions = cluster.api_for(kind(&format!("{GROUP}/v1"), "ClusterVersion", false));
        let (following, nodes) = (updates::follow(&cluster, setting.subscribe(), &offers), cluster.cache().await);
        let controller = Controller {
            cluster: &cluster,
            own,
            versions,
            nodes,
            setting,
            offers: offers.subscribe(),
            trial: None,
            moved: Instant::now(),
        };
        tokio::join!(following, controller.keep());
    })
}

fn is_ready(node: &Node) -> bool {
    node.status
        .iter()
        .flat_map(|it| it.conditions.iter().flatten())
        .any(|it| it.type_ == "Ready" && it.status == "True")
}

fn matters(change: &Change<Node>) -> bool {
    let essence = |node: &Node| (is_ready(node), selector::annotation(&node.metadata, REPORT).map(String::from));
    change.old.as_deref().map(essence) != change.new.as_deref().map(essence)
}

impl Controller<'_> {
    async fn keep(mut self) {
        let requests = self.cluster.metadata(self.versions.kind().clone()).await;
        let (mut requests, mut nodes, mut has_stand_in) = (requests.subscribe(), self.nodes.subscribe(), false);
        loop {
            has_stand_in = has_stand_in || pools::make_stand_in(self.cluster).await.is_ok();
            let pause = self.pass().await.unwrap_or_else(|error| {
                tracing::info!("following the cluster's version: {error}");
                if error.is_conflict() { BUSY_PAUSE } else { RETRY_PAUSE }
            });
            tokio::select! {
                _ = requests.batch() => {}
                () = async { while !nodes.batch().await.iter().any(matters) {} } => {
                    sleep(PAUSE_FOR_A_NODE * self.nodes.list().len().try_into().unwrap_or(u32::MAX)).await;
                }
                Ok(()) = self.offers.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Those that report a release, servers first.
    fn machines(&self) -> Vec<Machine> {
        let machine = |node: &Node| {
            let report = serde_json::from_str(selector::annotation(&node.metadata, REPORT)?).ok()?;
            Some(Machine { name: node.metadata.name.clone()?, is_ready: is_ready(node), report })
        };
        let mut all: Vec<Machine> = self.nodes.list().iter().filter_map(|node| machine(node)).collect();
        all.sort_by(|a, b| (!a.report.is_server, &a.name).cmp(&(!b.report.is_server, &b.name)));
        all
    }

    /// Every server must take part, since they share the data.
    async fn obstacle(&self, machines: &[Machine]) -> Result<Option<String>, Error> {
        let endpoints = self.cluster.api::<Endpoints>().get(&Key::new("default", "kubernetes")).await?;
        let serving = endpoints.map_or(Ok(Value::Null), |it| it.decode())?["subsets"][0]["addresses"].items().len();
        let servers: Vec<_> = machines.iter().filter(|it| it.report.is_server).collect();
        let away: Vec<_> = servers.iter().filter(|it| !it.is_ready).map(|it| it.name.clone()).collect();
        Ok(match () {
            () if !away.is_empty() => Some(format!("a server is away: {}", listed(&away))),
            () if servers.len() < serving.max(1) => {
                Some("a server that runs without the parts node and network can be upgraded only by hand".into())
            }
            () => None,
        })
    }

    async fn judge(&mut self, state: &State, machines: &[Machine]) -> Option<Verdict> {
        let question = plan::question(state, machines);
        self.trial =
            self.trial.take().filter(|trial| Some(&trial.question) == question.as_ref()).or(question.map(Trial::new));
        Some(self.trial.as_mut()?.judge(self.cluster, machines).await)
    }

    /// Returns how long the next may wait.
    async fn pass(&mut self) -> Result<Duration, Error> {
        let (map, key) = (config_map(self.cluster, MAP).await?, Key::global(VERSION_NAME));
        let Some(version) = self.versions.get(&key).await?.map(|it| it.decode::<Value>()).transpose()? else {
            return Ok(IDLE_PAUSE);
        };
        let (spec, generation, stored) = (
            &version["spec"],
            version["metadata"]["generation"].int(),
            serde_json::from_str::<State>(map["data"][KEY].text()).ok(),
        );
        let setting = Setting {
            upstream: spec["upstream"].text().into(),
            channel: spec["channel"].text().into(),
            version: stored.as_ref().map(|it| it.current.version.clone()),
        };
        self.setting.send_if_modified(|known| std::mem::replace(known, setting.clone()) != setting);

        let (before, machines) = (stored.clone().unwrap_or_else(|| State::new(self.own.clone())), self.machines());
        let (obstacle, verdict, offers) = (
            self.obstacle(&machines).await?,
            self.judge(&before, &machines).await,
            self.offers.borrow_and_update().clone(),
        );
        let offered = status::available(&before, &machines, &offers)
            .into_iter()
            .map(|it| Wish { version: it.shown(), image: it.image() });
        let known = Vec::from_iter(
            offered
                .chain(serde_json::from_value::<Vec<Wish>>(version["status"]["history"].clone()).unwrap_or_default()),
        );
        let (machines, obstacle, wish) =
            (&*machines, obstacle.as_deref(), serde_json::from_value(spec["desiredUpdate"].clone()).ok());
        let (waited, id) = (self.moved.elapsed(), format!("{:016x}", fastrand::u64(..)));
        let seen = Seen { machines, obstacle, wish, generation, known: &known, verdict, waited, now: now(), id };
        let state = plan::next(before.clone(), &seen);
        let has_moved = Some(&state) != stored.as_ref();
        if has_moved {
            self.save(&map, &before, &state).await?;
        }

        let delay = seen.verdict.as_ref().filter(|_| !has_moved).map_or("", Verdict::cause);
        let status = status::of(
            &version,
            &status::Facts { state: &state, machines, obstacle, delay, offers: &offers, now: seen.now },
        );
        if state.attempt.is_none() && seen.wish.is_some() && seen.wish != state.granted && generation <= state.handled {
            // First, so that whoever sees why it failed can ask again.
            let metadata = json!({"resourceVersion": version["metadata"]["resourceVersion"]});
            self.versions.merge(&key, &json!({"metadata": metadata, "spec": {"desiredUpdate": null}})).await?;
            return Ok(Duration::ZERO);
        }
        pools::show(self.cluster, &self.nodes, &state, machines).await?;
        if status.entries().any(|(key, value)| version["status"][key] != *value)
            || status["availableUpdates"] != version["status"]["availableUpdates"]
        {
            let mut version = version.clone();
            version.set("status", status);
            self.versions.replace(&key, "status", &version).await?;
        }
        Ok(if has_moved { Duration::ZERO } else { state.attempt.map_or(IDLE_PAUSE, |_| BUSY_PAUSE) })
    }

    async fn save(&mut self, map: &Value, before: &State, state: &State) -> Result<(), Error> {
        if before.attempt.as_ref().is_some_and(|it| it.phase == Phase::Switching) {
            Trial::remove_canaries(self.cluster).await;
        }
        let metadata = json!({"name": MAP.1, "resourceVersion": map["metadata"]["resourceVersion"]});
        let (api, object) = (
            self.cluster.api::<ConfigMap>(),
            json!({"metadata": metadata, "data": {KEY: serde_json::to_string_pretty(state)?}}),
        );
        if map.is_null() {
            api.create(MAP.0, &object).await
        } else {
            api.merge(&Key::new(MAP.0, MAP.1), &object).await
        }?;
        (self.moved, self.trial) = (Instant::now(), None);
        if let Some(setback) = state.setback.as_ref().filter(|_| state.setback != before.setback) {
            tracing::warn!("{}", setback.message);
        }
        Ok(())
    }
}
