//! `scale`: any workload's replica count, seen as an object of its own.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config;
use evenkeel_kinds::selector::Selector;
use evenkeel_schema::apply::Managers;
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::Verb;
use crate::call::Call;
use crate::catalog::Resource;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::write::{self, Edit};

const REPLICAS: &[&str] = &["spec", "replicas"];

pub(crate) async fn get(call: &Call) -> Result<Response, Failure> {
    let (view, workload) = (View::negotiate(call, call.body_kind())?, call.object().await?);
    let wanted = wanted_path(&call.resource);
    if find(&workload, &wanted).is_null() && call.resource.custom.is_some() {
        return Err(Failure::internal(format!("the object has no .{}, which its scale shows", wanted.join("."))));
    }
    view.respond_with_object(StatusCode::OK, scale_of(&call.resource, &workload))
}

pub(crate) async fn update(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let (kind, wanted) = (call.body_kind(), wanted_path(&call.resource));
    let (view, edit) = (View::negotiate(call, kind.clone())?, Edit::read(call, &kind, verb, body).await?);
    let managers_of = |object: &Value| Managers::from_json(&object["metadata"]["managedFields"]).unwrap_or_default();
    let written = write::revise(call, &edit.options, |old| {
        let (mut managers, mut current) = (managers_of(old), scale_of(&call.resource, old));
        current["metadata"].set("managedFields", managers.project(&wanted, REPLICAS).to_json());
        let scale = edit.result(Some(&current))?;
        call.refuse(&kind, &call.name, kind.validate(&scale, None, None))?;
        let mut workload = old.clone();
        set_replicas(&call.resource, &mut workload, &scale);
        workload["metadata"].copy_from(&scale["metadata"], "uid");
        if let Some(version) = scale["metadata"].get("resourceVersion") {
            workload["metadata"].set("resourceVersion", version.clone());
        }
        if !managers.is_empty() {
            managers.absorb(managers_of(&scale), &wanted, REPLICAS);
            workload["metadata"].set("managedFields", managers.to_json());
        }
        Ok(workload)
    });
    view.respond_with_object(StatusCode::OK, scale_of(&call.resource, &written.await?.into_object()?))
}

fn wanted_path(resource: &Resource) -> Vec<&str> {
    resource.rules.scale_paths().map_or(REPLICAS.into(), |paths| paths.wanted.iter().map(String::as_str).collect())
}

fn find<'v>(object: &'v Value, path: &[impl AsRef<str>]) -> &'v Value {
    path.iter().fold(object, |value, name| &value[name.as_ref()])
}

fn put(object: &mut Value, path: &[&str], value: Value) {
    match path.split_first() {
        None => *object = value,
        Some((name, rest)) => {
            let mut child = object.unset(name);
            put(&mut child, rest, value);
            object.set(name, child);
        }
    }
}

pub(crate) fn set_replicas(resource: &Resource, workload: &mut Value, scale: &Value) {
    put(workload, &wanted_path(resource), scale["spec"]["replicas"].int().into());
}

pub(crate) fn scale_of(resource: &Resource, workload: &Value) -> Value {
    let selects_by_map = matches!(resource.group.as_str(), "" | deployment_config::GROUP);
    let read = if selects_by_map { Selector::from_map } else { Selector::from_object };
    let (present, selector) = match resource.rules.scale_paths() {
        Some(paths) => {
            (find(workload, &paths.present), paths.selector.as_ref().map(|it| find(workload, it).text().into()))
        }
        None => (&workload["status"]["replicas"], Some(read(&workload["spec"]["selector"]).to_string())),
    };
    let mut scale =
        json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "spec": {}, "status": {"replicas": present.int()}});
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"].copy_from(&workload["metadata"], field);
    }
    scale["spec"].set("replicas", find(workload, &wanted_path(resource)).as_i64().filter(|replicas| *replicas != 0));
    scale["status"].set("selector", selector.filter(|selector| !selector.is_empty()));
    scale
}
