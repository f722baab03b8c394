//! A disruption budget that keeps a pod on a node which is to be emptied.

use evenkeel_acknowledge::replacement::{self, REFUSED, UNSCHEDULABLE};
use evenkeel_kinds::selector::Selector;
use serde_json::{Value, json};

use super::node;
use super::pod::{self, Owner};
use crate::case::Case;
use crate::cause::{Cause, Causes};
use crate::kinds::{BUDGET, NODE, POD};
use crate::object::{Json, Object, is_live};
use crate::text::{count, word};
use crate::{Code, Stage, Standing};

pub(super) fn of_node<'f>(case: &Case<'f>, node: &'f Value) -> Causes {
    let budgets = (node["spec"]["unschedulable"] == true).then(|| case.each(BUDGET, "")).into_iter().flatten();
    budgets.flat_map(|budget| on_cordoned(case, budget, Some(node.name()))).collect()
}

/// Also tells of one that would block any drain, which is no fault in a survey.
pub(super) fn of_budget<'f>(case: &Case<'f>, budget: &'f Value) -> Causes {
    let (id, status, pods) = (BUDGET.id(budget.name()), &budget["status"], covered(case, budget));
    let mut causes = on_cordoned(case, budget, None);
    if causes.is_empty() && is_spent(budget) {
        causes = pod::diagnose_all(case, &pods);
    }
    if causes.is_empty()
        && is_spent(budget)
        && status["desiredHealthy"].int() >= status["expectedPods"].int()
        && !pods.iter().any(|pod| can_move(case, budget, pod))
    {
        causes.push(spent(
            case,
            budget,
            &format!("{id} allows no eviction even while all its pods are ready, so it would block every drain."),
        ));
    }
    case.link(
        Stage::Workload,
        Standing::Working,
        format!(
            "{id} covers {}, and allows {}",
            count(pods.len(), "pod"),
            count(status["disruptionsAllowed"].int(), "eviction")
        ),
    );
    causes
}

/// With whatever keeps the budget's other pods from being ready.
pub(super) fn on_cordoned<'f>(case: &Case<'f>, budget: &'f Value, node: Option<&str>) -> Causes {
    let pods = if is_spent(budget) { covered(case, budget) } else { Vec::new() };
    let mut candidates = pods.iter().filter(|pod| node.is_none_or(|node| pod["spec"]["nodeName"] == node));
    let Some(cause) = candidates.find_map(|pod| held_by(case, budget, pod)) else { return Vec::new() };
    let others = case.aside(|| Causes::from_iter(pods.iter().flat_map(|pod| pod::diagnose(case, pod))));
    let (unplaced, failing): (Causes, Causes) =
        others.into_iter().filter(|it| it.code != Code::BudgetBlocksDrain).partition(|it| it.code == Code::NoNodeFits);
    let cause = cause.because_all(unplaced.first().map(|it| &it.summary));
    [failing, cause.explaining(unplaced)].concat()
}

pub(super) fn holding(case: &Case, pod: &Value) -> Option<Cause> {
    case.each(BUDGET, pod.namespace())
        .filter(|budget| is_spent(budget) && covers(budget, pod))
        .find_map(|budget| held_by(case, budget, pod))
}

fn held_by(case: &Case, budget: &Value, pod: &Value) -> Option<Cause> {
    let node = case
        .peek(NODE, "")?
        .iter()
        .find(|node| pod["spec"]["nodeName"] == node.name() && node["spec"]["unschedulable"] == true)?;
    let replaced = pod.condition(replacement::CONDITION);
    let is_moving = if replaced.is_null() {
        can_move(case, budget, pod)
    } else {
        ![REFUSED, UNSCHEDULABLE].contains(&replaced["reason"].text()) && replaced["status"] != "True"
    };
    if is_moving || !pod::is_ready(pod) || pod.controller()["kind"] == "DaemonSet" {
        return None;
    }
    let summary = format!(
        "{} keeps {} on {}, so that node can't be drained.",
        BUDGET.id(budget.name()),
        POD.id(pod.name()),
        node.name()
    );
    let cause = spent(case, budget, &summary);
    Some(
        cause.because_all(
            replaced["message"].as_str().map(|message| format!("The pod isn't replaced first: {message}")),
        ),
    )
}

/// Evenkeel starts a Deployment's replacement before it evicts, if there is a node to go to.
fn can_move(case: &Case, budget: &Value, pod: &Value) -> bool {
    let is_open = |node: &Value| {
        node::is_evenkeels(node)
            && node.is("Ready")
            && node["spec"]["unschedulable"] != true
            && pod["spec"]["nodeName"] != node.name()
    };
    !budget["spec"]["minAvailable"].is_null()
        && Owner::of(pod).id().starts_with("deployment")
        && case.peek(NODE, "").unwrap_or_default().iter().any(is_open)
}

fn spent(case: &Case, budget: &Value, summary: &str) -> Cause {
    let (spec, status) = (&budget["spec"], &budget["status"]);
    let field = if spec["minAvailable"].is_null() { "maxUnavailable" } else { "minAvailable" };
    let counts = format!(
        "With {field} {}, it needs {}, and has {}.",
        spec[field],
        count(status["desiredHealthy"].int(), "ready pod"),
        status["currentHealthy"]
    );
    let spared = (status["expectedPods"].int() - status["currentHealthy"].int() + 1).max(1);
    let patch = word(json!({"spec": {"minAvailable": null, "maxUnavailable": spared}}));
    let loosen =
        case.command(budget.namespace(), format!("patch {} --type=merge -p {patch}", BUDGET.id(budget.name())));
    Cause::new(Code::BudgetBlocksDrain, BUDGET, budget, summary)
        .because(counts)
        .fixed_by("Give its pods another node and a spare replica or, if they may be down for a while", loosen)
}

fn is_spent(budget: &Value) -> bool {
    budget["status"]["disruptionsAllowed"].int() == 0 && budget["status"]["expectedPods"].int() > 0
}

fn covers(budget: &Value, pod: &Value) -> bool {
    budget["spec"]["selector"].is_object()
        && Selector::from_object(&budget["spec"]["selector"]).matches_map(pod.labels())
}

fn covered<'f>(case: &Case<'f>, budget: &Value) -> Vec<&'f Value> {
    case.each(POD, budget.namespace()).filter(|pod| is_live(pod) && covers(budget, pod)).collect()
}
