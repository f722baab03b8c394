//! Topology spread constraints.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use crate::selector::{self, label};
use crate::{Misfit, affinity, untolerated};

#[derive(Clone)]
pub(crate) struct Spread<'a> {
    pod: &'a Pod,
    tallies: Vec<Tally<'a>>,
}

#[derive(Clone)]
struct Tally<'a> {
    rule: &'a TopologySpreadConstraint,
    /// The names of the nodes that count.
    nodes: HashSet<&'a Option<String>>,
    /// The matching pods, by the value of their nodes' label.
    counts: HashMap<&'a str, i64>,
}

fn is_hard(rule: &TopologySpreadConstraint) -> bool {
    rule.when_unsatisfiable != "ScheduleAnyway"
}

fn takes_part(node: &Node, rule: &TopologySpreadConstraint, pod: &PodSpec) -> bool {
    let mut alike = pod.topology_spread_constraints.iter().flatten().filter(|other| is_hard(other) == is_hard(rule));
    let is_selected = || affinity::missing_label(pod, node).is_none() && affinity::meets_required(pod, node);
    let is_tolerated = || untolerated(pod, node).all(|taint| taint.effect == "PreferNoSchedule");
    alike.all(|rule| label(&node.metadata, &rule.topology_key).is_some())
        && (rule.node_affinity_policy.as_deref() == Some("Ignore") || is_selected())
        && (rule.node_taints_policy.as_deref() != Some("Honor") || is_tolerated())
}

impl<'a> Spread<'a> {
    pub(crate) fn new(pod: &'a Pod, nodes: &[&'a Node]) -> Self {
        let tally = |(spec, rule): (&PodSpec, &'a TopologySpreadConstraint)| {
            let nodes = || nodes.iter().filter(|node| takes_part(node, rule, spec));
            let counts = nodes().filter_map(|node| Some((label(&node.metadata, &rule.topology_key)?, 0))).collect();
            Tally { rule, nodes: nodes().map(|node| &node.metadata.name).collect(), counts }
        };
        let rules = pod
            .spec
            .iter()
            .flat_map(|spec| spec.topology_spread_constraints.iter().flatten().map(move |it| (spec, it)));
        Self { pod, tallies: rules.map(tally).collect() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }

    pub(crate) fn count(&mut self, other: &Pod, node: &'a Node, sign: i64) {
        let (own, theirs) = (&self.pod.metadata, &other.metadata);
        if theirs.namespace != own.namespace || theirs.deletion_timestamp.is_some() {
            return;
        }
        for tally in
            self.tallies.iter_mut().filter(|it| it.nodes.contains(&node.metadata.name) && it.selects(own, theirs))
        {
            let domain = label(&node.metadata, &tally.rule.topology_key).unwrap_or_default();
            *tally.counts.entry(domain).or_default() += sign;
        }
    }

    pub(crate) fn misfit(&self, node: &Node) -> Option<Misfit> {
        let own = &self.pod.metadata;
        self.tallies.iter().filter(|tally| is_hard(tally.rule)).find_map(|tally| {
            let key = &tally.rule.topology_key;
            let Some(here) = tally.near(node) else { return Some(Misfit::SpreadLabel(key.clone())) };
            // Domains that are wanted but don't exist yet count as empty.
            let are_enough =
                tally.rule.min_domains.is_none_or(|it| usize::try_from(it).is_ok_and(|it| it <= tally.counts.len()));
            let least = tally.counts.values().min().copied().filter(|_| are_enough).unwrap_or(0);
            (here + i64::from(tally.selects(own, own)) - least > tally.rule.max_skew.into())
                .then(|| Misfit::Spread(key.clone()))
        })
    }

    /// A node that is in no domain comes last.
    pub(crate) fn crowding(&self, node: &Node) -> i64 {
        self.tallies
            .iter()
            .filter(|it| !is_hard(it.rule))
            .map(|it| it.near(node))
            .sum::<Option<_>>()
            .unwrap_or(i64::MAX)
    }
}

impl Tally<'_> {
    fn near(&self, node: &Node) -> Option<i64> {
        Some(self.counts.get(label(&node.metadata, &self.rule.topology_key)?).copied().unwrap_or(0))
    }

    /// Here an empty selector picks nothing.
    fn selects(&self, own: &ObjectMeta, other: &ObjectMeta) -> bool {
        let agrees = |key: &String| label(own, key).is_none_or(|value| label(other, key) == Some(value));
        let selector = self.rule.label_selector.as_ref().filter(|it| **it != LabelSelector::default());
        selector.is_some_and(|it| selector::matches(it, other))
            && self.rule.match_label_keys.iter().flatten().all(agrees)
    }
}
