//! Credentials, from what a Template's objects expose.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::{Cluster, Error, Key, Kind, patch};
use evenkeel_kinds::custom::json_path;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template::instance::OWNER;
use http::StatusCode;
use serde_json::{Value, json};

use super::call::Call;
use super::fault::Fault;
use super::guard::Originator;
use super::instances::{Record, State, instance_kind, records};
use super::{Answer, offers};
use crate::item::Item;
use crate::protocol::MOST_CREDENTIAL_BYTES;

const EXPOSE: &str = "template.openshift.io/expose-";
const EXPOSE_ENCODED: &str = "template.openshift.io/base64-expose-";
const EXPOSING: [(&str, &str); 4] =
    [("v1", "ConfigMap"), ("v1", "Secret"), ("v1", "Service"), ("route.openshift.io/v1", "Route")];

pub(super) async fn bind(call: &Call<'_>, instance_id: &str, id: &str) -> Answer {
    let (body, user) = (call.body()?, call.originator()?);
    let record = Record::find(call.cluster, instance_id).await?;
    let record = record.ok_or_else(|| Fault::Malformed("there is no such instance".into()))?;
    user.require("get", &instance_kind(), &record.key()).await?;
    let is_repeat = record.own.spec["bindingIDs"].texts().any(|it| it == id);
    match (record.is_for(&body), body["parameters"].is_blank()) {
        (true, true) => {}
        _ if is_repeat => return Err(Fault::Differs("service, plan or parameter")),
        (false, _) => return Err(Fault::Malformed("service_id and plan_id must be those of the instance".into())),
        (_, false) => return Err(Fault::Malformed("a binding to a Template takes no parameters".into())),
    }
    let instance = match (record.state(), &record.instance) {
        _ if record.own.is_deleting() => return Err(Fault::Concurrent("being deleted")),
        (State::Failed(why), _) => return Err(Fault::Unbindable(format!("the instance has failed: {why}"))),
        (State::Ready, Some(instance)) => instance,
        _ => return Err(Fault::Concurrent("being provisioned")),
    };
    if !offers::is_bindable(&instance.spec["template"]) {
        return Err(Fault::Malformed("this service isn't bindable".into()));
    }
    let answer = json!({"credentials": credentials(&user, instance).await?});
    if !is_repeat {
        note(call.cluster, &record, record.own.spec["bindingIDs"].texts().chain([id]).collect()).await?;
    }
    Ok((if is_repeat { StatusCode::OK } else { StatusCode::CREATED }, answer))
}

pub(super) async fn unbind(call: &Call<'_>, instance_id: &str, id: &str) -> Answer {
    let user = call.originator()?;
    let record = Record::find(call.cluster, instance_id).await?.ok_or(Fault::Gone("instance"))?;
    record.authorize(&user, "get").await?;
    let all = &record.own.spec["bindingIDs"];
    all.texts().find(|it| *it == id).ok_or(Fault::Gone("binding"))?;
    note(call.cluster, &record, all.texts().filter(|it| *it != id).collect()).await?;
    Ok((StatusCode::OK, json!({})))
}

async fn note(cluster: &Cluster, record: &Record, ids: Value) -> Result<(), Error> {
    let patch = patch::unless_changed(&record.own.metadata, json!({"spec": {"bindingIDs": ids}}));
    records(cluster).merge(&record.own.key(), &patch).await.map(drop)
}

async fn credentials(user: &Originator<'_>, instance: &Item) -> Result<Value, Fault> {
    let mut all = json!({});
    let made = instance.spec["template"]["objects"].items().iter().zip(instance.status["objects"].items());
    for (source, reference) in made.map(|(source, it)| (source, &it["ref"])) {
        let (api_version, kind) = (reference["apiVersion"].text(), reference["kind"].text());
        if !EXPOSING.contains(&(api_version, kind)) {
            continue;
        }
        let key = Key::new(reference["namespace"].text(), reference["name"].text());
        let plural = format!("{}s", kind.to_lowercase());
        let api = user.api(Kind { api_version: api_version.into(), kind: kind.into(), plural, namespaced: true })?;
        let object = api.get(&key).await?.map(|it| it.decode::<Value>()).transpose()?;
        match object.filter(|it| it["metadata"]["labels"][OWNER] == instance.uid()) {
            Some(object) => expose(&object, &mut all)?,
            None if exposed(source).next().is_none() => {}
            None => return Err(Fault::Unbindable(format!("the instance's {kind} {} has been deleted", key.name))),
        }
    }
    Ok(all)
}

