//! Which change calls for which task.

use std::sync::Arc;

use evenkeel_cluster::{Cache, Change, Key, Metadata, Object, Observer};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::broker;

use super::world::{self, broker_key, class_key, instance_key, is_ready};
use super::{Controller, Task, link, logins};
use crate::item::{Item, template_kind};
use crate::template_broker::SHARED_NAMESPACE;

pub(super) async fn install(controller: &Arc<Controller>) -> Vec<Observer> {
    let (world, templates) = (&controller.world, controller.cluster.metadata(template_kind("Template")).await);
    let mut all = vec![
        on(controller, &world.instances, instance_changed),
        on(controller, &world.bindings, binding_changed),
        on(controller, &world.secrets, secret_changed),
        on(controller, &templates, template_changed),
    ];
    all.extend(world.brokers.0.iter().map(|cache| on(controller, cache, broker_changed)));
    all.extend(world.classes.0.iter().chain(&world.plans.0).map(|cache| on(controller, cache, offer_changed)));
    all
}

fn on<K: Object>(controller: &Arc<Controller>, cache: &Cache<K>, react: fn(&Controller, &Change<K>)) -> Observer {
    let controller = controller.clone();
    cache.on_change(move |change| react(&controller, change))
}

fn broker_changed(this: &Controller, change: &Change<Item>) {
    this.queue.add(Task::Broker(change.key.clone()));
    let state = |it: &Option<Arc<Item>>| it.as_ref().map(|it| (is_ready(it), it.is_deleting(), it.generation()));
    let has_turned = state(&change.old) != state(&change.new);
    if has_turned && change.new.as_deref().is_some_and(is_ready) {
        this.paces.hasten_callers_of(&change.key);
    }
    if has_turned || change.versions().any(|it| !world::outage(it).is_null()) {
        this.queue.add(Task::Unfinished(change.key.namespace.clone()));
    }
    change.versions().filter_map(logins::of).for_each(|secret| this.queue.add(Task::Login(secret)));
}

fn offer_changed(this: &Controller, change: &Change<Item>) {
    change.versions().for_each(|offer| this.queue.add(Task::Broker(broker_key(offer))));
    this.queue.add(Task::Unfinished(change.key.namespace.clone()));
}

fn instance_changed(this: &Controller, change: &Change<Item>) {
    this.queue.add(Task::Instance(change.key.clone()));
    this.world.bindings_of(&change.key).iter().for_each(|binding| this.queue.add(Task::Binding(binding.key())));
    // It may have been the last to hold a plan that was withdrawn, or a broker that was deleted.
    let Some(old) = &change.old else { return };
    if world::plan_ids(old).any(|id| change.new.as_ref().is_none_or(|new| world::plan_ids(new).all(|it| it != id)))
        && let Some(class) = class_key(old).and_then(|key| this.world.classes.get(&key))
    {
        this.queue.add(Task::Broker(broker_key(&class)));
    }
}

fn binding_changed(this: &Controller, change: &Change<Item>) {
    this.queue.add(Task::Binding(change.key.clone()));
    if let (Some(old), None) = (&change.old, &change.new) {
        this.queue.add(Task::Instance(instance_key(old)));
    }
}

fn secret_changed(this: &Controller, change: &Change<Metadata>) {
    let (Key { namespace, name }, world) = (&change.key, &this.world);
    let reads = |it: &Item| it.spec["parametersFrom"].items().iter().any(|it| it["secretKeyRef"]["name"] == *name);
    for instance in world.instances.in_namespace(namespace).iter().filter(|it| reads(it)) {
        this.wake(Task::Instance(instance.key()));
    }
    for binding in world.bindings.in_namespace(namespace) {
        if reads(&binding) || (binding.spec["secretName"] == *name && change.new.is_none()) {
            this.wake(Task::Binding(binding.key()));
        }
    }
    if change.new.as_deref().is_some_and(|it| logins::is_held(&it.metadata)) || logins::is_named(world, &change.key) {
        this.queue.add(Task::Login(change.key.clone()));
    }
    for broker in ["", namespace].into_iter().flat_map(|scope| world.brokers.within(scope)) {
        if broker::credentials(&broker.spec, broker.namespace()).is_some_and(|it| (it.1, it.2) == (namespace, name)) {
            this.paces.hasten(&Task::Broker(broker.key()));
            // At a start, every Secret is announced as new.
            if change.old.is_some() { this.doubt(broker.key()) } else { this.queue.add(Task::Broker(broker.key())) }
        }
    }
}

fn template_changed(this: &Controller, change: &Change<Metadata>) {
    if change.key.namespace == SHARED_NAMESPACE {
        this.world.brokers.within("").iter().filter(|it| link::is_own(it)).for_each(|it| this.doubt(it.key()));
    }
}
