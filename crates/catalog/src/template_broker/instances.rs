//! Provisioning and deprovisioning.

use std::collections::BTreeMap;

use evenkeel_cluster::{Api, Cluster, Error, Key, Kind};
use evenkeel_kinds::check::names;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template::instance::{FAILURE, READY};
use evenkeel_kinds::service_catalog::parameters;
use http::StatusCode;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::call::Call;
use super::fault::Fault;
use super::guard::Originator;
use super::{Answer, SHARED_NAMESPACE, offers};
use crate::item::{Item, template_kind};

/// The record's annotation that holds the service's ID.
const SERVICE: &str = "template.openshift.io/template-uid";
const DEPROVISIONING: &str = "deprovisioning";

pub(super) enum State {
    Working(String),
    Ready,
    Failed(String),
}

/// A BrokerTemplateInstance, with its TemplateInstance if that exists.
pub(super) struct Record {
    pub(super) own: Item,
    pub(super) instance: Option<Item>,
}

pub(super) fn records(cluster: &Cluster) -> Api {
    cluster.api_for(template_kind("BrokerTemplateInstance"))
}

pub(super) fn instance_kind() -> Kind {
    template_kind("TemplateInstance")
}

impl Record {
    pub(super) async fn find(cluster: &Cluster, id: &str) -> Result<Option<Self>, Error> {
        let Some(own) = Item::read(&records(cluster), &Key::global(id)).await? else { return Ok(None) };
        let mut record = Self { own, instance: None };
        let instance = Item::read(&cluster.api_for(instance_kind()), &record.key()).await?;
        record.instance = instance.filter(|it| record.own.owns(&it.metadata));
        Ok(Some(record))
    }

    /// Of the TemplateInstance, and of the Secret.
    pub(super) fn key(&self) -> Key {
        let reference = &self.own.spec["templateInstance"];
        Key::new(reference["namespace"].text(), reference["name"].text())
    }

    pub(super) fn is_for(&self, body: &Value) -> bool {
        let service = self.own.annotation(SERVICE).unwrap_or_default();
        body["service_id"] == service && body["plan_id"] == offers::plan_id(service)
    }

    pub(super) fn state(&self) -> State {
        let Some(instance) = &self.instance else { return State::Failed("its TemplateInstance doesn't exist".into()) };
        let condition = |name: &str| instance.status["conditions"].items().iter().find(|it| it["type"] == name);
        match (condition(FAILURE).filter(|it| it["status"] == "True"), condition(READY)) {
            (Some(failure), _) => State::Failed(failure["message"].text().into()),
            (_, Some(ready)) if ready["status"] == "True" => State::Ready,
            (_, waiting) => State::Working(waiting.map_or("", |it| it["message"].text()).into()),
        }
    }

    /// Once the TemplateInstance is going, so may the rest, whatever has become of the user's rights in a deleted project.
    pub(super) async fn authorize(&self, user: &Originator<'_>, verb: &str) -> Result<(), Fault> {
        match self.instance.as_ref().filter(|it| !it.is_deleting()) {
            Some(_) => user.require(verb, &instance_kind(), &self.key()).await,
            None => Ok(()),
        }
    }

    async fn delete(&self, cluster: &Cluster) -> Result<(), Error> {
        records(cluster).delete(&self.own.metadata, json!({"propagationPolicy": "Foreground"})).await
    }
}

pub(super) async fn provision(call: &Call<'_>, id: &str) -> Answer {
    let (body, user) = (call.body()?, call.originator()?);
    let key = Key::new(body["context"]["namespace"].text(), id);
    names::label(&key.namespace).map_err(|_| Fault::Malformed("context.namespace must name a namespace".into()))?;
    call.require_async()?;
    for kind in [instance_kind(), Kind::of::<Secret>()] {
        user.require("create", &kind, &Key::new(&key.namespace, "")).await?;
    }
    let accepted = Ok((StatusCode::ACCEPTED, json!({"operation": "provisioning"})));
    let earlier = Record::find(call.cluster, id).await?;
    if let Some(record) = &earlier {
        check_repeat(&user, record, &key, &body).await?;
        match (record.state(), &record.instance) {
            (State::Ready, _) => return Ok((StatusCode::OK, json!({}))),
            (_, Some(_)) => return accepted,
            // It was interrupted, and goes on.
            (_, None) => {}
        }
    }
    let template = chosen(&user, &body).await?;
    let is_first = earlier.is_none();
    let record = match earlier {
        Some(record) => record,
        None => open_record(call.cluster, &key, &body).await?,
    };
    match instantiate(&user, &record, template, &body["parameters"]).await {
        // A refusal promises that nothing is left, and one that asks for patience that nothing has changed.
        Err(fault)
            if fault.status().is_client_error() && (is_first || fault.status() != StatusCode::UNPROCESSABLE_ENTITY) =>
        {
            records(call.cluster).delete(&record.own.metadata, json!({"propagationPolicy": "Background"})).await?;
            Err(fault)
        }
        outcome => outcome.and(accepted),
    }
}