/// Each credential's name, its expression, and whether it is to be given in base64.
fn exposed(object: &Value) -> impl Iterator<Item = (&str, &str, bool)> {
    object["metadata"]["annotations"].entries().filter_map(|(key, expression)| {
        let (plain, encoded) = (key.strip_prefix(EXPOSE), key.strip_prefix(EXPOSE_ENCODED));
        Some((plain.or(encoded)?, expression.text(), encoded.is_some()))
    })
}

fn expose(object: &Value, credentials: &mut Value) -> Result<(), Fault> {
    let binary = if object["kind"] == "Secret" { ".data" } else { ".binaryData" };
    let bytes = |path: &str, found: &Value| match found.as_str() {
        Some(text) if path.starts_with(binary) => STANDARD.decode(text).unwrap_or_default(),
        Some(text) => text.into(),
        None => found.to_string().into(),
    };
    let mut total: usize = credentials.entries().map(|(_, it)| it.text().len()).sum();
    for (name, expression, is_encoded) in exposed(object) {
        let unusable = |why: &str| {
            let (kind, owner) = (object["kind"].text(), object["metadata"]["name"].text());
            Fault::Unbindable(format!("the credential {name} of {kind} {owner} {why}"))
        };
        let value = json_path::expand(expression, object, bytes)
            .map_err(|path| unusable(&format!("finds nothing at {path}")))?;
        total += value.len();
        if total > MOST_CREDENTIAL_BYTES {
            return Err(unusable("makes the credentials too large for a Secret"));
        }
        let value = if is_encoded { Ok(STANDARD.encode(value)) } else { String::from_utf8(value) };
        if credentials.get(name).is_some() {
            return Err(unusable("is exposed twice"));
        }
        credentials.set(name, value.map_err(|_| unusable("isn't text, so it needs base64-expose"))?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_annotations_cannot_add_up_to_huge_credentials() {
        let annotations = Value::from_iter((0..9).map(|n| (format!("{EXPOSE}{n}"), "{.data.large}")));
        let data = json!({"large": "x".repeat(MOST_CREDENTIAL_BYTES / 4)});
        let map = json!({"kind": "ConfigMap", "metadata": {"name": "a", "annotations": annotations}, "data": data});
        let refusal = expose(&map, &mut json!({})).unwrap_err().to_string();
        assert_eq!(refusal, "the credential 4 of ConfigMap a makes the credentials too large for a Secret");
    }

    #[test]
    fn annotations_expose_text_or_base64() {
        for (annotation, expression, expected) in [
            ("expose-a", "{.data['user.name']}@{.metadata.name}", "ada@db"),
            ("base64-expose-a", "{.data.blob}", "/w=="),
            ("expose-a", "{.data.blob}", "the credential a of Secret db isn't text, so it needs base64-expose"),
            ("expose-a", "{.data.absent}", "the credential a of Secret db finds nothing at .data.absent"),
            ("expose-b", "again", "the credential b of Secret db is exposed twice"),
        ] {
            let metadata =
                json!({"name": "db", "annotations": {format!("template.openshift.io/{annotation}"): expression}});
            let secret = json!({"kind": "Secret", "metadata": metadata, "data": {"user.name": "YWRh", "blob": "/w=="}});
            let mut all = json!({"b": ""});
            let outcome = expose(&secret, &mut all);
            assert_eq!(outcome.map_or_else(|it| it.to_string(), |()| all["a"].text().into()), expected);
        }
    }
}
