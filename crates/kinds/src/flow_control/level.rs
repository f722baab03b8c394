//! PriorityLevelConfiguration.

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::table::{Column, NONE};
use crate::{Context, Rules};

/// A request's hand of queues is dealt from a hash of this many bits.
const HASH_BITS: f64 = 60.0;

pub(super) struct PriorityLevel;

impl Rules for PriorityLevel {
    fn defaults(&self, level: &mut Value) {
        for (sort, shares) in [("/spec/exempt", 0), ("/spec/limited", 30)] {
            if let Some(configuration) = level.pointer_mut(sort) {
                configuration.default_to("nominalConcurrencyShares", shares);
                configuration.default_to("lendablePercent", 0);
            }
        }
        if let Some(queuing) = level.pointer_mut("/spec/limited/limitResponse/queuing") {
            for (field, default) in [("handSize", 8), ("queues", 64), ("queueLengthLimit", 50)] {
                if queuing[field] == 0 {
                    queuing.set(field, default);
                }
            }
        }
    }

    fn prepare(&self, level: &mut Value, old: Option<&Value>, _: &mut Context) {
        if old.is_none() {
            level.unset("status");
        }
    }

    fn validate(&self, level: &At) {
        let (spec, sort) = (level.get("spec"), level.get("spec.type"));
        sort.one_of(&["Exempt", "Limited"]);
        if (sort.str() == "Exempt") != (level["metadata"]["name"] == "exempt") {
            sort.invalid("must be Exempt for the level named `exempt`, and for no other");
        }
        let (own, other) = match sort.str() {
            "Exempt" => (spec.get("exempt"), spec.get("limited")),
            "Limited" => (spec.get("limited"), spec.get("exempt")),
            _ => return,
        };
        other.absent(format!("may not be given when `type` is {}", sort.str()));
        own.non_negative(&["nominalConcurrencyShares", "borrowingLimitPercent"]);
        own.get("lendablePercent").within(0..=100);
        if sort.str() == "Limited" && own.need().is_some() {
            response(&own.get("limitResponse"));
        }
    }

    fn prepare_status(&self, level: &mut Value, old: &Value) {
        crate::meta::keep(level, old);
    }

    fn validate_status(&self, level: &At, _: &Value) {
        super::validate_conditions(level);
    }

    fn unowned_by_status(&self) -> &'static [&'static str] {
        &["metadata"]
    }

    fn columns(&self) -> Vec<Column> {
        let number = |name, path: &'static str| {
            Column::new(name, "string", move |level, _| {
                level["spec"]["limited"].pointer(path).cloned().unwrap_or(NONE.into())
            })
        };
        vec![
            Column::field("Type", "/spec/type", ""),
            number("NominalConcurrencyShares", "/nominalConcurrencyShares"),
            number("Queues", "/limitResponse/queuing/queues"),
            number("HandSize", "/limitResponse/queuing/handSize"),
            number("QueueLengthLimit", "/limitResponse/queuing/queueLengthLimit"),
            Column::age(),
        ]
    }
}

fn response(response: &At) {
    let queuing = response.get("queuing");
    response.get("type").one_of(&["Queue", "Reject"]);
    match response["type"].text() {
        "Reject" => queuing.absent("may be given only when `type` is Queue"),
        "Queue" if queuing.need().is_some() => {
            let (queues, hand) = (queuing.get("queues"), queuing.get("handSize"));
            queuing.get("queueLengthLimit").at_least(1);
            queues.within(1..=10_000_000);
            hand.within(1..=queues.int());
            if (queues.as_f64().unwrap_or(1.0).log2() * hand.as_f64().unwrap_or(0.0)).ceil() > HASH_BITS {
                hand.invalid(format!(
                    "is too large for so many queues: a hand may take at most {HASH_BITS} bits to deal"
                ));
            }
        }
        _ => {}
    }
}
