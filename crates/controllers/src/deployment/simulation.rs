//! A cluster in memory, driven by the real plans of the Deployment and ReplicaSet controllers.

use evenkeel_cluster::conditions::{self, pod_is_ready};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::plan::{Action, plan};
use super::revision::{self, REVISION};
use crate::ownership::controls;
use crate::pods::is_active;
use crate::replica_set::plan::{self as sets, Step, replicas};
use crate::testing::{at, from};

#[derive(Default)]
pub(super) struct World {
    pub(super) deployment: Deployment,
    pub(super) sets: Vec<ReplicaSet>,
    pub(super) pods: Vec<Pod>,
    pub(super) second: i64,
    made: u32,
}

pub(super) fn image(pod: &Pod) -> &str {
    pod.spec.as_ref().unwrap().containers[0].image.as_deref().unwrap()
}

impl World {
    /// A finished rollout of the image `v1`.
    pub(super) fn new(mut spec: Value) -> Self {
        spec["progressDeadlineSeconds"] = 600.into();
        let deployment = from(json!({"metadata": {"name": "web", "uid": "web"}, "spec": spec}));
        let mut world = Self { deployment, ..Self::default() };
        world.set_image("v1");
        world.settle();
        world
    }

    pub(super) fn spec(&mut self) -> &mut DeploymentSpec {
        self.deployment.spec.as_mut().unwrap()
    }

    /// Pods of the image `bad` never become ready.
    pub(super) fn set_image(&mut self, image: &str) {
        self.spec().template = from(json!({"spec": {"containers": [{"image": image}]}}));
    }

    /// Applies the first `limit` actions, as if the next had failed.
    pub(super) fn run_deployment(&mut self, limit: usize) {
        let (deployment, stored) = (self.deployment.clone(), self.sets.clone());
        let (stored, pods): (Vec<_>, Vec<_>) = (stored.iter().collect(), self.pods.iter().collect());
        let plan = plan(&deployment, deployment.spec.as_ref().unwrap(), &stored, &pods, at(self.second));
        if plan.actions.len() <= limit {
            self.deployment.status = Some(plan.status);
        }
        for action in plan.actions.into_iter().take(limit) {
            match action {
                Action::Create(mut set) => {
                    (set.metadata.uid, set.metadata.generation) = (set.metadata.name.clone(), Some(1));
                    self.sets.push(*set);
                }
                Action::Update { set, replicas, min_ready_seconds, annotations } => {
                    let set = self.sets.iter_mut().find(|other| *other == set).unwrap();
                    let spec = set.spec.as_mut().unwrap();
                    (spec.replicas, spec.min_ready_seconds) = (Some(replicas), Some(min_ready_seconds));
                    set.metadata.annotations = Some(annotations);
                    *set.metadata.generation.as_mut().unwrap() += 1;
                }
                Action::Delete(set) => self.sets.retain(|other| other != set),
            }
        }
    }

    pub(super) fn run_set(&mut self, index: usize) {
        let Some(set) = self.sets.get(index).cloned() else { return };
        let (now, before) = (at(self.second), self.pods.clone());
        let own = |pod: &&Pod| is_active(pod) && controls(&set.metadata, &pod.metadata);
        match sets::step(&set, &before.iter().filter(own).collect::<Vec<_>>(), now) {
            Step::Rest => {}
            Step::Create(count) => (0..count).for_each(|_| {
                self.made += 1;
                self.pods.push(sets::new_pod(&evenkeel_cluster::Kind::of::<ReplicaSet>(), &set));
                self.pods.last_mut().unwrap().metadata.name = Some(self.made.to_string());
            }),
            Step::Delete(doomed) => (self.pods.iter_mut().filter(|pod| doomed.contains(&&**pod)))
                .for_each(|pod| pod.metadata.deletion_timestamp = from(json!(now))),
        }
        self.sets[index].status =
            Some(sets::status(&set, &self.pods.iter().filter(own).collect::<Vec<_>>(), None, now));
    }

    pub(super) fn run_pod(&mut self, index: usize) {
        match self.pods.get_mut(index) {
            Some(pod) if !is_active(pod) => drop(self.pods.remove(index)),
            Some(pod) if !pod_is_ready(pod) && image(pod) != "bad" => {
                let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(self.second)});
                pod.status = from(json!({"phase": "Running", "conditions": [ready]}));
            }
            _ => {}
        }
    }

    /// Runs everything until ten seconds have changed nothing.
    pub(super) fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..500 {
            let before = (self.deployment.status.clone(), self.sets.clone(), self.pods.len());
            self.run_deployment(usize::MAX);
            (0..self.sets.len()).for_each(|index| self.run_set(index));
            (0..self.pods.len()).rev().for_each(|index| self.run_pod(index));
            self.second += 5;
            quiet = if (&before.0, &before.1, before.2) == (&self.deployment.status, &self.sets, self.pods.len()) {
                quiet + 1
            } else {
                0
            };
            if quiet == 2 {
                return;
            }
        }
        panic!("never settled");
    }

    /// Each set's revision and replicas, in order of creation.
    pub(super) fn sizes(&self) -> Vec<(i64, i32)> {
        self.sets.iter().map(|set| (revision::number(set, REVISION).unwrap_or(0), replicas(set))).collect()
    }

    pub(super) fn reason(&self, condition: &str) -> &str {
        let list = &self.deployment.status.as_ref().unwrap().conditions;
        conditions::find(list, condition).and_then(|found| found.reason.as_deref()).unwrap_or("")
    }
}
