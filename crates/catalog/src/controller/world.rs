//! The caches, and how their objects refer to each other.

use std::sync::Arc;

use evenkeel_cluster::{Cache, Cluster, Error, Key, Kind, Metadata};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::instance::Choice;
use evenkeel_kinds::service_catalog::{BROKER_UNAVAILABLE, READY, Scope, reason};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::{Stop, Task};
use crate::item::{Item, catalog_kind};

pub(super) struct World {
    pub(super) brokers: Twins,
    pub(super) classes: Twins,
    pub(super) plans: Twins,
    pub(super) instances: Cache<Item>,
    pub(super) bindings: Cache<Item>,
    pub(super) secrets: Cache<Metadata>,
}

/// A kind for the whole cluster, and its namespaced twin. The empty namespace stands for the first.
pub(super) struct Twins(pub(super) [Cache<Item>; 2]);

impl Twins {
    fn of(&self, namespace: &str) -> &Cache<Item> {
        &self.0[usize::from(!namespace.is_empty())]
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<Item>> {
        self.of(&key.namespace).get(key)
    }

    pub(super) fn within(&self, namespace: &str) -> Vec<Arc<Item>> {
        self.of(namespace).in_namespace(namespace)
    }

    pub(super) async fn settled(&self, namespace: &str) -> Result<(), Error> {
        self.of(namespace).settled().await
    }
}

impl World {
    pub(super) async fn watch(cluster: &Cluster) -> Self {
        let one = async |scope, noun| cluster.view::<Item>(catalog_kind(scope, noun), "").await;
        let twins = async |noun| Twins([one(Scope::Cluster, noun).await, one(Scope::Namespace, noun).await]);
        Self {
            brokers: twins("Broker").await,
            classes: twins("Class").await,
            plans: twins("Plan").await,
            instances: one(Scope::Namespace, "Instance").await,
            bindings: one(Scope::Namespace, "Binding").await,
            secrets: cluster.metadata(Kind::of::<Secret>()).await,
        }
    }

    /// The instances that can use what is offered in `namespace`.
    pub(super) fn customers(&self, namespace: &str) -> Vec<Arc<Item>> {
        visible(&self.instances, namespace)
    }

    pub(super) fn bindings_of(&self, instance: &Key) -> Vec<Arc<Item>> {
        let mut all = self.bindings.in_namespace(&instance.namespace);
        all.retain(|binding| instance_key(binding) == *instance);
        all
    }

    pub(super) fn unfinished(&self, namespace: &str) -> Vec<Task> {
        let is_open = |it: &Item| it.is_deleting() || !is_ready(it);
        let instances =
            self.customers(namespace).into_iter().filter(|it| is_open(it) || self.unnoted_outage(it).is_some());
        let bindings = visible(&self.bindings, namespace).into_iter().filter(|it| is_open(it));
        instances.map(|it| Task::Instance(it.key())).chain(bindings.map(|it| Task::Binding(it.key()))).collect()
    }

    /// The [`outage`] of a provisioned instance's broker, if the instance's status says something else.
    pub(super) fn unnoted_outage(&self, instance: &Item) -> Option<Value> {
        let class = self.class_of(instance).ok().filter(|_| !instance.status["externalProperties"].is_null());
        let broker = class.and_then(|class| self.broker_of(&class).ok());
        let outage = broker.as_deref().map(outage).unwrap_or_default();
        (outage["message"] != instance.condition(BROKER_UNAVAILABLE)["message"]).then(|| outage.clone())
    }

    /// Whether an instance's plan, its class and their broker are there to stay.
    pub(super) fn still_offers(&self, instance: &Item) -> bool {
        let Ok(class) = self.class_of(instance) else { return false };
        let is_chosen = |plan: &Item| plan_ids(instance).any(|id| plan.spec["externalID"] == id);
        !is_withdrawn(&class)
            && self.broker_of(&class).is_ok_and(|it| !it.is_deleting())
            && self.plans_of(&class).iter().any(|plan| is_chosen(plan) && !is_withdrawn(plan))
    }

    /// The class that an instance was provisioned from.
    pub(super) fn class_of(&self, instance: &Item) -> Result<Arc<Item>, Stop> {
        let key = class_key(instance).unwrap_or_default();
        self.classes.get(&key).ok_or_else(|| Stop::Waits(reason::NO_CLASS, format!("Its class {} is gone", key.name)))
    }

    pub(super) fn broker_of(&self, offer: &Item) -> Result<Arc<Item>, Stop> {
        let key = broker_key(offer);
        self.brokers.get(&key).ok_or_else(|| Stop::Waits(reason::NO_BROKER, format!("The broker {} is gone", key.name)))
    }

    pub(super) fn plans_of(&self, class: &Item) -> Vec<Arc<Item>> {
        let (mut all, field) = (self.plans.within(class.namespace()), class.scope().field("ClassRef"));
        all.retain(|plan| plan.spec[&field]["name"] == class.name() && broker_key(plan) == broker_key(class));
        all
    }
}

fn visible(cache: &Cache<Item>, namespace: &str) -> Vec<Arc<Item>> {
    if namespace.is_empty() { cache.list() } else { cache.in_namespace(namespace) }
}

pub(super) fn is_ready(item: &Item) -> bool {
    item.condition(READY)["status"] == "True"
}

/// The condition of a broker that doesn't answer as it should, or null.
pub(super) fn outage(broker: &Item) -> &Value {
    Some(broker.condition(READY)).filter(|it| it["status"] == "False" && !broker.is_deleting()).unwrap_or_default()
}

pub(super) fn is_withdrawn(offer: &Item) -> bool {
    offer.status["removedFromBrokerCatalog"] == true || offer.is_deleting()
}

/// The namespace of the classes that an instance chooses from.
pub(super) fn shop(instance: &Item) -> Option<&str> {
    Choice::of(&instance.spec, "Class").map(|it| if it.scope == Scope::Cluster { "" } else { instance.namespace() })
}

pub(super) fn class_key(instance: &Item) -> Option<Key> {
    let shop = shop(instance)?;
    Some(Key::new(shop, instance.spec[Scope::within(shop).field("ClassRef")]["name"].as_str()?))
}

pub(super) fn broker_key(offer: &Item) -> Key {
    Key::new(offer.namespace(), offer.spec[offer.scope().field("BrokerName")].text())
}

pub(super) fn instance_key(binding: &Item) -> Key {
    Key::new(binding.namespace(), binding.spec["instanceRef"]["name"].text())
}

/// The broker's ID of the plan in an instance's `externalProperties` or `inProgressProperties`.
pub(super) fn plan_id(properties: &Value) -> Option<&str> {
    Scope::BOTH.into_iter().map(|scope| properties[scope.field("PlanExternalID")].text()).find(|id| !id.is_empty())
}

/// The plans that a broker may know an instance by, the established one first.
pub(super) fn plan_ids(instance: &Item) -> impl Iterator<Item = &str> {
    ["externalProperties", "inProgressProperties"].into_iter().filter_map(|field| plan_id(&instance.status[field]))
}
