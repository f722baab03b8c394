//! Templates as services.

use evenkeel_cluster::{Cluster, Error};
use evenkeel_kinds::json::Json;
use serde_json::{Value, json};
use uuid::Uuid;

use super::SHARED_NAMESPACE;
use crate::item::template_kind;

const BINDABLE: &str = "template.openshift.io/bindable";
/// Each annotation, with the field of a service's metadata that it fills.
const SHOWN: [(&str, &str); 6] = [
    ("openshift.io/display-name", "displayName"),
    ("iconClass", "console.openshift.io/iconClass"),
    ("openshift.io/long-description", "longDescription"),
    ("openshift.io/provider-display-name", "providerDisplayName"),
    ("openshift.io/documentation-url", "documentationUrl"),
    ("openshift.io/support-url", "supportUrl"),
];

/// What `pick` makes of each Template. They are read a page at a time, since there may be many large ones.
pub(super) async fn gather<T>(cluster: &Cluster, pick: impl Fn(Value) -> Option<T>) -> Result<Vec<T>, Error> {
    let (api, mut all, mut token) = (cluster.api_for(template_kind("Template")), Vec::new(), String::new());
    loop {
        let page = api.list(SHARED_NAMESPACE, "", &token).await?;
        all.extend(page.items().filter_map(|it| pick(serde_json::from_str(it).ok()?)));
        let Some(next) = page.next() else { return Ok(all) };
        token = next.into();
    }
}

pub(super) async fn catalog(cluster: &Cluster) -> Result<Value, Error> {
    Ok(json!({"services": gather(cluster, |template| Some(service(&template))).await?}))
}

pub(super) fn is_bindable(template: &Value) -> bool {
    !template["metadata"]["annotations"][BINDABLE].text().eq_ignore_ascii_case("false")
}

/// A plan's ID must differ from every other, in any service.
pub(super) fn plan_id(service_id: &str) -> String {
    const LAST_GROUP: u128 = (1 << 48) - 1;
    Uuid::from_u128(service_id.parse::<Uuid>().unwrap_or_default().as_u128() ^ LAST_GROUP).to_string()
}

fn service(template: &Value) -> Value {
    let (id, annotations) = (template["metadata"]["uid"].text(), &template["metadata"]["annotations"]);
    let description = Some(annotations["description"].text()).filter(|it| !it.is_empty());
    let tags = annotations["tags"].text().split(',').map(str::trim).filter(|it| !it.is_empty());
    let mut metadata = json!({});
    SHOWN.iter().for_each(|(annotation, field)| metadata.set(field, annotations[annotation].clone()));
    // An object's keys have no order, and a form needs one.
    let order = Value::from_iter(template["parameters"].items().iter().map(|it| it["name"].clone()));
    let plan = json!({
        "id": plan_id(id), "name": "default", "description": "Default plan", "free": true, "bindable": is_bindable(template),
        "schemas": {"service_instance": {"create": {"parameters": schema(template)}}},
        "metadata": {"schemas": {"service_instance": {"create": {"openshift_form_definition": order}}}},
    });
    json!({
        "id": id, "name": template["metadata"]["name"], "description": description.unwrap_or("No description provided."),
        "tags": Value::from_iter(tags), "bindable": is_bindable(template), "metadata": metadata, "plans": [plan],
    })
}

pub(super) fn schema(template: &Value) -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-04/schema", "type": "object", "properties": {}, "additionalProperties": false,
    });
    for parameter in template["parameters"].items() {
        let mut property = json!({"type": "string"});
        for (from, to) in [("displayName", "title"), ("description", "description"), ("value", "default")] {
            property.set(to, parameter[from].clone());
        }
        schema["properties"].set(parameter["name"].text(), property);
        if parameter["required"] == true && parameter["value"].is_blank() && parameter["generate"].is_blank() {
            schema["required"].push(parameter["name"].clone());
        }
    }
    schema
}
