//! LimitRange, and what it does to pods and claims.

use std::collections::BTreeSet;

use evenkeel_schema::Quantity;
use serde_json::Value;

use super::pod::resources::{self, quantity};
use crate::check::{At, Unique, names};
use crate::json::Json;
use crate::{Context, Rules};

const RATIO: &str = "maxLimitRequestRatio";
/// The amounts of one resource, from the least to the greatest.
const ASCENDING: [&str; 4] = ["min", "defaultRequest", "default", "max"];
const ANNOTATION: &str = "kubernetes.io/limit-ranger";

pub(super) struct LimitRange;

impl Rules for LimitRange {
    fn defaults(&self, range: &mut Value) {
        for item in range["spec"]["limits"].items_mut().iter_mut().filter(|item| item["type"] == "Container") {
            for (target, source) in [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")] {
                item[source].clone().entries().for_each(|(name, it)| item[target].default_to(name, it.clone()));
            }
        }
    }

    /// A range needs no name.
    fn prepare(&self, range: &mut Value, _: Option<&Value>, _: &mut Context) {
        let uid = range["metadata"]["uid"].clone();
        range["metadata"].default_to("name", uid);
    }

    fn validate(&self, range: &At) {
        let mut types = Unique::default();
        for item in range.each("spec.limits") {
            let sort = item.get("type");
            types.add(&sort);
            sort.check(|it| {
                let known = it.contains('/') || ["Pod", "Container", "PersistentVolumeClaim"].contains(&it);
                names::require(known, "must be Pod, Container, PersistentVolumeClaim or a name with a domain")
                    .and(names::qualified(it))
            });
            if sort.str() == "Pod" {
                ["default", "defaultRequest"].iter().for_each(|it| item.get(it).absent("is for containers, not pods"));
            }
            if sort.str() == "PersistentVolumeClaim" && ["min", "max"].iter().all(|it| item[it]["storage"].is_null()) {
                item.under("limits").required("a min or a max of storage is needed");
            }
            let rule = if matches!(sort.str(), "Pod" | "Container") {
                resources::container_resource
            } else {
                resources::any_resource
            };
            let mut named = BTreeSet::new();
            for list in ASCENDING.iter().chain(&[RATIO]).map(|list| item.get(list)) {
                for (name, amount) in list.pairs() {
                    amount.check_text(name, rule);
                    named.insert(name);
                }
            }
            named.into_iter().for_each(|name| validate_amounts(&item, name));
        }
    }
}

fn validate_amounts(item: &At, name: &str) {
    let amount = |list: &str| Some(item.get(list).key(name)).filter(|it| !it.is_null());
    for (index, lower) in ASCENDING.iter().enumerate() {
        for higher in &ASCENDING[index + 1..] {
            if let (Some(low), Some(high)) = (amount(lower), amount(higher))
                && low.quantity() > high.quantity()
            {
                let blamed = if *lower == "min" && *higher != "max" { &high } else { &low };
                blamed.invalid(format!("{lower} is {}, which is more than {higher}, {}", low.str(), high.str()));
            }
        }
    }
    if let Some(ratio) = amount(RATIO) {
        if ratio.quantity().milli() < 1000 {
            ratio.invalid("must be at least 1");
        }
        if let (Some(min), Some(max)) = (amount("min"), amount("max"))
            && ratio_of(max.quantity(), min.quantity()).is_some_and(|most| exceeds(ratio.quantity(), most))
        {
            ratio.invalid("must not be more than max divided by min");
        }
    }
    if let (Some(request), Some(limit)) = (amount("defaultRequest"), amount("default"))
        && resources::is_exclusive(name)
        && request.quantity() != limit.quantity()
    {
        request.invalid(format!("must equal the default limit, since {name} can't be overcommitted"));
    }
}

/// A fraction of two amounts, in thousandths each.
type Ratio = (i128, i128);

fn ratio_of(above: Quantity, below: Quantity) -> Option<Ratio> {
    (below.milli() > 0).then(|| (above.milli().into(), below.milli().into()))
}

