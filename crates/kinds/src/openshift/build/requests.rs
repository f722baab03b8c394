//! The Build that a BuildRequest makes of a BuildConfig, or of an earlier Build.

use serde_json::{Value, json};

use super::{CONFIG_NAME, GROUP, NUMBER, PAUSED, POD_NAME, RUN_POLICY, as_label, strategy_mut, strategy_names};
use crate::json::Json;
use crate::{Kind, Rules, Traits};

const CLONE_OF: &str = "openshift.io/build.clone-of";
/// The fields of a BuildConfig's spec that its Builds don't have.
const OF_CONFIG: [&str; 4] = ["triggers", "runPolicy", "successfulBuildsHistoryLimit", "failedBuildsHistoryLimit"];

pub(crate) fn body(plural: &str) -> Kind {
    Kind::new(GROUP, "openshift/build/v1.BuildRequest", plural, Request)
        .traits(Traits { review: true, ..Traits::default() })
}

/// What it asks for is checked as part of the Build.
struct Request;

impl Rules for Request {}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it is paused: remove its annotation {PAUSED}")]
    Paused,
    #[error("it is being deleted")]
    Deleted,
    #[error("its last version is {0}, which is not the one that the request expects")]
    Overtaken(i64),
    #[error("its source must be uploaded: use `oc start-build` with --from-dir, --from-archive or --from-file")]
    NeedsUpload,
    #[error("{0} doesn't apply to the {1} strategy")]
    OtherStrategy(&'static str, &'static str),
}

/// The next Build of `config`.
pub fn instantiate(config: &Value, request: &Value) -> Result<Value, Refusal> {
    let (mut spec, mut metadata) = (config["spec"].clone(), json!({}));
    OF_CONFIG.iter().for_each(|field| drop(spec.unset(field)));
    metadata.copy_from(&config["metadata"], "labels");
    let mut build = requested(metadata, spec, request)?;
    number(&mut build, config, request)?;
    Ok(build)
}

/// A new Build like `earlier`. It is the next of its `config`, if it still has one.
pub fn clone(earlier: &Value, config: Option<&Value>, request: &Value) -> Result<Value, Refusal> {
    let (name, mut metadata) = (earlier["metadata"]["name"].text(), json!({}));
    ["labels", "annotations"].iter().for_each(|field| metadata.copy_from(&earlier["metadata"], field));
    [POD_NAME, NUMBER].iter().for_each(|key| drop(metadata["annotations"].unset(key)));
    metadata["annotations"].set(CLONE_OF, name);
    let mut build = requested(metadata, earlier["spec"].clone(), request)?;
    match config {
        Some(config) => number(&mut build, config, request)?,
        None => build["metadata"].set("generateName", format!("{name}-")),
    }
    Ok(build)
}

fn requested(mut metadata: Value, mut spec: Value, request: &Value) -> Result<Value, Refusal> {
    for field in ["labels", "annotations"] {
        request["metadata"][field].entries().for_each(|(key, value)| metadata[field].set(key, value.clone()));
    }
    if !request["binary"].is_null() {
        let file = [&request["binary"], &spec["source"]["binary"]].into_iter().find(|it| !it["asFile"].is_blank());
        let binary = file.cloned().unwrap_or(json!({}));
        if binary["asFile"] == "Dockerfile" {
            spec["source"].unset("dockerfile");
        }
        spec["source"].set("binary", binary);
        spec["source"].unset("git");
    } else if !spec["source"]["binary"].is_null() {
        return Err(Refusal::NeedsUpload);
    }
    if !request["revision"].is_null() {
        spec.copy_from(request, "revision");
    }
    spec.copy_from(request, "triggeredBy");
    amend_strategy(&mut spec, request)?;
    Ok(json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Build", "metadata": metadata, "spec": spec}))
}

fn amend_strategy(spec: &mut Value, request: &Value) -> Result<(), Refusal> {
    let (sort, strategy) = (strategy_names(spec).0, strategy_mut(spec));
    override_variables(&mut strategy["env"], &request["env"]);
    let is_for_builder = request["from"].is_null() || request["from"]["name"] == strategy["from"]["name"];
    if is_for_builder && !request["triggeredByImage"].is_null() {
        strategy.set("from", request["triggeredByImage"].clone());
    }
    for (field, owner) in [("dockerStrategyOptions", "Docker"), ("sourceStrategyOptions", "Source")] {
        for (option, value) in request[field].entries() {
            match option.as_str() {
                _ if sort != owner => return Err(Refusal::OtherStrategy(field, sort)),
                "buildArgs" => override_variables(&mut strategy[option], value),
                _ => strategy.set(option, value.clone()),
            }
        }
    }
    Ok(())
}

fn override_variables(list: &mut Value, given: &Value) {
    for variable in given.items() {
        match list.items_mut().iter_mut().find(|it| it["name"] == variable["name"]) {
            Some(known) => known.clone_from(variable),
            None => list.push(variable.clone()),
        }
    }
}

/// Makes `build` the next of `config`.
fn number(build: &mut Value, config: &Value, request: &Value) -> Result<(), Refusal> {
    let (own, last) = (&config["metadata"], config["status"]["lastVersion"].int());
    if own["annotations"][PAUSED] == "true" {
        return Err(Refusal::Paused);
    } else if !own["deletionTimestamp"].is_null() {
        return Err(Refusal::Deleted);
    } else if request["lastVersion"].as_i64().is_some_and(|expected| expected != last) {
        return Err(Refusal::Overtaken(last));
    }
    let (name, number, metadata) = (own["name"].text(), last.saturating_add(1), &mut build["metadata"]);
    metadata.set("name", format!("{name}-{number}"));
    metadata["annotations"].set(CONFIG_NAME, name);
    metadata["annotations"].set(NUMBER, number.to_string());
    metadata["labels"].set(CONFIG_NAME, as_label(name));
    metadata["labels"].set("buildconfig", as_label(name));
    metadata["labels"].set(RUN_POLICY, config["spec"]["runPolicy"].clone());
    let (version, kind) = (&config["apiVersion"], &config["kind"]);
    let owner = json!({"apiVersion": version, "kind": kind, "name": name, "uid": own["uid"], "controller": true});
    metadata.set("ownerReferences", json!([owner]));
    build.set("status", json!({"config": {"kind": kind, "namespace": own["namespace"], "name": name}}));
    Ok(())
}
