//! Finding the class and the plan that an instance names.

use std::sync::Arc;

use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::instance::Choice;
use evenkeel_kinds::service_catalog::reason;

use super::Stop;
use super::world::{self, World, is_ready, is_withdrawn};
use crate::item::Item;

const MOST_NAMED: usize = 12;

pub(super) fn class(world: &World, instance: &Item) -> Result<Arc<Item>, Stop> {
    let (Some(choice), Some(shop)) = (Choice::of(&instance.spec, "Class"), world::shop(instance)) else {
        return Err(Stop::Waits(reason::NO_CLASS, "It names no class".into()));
    };
    let (kind, all) = (choice.scope.kind("Class"), world.classes.within(shop));
    match &candidates(&all, Some(choice), |_| false)[..] {
        [only] if is_withdrawn(only) => {
            Err(Stop::Waits(reason::WITHDRAWN_CLASS, format!("The {kind} {:?} is no longer offered", choice.text)))
        }
        [only] => Ok(only.clone()),
        [] => {
            let silent = world.brokers.within(shop).into_iter().filter(|it| !is_ready(it)).take(MOST_NAMED);
            let silent = Vec::from_iter(silent.map(|it| it.name().to_owned())).join(", ");
            let hint = if silent.is_empty() { silent } else { format!(". These brokers aren't ready: {silent}") };
            Err(Stop::Waits(reason::NO_CLASS, format!("No {kind} is called {:?}{hint}", choice.text)))
        }
        _ => {
            let (text, field) = (choice.text, choice.scope.field("ClassName"));
            Err(Stop::Waits(reason::NO_CLASS, format!("Several classes are called {text:?}: choose with spec.{field}")))
        }
    }
}

/// An instance may stay on a plan that is no longer offered, but not move to one.
pub(super) fn plan(world: &World, instance: &Item, class: &Item) -> Result<Arc<Item>, Stop> {
    let (choice, all) = (Choice::of(&instance.spec, "Plan"), world.plans_of(class));
    let is_held = |plan: &Item| world::plan_ids(instance).any(|id| plan.spec["externalID"] == id);
    let offered = all.iter().filter(|it| !is_withdrawn(it)).take(MOST_NAMED).map(|it| it.spec["externalName"].text());
    let offered =
        format!("The plans of {} are: {}", class.spec["externalName"].text(), Vec::from_iter(offered).join(", "));
    match (&candidates(&all, choice, is_held)[..], choice) {
        ([only], _) if is_held(only) || !is_withdrawn(only) => Ok(only.clone()),
        ([_], _) => Err(Stop::Waits(reason::WITHDRAWN_PLAN, format!("Its plan is no longer offered. {offered}"))),
        (_, Some(choice)) => {
            Err(Stop::Waits(reason::NO_PLAN, format!("No plan is called {:?}. {offered}", choice.text)))
        }
        (_, None) => Err(Stop::Waits(reason::NO_PLAN, format!("It must name a plan. {offered}"))),
    }
}

/// Of the offers that fit: one that is held already, or else those on offer, or else one that was.
fn candidates(all: &[Arc<Item>], choice: Option<Choice>, is_held: impl Fn(&Item) -> bool) -> Vec<Arc<Item>> {
    let fitting =
        || all.iter().filter(|it| choice.is_none_or(|choice| choice.name_of(it.name(), &it.spec) == choice.text));
    let offered: Vec<_> = fitting().filter(|it| !is_withdrawn(it)).cloned().collect();
    let single = fitting().find(|it| is_held(it)).or_else(|| fitting().next().filter(|_| offered.is_empty()));
    single.map_or(offered, |it| vec![it.clone()])
}
