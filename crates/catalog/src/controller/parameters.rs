//! Gathering the parameters of a request.

use std::collections::BTreeMap;

use evenkeel_cluster::{Cluster, Key};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{parameters, reason};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::Stop;
use crate::item::Item;

const REDACTED: &str = "<redacted>";

pub(super) struct Parameters {
    /// An object.
    pub(super) values: Value,
    /// For the status: what was asked for, by whom, and nothing that came from a Secret.
    pub(super) properties: Value,
}

impl Parameters {
    pub(super) async fn of(cluster: &Cluster, item: &Item) -> Result<Self, Stop> {
        let mut values = item.spec["parameters"].as_object().cloned().unwrap_or_default();
        let mut shown = values.clone();
        // A checksum of a Secret's content would let those who may not read it test their guesses.
        let mut sources = vec![json!(values), json!(item.spec["updateRequests"].int())];
        for source in item.spec["parametersFrom"].items() {
            let (name, key) = (source["secretKeyRef"]["name"].text(), source["secretKeyRef"]["key"].text());
            let unusable = |why: String| Stop::Retries(reason::PARAMETERS, format!("The Secret {name} {why}"));
            let secret = cluster.api::<Secret>().get(&Key::new(item.namespace(), name)).await?;
            let Secret { metadata, data, .. } = secret.ok_or_else(|| unusable("doesn't exist".into()))?.decode()?;
            let bytes = data.and_then(|mut it| it.remove(key)).ok_or_else(|| unusable(format!("has no key {key}")))?.0;
            let more = serde_json::from_slice::<BTreeMap<String, Value>>(
                bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes),
            );
            for (parameter, value) in more.map_err(|_| unusable(format!("must have a JSON object in its key {key}")))? {
                if values.insert(parameter.clone(), value).is_some() {
                    return Err(unusable(format!("sets the parameter {parameter}, which is set already")));
                }
                shown.insert(parameter, REDACTED.into());
            }
            sources.push(json!([metadata.uid, metadata.resource_version, key]));
        }
        let mut properties = json!({"parameterChecksum": evenkeel_pki::secret::digest(&json!(sources).to_string())});
        properties.set("parameters", (!shown.is_empty()).then_some(shown));
        properties.copy_from(&item.spec, "userInfo");
        Ok(Self { values: values.into(), properties })
    }

    pub(super) fn default_to(&mut self, defaults: &Value) {
        fill(&mut self.values, defaults);
    }

    pub(super) fn check(&self, schema: &Value) -> Result<(), Stop> {
        match parameters::faults(&self.values, schema) {
            faults if faults.is_empty() => Ok(()),
            faults => {
                Err(Stop::Waits(reason::PARAMETERS, format!("The plan refuses its parameters: {}", faults.join("; "))))
            }
        }
    }

    /// For a call's body.
    pub(super) fn sent(&self) -> Option<Value> {
        (!self.values.is_blank()).then(|| self.values.clone())
    }
}

fn fill(values: &mut Value, defaults: &Value) {
    let Some(values) = values.as_object_mut() else { return };
    for (key, default) in defaults.entries() {
        fill(values.entry(key).or_insert_with(|| default.clone()), default);
    }
}
