//! A DaemonSet's pod, and the nodes that it belongs on.

use evenkeel_cluster::{Kind, selector};
use evenkeel_kinds::openshift::node_selector::Labels;
use evenkeel_placement::{Demand, Load, Misfit, misfits};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, PodTemplateSpec, Toleration,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::history::REVISION_LABEL;
use crate::pods::{self, set_label};

const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";
const NAME_FIELD: &str = "metadata.name";
/// A node's agents run whatever state it is in.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// A pod there must go.
    No,
    /// A pod there may stay, but none is added.
    Stay,
    Yes,
}

/// The pod that every node gets, before it is tied to one.
pub(super) struct Blueprint(Pod);

impl Blueprint {
    pub(super) fn new(set: &ObjectMeta, template: &PodTemplateSpec, hash: &str) -> Self {
        let mut pod = pods::from_template(&Kind::of::<DaemonSet>(), set, template);
        set_label(&mut pod.metadata, REVISION_LABEL, hash);
        if let Some(generation) = selector::annotation(set, GENERATION_ANNOTATION) {
            set_label(&mut pod.metadata, GENERATION_LABEL, generation);
        }
        let spec = pod.spec.get_or_insert_default();
        let network = (spec.host_network == Some(true)).then_some(("network-unavailable", "NoSchedule"));
        for (state, effect) in TOLERATED.into_iter().chain(network) {
            let (key, effect) = (Some(format!("node.kubernetes.io/{state}")), Some(effect.into()));
            let tolerations = spec.tolerations.get_or_insert_default();
            tolerations.retain(|own| (&own.key, &own.effect) != (&key, &effect));
            tolerations.push(Toleration { key, effect, operator: Some("Exists".into()), ..Toleration::default() });
        }
        Self(pod)
    }

    /// Replaces the node selector with what admission will make of it. If that is a refusal, no node fits.
    pub(super) fn confine<E>(&mut self, admit: impl FnOnce(Labels) -> Result<Labels, E>) -> Result<(), E> {
        let mut spec = self.0.spec.take().unwrap_or_default();
        spec.node_selector = Some(admit(spec.node_selector.take().unwrap_or_default())?);
        self.0.spec = Some(spec);
        Ok(())
    }

    pub(super) fn is_followed_by(&self, pod: &Pod) -> bool {
        selector::label(&pod.metadata, REVISION_LABEL) == selector::label(&self.0.metadata, REVISION_LABEL)
    }

    /// Room is the scheduler's concern: a pod that lacks it waits, or displaces another.
    pub(super) fn fit(&self, node: &Node) -> Fit {
        let is_free_to_go = |spec: &&PodSpec| spec.node_name.is_none() || spec.node_name == node.metadata.name;
        let Some(spec) = self.0.spec.as_ref().filter(is_free_to_go) else { return Fit::No };
        let fits = misfits(spec, &Demand::default(), node, &Load::default()).into_iter().map(|misfit| match misfit {
            Misfit::NodeSelector { .. } | Misfit::NodeAffinity => Fit::No,
            Misfit::Taint { effect, .. } if effect == "NoExecute" => Fit::No,
            Misfit::Taint { .. } => Fit::Stay,
            _ => Fit::Yes,
        });
        fits.min().unwrap_or(Fit::Yes)
    }

    pub(super) fn for_node(&self, node: &str) -> Pod {
        let mut pod = self.0.clone();
        let named =
            NodeSelectorRequirement { key: NAME_FIELD.into(), operator: "In".into(), values: Some(vec![node.into()]) };
        let term = NodeSelectorTerm { match_fields: Some(vec![named]), match_expressions: None };
        let affinity = pod.spec.get_or_insert_default().affinity.get_or_insert_default();
        affinity.node_affinity.get_or_insert_default().required_during_scheduling_ignored_during_execution =
            Some(NodeSelector { node_selector_terms: vec![term] });
        pod
    }
}

/// The node that the pod is on, or is meant for.
pub(super) fn destination(pod: &Pod) -> Option<&str> {
    pods::node(pod).or_else(|| {
        let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        let mut fields = terms.iter().flat_map(|term| term.match_fields.iter().flatten());
        Some(fields.find(|it| it.key == NAME_FIELD && it.operator == "In")?.values.as_ref()?.first()?)
    })
}
