//! Reading a broker's catalog as classes and plans.

use std::collections::BTreeMap;

use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::selector::Selector;
use evenkeel_kinds::service_catalog::LONGEST_POLLING;
use serde_json::{Value, json};

use crate::item::Item;

const MOST_OFFERS: usize = 5000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("{0} isn't a list")]
    NoList(String),
    #[error("{0} is missing, or isn't text")]
    NoText(String),
    #[error("{0} is used twice")]
    Twice(String),
    #[error("it has more than {MOST_OFFERS} services and plans")]
    TooLarge,
}

/// The parts of a class or a plan that its broker decides.
#[derive(Debug)]
pub(super) struct Offer {
    pub(super) spec: Value,
    pub(super) annotations: Value,
}

/// By name.
#[derive(Debug, Default)]
pub(super) struct Listing {
    pub(super) classes: BTreeMap<String, Offer>,
    pub(super) plans: BTreeMap<String, Offer>,
}

impl Listing {
    /// A catalog with a flaw is refused whole. Taking part of it would withdraw the rest.
    pub(super) fn read(catalog: &Value, broker: &Item) -> Result<Self, Flaw> {
        let (mut listing, scope) = (Self::default(), broker.scope());
        for (index, service) in list(catalog, "", "services")?.iter().enumerate() {
            let at = format!("services[{index}].");
            let (class, spec) = (common(service, &at, broker)?, class_fields(service));
            let class = add(&mut listing.classes, class, spec, Value::Null, &at)?;
            for (index, plan) in list(service, &at, "plans")?.iter().enumerate() {
                let (at, mut spec) = (format!("{at}plans[{index}]."), plan_fields(plan));
                spec.set(&scope.field("ClassRef"), json!({"name": class}));
                let longest = plan["maximum_polling_duration"].as_u64().map(|it| it.to_string());
                add(&mut listing.plans, common(plan, &at, broker)?, spec, json!({LONGEST_POLLING: longest}), &at)?;
            }
            if listing.classes.len() + listing.plans.len() > MOST_OFFERS {
                return Err(Flaw::TooLarge);
            }
        }
        listing.restrict(broker);
        Ok(listing)
    }

    fn restrict(&mut self, broker: &Item) {
        let (restrictions, field) = (&broker.spec["catalogRestrictions"], broker.scope().field("ClassRef"));
        for (offers, list) in [(&mut self.classes, "serviceClass"), (&mut self.plans, "servicePlan")] {
            for selector in restrictions[list].texts().filter_map(|it| Selector::labels(it).ok()) {
                offers.retain(|name, offer| selector.matches(|key| selectable(name, &offer.spec, key)));
            }
        }
        self.plans.retain(|_, plan| self.classes.contains_key(plan.spec[&field]["name"].text()));
        let with_plans: std::collections::BTreeSet<_> =
            self.plans.values().map(|it| it.spec[&field]["name"].text()).collect();
        self.classes.retain(|name, _| with_plans.contains(name.as_str()));
    }
}

fn selectable<'o>(name: &'o str, spec: &'o Value, key: &str) -> Option<&'o str> {
    let Some(path) = key.strip_prefix("spec.") else { return Some(name) };
    match path.split('.').fold(spec, |value, field| &value[field]) {
        Value::Bool(holds) => Some(if *holds { "true" } else { "false" }),
        other => other.as_str(),
    }
}

fn list<'v>(value: &'v Value, at: &str, field: &str) -> Result<&'v Vec<Value>, Flaw> {
    value[field].as_array().ok_or_else(|| Flaw::NoList(format!("{at}{field}")))
}

fn common(source: &Value, at: &str, broker: &Item) -> Result<Value, Flaw> {
    let text = |field| source[field].as_str().filter(|it| !it.is_empty()).ok_or(Flaw::NoText(format!("{at}{field}")));
    Ok(json!({
        "externalID": text("id")?, "externalName": text("name")?, "description": source["description"].text(),
        "externalMetadata": source["metadata"].as_object(), broker.scope().field("BrokerName"): broker.name(),
    }))
}

