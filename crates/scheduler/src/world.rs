//! All that a decision rests on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use evenkeel_cluster::{Key, Metadata};
use evenkeel_placement::{Demand, Load, has_pod_affinity};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;

pub(crate) type Objects<K> = BTreeMap<Key, Arc<K>>;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) nodes: Objects<Node>,
    pub(crate) namespaces: Objects<Metadata>,
    pub(crate) claims: Objects<PersistentVolumeClaim>,
    pub(crate) volumes: Objects<PersistentVolume>,
    pub(crate) classes: Objects<StorageClass>,
    pub(crate) budgets: Objects<PodDisruptionBudget>,
    /// By the node's name.
    pub(crate) tenants: HashMap<String, Tenants>,
}

/// The pods on one node, those still being bound included.
#[derive(Default)]
pub(crate) struct Tenants {
    pub(crate) load: Load,
    pub(crate) pods: BTreeMap<Key, Tenant>,
    /// Those that have a say in where others go.
    pub(crate) with_affinity: HashSet<Key>,
    /// How many belong to each controller, by its uid.
    pub(crate) families: HashMap<String, usize>,
}

pub(crate) struct Tenant {
    pub(crate) pod: Arc<Pod>,
    pub(crate) demand: Demand,
}

impl Tenants {
    pub(crate) fn add(&mut self, key: &Key, pod: &Arc<Pod>) {
        let demand = Demand::held_by(pod);
        self.load.add(&demand);
        self.with_affinity.extend(has_pod_affinity(pod).then(|| key.clone()));
        if let Some(uid) = family(pod) {
            *self.families.entry(uid.clone()).or_default() += 1;
        }
        self.pods.insert(key.clone(), Tenant { pod: pod.clone(), demand });
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Tenant> {
        let tenant = self.pods.remove(key)?;
        self.load.remove(&tenant.demand);
        self.with_affinity.remove(key);
        if let Some(uid) = family(&tenant.pod)
            && let Some(count @ 2..) = self.families.remove(uid)
        {
            self.families.insert(uid.clone(), count - 1);
        }
        Some(tenant)
    }
}

/// The uid of the pod's controller.
pub(crate) fn family(pod: &Pod) -> Option<&String> {
    let owners = pod.metadata.owner_references.iter().flatten();
    owners.filter(|owner| owner.controller == Some(true)).map(|owner| &owner.uid).next()
}

pub(crate) fn priority(pod: &Pod) -> i32 {
    pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0)
}

pub(crate) fn name(node: &Node) -> &str {
    node.metadata.name.as_deref().unwrap_or_default()
}
