//! Creating an instance's objects. Every call that could need a right is made as the requester.

use evenkeel_cluster::{Api, Cluster, Error, Key, Kind, selector};
use evenkeel_kinds::check::Fault;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template::instance::OWNER;
use evenkeel_kinds::openshift::template::process;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use serde_json::{Value, json};

use super::{TemplateInstance, look_up};
use crate::discovery;

/// Why nothing was created.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the Secret {0:?}, which holds the parameters, doesn't exist")]
    NoSecret(String),
    #[error("the Secret's value for the parameter {0} isn't UTF-8 text")]
    NotText(String),
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "))]
    Template(Vec<Fault>),
    #[error("the kind {kind} of {api_version:?} isn't served")]
    UnknownKind { api_version: String, kind: String },
    /// One that held a copy of itself would multiply without end.
    #[error("a TemplateInstance may not create another")]
    Nested,
    #[error("the requester may not create {plural} in {}", if namespace.is_empty() { "the cluster" } else { namespace })]
    Forbidden { plural: String, namespace: String },
    /// It passes by itself.
    #[error("the objects of an interrupted attempt are being deleted")]
    Leftovers,
    #[error(transparent)]
    Api(#[from] Error),
}

/// An object that the requester may create.
pub(super) struct Wanted {
    api: Api,
    key: Key,
    object: Value,
}

/// Finds all that can be wrong before anything is created.
pub(super) async fn prepare(cluster: &Cluster, instance: &TemplateInstance) -> Result<Vec<Wanted>, Obstacle> {
    let mut template = with_parameters(cluster, instance).await?;
    template["labels"].set(OWNER, instance.uid());
    process(&mut template).map_err(Obstacle::Template)?;
    let mut all = Vec::new();
    for object in template["objects"].items_mut() {
        all.push(wanted(cluster, instance, object.take()).await?);
    }
    // They may hold other generated values than the rest would now get.
    let mut has_leftovers = false;
    for Wanted { api, key, .. } in all.iter().filter(|it| !it.key.name.is_empty()) {
        let found = look_up(&cluster.api_for(api.kind().clone()).metadata_only(), key).await?;
        let found = found.map(|reply| reply.metadata()).transpose()?;
        if let Some(leftover) = found.filter(|it| selector::label(it, OWNER) == Some(instance.uid())) {
            api.delete(&leftover, json!({"propagationPolicy": "Background"})).await?;
            has_leftovers = true;
        }
    }
    if has_leftovers { Err(Obstacle::Leftovers) } else { Ok(all) }
}

async fn with_parameters(cluster: &Cluster, instance: &TemplateInstance) -> Result<Value, Obstacle> {
    let mut template = instance.spec.template.clone();
    let Some(name) = instance.spec.secret["name"].as_str() else { return Ok(template) };
    let key = Key::new(Key::of(&instance.metadata).namespace, name);
    let secret = cluster.api::<Secret>().acting_as(&instance.spec.requester)?.get(&key).await?;
    let data = secret.ok_or(Obstacle::NoSecret(key.name))?.decode::<Secret>()?.data.unwrap_or_default();
    for parameter in template["parameters"].items_mut() {
        if let Some((name, given)) = data.get_key_value(parameter["name"].text()) {
            parameter.set("value", str::from_utf8(&given.0).map_err(|_| Obstacle::NotText(name.clone()))?);
            parameter.unset("generate");
        }
    }
    Ok(template)
}

async fn wanted(cluster: &Cluster, instance: &TemplateInstance, object: Value) -> Result<Wanted, Obstacle> {
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
    let unknown = || Obstacle::UnknownKind { api_version: api_version.into(), kind: kind.into() };
    let kind = discovery::resolve(cluster, api_version, kind).await?;
    let kind = kind.filter(|it| it.api_version == api_version).ok_or_else(unknown)?;
    if kind == Kind::of::<TemplateInstance>() {
        return Err(Obstacle::Nested);
    }
    let namespace = match object["metadata"]["namespace"].text() {
        _ if !kind.namespaced => String::new(),
        "" => Key::of(&instance.metadata).namespace,
        chosen => chosen.into(),
    };
    let action = json!({"verb": "create", "group": kind.group(), "resource": kind.plural, "namespace": namespace});
    let reviews = cluster.api::<SelfSubjectAccessReview>().acting_as(&instance.spec.requester)?;
    let review: Value = reviews.create("", &json!({"spec": {"resourceAttributes": action}})).await?.decode()?;
    if review["status"]["allowed"] != true {
        return Err(Obstacle::Forbidden { plural: kind.plural, namespace });
    }
    let key = Key::new(namespace, object["metadata"]["name"].text());
    Ok(Wanted { api: cluster.api_for(kind).acting_as(&instance.spec.requester)?, key, object })
}

impl Wanted {
    pub(super) async fn create(&self) -> Result<ObjectReference, Error> {
        let created = self.api.create(&self.key.namespace, &self.object).await?.metadata()?;
        Ok(ObjectReference {
            api_version: Some(self.api.kind().api_version.clone()),
            kind: Some(self.api.kind().kind.clone()),
            namespace: created.namespace,
            name: created.name,
            uid: created.uid,
            ..ObjectReference::default()
        })
    }
}
