//! A binding's Secret.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::{Cluster, Error, Key};
use evenkeel_kinds::check::names;
use evenkeel_kinds::custom::json_path;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::service_catalog::{Scope, reason};
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Stop;
use crate::item::{Item, catalog_kind};
use crate::protocol::MOST_CREDENTIAL_BYTES;

type Data = BTreeMap<String, ByteString>;

pub(super) fn key(binding: &Item) -> Key {
    Key::new(binding.namespace(), binding.spec["secretName"].text())
}

fn hindered(why: String) -> Stop {
    Stop::Retries(reason::INJECTING, why)
}

/// The binding's own Secret. Another of that name is never touched.
pub(super) async fn present(cluster: &Cluster, binding: &Item) -> Result<Option<Item>, Stop> {
    match Item::read(&cluster.api::<Secret>().metadata_only(), &key(binding)).await? {
        Some(other) if !binding.owns(&other.metadata) => {
            Err(hindered(format!("The Secret {} exists already, and isn't this binding's", other.name())))
        }
        own => Ok(own),
    }
}

pub(super) async fn remove(cluster: &Cluster, binding: &Item) -> Result<(), Error> {
    match present(cluster, binding).await {
        Ok(Some(own)) => cluster.api::<Secret>().delete(&own.metadata, Value::Null).await,
        Err(Stop::Api(error)) => Err(error),
        _ => Ok(()),
    }
}

pub(super) async fn store(cluster: &Cluster, binding: &Item, credentials: &Value) -> Result<(), Stop> {
    let (api, key, transforms) = (cluster.api::<Secret>(), key(binding), binding.spec["secretTransforms"].items());
    let mut data: Data = credentials.entries().map(|(key, value)| (key.clone(), ByteString(bytes(value)))).collect();
    for transform in transforms {
        match transform["addKeysFrom"].get("secretRef") {
            Some(source) => data.extend(borrow(cluster, binding, source).await?),
            None => apply(transform, credentials, &mut data)?,
        }
        if data.values().map(|it| it.0.len()).sum::<usize>() > MOST_CREDENTIAL_BYTES {
            return Err(hindered(format!("Its credentials have more than a Secret's {MOST_CREDENTIAL_BYTES} bytes")));
        }
    }
    if let Some(unfit) = data.keys().find(|key| names::data_key(key).is_err()) {
        let unfit = &unfit[..unfit.floor_char_boundary(100)];
        return Err(hindered(format!(
            "The credential {unfit:?} can't be a Secret's key: rename it in secretTransforms"
        )));
    }
    let owner = binding.as_owner(&catalog_kind(Scope::Namespace, "Binding"));
    let mut secret = json!({"metadata": {"name": key.name, "ownerReferences": owner}, "data": data});
    match present(cluster, binding).await? {
        Some(old) => {
            secret["metadata"] = json!(old.metadata);
            api.replace(&key, "", &secret).await?
        }
        None => api.create(&key.namespace, &secret).await?,
    };
    Ok(())
}

/// Another Secret's keys. They are read as the binding's author, whose rights may have ended since admission.
async fn borrow(cluster: &Cluster, binding: &Item, source: &Value) -> Result<Data, Stop> {
    let source = Key::new(source["namespace"].as_str().unwrap_or(binding.namespace()), source["name"].text());
    let unusable = |why: &str| hindered(format!("The Secret {source}, whose keys it adds, {why}"));
    let author = UserInfo::deserialize(&binding.spec["userInfo"]).map_err(|_| unusable("has nobody to read it"))?;
    match cluster.api::<Secret>().acting_as(&author)?.get(&source).await {
        Err(error) if error.code() == Some(403) => Err(unusable("may not be read by the binding's author")),
        found => Ok(found?.ok_or_else(|| unusable("doesn't exist"))?.decode::<Secret>()?.data.unwrap_or_default()),
    }
}

/// Text stays as it is, and anything else becomes JSON.
fn bytes(value: &Value) -> Vec<u8> {
    value.as_str().map_or_else(|| value.to_string(), String::from).into()
}

fn apply(transform: &Value, credentials: &Value, data: &mut Data) -> Result<(), Stop> {
    if let Some(rename) = transform.get("renameKey")
        && let Some(value) = data.remove(rename["from"].text())
    {
        data.insert(rename["to"].text().into(), value);
    }
    if let Some(removed) = transform.get("removeKey") {
        data.remove(removed["key"].text());
    }
    if let Some(added) = transform.get("addKey") {
        let value = match (added["jsonPathExpression"].as_str(), added["stringValue"].as_str()) {
            (Some(template), _) => json_path::expand(template, credentials, |_, found| bytes(found))
                .map_err(|path| hindered(format!("The expression {{{path}}} finds nothing in the credentials")))?,
            (_, Some(text)) => text.into(),
            _ => STANDARD.decode(added["value"].text()).unwrap_or_default(),
        };
        data.insert(added["key"].text().into(), ByteString(value));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transforms_rename_add_and_remove() {
        let credentials = json!({"host": "db", "ports": [5432]});
        for (transform, expected) in [
            (json!({"renameKey": {"from": "host", "to": "HOST"}}), "HOST=db"),
            (json!({"renameKey": {"from": "absent", "to": "host"}}), "host=db"),
            (json!({"removeKey": {"key": "host"}}), ""),
            (json!({"addKey": {"key": "host", "value": "b3RoZXI="}}), "host=other"),
            (json!({"addKey": {"key": "a", "stringValue": "{.b}"}}), "a={.b} host=db"),
            (json!({"addKey": {"key": "uri", "jsonPathExpression": "{.host}:{.ports[0]}"}}), "host=db uri=db:5432"),
            (
                json!({"addKey": {"key": "a", "jsonPathExpression": "{.b}"}}),
                "The expression {.b} finds nothing in the credentials",
            ),
        ] {
            let mut data = Data::from([("host".into(), ByteString("db".into()))]);
            let outcome = apply(&transform, &credentials, &mut data);
            let pairs = data.iter().map(|(key, value)| format!("{key}={}", String::from_utf8_lossy(&value.0)));
            assert_eq!(outcome.map_or_else(|it| it.to_string(), |()| Vec::from_iter(pairs).join(" ")), expected);
        }
    }
}
