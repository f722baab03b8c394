//! Keeps what follows from the image settings: the policy that nodes read, and each stream's names in the registry.
//!
//! These go straight to the store, so that no webhook can hold a policy up.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::image::{STREAMS, registry, stream};
use evenkeel_kinds::openshift::registries::{DIGEST_MIRRORS, POLICY, POLICY_KEY, TAG_MIRRORS};
use evenkeel_kinds::openshift::{config, route};
use futures::future::select_all;
use serde_json::{Value, json};

use super::{builders, policy};
use crate::bootstrap::Seeds;
use crate::failure::Failure;
use crate::own::{self, RETRY_PAUSE};
use crate::server::Server;
use crate::stored;

const SOURCES: [&str; 6] =
    [config::IMAGES, DIGEST_MIRRORS.0, TAG_MIRRORS.0, "configmaps", "services", route::COLLECTION];

pub(crate) async fn run(server: Arc<Server>) {
    let matters = |key: &str| match stored::split_key(key) {
        ("" | config::NAMESPACE | registry::NAMESPACE, _) => true,
        other => other == POLICY,
    };
    // The public name that the streams have been given, once they have.
    let mut named = None;
    loop {
        let since = server.store.revision();
        match pass(&server, &mut named).await {
            Ok(()) => _ = select_all(SOURCES.map(|it| Box::pin(own::change(&server, it, since, matters)))).await,
            Err(cause) => {
                tracing::warn!("keeping the registry policy: {cause}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn pass(server: &Server, named: &mut Option<Option<String>>) -> Result<(), Failure> {
    let (mut seeds, public) = (Seeds::default(), public_name(server)?);
    let data = json!({POLICY_KEY: serde_json::to_string(&policy::current(server)?)?});
    let first = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": POLICY.0, "name": POLICY.1}});
    let mut map = server.object("configmaps", POLICY.0, POLICY.1)?.unwrap_or(first);
    if map["data"] != data {
        map.set("data", data);
        seeds.add("configmaps", map)?;
        server.imports.on_use.forget();
    }
    if named.as_ref() != Some(&public) {
        let absent = if named.is_none() { builders::absent(server)? } else { Vec::new() };
        for old in server.objects(STREAMS, "")?.into_iter().chain(absent) {
            let mut new = old.clone();
            name_repositories(server, &mut new, public.as_deref());
            if new != old || old["metadata"]["uid"].is_null() {
                seeds.add(STREAMS, new)?;
            }
        }
    }
    // A write that has lost a race is made again by the pass that the winner brings, or by the next.
    if seeds.store_unless_overtaken(server).await? {
        *named = Some(public);
    }
    Ok(())
}

/// The name by which clients outside the cluster reach the registry.
pub(crate) fn public_name(server: &Server) -> Result<Option<String>, Failure> {
    let Some(own) = &server.config.registry else { return Ok(None) };
    let settings = server.object(config::IMAGES, "", config::NAME)?.unwrap_or_default();
    if let Some(chosen) = settings["spec"]["externalRegistryHostnames"][0].as_str() {
        return Ok(Some(chosen.into()));
    }
    let route = server.object(route::COLLECTION, registry::NAMESPACE, registry::ROUTE)?.unwrap_or_default();
    // Whoever has the host instead must not be sent users' tokens.
    let is_refused = route["status"]["ingress"][0]["conditions"][0]["status"] == "False";
    let place = route["spec"]["host"].as_str().filter(|_| !is_refused).zip(own.https_port);
    Ok(place.map(|(host, port)| if port == 443 { host.into() } else { format!("{host}:{port}") }))
}

pub(crate) fn name_repositories(server: &Server, stream: &mut Value, public: Option<&str>) {
    let inside = server.config.registry.as_ref().map(|_| stream::repository(stream));
    let outside = inside.as_ref().zip(public).map(|(inside, public)| inside.replacen(registry::NAME, public, 1));
    stream["status"].set("dockerImageRepository", inside);
    stream["status"].set("publicDockerImageRepository", outside);
}
