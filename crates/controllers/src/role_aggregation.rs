//! Fills each aggregated ClusterRole with the rules of the roles that it selects.

use std::sync::Arc;

use evenkeel_cluster::{Cache, Cluster, Key, Queue, selector};
use futures::FutureExt;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use serde_json::json;

use crate::patch;
use crate::runner::{self, Outcome, trigger};

pub(crate) async fn run(cluster: &Cluster) {
    let roles = cluster.cache::<ClusterRole>().await;
    let queue = Queue::default();
    // Any role may feed any other, so they share one key.
    let _trigger = trigger(&roles, &queue, |_| Some(Key::global("clusterroles")));
    runner::work(&queue, &|_| reconcile(cluster, &roles).boxed()).await;
}

async fn reconcile(cluster: &Cluster, roles: &Cache<ClusterRole>) -> Outcome {
    roles.settled().await?;
    let (api, roles) = (cluster.api::<ClusterRole>(), roles.list());
    let mut outcome = Ok(None);
    for role in &roles {
        if let Some(rules) = plan(role, &roles) {
            let patch = patch::unless_changed(&role.metadata, json!({"rules": rules}));
            outcome = api.merge(&Key::of(&role.metadata), &patch).await.and(outcome);
        }
    }
    outcome
}

/// The rules that `role` should have, if it has others.
///
/// Only roles that aggregate nothing are sources. Otherwise two that select each other would keep a revoked rule alive.
fn plan<'a>(role: &'a ClusterRole, all: &'a [Arc<ClusterRole>]) -> Option<Vec<&'a PolicyRule>> {
    role.aggregation_rule.as_ref()?;
    let mut reached = vec![role];
    let mut visited = 0;
    while let Some(&next) = reached.get(visited) {
        for wanted in next.aggregation_rule.iter().flat_map(|rule| rule.cluster_role_selectors.iter().flatten()) {
            for other in all.iter().filter(|other| selector::matches(wanted, &other.metadata)) {
                if !reached.iter().any(|known| known.metadata.name == other.metadata.name) {
                    reached.push(other);
                }
            }
        }
        visited += 1;
    }
    let mut rules = Vec::new();
    for rule in reached.iter().filter(|it| it.aggregation_rule.is_none()).flat_map(|it| it.rules.iter().flatten()) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    (!role.rules.iter().flatten().eq(rules.iter().copied())).then_some(rules)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn rules_flow_through_chains_and_do_not_linger_in_cycles() {
        let role = |name: &str, feeds: &str, aggregates: bool, verbs: &[&str]| -> Arc<ClusterRole> {
            from(json!({
                "metadata": {"name": name, "labels": {"feeds": feeds}},
                "aggregationRule": aggregates.then(|| json!({"clusterRoleSelectors": [{"matchLabels": {"feeds": name}}]})),
                "rules": verbs.iter().map(|verb| json!({"verbs": [verb]})).collect::<Vec<_>>(),
            }))
        };
        let all = [
            role("edit", "view", true, &["revoked"]),
            role("view", "edit", true, &["get", "list", "update"]),
            role("reader", "view", false, &["get", "list"]),
            role("writer", "edit", false, &["update", "get"]),
        ];
        let verbs = |index: usize| {
            plan(&all[index], &all).map(|rules| rules.iter().map(|it| it.verbs[0].as_str()).collect::<Vec<_>>())
        };
        assert_eq!([verbs(0), verbs(1), verbs(2)], [Some(vec!["update", "get", "list"]), None, None]);
    }
}
