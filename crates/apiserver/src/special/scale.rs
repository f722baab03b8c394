//! `scale`: any workload's replica count, seen as an object of its own.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::selector::Selector;
use evenkeel_schema::apply::Managers;
use http::StatusCode;
use serde_json::{Value, json};

use crate::access::Verb;
use crate::call::Call;
use crate::failure::Failure;
use crate::http::{Body, Response};
use crate::read::View;
use crate::write::{self, Edit};

const REPLICAS: &[&str] = &["spec", "replicas"];

pub(crate) async fn get(call: &Call) -> Result<Response, Failure> {
    View::negotiate(call, call.body_kind())?.respond_with_object(StatusCode::OK, scale_of(&call.object().await?))
}

pub(crate) async fn update(call: &Call, verb: Verb, body: Body) -> Result<Response, Failure> {
    let kind = call.body_kind();
    let (view, edit) = (View::negotiate(call, kind.clone())?, Edit::read(call, &kind, verb, body).await?);
    let managers_of = |object: &Value| Managers::from_json(&object["metadata"]["managedFields"]).unwrap_or_default();
    let written = write::revise(call, &edit.options, |old| {
        let (mut managers, mut current) = (managers_of(old), scale_of(old));
        current["metadata"].set("managedFields", managers.project(REPLICAS, REPLICAS).to_json());
        let scale = edit.result(Some(&current))?;
        call.refuse(&kind, &call.name, kind.validate(&scale, None, None))?;
        let mut workload = old.clone();
        workload["spec"].set("replicas", scale["spec"]["replicas"].int());
        for precondition in ["resourceVersion", "uid"] {
            workload["metadata"].copy_from(&scale["metadata"], precondition);
        }
        if !managers.is_empty() {
            managers.absorb(managers_of(&scale), REPLICAS, REPLICAS);
            workload["metadata"].set("managedFields", managers.to_json());
        }
        Ok(workload)
    });
    view.respond_with_object(StatusCode::OK, scale_of(&written.await?.into_object()?))
}

fn scale_of(workload: &Value) -> Value {
    let status = json!({"replicas": workload["status"]["replicas"].int()});
    let mut scale = json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "spec": {}, "status": status});
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"].copy_from(&workload["metadata"], field);
    }
    scale["spec"].set("replicas", workload["spec"]["replicas"].as_i64().filter(|replicas| *replicas != 0));
    scale["status"].set("selector", Selector::from_object(&workload["spec"]["selector"]).to_string());
    scale
}
