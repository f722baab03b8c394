//! RoleBindingRestrictions, which say who can be given a role in a namespace.

use serde_json::Value;

use crate::check::At;
use crate::json::Json;
use crate::selector::Selector;
use crate::{Rules, meta};

pub const COLLECTION: &str = "rolebindingrestrictions.authorization.openshift.io";

const USER: &str = "userrestriction";
const GROUP: &str = "grouprestriction";
const ACCOUNT: &str = "serviceaccountrestriction";

/// One of a binding's subjects. `stored` is its User or Group, or null if it has none.
pub enum Subject<'s> {
    User { name: &'s str, stored: Value, groups: Vec<String> },
    Group { name: &'s str, stored: Value },
    Account { namespace: &'s str, name: &'s str },
}

pub fn matches(restriction: &Value, subject: &Subject) -> bool {
    let (spec, own) = (&restriction["spec"], restriction["metadata"]["namespace"].text());
    let has = |list: &Value, name: &str| list.texts().any(|it| it == name);
    let selects = |rule: &Value, stored: &Value| {
        let mut selectors = rule["labels"].items().iter().map(Selector::from_object);
        !stored.is_null() && selectors.any(|it| it.matches_map(&stored["metadata"]["labels"]))
    };
    match subject {
        Subject::User { name, stored, groups } => {
            let rule = &spec[USER];
            has(&rule["users"], name) || groups.iter().any(|it| has(&rule["groups"], it)) || selects(rule, stored)
        }
        Subject::Group { name, stored } => has(&spec[GROUP]["groups"], name) || selects(&spec[GROUP], stored),
        Subject::Account { namespace, name } => {
            let is_it = |it: &Value| {
                let stated = Some(it["namespace"].text()).filter(|it| !it.is_empty());
                it["name"] == *name && stated.unwrap_or(own) == *namespace
            };
            has(&spec[ACCOUNT]["namespaces"], namespace) || spec[ACCOUNT]["serviceaccounts"].items().iter().any(is_it)
        }
    }
}

pub(super) struct Restriction;

impl Rules for Restriction {
    fn validate(&self, restriction: &At) {
        let spec = restriction.get("spec");
        match spec.choice(&[USER, GROUP, ACCOUNT]) {
            None => spec.required(format!("one of {USER}, {GROUP} and {ACCOUNT} is needed")),
            Some((_, rule)) => {
                rule.each("labels").for_each(|selector| meta::selector(&selector));
                rule.each("serviceaccounts").for_each(|account| account.need_all(&["name"]));
            }
        }
    }
}
