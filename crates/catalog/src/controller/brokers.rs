//! Keeps each broker's classes and plans as its catalog has them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evenkeel_cluster::{Api, Error, Key, now, patch};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{FINALIZER, READY, Scope, broker, reason, set_condition};
use evenkeel_schema::time;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::link::Link;
use super::listing::{Listing, Offer};
use super::request::{COMPONENT, some_of};
use super::world::{self, Twins, World, broker_key, is_ready, is_withdrawn};
use super::{Again, Controller, Stop, Turn};
use crate::item::{Item, catalog_kind};
use crate::protocol::{Effect, Question};

const UNSYNCED: &str = "ErrorSyncingCatalog";

/// A broker's classes, or its plans.
struct Shelf<'c> {
    api: Api,
    cache: &'c Twins,
    broker: &'c Key,
}

pub(super) async fn reconcile(turn: &Turn<'_>, key: &Key) -> Again {
    let Controller { cluster, world, paces, doubted, .. } = turn.controller;
    let api = |noun| cluster.api_for(catalog_kind(Scope::within(&key.namespace), noun));
    for cache in [&world.brokers, &world.classes, &world.plans] {
        cache.settled(&key.namespace).await?;
    }
    let shelves = [("Class", &world.classes), ("Plan", &world.plans)];
    let shelves = shelves.map(|(noun, cache)| Shelf { api: api(noun), cache, broker: key });
    let broker = world.brokers.get(key);
    let holders = sweep(world, &shelves, broker.as_ref().is_none_or(|it| it.is_deleting())).await?;
    match broker {
        Some(broker) if broker.is_deleting() && !holders.is_empty() => {
            let why = format!("It is kept until its instances are deleted: {}", some_of(&holders));
            let mut status = broker.status.clone();
            set_condition(&mut status, READY, false, reason::HAS_INSTANCES, &why, now());
            patch::status(&api("Broker"), &broker.metadata, Some(&broker.status), &status).await?;
        }
        Some(broker) if broker.is_deleting() => broker.release(&api("Broker")).await?,
        Some(broker) => return relist(turn, &api("Broker"), &broker, &shelves).await,
        None => drop(doubted.lock().remove(key)),
    }
    paces.forget(&turn.task);
    Ok(None)
}

/// Deletes what is no longer offered, once no instance needs it. Returns the broker's instances.
async fn sweep(world: &World, shelves: &[Shelf<'_>; 2], is_closing: bool) -> Result<Vec<Key>, Error> {
    let [classes, plans] = shelves;
    let unwanted = |shelf: &Shelf| Vec::from_iter(shelf.own().filter(|it| is_closing || is_withdrawn(it)));
    let (old_classes, old_plans) = (unwanted(classes), unwanted(plans));
    if old_classes.is_empty() && old_plans.is_empty() {
        return Ok(Vec::new());
    }
    world.instances.settled().await?;
    let own: BTreeSet<_> = classes.own().map(|it| it.key()).collect();
    let mut holders = world.customers(&classes.broker.namespace);
    holders
        .retain(|it| world::plan_ids(it).next().is_some() && world::class_key(it).is_some_and(|it| own.contains(&it)));
    let held_classes: BTreeSet<_> = holders.iter().filter_map(|it| world::class_key(it)).collect();
    let held_plans: BTreeSet<_> = holders.iter().flat_map(|it| world::plan_ids(it)).collect();
    for plan in old_plans.iter().filter(|it| !held_plans.contains(it.spec["externalID"].text())) {
        plans.remove(plan).await?;
    }
    for class in old_classes.iter().filter(|it| !held_classes.contains(&it.key())) {
        classes.remove(class).await?;
    }
    Ok(holders.iter().map(|it| it.key()).collect())
}

/// How long a broker's catalog stays fresh. `None` is for ever.
fn freshness(broker: &Item, now: Timestamp) -> Option<Duration> {
    let fetched = time::parse(broker.status["lastCatalogRetrievalTime"].text());
    let age = fetched.and_then(|it| Duration::try_from(now.duration_since(it)).ok());
    match age.filter(|_| is_ready(broker) && broker.status["reconciledGeneration"] == broker.generation()) {
        Some(age) => broker::relist_period(&broker.spec).map(|period| period.saturating_sub(age)),
        None => Some(Duration::ZERO),
    }
}

async fn relist(turn: &Turn<'_>, api: &Api, broker: &Item, shelves: &[Shelf<'_>; 2]) -> Again {
    let Controller { cluster, paces, doubted, .. } = turn.controller;
    let fresh_for = freshness(broker, Timestamp::now());
    if fresh_for != Some(Duration::ZERO) && !doubted.lock().contains(&broker.key()) {
        return Ok(fresh_for);
    }
    let mut tries = match paces.due(&turn.task, broker) {
        Ok(tries) => tries,
        Err(wait) => return Ok(Some(wait)),
    };
    let (mut status, events) = (broker.status.clone(), cluster.recorder(COMPONENT));
    let wait = match copy_catalog(turn, api, broker, shelves).await {
        Ok(false) => return Ok(None),
        Ok(true) => {
            paces.forget(&turn.task);
            set_condition(&mut status, READY, true, "FetchedCatalog", "Its catalog has been fetched", now());
            status.set("reconciledGeneration", broker.generation());
            status.set("lastCatalogRetrievalTime", time::format(now()));
            broker::relist_period(&broker.spec)
        }
        Err(Stop::Waits(reason, why) | Stop::Retries(reason, why)) => {
            let (wait, message) = tries.failed(&why, None, now());
            paces.set(&turn.task, broker, Key::default(), tries, wait);
            set_condition(&mut status, READY, false, reason, &message, now());
            events.warning(broker.reference(api.kind()), reason, why);
            Some(wait)
        }
        Err(Stop::Api(error)) => {
            doubted.lock().insert(broker.key());
            return Err(error);
        }
    };
    patch::status(api, &broker.metadata, Some(&broker.status), &status).await?;
    Ok(wait)
}

