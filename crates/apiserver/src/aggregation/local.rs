//! An APIService for each version of each group that this server answers for itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_kinds::apiregistration::local_condition;
use evenkeel_kinds::json::Json;
use futures::future::join_all;
use http::Request;
use serde_json::{Value, json};

use super::{COLLECTION, PATH, is_built_in};
use crate::failure::Failure;
use crate::own::{self, RETRY_PAUSE};
use crate::server::Server;

/// Marks the APIServices that come and go with the catalog.
const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
/// The first built-in group's. Each later one's is a step lower.
const TOP_PRIORITY: i64 = 18_000;
const PRIORITY_STEP: i64 = 100;
pub(crate) const CUSTOM_PRIORITY: i64 = 1000;
/// What metrics-server's own APIService has, so that applying that one conflicts with nothing.
pub(crate) const METRICS_PRIORITY: i64 = 100;

pub(super) async fn keep_registered(server: Arc<Server>) {
    let mut catalog = server.catalog.changes();
    loop {
        catalog.mark_unchanged();
        let since = server.store.revision();
        let succeeded = register(&server).await;
        tokio::select! {
            _ = catalog.changed() => {}
            () = own::change(&server, COLLECTION, since, |_| true) => {}
            () = tokio::time::sleep(RETRY_PAUSE), if !succeeded => {}
        }
    }
}

/// Says whether all is now as it should be.
pub(crate) async fn register(server: &Arc<Server>) -> bool {
    let mut pairs: BTreeMap<String, [Value; 2]> = wanted(server).map(|(name, it)| (name, [it, Value::Null])).collect();
    for object in server.objects(COLLECTION, "").unwrap_or_default() {
        let name = object["metadata"]["name"].text().to_owned();
        pairs.entry(name).or_default()[1] = object;
    }
    let mending = pairs.iter().map(|(name, [wanted, existing])| mend(server, name, wanted, existing));
    let failure = join_all(mending).await.into_iter().find_map(Result::err);
    failure.inspect(|cause| tracing::warn!("the local APIServices can't be brought up to date: {cause}")).is_none()
}

fn wanted(server: &Server) -> impl Iterator<Item = (String, Value)> {
    let (mut objects, mut groups) = (BTreeMap::new(), Vec::new());
    for resource in server.catalog.all().iter() {
        if !groups.contains(&resource.group) {
            groups.push(resource.group.clone());
        }
        let rank = i64::try_from(groups.len() - 1).unwrap_or_default();
        let (label, group_priority, version_priority) = match resource.custom {
            None if resource.is_metrics() => ("true", METRICS_PRIORITY, METRICS_PRIORITY),
            None => ("onstart", TOP_PRIORITY - rank * PRIORITY_STEP, 15),
            Some(_) => ("true", CUSTOM_PRIORITY, 100),
        };
        objects.entry(format!("{}.{}", resource.version, resource.group)).or_insert_with_key(|name| {
            let spec = json!({
                "group": resource.group, "version": resource.version,
                "groupPriorityMinimum": group_priority, "versionPriority": version_priority,
            });
            json!({"metadata": {"name": name, "labels": {MANAGED: label}}, "spec": spec})
        });
    }
    objects.into_iter()
}

async fn mend(server: &Arc<Server>, name: &str, wanted: &Value, existing: &Value) -> Result<(), Failure> {
    let (metadata, spec) = (&existing["metadata"], &existing["spec"]);
    if existing.is_null() {
        return own::send(server, Request::post(PATH), wanted).await;
    }
    if wanted.is_null() && spec["service"].is_null() && !metadata["labels"][MANAGED].is_null() {
        let options = json!({"preconditions": {"uid": metadata["uid"]}});
        return own::send(server, Request::delete(format!("{PATH}/{name}")), &options).await;
    }
    let condition = match spec.get("service") {
        None => local_condition(),
        Some(_) if is_built_in(server, spec) => {
            own::condition("Available", false, "BuiltIn", "a built-in API can't be handed to another server")
        }
        Some(_) => return Ok(()),
    };
    super::probe::publish(server, name, existing, condition).await
}
