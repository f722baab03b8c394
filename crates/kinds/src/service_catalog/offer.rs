//! Classes and plans, which are copies of a broker's catalog.

use serde_json::Value;

use super::Scope;
use crate::Rules;
use crate::check::{At, names};
use crate::json::Json;
use crate::table::Column;

pub(super) struct Class(pub(super) Scope);
pub(super) struct Plan(pub(super) Scope);

fn validate(offer: &At, scope: Scope) {
    offer.need_all(&["spec.externalName", "spec.externalID"]);
    offer.get("spec").get(&scope.field("BrokerName")).must(names::subdomain);
    if offer.some("spec.defaultProvisionParameters").is_some_and(|it| !it.is_object()) {
        offer.get("spec.defaultProvisionParameters").forbidden("must be an object");
    }
}

/// Instances find their broker by these.
fn validate_update(offer: &At, old: &Value, scope: Scope) {
    offer.immutable(old, &["spec.externalID", &format!("spec.{}", scope.field("BrokerName"))]);
}

fn columns(scope: Scope) -> Vec<Column> {
    let broker = Column::text("Broker", move |it| it["spec"][scope.field("BrokerName")].text().into());
    vec![Column::field("External-Name", "/spec/externalName", ""), broker, Column::age()]
}

impl Rules for Class {
    fn validate(&self, class: &At) {
        validate(class, self.0);
    }

    fn validate_update(&self, class: &At, old: &Value) {
        validate_update(class, old, self.0);
    }

    fn columns(&self) -> Vec<Column> {
        columns(self.0)
    }
}

impl Rules for Plan {
    fn validate(&self, plan: &At) {
        validate(plan, self.0);
        plan.get("spec").get(&self.0.field("ClassRef.name")).must(names::subdomain);
    }

    fn validate_update(&self, plan: &At, old: &Value) {
        validate_update(plan, old, self.0);
    }

    fn columns(&self) -> Vec<Column> {
        let (mut all, class) = (columns(self.0), self.0.field("ClassRef"));
        all.insert(2, Column::text("Class", move |it| it["spec"][&class]["name"].text().into()));
        all
    }
}
