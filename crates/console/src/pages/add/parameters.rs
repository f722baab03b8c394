//! A form made from a plan's schema, and its answers as parameters.

use evenkeel_kinds::json::Json;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::view::parts::{field, plain};
use crate::visit::Fields;

/// Keeps a parameter apart from the form's own fields.
const PREFIX: &str = "parameter.";

/// In the order that the plan asks for, if it does.
fn properties(plan: &Value) -> Vec<(&String, &Value)> {
    let order = &plan["spec"]["externalMetadata"]["schemas"]["service_instance"]["create"]["openshift_form_definition"];
    let mut all = Vec::from_iter(plan["spec"]["instanceCreateParameterSchema"]["properties"].entries());
    all.sort_by_key(|(name, _)| order.texts().position(|it| it == *name).unwrap_or(usize::MAX));
    all
}

pub(super) fn inputs(plan: &Value, class: &Value) -> Markup {
    let required = &plan["spec"]["instanceCreateParameterSchema"]["required"];
    html! {
        @for (name, schema) in properties(plan) {
            @let defaults = [plan, class].map(|it| &it["spec"]["defaultProvisionParameters"][name]);
            @let usual = plain(defaults.into_iter().find(|it| !it.is_null()).unwrap_or(&schema["default"]));
            (field(schema["title"].as_str().unwrap_or(name), schema["description"].text(), input(name, schema, &usual, required.texts().any(|it| it == name))))
        }
    }
}

fn input(name: &str, schema: &Value, usual: &str, is_required: bool) -> Markup {
    let is_secret = ["password", "secret", "token"].iter().any(|it| name.to_lowercase().contains(it));
    let choices = if schema["type"] == "boolean" { json!([true, false]) } else { schema["enum"].clone() };
    let name = format!("{PREFIX}{name}");
    html! {
        @match schema["type"].text() {
            _ if !choices.is_blank() => select name=(name) required[is_required] {
                option {}
                @for choice in choices.items().iter().map(plain) { option value=(choice) selected[choice == usual] { (choice) } }
            },
            "integer" | "number" => input type="number" step="any" name=(name) value=(usual) required[is_required];,
            "object" | "array" => textarea name=(name) rows="3" placeholder="JSON" required[is_required] { (usual) },
            _ if is_secret => input type="password" name=(name) value=(usual) required[is_required] autocomplete="new-password";,
            _ => input name=(name) value=(usual) required[is_required] autocapitalize="none" spellcheck="false";,
        }
    }
}

/// What is left empty is left out.
pub(super) fn read(plan: &Value, form: &Fields) -> Result<Value, Fault> {
    let mut all = json!({});
    for (name, schema) in properties(plan) {
        let text = form.raw(&format!("{PREFIX}{name}"));
        let chosen = schema["enum"].items().iter().find(|it| plain(it) == text);
        match (chosen, schema["type"].text()) {
            _ if text.is_empty() => {}
            (Some(chosen), _) => all.set(name, chosen.clone()),
            (_, sort @ ("boolean" | "integer" | "number" | "object" | "array")) => {
                let value = serde_json::from_str::<Value>(text)
                    .map_err(|_| Fault::Input(format!("{name} must be a JSON {sort}.")))?;
                all.set(name, value);
            }
            _ => all.set(name, text),
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_take_their_schemas_types() {
        let types = json!({"a": {"type": "string"}, "b": {"type": "integer"}, "c": {"type": "boolean"}, "d": {"enum": [1, "x"]}, "e": {}});
        let plan = json!({"spec": {"instanceCreateParameterSchema": {"properties": types}}});
        let answers = |text: &str| read(&plan, &Fields::parse(text.as_bytes()));
        let all = answers("parameter.a=7&parameter.b=7&parameter.c=false&parameter.d=1&parameter.e=&parameter.other=x");
        assert_eq!(all.unwrap(), json!({"a": "7", "b": 7, "c": false, "d": 1}));
        assert_eq!(answers("parameter.b=seven").unwrap_err().to_string(), "b must be a JSON integer.");
    }
}
