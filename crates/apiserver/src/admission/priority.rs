//! Priority classes.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::scheduling::SYSTEM_CLASSES;
use serde_json::Value;

use crate::call::Call;
use crate::failure::Failure;

const CLASSES: &str = "priorityclasses.scheduling.k8s.io";

/// The class that a pod names, or else the cluster's default, or else null.
pub(super) fn class_of(call: &Call, pod: &Value) -> Result<Value, Failure> {
    let Some(name) = pod["spec"]["priorityClassName"].as_str() else {
        return Ok(default_class(call)?.unwrap_or_default());
    };
    let missing =
        || call.forbidden(pod["metadata"]["name"].text(), format!("no PriorityClass with name {name} was found"));
    call.server.object(CLASSES, "", name)?.ok_or_else(missing)
}

fn default_class(call: &Call) -> Result<Option<Value>, Failure> {
    let defaults = call.server.objects(CLASSES, "")?.into_iter().filter(|class| class["globalDefault"] == true);
    Ok(defaults.min_by_key(|class| class["value"].int()))
}

pub(super) fn check_one_default(call: &Call, object: &Value) -> Result<(), Failure> {
    if &*call.resource.collection != CLASSES || object["globalDefault"] != true {
        return Ok(());
    }
    let name = &object["metadata"]["name"];
    match default_class(call)?.map(|mut other| other["metadata"].unset("name")) {
        Some(other) if other != *name => {
            Err(call.forbidden(name.text(), format!("{other} is already the default class")))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_mortal(call: &Call, object: &Value) -> Result<(), Failure> {
    let name = object["metadata"]["name"].text();
    if &*call.resource.collection == CLASSES && SYSTEM_CLASSES.iter().any(|(system, _)| *system == name) {
        return Err(call.forbidden(name, "this is a system priority class and cannot be deleted"));
    }
    Ok(())
}
