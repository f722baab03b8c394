//! What the routers of all nodes share: whose each host is, the default certificate, and a Service that leads to them.

mod certificate;
mod claims;
mod service;

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_cluster::routes::{Route, Status};
use evenkeel_cluster::{Cache, Cluster, Key, Queue, now, reference, typed};
use evenkeel_kinds::openshift::config::{DEFAULT_DOMAIN, NAME};
use futures::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use self::claims::Refusal;
use crate::patch;
use crate::runner::{self, Outcome, trigger};

/// The cluster's settings for Routes.
#[derive(Deserialize)]
struct Ingress {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

typed!(Ingress, "config.openshift.io", "ingresses", ClusterResourceScope);

/// What was found in each Route's certificates, since reading an RSA key takes milliseconds.
type Checked = HashMap<Key, (Arc<Route>, Result<(), Refusal>)>;

pub(crate) async fn run(cluster: &Cluster) {
    let settings = cluster.cache::<Ingress>().await;
    let with_routes = async {
        let routes = runner::once_any::<Route>(cluster).await;
        tokio::join!(admit(cluster, &settings, &routes), service::run(cluster, &settings));
    };
    tokio::join!(certificate::run(cluster, &settings), with_routes);
}

/// The cluster's own domain, then any other that hosts are generated in.
fn domains(settings: &Cache<Ingress>) -> Vec<String> {
    let settings = settings.get(&Key::global(NAME));
    let field = |name: &str| Some(settings.as_ref()?.spec[name].as_str()?.to_owned());
    let own = field("domain").unwrap_or_else(|| DEFAULT_DOMAIN.into());
    let other = field("appsDomain").filter(|other| *other != own);
    [own].into_iter().chain(other).collect()
}

async fn admit(cluster: &Cluster, settings: &Cache<Ingress>, routes: &Cache<Route>) {
    // All Routes share one key, so no two are given a host at the same time.
    let (queue, all, checked) = (Queue::default(), || Some(Key::global("hosts")), Mutex::default());
    let _triggers = [trigger(routes, &queue, move |_| all()), trigger(settings, &queue, move |_| all())];
    runner::work(&queue, &|_| reconcile(cluster, routes, domains(settings), &checked).boxed()).await;
}

async fn reconcile(
    cluster: &Cluster,
    routes: &Cache<Route>,
    domains: Vec<String>,
    checked: &Mutex<Checked>,
) -> Outcome {
    routes.settled().await?;
    let routes = check(routes.list(), &mut checked.lock());
    let write = async |route: &Route, status: Status| {
        patch::status(&cluster.api::<Route>(), &route.metadata, Some(&route.status), &status).await?;
        for refusal in status.ingress.iter().flat_map(|it| &it.conditions).filter(|it| it.status == "False") {
            cluster.recorder("router").warning(reference(route), &refusal.reason, &refusal.message);
        }
        Ok(())
    };
    let writes = claims::plan(&routes, &domains, now()).into_iter().map(|(route, status)| write(route, status).boxed());
    runner::all(writes.collect()).await.map(|()| None)
}

fn check(routes: Vec<Arc<Route>>, checked: &mut Checked) -> Vec<(Arc<Route>, Result<(), Refusal>)> {
    let mut earlier = std::mem::take(checked);
    for route in routes {
        let key = Key::of(&route.metadata);
        let known = earlier.remove(&key).filter(|(old, _)| old.spec.tls == route.spec.tls);
        let verdict = known.map_or_else(|| claims::check_certificates(&route), |(_, verdict)| verdict);
        checked.insert(key, (route, verdict));
    }
    checked.values().cloned().collect()
}
