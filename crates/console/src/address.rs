//! Where Routes are, the console's own among them.

use std::time::Duration;

use evenkeel_cluster::routes::Route;
use evenkeel_cluster::{Backoff, Cluster, Error, Key};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::console::{PUBLIC_KEY, PUBLIC_MAP, PUBLIC_NAMESPACE, ROUTE};
use evenkeel_kinds::openshift::hosted::CONSOLE;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), limit: Duration::from_secs(30) };

/// Once a router has admitted it.
pub(crate) fn url_of(route: &Value, [http, https]: [u16; 2]) -> Option<String> {
    let is_admitted =
        |it: &&Value| it["conditions"].items().iter().any(|it| it["type"] == "Admitted" && it["status"] == "True");
    let host = route["status"]["ingress"].items().iter().find(is_admitted)?["host"].text();
    let (scheme, port, usual) = if route["spec"]["tls"].is_null() { ("http", http, 80) } else { ("https", https, 443) };
    let port = if port == usual { String::new() } else { format!(":{port}") };
    Some(format!("{scheme}://{host}{port}{}", route["spec"]["path"].text()))
}

/// Keeps the console's URL where `oc whoami --show-console` reads it, until dropped.
pub fn publish(cluster: Cluster, router_ports: [u16; 2]) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let named = |namespace, name| format!("metadata.namespace={namespace},metadata.name={name}");
        let routes = cluster.cache_where::<Route>(&named(CONSOLE.namespace, ROUTE)).await;
        let maps = cluster.cache_where::<ConfigMap>(&named(PUBLIC_NAMESPACE, PUBLIC_MAP)).await;
        let (mut routes, mut maps) = (routes.subscribe().watched("its Route"), maps.subscribe().watched("its address"));
        let mut failures = 0_u32;
        loop {
            tokio::select! {
                _ = routes.next() => {}
                _ = maps.next() => {}
                () = tokio::time::sleep(RETRY.delay(failures)), if failures > 0 => {}
            }
            let outcome = write(&cluster, router_ports).await;
            outcome.as_ref().err().inspect(|cause| tracing::warn!("the console's address can't be published: {cause}"));
            failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        }
    })
}

async fn write(cluster: &Cluster, router_ports: [u16; 2]) -> Result<(), Error> {
    let route = cluster.api::<Route>().get(&Key::new(CONSOLE.namespace, ROUTE)).await?;
    let url = route.map(|it| it.decode()).transpose()?.and_then(|route| url_of(&route, router_ports));
    let (maps, key) = (cluster.api::<ConfigMap>(), Key::new(PUBLIC_NAMESPACE, PUBLIC_MAP));
    let wanted = json!({"metadata": {"name": PUBLIC_MAP}, "data": {PUBLIC_KEY: url}});
    match maps.get(&key).await?.map(|it| it.decode::<Value>()).transpose()? {
        Some(old) if old["data"][PUBLIC_KEY] != json!(url) => maps.merge(&key, &wanted).await.map(drop),
        None if url.is_some() => maps.create(PUBLIC_NAMESPACE, &wanted).await.map(drop),
        _ => Ok(()),
    }
}
