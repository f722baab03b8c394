//! The group `node.k8s.io`.

use serde_json::Value;

use crate::check::{At, Unique, names};
use crate::core::pod::{self, resources};
use crate::json::Json;
use crate::table::Column;
use crate::{Kind, Rules, Traits, meta};

pub(crate) fn kinds() -> Vec<Kind> {
    let traits =
        Traits { cluster_scoped: true, create_on_update: true, update_needs_version: true, ..Traits::default() };
    vec![Kind::new("node.k8s.io", "node/v1.RuntimeClass", "runtimeclasses", RuntimeClass).traits(traits)]
}

struct RuntimeClass;

impl Rules for RuntimeClass {
    fn validate(&self, class: &At) {
        class.get("handler").check(names::label);
        resources::validate_overhead(&class.get("overhead").holding(&class["overhead"]["podFixed"]));
        meta::labels(&class.get("scheduling.nodeSelector"));
        let tolerations = class.get("scheduling.tolerations");
        pod::tolerations(&tolerations.under("tolerations"));
        let mut seen = Unique::default();
        for toleration in tolerations.list() {
            let mut timeless = toleration.value().clone();
            timeless.unset("tolerationSeconds");
            seen.add(&toleration.holding(&timeless));
        }
    }

    fn validate_update(&self, class: &At, old: &Value) {
        class.immutable(old, &["handler"]);
    }

    fn advise(&self, class: &At) {
        class.get("scheduling.nodeSelector").pairs().for_each(|(key, entry)| pod::advise_on_node_label(&entry, key));
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::field("Handler", "/handler", ""), Column::age()]
    }
}

/// A pod that contradicts its runtime class.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Contradiction {
    #[error("spec.overhead comes from the pod's RuntimeClass, and differs from it: leave it out")]
    Overhead,
    #[error("spec.nodeSelector[{key}] is {own}, but the pod's RuntimeClass needs {needed}")]
    NodeSelector { key: String, own: Value, needed: Value },
}

/// Gives a new pod its class's overhead, node selector and tolerations.
pub fn use_class(pod: &mut Value, class: &Value) -> Result<(), Contradiction> {
    let (spec, scheduling) = (&mut pod["spec"], &class["scheduling"]);
    spec.default_to("overhead", class["overhead"]["podFixed"].clone());
    for (key, needed) in scheduling["nodeSelector"].entries() {
        spec["nodeSelector"].default_to(key, needed.clone());
        let own = &spec["nodeSelector"][key];
        if own != needed {
            return Err(Contradiction::NodeSelector { key: key.clone(), own: own.clone(), needed: needed.clone() });
        }
    }
    if !scheduling["tolerations"].is_blank() {
        let mut all = spec.unset("tolerations").items().to_vec();
        for added in scheduling["tolerations"].items() {
            if !all.iter().any(|own| tolerates_all_of(own, added)) {
                all.retain(|own| !tolerates_all_of(added, own));
                all.push(added.clone());
            }
        }
        spec.set("tolerations", all);
    }
    Ok(())
}

/// Whether `wide` makes `narrow` needless.
fn tolerates_all_of(wide: &Value, narrow: &Value) -> bool {
    let any_value = wide["operator"] == "Exists";
    let seconds = |it: &Value| it["tolerationSeconds"].as_i64().unwrap_or(i64::MAX);
    (wide["key"] == narrow["key"] || (wide["key"].is_null() && any_value))
        && (wide["effect"].is_null() || wide["effect"] == narrow["effect"])
        && seconds(wide) >= seconds(narrow)
        && (any_value || (narrow["operator"] != "Exists" && wide["value"] == narrow["value"]))
}

/// A pod has the overhead of its class, and none without one. `class` is null if it names none.
pub fn check_overhead(pod: &Value, class: &Value) -> Result<(), Contradiction> {
    let amounts =
        |list: &Value| list.entries().map(|(name, it)| (name.clone(), resources::quantity(it))).collect::<Vec<_>>();
    if amounts(&pod["spec"]["overhead"]) == amounts(&class["overhead"]["podFixed"]) {
        Ok(())
    } else {
        Err(Contradiction::Overhead)
    }
}