async fn check_repeat(user: &Originator<'_>, record: &Record, key: &Key, body: &Value) -> Result<(), Fault> {
    if record.own.is_deleting() {
        return Err(Fault::Concurrent("being deleted"));
    }
    if record.key() != *key || !record.is_for(body) {
        return Err(Fault::Differs("namespace, service or plan"));
    }
    let stored = user.api(Kind::of::<Secret>())?.get(key).await?.map(|it| it.decode::<Secret>()).transpose()?;
    let stored = stored.filter(|it| record.own.owns(&it.metadata)).map(|it| it.data.unwrap_or_default());
    if stored.is_some_and(|it| it != data(&body["parameters"])) { Err(Fault::Differs("parameter")) } else { Ok(()) }
}

/// A parameter that is left empty gets its default, as in a form.
fn data(parameters: &Value) -> BTreeMap<String, ByteString> {
    let given = parameters.entries().filter(|(_, value)| !value.is_blank());
    given.map(|(name, value)| (name.clone(), ByteString(value.text().into()))).collect()
}

/// The Template that the call asks for, if it fits.
async fn chosen(user: &Originator<'_>, body: &Value) -> Result<Value, Fault> {
    let is_it = |it: &Value| it["metadata"]["uid"] == body["service_id"];
    let found = offers::gather(user.cluster, |it| Some(it).filter(is_it)).await?.pop();
    let mut template =
        found.ok_or_else(|| Fault::Malformed("service_id isn't that of a Template in the catalog".into()))?;
    if body["plan_id"] != offers::plan_id(body["service_id"].text()) {
        return Err(Fault::Malformed("plan_id isn't that of the service's plan".into()));
    }
    user.require("get", &template_kind("Template"), &Key::new(SHARED_NAMESPACE, template["metadata"]["name"].text()))
        .await?;
    let given = Some(body["parameters"].clone()).filter(|it| !it.is_null()).unwrap_or_else(|| json!({}));
    let faults = parameters::faults(&given, &offers::schema(&template));
    if !faults.is_empty() {
        return Err(Fault::Malformed(faults.join("; ")));
    }
    template["metadata"].unset("managedFields");
    Ok(template)
}

async fn open_record(cluster: &Cluster, Key { namespace, name }: &Key, body: &Value) -> Result<Record, Error> {
    let reference = |kind| json!({"kind": kind, "namespace": namespace, "name": name});
    let record = json!({
        "metadata": {"name": name, "annotations": {SERVICE: body["service_id"]}},
        "spec": {"templateInstance": reference("TemplateInstance"), "secret": reference("Secret")},
    });
    Ok(Record { own: records(cluster).create("", &record).await?.decode()?, instance: None })
}

async fn instantiate(user: &Originator<'_>, record: &Record, template: Value, parameters: &Value) -> Result<(), Fault> {
    let key = record.key();
    let metadata = json!({"name": key.name, "ownerReferences": record.own.as_owner(records(user.cluster).kind())});
    let secret = json!({"metadata": metadata, "immutable": true, "data": data(parameters)});
    let instance = json!({"metadata": metadata, "spec": {"template": template, "secret": {"name": key.name}}});
    for (kind, object) in [(Kind::of::<Secret>(), secret), (instance_kind(), instance)] {
        match Item::read(&user.cluster.api_for(kind.clone()).metadata_only(), &key).await? {
            Some(earlier) if record.own.owns(&earlier.metadata) => {}
            // The garbage collector is about to take what an earlier record left.
            Some(other) if other.metadata.owner_references.is_some() => return Err(Fault::Concurrent("being deleted")),
            Some(_) => return Err(Fault::Differs("object of that name")),
            None => drop(user.api(kind)?.create(&key.namespace, &object).await?),
        }
    }
    Ok(())
}

pub(super) async fn deprovision(call: &Call<'_>, id: &str) -> Answer {
    let user = call.originator()?;
    call.require_async()?;
    let record = Record::find(call.cluster, id).await?.ok_or(Fault::Gone("instance"))?;
    record.authorize(&user, "delete").await?;
    record.delete(call.cluster).await?;
    Ok((StatusCode::ACCEPTED, json!({"operation": DEPROVISIONING})))
}

pub(super) async fn poll(call: &Call<'_>, id: &str) -> Answer {
    let operation = call.query("operation");
    if !["", "provisioning", DEPROVISIONING].contains(&operation.as_str()) {
        return Err(Fault::Malformed("operation must be provisioning or deprovisioning".into()));
    }
    let absent = if operation == "provisioning" { Fault::Unknown("instance") } else { Fault::Gone("instance") };
    let record = Record::find(call.cluster, id).await?.ok_or(absent)?;
    let (state, description) = match (record.own.is_deleting(), operation.as_str(), record.state()) {
        (true, "provisioning", _) => ("failed", "it is being deleted".into()),
        (true, ..) => ("in progress", "its objects are being deleted".into()),
        (false, DEPROVISIONING, _) => ("failed", "nobody has asked for its deletion".into()),
        (.., State::Working(what)) => ("in progress", what),
        (.., State::Ready) => ("succeeded", String::new()),
        (.., State::Failed(why)) => ("failed", why),
    };
    let mut body = json!({"state": state});
    body.set("description", Some(description).filter(|it| !it.is_empty()));
    Ok((StatusCode::OK, body))
}
