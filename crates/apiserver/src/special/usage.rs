//! `metrics.k8s.io`: what nodes and pods are using, asked of the nodes for each request.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_kinds::json::Json;
use evenkeel_schema::Quantity;
use futures::future::join_all;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};

use super::{node, streams};
use crate::call::Call;
use crate::failure::Failure;
use crate::http::Response;
use crate::read::{self, Filter, View};
use crate::server::Server;
use crate::stored::{self, Entry};

/// A node may need a second to measure a rate.
const ANSWER_TIME: Duration = Duration::from_secs(4);
const MAX_REPORT_BYTES: usize = 4 << 20;

pub(crate) async fn read(call: &Call) -> Result<Response, Failure> {
    let view = View::negotiate(call, call.resource.clone())?;
    let objects = selected(call)?;
    let nodes: BTreeSet<&str> = objects.iter().map(node_of).collect();
    let mut reports = HashMap::new();
    for (name, report) in nodes.iter().zip(join_all(nodes.iter().map(|name| report(&call.server, name))).await) {
        match report {
            Ok(report) => _ = reports.insert(*name, report),
            Err(failure) if call.name.is_empty() => call.warn([format!("some metrics are missing: {failure}")]),
            Err(failure) => return Err(failure),
        }
    }
    let mut all = objects.iter().filter_map(|object| metrics(call, object, reports.get(node_of(object))?));
    if !call.name.is_empty() {
        let one = all.next().ok_or_else(|| Failure::NotFound(call.subject(&call.name)))?;
        return view.respond_with_object(StatusCode::OK, one);
    }
    let revision = call.server.store.revision();
    let entry = |metrics: Value| {
        let key = stored::key(metrics["metadata"]["namespace"].text(), metrics["metadata"]["name"].text());
        Ok(Arc::new(Entry { key: key.into(), revision, value: stored::encode(&metrics)?, derived: OnceLock::new() }))
    };
    read::respond_with_list(view, &json!({}), all.map(entry).collect::<Result<_, Failure>>()?)
}

/// The nodes, or the pods on nodes, that the call's name and selectors pick.
fn selected(call: &Call) -> Result<Vec<Value>, Failure> {
    let resource = call.server.catalog.collection(&call.resource.plural).ok_or(Failure::NoSuchPath)?;
    let filter = Filter::of(&Call { resource, ..call.clone() })?;
    let entries = call.server.store.list(&call.resource.plural, &filter.prefix).entries;
    let matching = entries.iter().filter(|entry| filter.matches(entry));
    let mut objects = matching.map(|entry| stored::decode(entry)).collect::<Result<Vec<_>, _>>()?;
    objects.retain(|it| !node_of(it).is_empty() && !evenkeel_kinds::object::has_ended(it));
    Ok(objects)
}

fn node_of(object: &Value) -> &str {
    if object["kind"] == "Node" { object["metadata"]["name"].text() } else { object["spec"]["nodeName"].text() }
}

async fn report(server: &Server, name: &str) -> Result<Value, Failure> {
    let unusable = |why: &dyn std::fmt::Display| Failure::Unavailable(format!("node {name} gave no figures: {why}"));
    let asking = async {
        let body = node::ask(server, name, Request::get("/usage")).await.map_err(|it| unusable(&it))?.into_body();
        let bytes = Limited::new(body, MAX_REPORT_BYTES).collect().await.map_err(|cause| unusable(&cause))?;
        serde_json::from_slice(&bytes.to_bytes()).map_err(|cause| unusable(&cause))
    };
    let late = |_| unusable(&format_args!("no answer within {ANSWER_TIME:?}"));
    tokio::time::timeout(ANSWER_TIME, asking).await.map_err(late)?
}

/// `None` if the node has no figures for the object. It is heard only on itself and its own pods' containers.
fn metrics(call: &Call, object: &Value, report: &Value) -> Option<Value> {
    let timestamp = evenkeel_schema::time::format(evenkeel_schema::time::parse(report["timestamp"].text())?);
    let mut metrics =
        json!({"kind": call.resource.kind, "apiVersion": call.resource.api_version, "timestamp": timestamp});
    metrics["metadata"] = json!({"creationTimestamp": timestamp});
    ["name", "namespace", "labels"].iter().for_each(|field| metrics["metadata"].copy_from(&object["metadata"], field));
    let mut windows = Vec::new();
    let mut usage = |figures: &Value| {
        let amount = |resource| Some(Quantity::parse(figures["usage"][resource].text()).ok()?.to_string());
        let usage = json!({"cpu": amount("cpu")?, "memory": amount("memory")?});
        windows.push(figures["windowSeconds"].as_f64()?);
        Some(usage)
    };
    if object["kind"] == "Node" {
        metrics["usage"] = usage(&report["node"])?;
    } else {
        let running = &report["pods"][object["metadata"]["uid"].text()];
        let named = |name: &str| Some(json!({"name": name, "usage": usage(&running[name])?}));
        metrics["containers"] = streams::container_names(object).filter_map(named).collect();
    }
    metrics["window"] = format!("{}s", windows.into_iter().reduce(f64::min)?).into();
    Some(metrics)
}
