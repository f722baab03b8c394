//! Whether the CEL rules in a definition's schema can be evaluated.

use evenkeel_cel::Type;

use super::schema::find;
use crate::check::{At, names};
use crate::custom::effort::Effort;
use crate::custom::expressions::{OLD_SELF, check_source, type_of};
use crate::custom::field_names;
use crate::custom::schema::{LIST_TYPE, RULES, Schema};
use crate::json::Json;

const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// All but the expressions themselves.
pub(super) fn check_form(rule: &At, schema: &At) {
    let [source, message] = ["rule", "message"].map(|field| rule[field].text().trim());
    if source.is_empty() {
        rule.get("rule").required("must be a CEL expression");
    } else if source.contains('\n') && message.is_empty() && rule["messageExpression"].is_null() {
        rule.get("message").required("must be given for a rule of several lines");
    }
    rule.get("message")
        .check(|_| names::require(!message.is_empty() && !message.contains('\n'), "must be one line of text"));
    rule.get("reason").one_of(&REASONS);
    rule.get("fieldPath").check(|path| {
        let is_declared = field_names(path).is_some_and(|names| find(schema, &names).is_some());
        names::require(is_declared, "must be the path of a field below this one, such as .a.b or ['a.b']")
    });
}

pub(super) fn check(root: &At, schema: &Schema, effort: &Effort) {
    walk(root, schema, None, effort);
}

/// `unkeyed` is the path of an enclosing list whose items can't be matched with their earlier selves.
fn walk(json: &At, schema: &Schema, unkeyed: Option<&str>, effort: &Effort) {
    if !json[RULES].is_null() {
        let own_type = type_of(schema);
        json.each(RULES).for_each(|rule| check_rule(&rule, &own_type, unkeyed, effort));
    }
    for (name, property) in json.get("properties").pairs() {
        schema.child(name).iter().for_each(|schema| walk(&property, schema, unkeyed, effort));
    }
    schema.entry().iter().for_each(|schema| walk(&json.get("additionalProperties"), schema, unkeyed, effort));
    let unkeyed = unkeyed.or((json[LIST_TYPE] != "map").then(|| json.path()));
    schema.item().iter().for_each(|schema| walk(&json.get("items"), schema, unkeyed, effort));
}

fn check_rule(rule: &At, own_type: &Type, unkeyed: Option<&str>, effort: &Effort) {
    let compile = |field: &str, wanted: Type, what: &str| {
        let source = rule.some(field)?;
        match check_source(source.str(), rule, own_type, effort) {
            Ok((program, result)) if result == wanted || result == Type::Dyn => return Some(program),
            Ok(_) => source.invalid(format!("must evaluate to {what}")),
            Err(cause) => source.invalid(format!("compilation failed: {cause}")),
        }
        None
    };
    compile("messageExpression", Type::String, "a string");
    match (compile("rule", Type::Bool, "a bool").map(|program| program.uses(OLD_SELF)), unkeyed) {
        (Some(true), Some(list)) => {
            rule.get("rule").invalid(format!("{OLD_SELF} can't be used within {list}, whose {LIST_TYPE} isn't map"));
        }
        (Some(false), _) if !rule["optionalOldSelf"].is_null() => {
            rule.get("optionalOldSelf").invalid(format!("may be set only if the rule uses {OLD_SELF}"));
        }
        _ => {}
    }
}