fn exceeds(amount: Quantity, (above, below): Ratio) -> bool {
    i128::from(amount.milli()) * below > above * 1000
}

fn items<'r>(range: &'r Value, sort: &'r str) -> impl Iterator<Item = &'r Value> {
    range["spec"]["limits"].items().iter().filter(move |item| item["type"] == sort)
}

/// Gives a new pod's containers the requests and limits that they lack, and notes that in an annotation.
pub fn give_defaults(range: &Value, pod: &mut Value) {
    let mut notes = Vec::new();
    for (list, noun) in [("containers", "container"), ("initContainers", "init container")] {
        for container in pod["spec"].get_mut(list).into_iter().flat_map(Json::items_mut) {
            for (side, source, word) in [("requests", "defaultRequest", "request"), ("limits", "default", "limit")] {
                let mut given = Vec::new();
                for (name, amount) in items(range, "Container").flat_map(|item| item[source].entries()) {
                    if container["resources"].get(side).is_none_or(|own| own[name].is_null()) {
                        container["resources"][side].set(name, amount.clone());
                        given.push(name.as_str());
                    }
                }
                if !given.is_empty() {
                    notes.push(format!("{} {word} for {noun} {}", given.join(", "), container["name"].text()));
                }
            }
        }
    }
    if !notes.is_empty() {
        pod["metadata"]["annotations"].set(ANNOTATION, format!("LimitRanger plugin set: {}", notes.join("; ")));
    }
}

/// Each way in which the pod, or one of its containers, is outside the range.
pub fn pod_breaches(range: &Value, pod: &Value) -> Vec<String> {
    let (spec, mut found) = (&pod["spec"], Vec::new());
    for item in items(range, "Container") {
        for container in spec["containers"].items().iter().chain(spec["initContainers"].items()) {
            breaches(item, &mut found, |side, name| container["resources"][side].get(name).map(quantity));
        }
    }
    for item in items(range, "Pod") {
        breaches(item, &mut found, |side, name| resources::of_pod(spec, side, name));
    }
    found
}

/// Each way in which the claim is outside the range. Only its request counts.
pub fn claim_breaches(range: &Value, claim: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for item in items(range, "PersistentVolumeClaim") {
        let mut item = item.clone();
        item.unset(RATIO);
        breaches(&item, &mut found, |_, name| claim["spec"]["resources"]["requests"].get(name).map(quantity));
    }
    found
}

/// `amount` gives the `requests` or `limits` of a resource.
fn breaches(item: &Value, found: &mut Vec<String>, amount: impl Fn(&str, &str) -> Option<Quantity>) {
    let sort = item["type"].text();
    let limit_word = if sort == "PersistentVolumeClaim" { "request" } else { "limit" };
    for (list, word, needed) in [("min", "minimum", "request"), ("max", "maximum", limit_word)] {
        for (name, bound) in item[list].entries().map(|(name, bound)| (name, quantity(bound))) {
            let mut sides = [("request", amount("requests", name)), (limit_word, amount("limits", name))];
            sides.rotate_left((list == "max").into());
            let is_beyond = |it: &Quantity| if list == "min" { *it < bound } else { *it > bound };
            let beyond = sides.iter().find_map(|(side, it)| Some(format!("{side} is {}", it.filter(is_beyond)?)));
            let problem = if sides[0].1.is_none() { Some(format!("no {needed} is given")) } else { beyond };
            found.extend(problem.map(|problem| format!("{word} {name} usage per {sort} is {bound}, but {problem}")));
        }
    }
    for (name, most) in item[RATIO].entries().map(|(name, most)| (name, quantity(most))) {
        let [request, limit] = ["requests", "limits"].map(|side| amount(side, name).unwrap_or_default());
        let problem = match ratio_of(limit, request).filter(|_| !limit.is_zero()) {
            None => "a request and a limit above 0 aren't both given".to_owned(),
            Some((above, below)) if above * 1000 > i128::from(most.milli()) * below => {
                format!("the limit is {limit} and the request {request}")
            }
            Some(_) => continue,
        };
        found.push(format!("{name} max limit to request ratio per {sort} is {most}, but {problem}"));
    }
}
