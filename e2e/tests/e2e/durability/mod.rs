//! Losing nothing: to a power cut, a full disk, a lost server, or time.

mod backups;
mod clients;
mod crashes;
pub(crate) mod servers;
mod time;

use std::collections::BTreeMap;

use anyhow::Result;
use evenkeel_e2e::platform::Api;
use serde_json::{Value, json};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn map(name: &str, value: impl ToString) -> Value {
    json!({"metadata": {"name": name}, "data": {"value": value.to_string()}})
}

/// The value of each ConfigMap, by its name.
fn stored(api: &Api) -> Result<BTreeMap<String, String>> {
    let (list, text) = (api.call("GET", MAPS, None)?, |it: &Value| it.as_str().unwrap_or_default().to_owned());
    Ok(list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| (text(&it["metadata"]["name"]), text(&it["data"]["value"])))
        .collect())
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or(0)
}