fn class_fields(service: &Value) -> Value {
    let texts = |field: &str| {
        Some(Vec::from_iter(service[field].items().iter().filter_map(Value::as_str))).filter(|all| !all.is_empty())
    };
    // A class has the one flag, where the protocol lets each plan differ. The broker refuses what it must.
    let is_updatable = service["plans"].items().iter().chain([service]).any(|it| it["plan_updateable"] == true);
    json!({
        "bindable": service["bindable"] == true, "bindingRetrievable": service["bindings_retrievable"] == true,
        "planUpdatable": is_updatable, "tags": texts("tags"), "requires": texts("requires"),
    })
}

fn plan_fields(plan: &Value) -> Value {
    let schema = |subject: &str, verb: &str| plan["schemas"][subject][verb]["parameters"].as_object();
    json!({
        "bindable": plan["bindable"].as_bool(), "free": plan["free"] != false,
        "instanceCreateParameterSchema": schema("service_instance", "create"),
        "instanceUpdateParameterSchema": schema("service_instance", "update"),
        "serviceBindingCreateParameterSchema": schema("service_binding", "create"),
    })
}

fn add(
    all: &mut BTreeMap<String, Offer>,
    mut spec: Value,
    more: Value,
    annotations: Value,
    at: &str,
) -> Result<String, Flaw> {
    more.entries().for_each(|(field, value)| spec[field] = value.clone());
    let name = name_for(spec["externalID"].text());
    match all.insert(name.clone(), Offer { spec, annotations }) {
        Some(_) => Err(Flaw::Twice(format!("{at}id"))),
        None => Ok(name),
    }
}

/// An object is named after its ID, which needn't be fit for that.
fn name_for(id: &str) -> String {
    if names::subdomain(id).is_ok() {
        return id.into();
    }
    let plain = |text: &str, most| String::from_iter(text.chars().filter(char::is_ascii_alphanumeric).take(most));
    format!("{}-{}", plain(&evenkeel_pki::secret::digest(id), 16), plain(id, 40)).trim_end_matches('-').to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(services: Value, restrictions: Value) -> Result<Vec<String>, Flaw> {
        let broker = Item { spec: json!({"catalogRestrictions": restrictions}), ..Item::default() };
        let Listing { classes, plans } = Listing::read(&json!({"services": services}), &broker)?;
        Ok(classes.into_keys().chain(plans.into_keys()).collect())
    }

    fn service(id: &str, plans: &[(&str, bool)]) -> Value {
        let plans = plans.iter().map(|(id, free)| json!({"id": id, "name": id, "free": free}));
        json!({"id": id, "name": id, "plans": Value::from_iter(plans)})
    }

    #[test]
    fn restrictions_narrow_a_catalog() {
        let services = json!([service("a", &[("a1", true), ("a2", false)]), service("b", &[("b1", false)])]);
        for (restrictions, expected) in [
            (json!({}), "a b a1 a2 b1"),
            (json!({"serviceClass": ["spec.externalName in (b, c)"]}), "b b1"),
            (json!({"servicePlan": ["spec.free=true"]}), "a a1"),
            (json!({"servicePlan": ["spec.clusterServiceClassRef.name=a", "name!=a1"]}), "a a2"),
        ] {
            assert_eq!(read(services.clone(), restrictions).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn a_flaw_is_named() {
        let many = Value::from_iter((0..=MOST_OFFERS).map(|n| service(&n.to_string(), &[])));
        for (services, expected) in [
            (json!(null), "services isn't a list"),
            (json!([7]), "services[0].id is missing, or isn't text"),
            (json!([{"id": "a", "name": "a"}]), "services[0].plans isn't a list"),
            (
                json!([service("a", &[("p", true)]), service("b", &[("p", true)])]),
                "services[1].plans[0].id is used twice",
            ),
            (many, "it has more than 5000 services and plans"),
        ] {
            assert_eq!(read(services, Value::Null).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn any_id_gives_a_name_of_its_own() {
        let ids = ["plan-1", "Plan-1", "plan_1", "../x", "é", "-", &"x".repeat(300)];
        let all = std::collections::BTreeSet::from(ids.map(name_for));
        assert!(all.len() == ids.len() && all.contains("plan-1") && all.iter().all(|it| names::subdomain(it).is_ok()));
    }
}
