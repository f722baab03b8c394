//! The machines' releases, as the objects of OpenShift's machine config operator. `oc adm upgrade status` reads those.

use std::collections::BTreeMap;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, Kind, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::machine::GROUP;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Node};
use serde_json::{Value, json};

use super::plan::Machine;
use super::status::stamped;
use crate::kind;
use crate::state::{Release, State, Step};

const NAMESPACE: &str = "openshift-machine-config-operator";
const OPERATOR: &str = "machine-config-operator";

fn config_of(release: &Release) -> String {
    format!("rendered-{}", release.digest.hex().chars().take(32).collect::<String>())
}

/// That command fails without this Deployment. It never has a pod.
pub(super) async fn make_stand_in(cluster: &Cluster) -> Result<(), Error> {
    let (labels, why) =
        (json!({"k8s-app": OPERATOR}), "Evenkeel has no such operator, but `oc adm upgrade status` asks for it.");
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": OPERATOR, "image": "evenkeel.invalid/none"}]}});
    let spec = json!({"replicas": 0, "paused": true, "selector": {"matchLabels": labels}, "template": template});
    for (kind, key, spec) in [
        (Kind::of::<Namespace>(), Key::global(NAMESPACE), json!({})),
        (Kind::of::<Deployment>(), Key::new(NAMESPACE, OPERATOR), spec),
    ] {
        let (api, metadata) =
            (cluster.api_for(kind), json!({"name": key.name, "annotations": {"openshift.io/description": why}}));
        if api.get(&key).await?.is_none() {
            api.create(&key.namespace, &json!({"metadata": metadata, "spec": spec})).await?;
        }
    }
    Ok(())
}

async fn stored(api: &Api) -> Result<BTreeMap<String, Value>, Error> {
    let named = |object: Value| (object["metadata"]["name"].text().to_owned(), object);
    Ok(api.list("", "", "").await?.items().filter_map(|json| serde_json::from_str(json).ok()).map(named).collect())
}

/// A node never names a MachineConfig that isn't there.
pub(super) async fn show(
    cluster: &Cluster,
    nodes: &Cache<Node>,
    state: &State,
    machines: &[Machine],
) -> Result<(), Error> {
    let [configs, pools] =
        ["MachineConfig", "MachineConfigPool"].map(|name| cluster.api_for(kind(&format!("{GROUP}/v1"), name, false)));
    let releases = machines.iter().map(|it| &it.report.supervisor).chain([&state.current, state.target()]);
    let mut unused = stored(&configs).await?;
    for (name, release) in BTreeMap::from_iter(releases.map(|it| (config_of(it), it))) {
        if unused.remove(&name).is_none() {
            let annotations = json!({format!("{GROUP}/release-image-version"): release.shown()});
            configs.create("", &json!({"metadata": {"name": name, "annotations": annotations}})).await?;
        }
    }
    for machine in machines {
        let (key, wanted) = (Key::global(&machine.name), annotations(state, machine));
        let is_shown = |node: &Node| {
            wanted.entries().all(|(key, value)| selector::annotation(&node.metadata, key) == value.as_str())
        };
        if nodes.get(&key).is_some_and(|node| !is_shown(&node)) {
            cluster.api::<Node>().merge(&key, &json!({"metadata": {"annotations": wanted}})).await?;
        }
    }
    let known = stored(&pools).await?;
    for (name, is_server) in [("master", true), ("worker", false)] {
        let members: Vec<_> = machines.iter().filter(|it| it.report.is_server == is_server).collect();
        let (old, wanted) = (known.get(name), pool(name, known.get(name).unwrap_or(&Value::Null), state, &members));
        match old {
            None => drop(pools.create("", &wanted).await?),
            Some(old) if wanted["status"].entries().any(|(key, value)| old["status"][key] != *value) => {
                drop(pools.merge(&Key::global(name), &wanted).await?)
            }
            Some(_) => {}
        }
    }
    for config in unused.into_values() {
        configs.delete(&serde_json::from_value(config["metadata"].clone())?, json!({})).await?;
    }
    Ok(())
}

/// What it runs, and what it is moving to.
fn standing<'s>(state: &'s State, machine: &'s Machine) -> (&'s Release, &'s Release) {
    let (own, target) = (&machine.report.supervisor, state.target());
    match state.order(&machine.name).step {
        Step::Try(_) => (own, target),
        Step::Run(_) | Step::Finish(_) => (target, target),
        _ => (own, own),
    }
}

fn annotations(state: &State, machine: &Machine) -> Value {
    let (current, desired) = standing(state, machine);
    let word = match () {
        () if state.given_up.contains(&machine.name) => "Degraded",
        () if current.is(desired) => "Done",
        () => "Working",
    };
    let reason = state.setback.as_ref().filter(|_| word == "Degraded").map(|it| it.message.clone());
    let all = [
        ("currentConfig", Some(config_of(current))),
        ("desiredConfig", Some(config_of(desired))),
        ("state", Some(word.into())),
        ("reason", reason),
    ];
    Value::from_iter(all.map(|(key, value)| (format!("{GROUP}/{key}"), value)))
}

fn pool(name: &str, old: &Value, state: &State, members: &[&Machine]) -> Value {
    let (target, count) =
        (state.target(), |counts: &dyn Fn(&Machine) -> bool| members.iter().filter(|it| counts(it)).count());
    let is_updated = |it: &Machine| {
        let own = standing(state, it).0;
        own.is(target) || (own.version == target.version && state.attempt.is_none() && !state.missed.contains(&it.name))
    };
    let (updated, degraded) = (count(&is_updated), count(&|it| state.given_up.contains(&it.name)));
    let conditions =
        [("Updated", updated == members.len()), ("Updating", updated < members.len()), ("Degraded", degraded > 0)];
    let conditions = conditions.map(|(name, holds)| {
        let mut condition = stamped(old, Timestamp::now(), (name, holds, "", String::new()));
        condition.set("message", "");
        condition
    });
    let (configuration, selector) =
        (json!({"name": config_of(target)}), json!({"matchLabels": {format!("node-role.kubernetes.io/{name}"): ""}}));
    let status = json!({
        "configuration": configuration, "machineCount": members.len(), "updatedMachineCount": updated,
        "readyMachineCount": count(&|it| it.is_ready && is_updated(it)), "unavailableMachineCount": count(&|it| !it.is_ready),
        "degradedMachineCount": degraded, "conditions": conditions,
    });
    json!({"metadata": {"name": name}, "spec": {"configuration": configuration, "nodeSelector": selector}, "status": status})
}
