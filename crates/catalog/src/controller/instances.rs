//! Provisions, updates and deprovisions.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::Key;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::instance::Choice;
use evenkeel_kinds::service_catalog::{Scope, reason};
use serde_json::{Value, json};

use super::life::{INSTANCE, Step, Verb};
use super::parameters::Parameters;
use super::request::{Address, Request, some_of};
use super::world::plan_id;
use super::{Again, Controller, Stop, Turn, choice};
use crate::item::{Item, catalog_kind};

pub(super) async fn reconcile(turn: &Turn<'_>, key: &Key) -> Again {
    let Controller { cluster, world, paces, .. } = turn.controller;
    world.instances.settled().await?;
    let api = cluster.api_for(catalog_kind(Scope::Namespace, "Instance"));
    let request = world.instances.get(key).map(|instance| {
        let mut request = Request::new(turn, api, &INSTANCE, &instance);
        world.unnoted_outage(&instance).inspect(|outage| request.life.note_outage(outage));
        request
    });
    let Some(mut request) = request.filter(|it| it.life.next() != Step::Rest || it.life.status != it.item.status)
    else {
        paces.forget(&turn.task);
        return Ok(None);
    };
    let outcome = match (request.life.next(), request.delay()) {
        (Step::Rest, _) => Ok(None),
        (Step::Release, _) => return request.release().await,
        (_, Some(wait)) => return Ok(Some(wait)),
        (Step::Poll(verb), _) => poll(&mut request, verb).await,
        (Step::Send(Verb::Delete), _) => deprovision(&mut request).await,
        (Step::Send(verb), _) => provision(&mut request, verb).await,
    };
    request.finish(outcome).await
}

async fn poll(request: &mut Request<'_>, verb: Verb) -> Result<Option<Duration>, Stop> {
    let address = Address::of(&request.turn.controller.world, &request.item)?;
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let outcome = request.poll(&link, &address, verb).await;
    Ok(Some(request.conclude(verb, true, &outcome)))
}

async fn deprovision(request: &mut Request<'_>) -> Result<Option<Duration>, Stop> {
    let world = &request.turn.controller.world;
    let bindings: Vec<_> = world.bindings_of(&request.item.key()).iter().map(|it| Key::global(it.name())).collect();
    // Nothing can have been bound to an instance that never came to be.
    if request.life.exists() && !bindings.is_empty() {
        let why = format!("It is kept until its bindings are deleted: {}", some_of(&bindings));
        return Err(Stop::Waits(reason::HAS_BINDINGS, why));
    }
    let address = Address::of(world, &request.item)?;
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let question = address.change(Verb::Delete, request.user(), Value::Null);
    let outcome = request.send(&link, Verb::Delete, Value::Null, &question).await?;
    Ok(outcome.map(|it| request.conclude(Verb::Delete, false, &it)))
}

/// Or updates.
async fn provision(request: &mut Request<'_>, verb: Verb) -> Result<Option<Duration>, Stop> {
    let Controller { cluster, world, .. } = request.turn.controller;
    let (class, plan) = resolve(request).await?;
    let address = Address::of(world, &request.item)?;
    if address.broker.is_deleting() && !request.life.is_owed() {
        return Err(Stop::Waits(reason::NO_BROKER, format!("The broker {} is being deleted", address.broker.name())));
    }
    let mut parameters = Parameters::of(cluster, &request.item).await?;
    let (scope, mut body) = (class.scope(), json!({"service_id": address.service_id}));
    parameters.properties.set(&scope.field("PlanExternalName"), plan.spec["externalName"].clone());
    parameters.properties.set(&scope.field("PlanExternalID"), plan.spec["externalID"].clone());
    if verb == Verb::Create {
        [&plan, &class].iter().for_each(|it| parameters.default_to(&it.spec["defaultProvisionParameters"]));
        parameters.check(&plan.spec["instanceCreateParameterSchema"])?;
        body.set("plan_id", plan.spec["externalID"].clone());
        body.set("parameters", parameters.sent());
    } else if !describe_update(request, &class, &plan, &parameters, &mut body)? {
        request.life.settle(Verb::Update);
        return Ok(None);
    }
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let (mut context, [cluster_id, namespace_id]) = request.context().await?;
    context.set("instance_name", request.item.name());
    body.set("context", context);
    if verb == Verb::Create {
        body.set("organization_guid", cluster_id);
        body.set("space_guid", namespace_id);
    }
    let question = address.change(verb, request.user(), body);
    let outcome = request.send(&link, verb, parameters.properties, &question).await?;
    Ok(outcome.map(|it| request.conclude(verb, false, &it)))
}

/// Finds the class and the plan, and notes them in the instance.
async fn resolve(request: &mut Request<'_>) -> Result<(Arc<Item>, Arc<Item>), Stop> {
    let (world, instance) = (&request.turn.controller.world, &request.item);
    let class = if request.life.is_owed() { world.class_of(instance)? } else { choice::class(world, instance)? };
    let plan = choice::plan(world, instance, &class)?;
    let mut references = Value::Null;
    for (noun, offer) in [("Class", &class), ("Plan", &plan)] {
        let field = class.scope().field(noun) + "Ref";
        if instance.spec[&field]["name"] != offer.name() {
            references.set(&field, json!({"name": offer.name()}));
        }
        let said = Choice::of(&instance.spec, noun).map_or(offer.spec["externalName"].text(), |it| it.text);
        request.life.status.set(&format!("userSpecified{noun}Name"), said);
    }
    if !references.is_null() {
        request.change_spec(references).await?;
    }
    Ok((class, plan))
}

/// Adds to `body` what is to change. False if nothing is.
fn describe_update(
    request: &Request,
    class: &Item,
    plan: &Item,
    new: &Parameters,
    body: &mut Value,
) -> Result<bool, Stop> {
    let (old, is_in_doubt) = (&request.life.status["externalProperties"], request.life.is_repeat());
    let moves = plan_id(old) != plan_id(&new.properties);
    let differs = old["parameterChecksum"] != new.properties["parameterChecksum"];
    if moves && class.spec["planUpdatable"] != true {
        let why = format!("An instance of {} can't change its plan", class.spec["externalName"].text());
        return Err(Stop::Waits(reason::FIXED_PLAN, why));
    }
    if moves || (is_in_doubt && class.spec["planUpdatable"] == true) {
        body.set("plan_id", plan.spec["externalID"].clone());
    }
    if differs {
        new.check(&plan.spec["instanceUpdateParameterSchema"])?;
    }
    let unconfirmed = request.life.status["inProgressProperties"]["parameterChecksum"].as_str();
    if differs || unconfirmed.is_some_and(|it| old["parameterChecksum"] != it) {
        body.set("parameters", new.values.clone());
    }
    body.set("previous_values", json!({"plan_id": plan_id(old)}));
    Ok(moves || differs || is_in_doubt)
}
