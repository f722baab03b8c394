//! Making room for a pod by removing as few pods of lower priority as will do.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_cluster::{Key, selector};
use k8s_openapi::api::core::v1::{Node, Pod};

use crate::choice::Candidate;
use crate::world::{Tenant, Tenants, World, name, priority};

/// A pod to remove, and whether that breaks a disruption budget.
type Victim<'w> = (&'w Tenant, bool);

/// The node where making room does the least harm, and the pods to remove from it.
pub(crate) fn find<'w>(
    candidate: &Candidate<'w>,
    nodes: impl Iterator<Item = (&'w Node, &'w Tenants)>,
    kept: Option<&str>,
    world: &World,
) -> Option<(String, Vec<Arc<Pod>>)> {
    if candidate.spec.preemption_policy.as_deref() == Some("Never") {
        return None;
    }
    let harm = |(node, victims): &(&Node, Vec<Victim<'_>>)| {
        let priorities = || victims.iter().map(|(victim, _)| priority(&victim.pod));
        let broken = victims.iter().filter(|(_, breaks_budget)| *breaks_budget).count();
        // Shifted to be positive, so that more victims never weigh less.
        let sum: i64 = priorities().map(|it| i64::from(it) - i64::from(i32::MIN) + 1).sum();
        // Where pods have been told to leave for this one, it stays, so that no others are.
        (kept != Some(name(node)), broken, priorities().max(), sum)
    };
    let ways = nodes.filter_map(|(node, tenants)| Some((node, victims(candidate, node, tenants, world)?)));
    let (node, victims) = ways.min_by_key(harm)?;
    Some((name(node).into(), victims.into_iter().map(|(victim, _)| victim.pod.clone()).collect()))
}

/// Takes every pod of lower priority away, then gives back as many as leave room, the most important first.
fn victims<'w>(
    candidate: &Candidate<'w>,
    node: &'w Node,
    tenants: &'w Tenants,
    world: &World,
) -> Option<Vec<Victim<'w>>> {
    let mut lower: Vec<_> = tenants.pods.values().filter(|it| priority(&it.pod) < priority(candidate.pod)).collect();
    if lower.is_empty() {
        return None;
    }
    let (mut load, mut neighbours) = (tenants.load.clone(), candidate.neighbours.clone());
    let mut fits_after = |tenant: &'w Tenant, stays: bool| {
        if stays {
            load.add(&tenant.demand)
        } else {
            load.remove(&tenant.demand)
        }
        neighbours.count(&tenant.pod, node, if stays { 1 } else { -1 });
        candidate.misfits(node, &load, &neighbours).is_empty()
    };
    if !lower.iter().fold(false, |_, tenant| fits_after(tenant, false)) {
        return None;
    }
    lower.sort_by_key(|it| (Reverse(priority(&it.pod)), &it.pod.metadata.creation_timestamp));
    let mut judged = against_budgets(lower, world);
    judged.sort_by_key(|(tenant, breaks_budget)| (is_leaving(&tenant.pod), !breaks_budget));
    judged.retain(|(tenant, _)| {
        let is_in_the_way = !fits_after(tenant, true);
        is_in_the_way && fits_after(tenant, false)
    });
    judged.retain(|(tenant, _)| !is_leaving(&tenant.pod));
    Some(judged)
}

fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// For each pod, whether removing it after those before it would break a budget.
fn against_budgets<'w>(pods: Vec<&'w Tenant>, world: &World) -> Vec<Victim<'w>> {
    let mut left: HashMap<&Key, i32> = HashMap::new();
    let mut spend = |pod: &Pod| {
        let mut breaks = false;
        for (key, budget) in world.budgets.iter().filter(|(_, it)| it.metadata.namespace == pod.metadata.namespace) {
            let covered = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            if covered.is_some_and(|covered| selector::matches(covered, &pod.metadata)) && !is_leaving(pod) {
                let left = left.entry(key).or_insert(budget.status.as_ref().map_or(0, |it| it.disruptions_allowed));
                *left = left.saturating_sub(1);
                breaks |= *left < 0;
            }
        }
        breaks
    };
    pods.into_iter().map(|tenant| (tenant, spend(&tenant.pod))).collect()
}
