//! A Job's pod failure policy and success policy.

use k8s_openapi::api::batch::v1::{JobSpec, PodFailurePolicyRule, SuccessPolicyRule};
use k8s_openapi::api::core::v1::Pod;

use super::indexes::Indexes;
use crate::pods;

/// What a pod's failure means.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Count,
    Ignore,
    FailIndex,
    /// With the evidence.
    FailJob(String),
}

/// The first rule that matches decides.
pub(super) fn judge(spec: &JobSpec, pod: &Pod) -> Action {
    let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let matched = rules.enumerate().find_map(|(position, rule)| Some((position, &*rule.action, evidence(rule, pod)?)));
    match matched {
        Some((_, "Ignore", _)) => Action::Ignore,
        Some((_, "FailIndex", _)) => Action::FailIndex,
        Some((position, "FailJob", evidence)) => {
            Action::FailJob(format!("Pod {} matched the FailJob rule at index {position}: {evidence}", pods::name(pod)))
        }
        _ => Action::Count,
    }
}

fn evidence(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    if let Some(wanted) = &rule.on_exit_codes {
        return pods::container_statuses(pod).find_map(|container| {
            let code = container.state.as_ref()?.terminated.as_ref()?.exit_code;
            let is_meant = wanted.container_name.as_ref().is_none_or(|name| *name == container.name);
            (is_meant && code != 0 && wanted.values.contains(&code) == (wanted.operator == "In"))
                .then(|| format!("container {} failed with exit code {code}", container.name))
        });
    }
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let patterns = rule.on_pod_conditions.as_ref()?;
    let found = conditions.find(|it| patterns.iter().any(|want| want.type_ == it.type_ && want.status == it.status))?;
    Some(format!("it has the condition {}", found.type_))
}

/// The position of the first rule of the success policy that is met.
pub(super) fn met_rule(spec: &JobSpec, completed: &Indexes) -> Option<usize> {
    let is_met = |rule: &SuccessPolicyRule| {
        let wanted = rule.succeeded_count.map(i64::from);
        let Some(text) = &rule.succeeded_indexes else { return wanted.is_some_and(|it| completed.count() >= it) };
        let listed = Indexes::read(Some(text), spec.completions.unwrap_or(0).into());
        listed.count_shared(completed) >= wanted.unwrap_or(listed.count()).max(1)
    };
    spec.success_policy.as_ref()?.rules.iter().position(is_met)
}