/// False if it must wait for a seat.
async fn copy_catalog(
    turn: &Turn<'_>,
    api: &Api,
    broker: &Item,
    [classes, plans]: &[Shelf<'_>; 2],
) -> Result<bool, Stop> {
    let Some(link) = Link::open(turn, broker).await? else { return Ok(false) };
    turn.controller.doubted.lock().remove(&broker.key());
    let outcome = link.ask(&Question { path: "/catalog".into(), ..Question::default() }).await;
    if outcome.effect != Effect::Done {
        return Err(Stop::Retries(reason::UNFETCHED, outcome.text));
    }
    let flawed =
        |flaw| Stop::Retries(UNSYNCED, format!("The catalog of the broker {} is malformed: {flaw}", broker.name()));
    let listing = Listing::read(&outcome.body, broker).map_err(flawed)?;
    classes.check_free(&listing.classes)?;
    plans.check_free(&listing.plans)?;
    // Whoever sees a class finds its plans.
    for (shelf, wanted) in [(plans, &listing.plans), (classes, &listing.classes)] {
        match shelf.fill(wanted, &broker.as_owner(api.kind())).await {
            Err(error) if !error.is_transient() && !error.is_conflict() && !error.is_not_found() => {
                return Err(Stop::Retries(UNSYNCED, format!("Its catalog can't be stored: {error}")));
            }
            outcome => outcome?,
        }
    }
    Ok(true)
}

impl Shelf<'_> {
    fn own(&self) -> impl Iterator<Item = std::sync::Arc<Item>> {
        self.cache.within(&self.broker.namespace).into_iter().filter(|it| broker_key(it) == *self.broker)
    }

    fn check_free(&self, wanted: &BTreeMap<String, Offer>) -> Result<(), Stop> {
        let mut present = wanted.keys().filter_map(|name| self.cache.get(&Key::new(&self.broker.namespace, name)));
        let Some(taken) = present.find(|it| broker_key(it) != *self.broker) else { return Ok(()) };
        let (id, holder) = (taken.spec["externalID"].text(), broker_key(&taken).name);
        Err(Stop::Retries(UNSYNCED, format!("Its catalog has the ID {id}, which the broker {holder} offers already")))
    }

    async fn fill(&self, wanted: &BTreeMap<String, Offer>, owner: &Value) -> Result<(), Error> {
        for (name, offer) in wanted {
            match self.cache.get(&Key::new(&self.broker.namespace, name)) {
                Some(old) => self.renew(&old, offer).await?,
                None => {
                    let (mut spec, mut annotations) = (json!({}), Value::Null);
                    offer.spec.entries().for_each(|(field, value)| spec.set(field, value.clone()));
                    offer.annotations.entries().for_each(|(key, value)| annotations.set(key, value.clone()));
                    let metadata = json!({"name": name, "annotations": annotations, "ownerReferences": owner, "finalizers": [FINALIZER]});
                    self.api.create(&self.broker.namespace, &json!({"metadata": metadata, "spec": spec})).await?;
                }
            }
        }
        for old in self.own().filter(|it| !wanted.contains_key(it.name())) {
            self.mark(&old, true).await?;
        }
        Ok(())
    }

    /// Keeps what administrators have added, such as `defaultProvisionParameters`.
    async fn renew(&self, old: &Item, offer: &Offer) -> Result<(), Error> {
        let before = json!({"metadata": old.metadata, "spec": old.spec});
        let mut after = before.clone();
        offer.spec.entries().for_each(|(field, value)| after["spec"].set(field, value.clone()));
        for (key, value) in offer.annotations.entries().filter(|(key, value)| old.annotation(key) != value.as_str()) {
            after["metadata"]["annotations"].set(key, value.clone());
        }
        if after != before {
            self.api.replace(&old.key(), "", &after).await?;
        }
        self.mark(old, false).await
    }

    async fn mark(&self, offer: &Item, is_removed: bool) -> Result<(), Error> {
        if (offer.status["removedFromBrokerCatalog"] == true) != is_removed {
            self.api.merge_status(&offer.key(), &json!({"status": {"removedFromBrokerCatalog": is_removed}})).await?;
        }
        Ok(())
    }

    async fn remove(&self, offer: &Item) -> Result<(), Error> {
        offer.release(&self.api).await?;
        self.api.delete(&offer.metadata, Value::Null).await
    }
}
