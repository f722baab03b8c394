//! The group `policy`: disruption budgets, and what they mean for an eviction.

use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Subresource::Status;
use crate::apps::workload::count_or_percent;
use crate::check::{At, names};
use crate::json::Json;
use crate::selector::Selector;
use crate::table::Column;
use crate::{Context, Kind, Rules, Traits, meta};

/// More evictions than this that the budget's controller hasn't seen through mean that it isn't running.
const MAX_UNCONFIRMED: usize = 2000;

pub(crate) fn kinds() -> Vec<Kind> {
    let kind = Kind::new("policy", "policy/v1.PodDisruptionBudget", "poddisruptionbudgets", Budget);
    let traits = Traits { generations: true, update_needs_version: true, ..Traits::default() };
    vec![kind.short("pdb").traits(traits).subresources(&[Status])]
}

/// The body of `pods/eviction`.
pub(crate) fn eviction() -> Kind {
    struct Eviction;
    impl Rules for Eviction {}
    Kind::new("policy", "policy/v1.Eviction", "evictions", Eviction)
        .traits(Traits { review: true, ..Traits::default() })
}

struct Budget;

impl Rules for Budget {
    fn name(&self, name: &str) -> names::Verdict {
        names::path_segment(name)
    }

    fn prepare(&self, budget: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            budget.unset("status");
        }
    }

    fn validate(&self, budget: &At) {
        let spec = budget.get("spec");
        let amounts = ["minAvailable", "maxUnavailable"].map(|field| spec.get(field));
        if amounts.iter().all(|amount| !amount.is_null()) {
            spec.invalid("minAvailable and maxUnavailable can't both be set");
        }
        for amount in &amounts {
            count_or_percent(amount, true);
        }
        meta::selector(&spec.get("selector"));
        spec.get("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
    }

    fn validate_status(&self, budget: &At, _: &Value) {
        meta::conditions(&budget.get("status.conditions"));
        budget.get("status").non_negative(&["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"]);
    }

    fn columns(&self) -> Vec<Column> {
        let amount = |name, field: &'static str| {
            Column::text(name, move |budget| match &budget["spec"][field] {
                Value::Null => "N/A".into(),
                Value::String(share) => share.clone(),
                count => count.to_string(),
            })
        };
        vec![
            amount("Min Available", "minAvailable"),
            amount("Max Unavailable", "maxUnavailable"),
            Column::number("Allowed Disruptions", "/status/disruptionsAllowed"),
            Column::age(),
        ]
    }
}

/// Why a budget allows no eviction now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("The disruption budget {0} is still being processed by the server.")]
    Stale(String),
    #[error("The disruption budget {name} needs {needed} healthy pods and has {healthy} currently")]
    Spent { name: String, needed: i64, healthy: i64 },
    #[error("the disruption budget {0} has too many evictions that its controller hasn't confirmed")]
    Backlog(String),
}

/// Whether evicting the pod would disrupt something that the budget protects.
pub fn covers(budget: &Value, pod: &Value) -> bool {
    let selector = &budget["spec"]["selector"];
    !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed" | "Pending")
        && pod["metadata"]["deletionTimestamp"].is_null()
        && !selector.is_null()
        && Selector::from_object(selector).matches_map(&pod["metadata"]["labels"])
}

/// Takes the pod's eviction out of the budget that covers it. False if it costs the budget nothing.
pub fn spend(budget: &mut Value, pod: &Value, now: Timestamp) -> Result<bool, Refusal> {
    let [needed, healthy, allowed, observed] =
        ["desiredHealthy", "currentHealthy", "disruptionsAllowed", "observedGeneration"]
            .map(|it| budget["status"][it].int());
    let ready = pod["status"]["conditions"].items().iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    if !ready && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= needed && needed > 0)) {
        return Ok(false);
    }
    let name = budget["metadata"]["name"].text().to_owned();
    if observed < budget["metadata"]["generation"].int() {
        return Err(Refusal::Stale(name));
    }
    let status = &mut budget["status"];
    if status.get("disruptedPods").is_some_and(|pods| pods.entries().count() > MAX_UNCONFIRMED) {
        return Err(Refusal::Backlog(name));
    }
    if allowed <= 0 {
        return Err(Refusal::Spent { name, needed, healthy });
    }
    status.set("disruptionsAllowed", allowed - 1);
    status["disruptedPods"].set(pod["metadata"]["name"].text(), time::format(now));
    if allowed == 1 {
        let spent =
            json!({"status": "False", "reason": "InsufficientPods", "message": "", "observedGeneration": observed});
        meta::set_condition(status, "DisruptionAllowed", spent, now);
    }
    Ok(true)
}

/// Tells the pod's controller why it is about to go.
pub fn mark_evicted(pod: &mut Value, now: Timestamp) {
    let target = json!({"status": "True", "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting", "lastProbeTime": null});
    meta::set_condition(&mut pod["status"], "DisruptionTarget", target, now);
}
