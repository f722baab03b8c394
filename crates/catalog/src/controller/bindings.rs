//! Binds and unbinds.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_cluster::{Error, Key};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{Scope, reason};
use serde_json::{Value, json};

use super::life::{BINDING, Step, Verb};
use super::parameters::Parameters;
use super::request::{Address, Request};
use super::world::{instance_key, is_ready};
use super::{Again, Controller, Stop, Turn, credentials};
use crate::item::{Item, catalog_kind};
use crate::protocol::{Effect, Outcome, Question};

pub(super) async fn reconcile(turn: &Turn<'_>, key: &Key) -> Again {
    let Controller { cluster, world, paces, .. } = turn.controller;
    world.bindings.settled().await?;
    let api = cluster.api_for(catalog_kind(Scope::Namespace, "Binding"));
    let request = world.bindings.get(key).map(|binding| Request::new(turn, api, &BINDING, &binding));
    let Some(mut request) = request.filter(|it| it.life.next() != Step::Rest || has_lost_its_secret(it)) else {
        paces.forget(&turn.task);
        return Ok(None);
    };
    // With its instance gone by force, nothing says whom to ask.
    let is_stranded = request.item.is_deleting() && world.instances.get(&instance_key(&request.item)).is_none();
    let step = if is_stranded { Step::Release } else { request.life.next() };
    if matches!(step, Step::Release | Step::Send(Verb::Delete)) {
        credentials::remove(cluster, &request.item).await?;
    }
    let outcome = match (step, request.delay()) {
        (Step::Release, _) => return request.release().await,
        (_, Some(wait)) => return Ok(Some(wait)),
        (Step::Rest, _) => restore(&mut request).await,
        (Step::Poll(verb), _) => poll(&mut request, verb).await,
        (Step::Send(Verb::Delete), _) => unbind(&mut request).await,
        (Step::Send(_), _) => bind(&mut request).await,
    };
    request.finish(outcome).await
}

fn has_lost_its_secret(request: &Request) -> bool {
    let secret = request.turn.controller.world.secrets.get(&credentials::key(&request.item));
    request.life.exists() && !(is_ready(&request.item) && secret.is_some_and(|it| request.item.owns(&it.metadata)))
}

fn locate(request: &Request) -> Result<(Arc<Item>, Address), Stop> {
    let (world, key) = (&request.turn.controller.world, instance_key(&request.item));
    let absent = || Stop::Waits(reason::NO_INSTANCE, format!("The ServiceInstance {} doesn't exist", key.name));
    let instance = world.instances.get(&key).ok_or_else(absent)?;
    let is_usable =
        instance.status["provisionStatus"] == "Provisioned" && instance.status["currentOperation"].is_blank();
    if !request.life.is_owed() && (!is_usable || instance.is_deleting()) {
        let state = if instance.is_deleting() { "is being deleted" } else { "isn't ready" };
        return Err(Stop::Waits(reason::INSTANCE_NOT_READY, format!("The ServiceInstance {} {state}", key.name)));
    }
    let mut address = Address::of(world, &instance)?;
    address.path += &format!("/service_bindings/{}", request.item.spec["externalID"].text());
    Ok((instance, address))
}

/// The call that binds, and its properties.
async fn question(request: &Request<'_>, instance: &Item, address: &Address) -> Result<(Question, Value), Stop> {
    let Controller { cluster, world, .. } = request.turn.controller;
    let (class, plan) = (world.class_of(instance)?, address.plan.clone().unwrap_or_default());
    if plan.spec["bindable"].as_bool().or(class.spec["bindable"].as_bool()) != Some(true) {
        let why = format!("An instance of {} has no credentials to bind to", class.spec["externalName"].text());
        return Err(Stop::Waits(reason::NOT_BINDABLE, why));
    }
    let parameters = Parameters::of(cluster, &request.item).await?;
    parameters.check(&plan.spec["serviceBindingCreateParameterSchema"])?;
    let (context, [_, namespace_id]) = request.context().await?;
    let mut body = json!({
        "service_id": address.service_id, "plan_id": address.plan_id, "context": context,
        "bind_resource": {"app_guid": namespace_id},
    });
    body.set("parameters", parameters.sent());
    Ok((address.change(Verb::Create, request.user(), body), parameters.properties))
}

async fn bind(request: &mut Request<'_>) -> Result<Option<Duration>, Stop> {
    let (instance, address) = locate(request)?;
    credentials::present(&request.turn.controller.cluster, &request.item).await?;
    let (question, properties) = question(request, &instance, &address).await?;
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let Some(outcome) = request.send(&link, Verb::Create, properties, &question).await? else { return Ok(None) };
    let outcome = deliver(request, outcome).await?;
    Ok(Some(request.conclude(Verb::Create, false, &outcome)))
}

async fn poll(request: &mut Request<'_>, verb: Verb) -> Result<Option<Duration>, Stop> {
    let (_, address) = locate(request)?;
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let mut outcome = request.poll(&link, &address, verb).await;
    if verb == Verb::Create && outcome.effect == Effect::Done {
        outcome = deliver(request, link.ask(&address.read(request.user())).await).await?;
    }
    Ok(Some(request.conclude(verb, true, &outcome)))
}

async fn unbind(request: &mut Request<'_>) -> Result<Option<Duration>, Stop> {
    let (_, address) = locate(request)?;
    let Some(link) = request.link(&address).await? else { return Ok(None) };
    let question = address.change(Verb::Delete, request.user(), Value::Null);
    let outcome = request.send(&link, Verb::Delete, Value::Null, &question).await?;
    Ok(outcome.map(|it| request.conclude(Verb::Delete, false, &it)))
}

/// Asks again for the credentials of a binding whose Secret was deleted.
async fn restore(request: &mut Request<'_>) -> Result<Option<Duration>, Stop> {
    let Controller { cluster, world, .. } = request.turn.controller;
    if credentials::present(cluster, &request.item).await?.is_none() {
        let (instance, address) = locate(request)?;
        let question = match world.class_of(&instance)?.spec["bindingRetrievable"] == true {
            true => address.read(request.user()),
            false => question(request, &instance, &address).await?.0,
        };
        let Some(link) = request.link(&address).await? else { return Ok(None) };
        let outcome = deliver(request, link.ask(&question).await).await?;
        if outcome.effect != Effect::Done {
            return Err(Stop::Retries(reason::INJECTING, format!("Its Secret was deleted. {}", outcome.text)));
        }
    }
    request.life.settle(Verb::Create);
    Ok(None)
}

/// A binding is done only once its credentials are stored.
async fn deliver(request: &Request<'_>, outcome: Outcome) -> Result<Outcome, Error> {
    if outcome.effect != Effect::Done {
        return Ok(outcome);
    }
    match credentials::store(&request.turn.controller.cluster, &request.item, &outcome.body["credentials"]).await {
        Ok(()) => Ok(outcome),
        Err(Stop::Api(error)) if error.is_transient() => Err(error),
        Err(stop) => {
            Ok(Outcome { reason: Some(reason::INJECTING), ..Outcome::new(Effect::Unreadable, stop.to_string()) })
        }
    }
}
