//! The node selector that admission will add to a DaemonSet's pods.

use evenkeel_cluster::{Cache, Cluster, Key, Observer, Queue, selector};
use evenkeel_kinds::openshift::config;
use evenkeel_kinds::openshift::node_selector::{self, Labels};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetCondition};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::runner::trigger;

pub(super) const CONFLICT: &str = "NodeSelectorConflict";

#[derive(Deserialize)]
struct Scheduler {
    metadata: ObjectMeta,
    spec: SchedulerSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulerSpec {
    #[serde(default)]
    default_node_selector: String,
}

evenkeel_cluster::typed!(Scheduler, "config.openshift.io", "schedulers", ClusterResourceScope);

pub(super) struct Projects {
    namespaces: Cache<Namespace>,
    schedulers: Cache<Scheduler>,
    _triggers: [Observer; 2],
}

impl Projects {
    pub(super) async fn follow(cluster: &Cluster, sets: &Cache<DaemonSet>, queue: &Queue) -> Self {
        let (namespaces, schedulers) = tokio::join!(cluster.cache(), cluster.cache());
        let (own, all) = (sets.clone(), sets.clone());
        let _triggers = [
            trigger(&namespaces, queue, move |it| {
                own.in_namespace(&it.key.name).into_iter().map(|it| Key::of(&it.metadata))
            }),
            trigger(&schedulers, queue, move |_| all.list().into_iter().map(|it| Key::of(&it.metadata))),
        ];
        Self { namespaces, schedulers, _triggers }
    }

    /// All that a pod with its `own` selector will need of a node, or why it will be refused.
    pub(super) fn selector(&self, namespace: &str, own: Labels) -> Result<Labels, String> {
        let (namespace, scheduler) =
            (self.namespaces.get(&Key::global(namespace)), self.schedulers.get(&Key::global(config::NAME)));
        let annotation = |key: &str| selector::annotation(&namespace.as_ref()?.metadata, key);
        let imposed =
            node_selector::imposed(annotation, scheduler.as_ref().map_or("", |it| &it.spec.default_node_selector));
        let imposed = imposed.map_err(|why| why.to_string())?;
        let shown =
            |labels: &Labels| labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let both =
            format!("no node can match both its selector, {}, and its project's, {}", shown(&own), shown(&imposed));
        node_selector::merged(own, imposed).map_err(|_| both)
    }
}

pub(super) fn conflict(message: &str) -> DaemonSetCondition {
    evenkeel_cluster::conditions::Condition::new(CONFLICT, true, "ProjectNodeSelector", message)
}
