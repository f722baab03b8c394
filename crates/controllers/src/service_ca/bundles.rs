//! Keeps what to trust in each namespace's ConfigMap, and in every object that asks for it.

use evenkeel_cluster::{Api, Cache, Cluster, Key, Kind, Metadata, Queue};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::service_ca::{BUNDLE_KEY, BUNDLE_MAP};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::{Value, json};

use super::{Current, annotation, bytes};
use crate::ownership::is_deleting;
use crate::patch;
use crate::runner::{self, Outcome, trigger};

pub(super) async fn run(cluster: &Cluster, current: &Current) {
    let kinds = [
        Kind::of::<ConfigMap>(),
        Kind::of::<APIService>(),
        Kind::of::<CustomResourceDefinition>(),
        Kind::of::<MutatingWebhookConfiguration>(),
        Kind::of::<ValidatingWebhookConfiguration>(),
    ];
    tokio::join!(publish(cluster, current), join_all(kinds.map(|kind| inject(cluster, current, kind))));
}

/// Makes the ConfigMap where it is absent. From then on it is one that asks.
async fn publish(cluster: &Cluster, current: &Current) {
    let (namespaces, maps) = tokio::join!(cluster.cache::<Namespace>(), cluster.metadata(Kind::of::<ConfigMap>()));
    let (queue, all) = (Queue::default(), namespaces.clone());
    let _triggers = [
        trigger(&namespaces, &queue, runner::itself),
        trigger(&maps, &queue, |change| (change.key.name == BUNDLE_MAP).then(|| Key::global(&change.key.namespace))),
        current.trigger(&queue, move || all.list().iter().map(|it| Key::of(&it.metadata)).collect()),
    ];
    let reconcile = async |key: Key| {
        let is_open = namespaces.get(&key).is_some_and(|it| !is_deleting(&it.metadata));
        let is_absent = is_open && maps.get(&Key::new(&key.name, BUNDLE_MAP)).is_none();
        let Some(authority) = is_absent.then(|| current.get()).flatten() else { return Ok(None) };
        let data = json!({BUNDLE_KEY: authority.bundle});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": BUNDLE_MAP}, "data": data});
        cluster.api::<ConfigMap>().create(&key.name, &map).await.map(|_| None)
    };
    runner::work(&queue, &|key| reconcile(key).boxed()).await;
}

fn asking(object: &Metadata) -> Option<Key> {
    let key = Key::of(&object.metadata);
    let is_published = key.name == BUNDLE_MAP && !key.namespace.is_empty();
    let is_asked = annotation(&object.metadata, "inject-cabundle").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    (is_published || is_asked).then_some(key)
}

async fn inject(cluster: &Cluster, current: &Current, kind: Kind) {
    let (api, objects) = (cluster.api_for(kind.clone()), cluster.metadata(kind).await);
    let (queue, all) = (Queue::default(), objects.clone());
    let _triggers = [
        trigger(&objects, &queue, |change| asking(change.new.as_ref()?)),
        current.trigger(&queue, move || all.list().iter().filter_map(|it| asking(it)).collect()),
    ];
    runner::work(&queue, &|key| reconcile(&api, current, &objects, key).boxed()).await;
}

async fn reconcile(api: &Api, current: &Current, objects: &Cache<Metadata>, key: Key) -> Outcome {
    let (Some(_), Some(authority)) = (objects.get(&key).and_then(|it| asking(&it)), current.get()) else {
        return Ok(None);
    };
    let Some(reply) = api.get(&key).await? else { return Ok(None) };
    let old: Value = reply.decode()?;
    let new = with_bundle(old.clone(), &api.kind().kind, &authority.bundle);
    if new != old {
        api.merge(&key, &patch::unless_changed(&reply.metadata()?, patch::between(&old, &new))).await?;
    }
    Ok(None)
}

fn with_bundle(mut object: Value, kind: &str, bundle: &str) -> Value {
    let holders: Vec<&mut Value> = match kind {
        "ConfigMap" => {
            object["data"].set(BUNDLE_KEY, bundle);
            Vec::new()
        }
        "APIService" => object.get_mut("spec").into_iter().collect(),
        "CustomResourceDefinition" => object.pointer_mut("/spec/conversion/webhook/clientConfig").into_iter().collect(),
        _ => {
            let webhooks = object.get_mut("webhooks").into_iter().flat_map(Json::items_mut);
            webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")).collect()
        }
    };
    holders.into_iter().for_each(|holder| holder.set("caBundle", bytes(bundle)));
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_gets_the_bundle_where_it_has_a_place_for_one_and_loses_nothing() {
        let converted = |config: Value| json!({"spec": {"conversion": {"webhook": {"clientConfig": config}}}});
        let hooks = |config: Value| json!({"webhooks": [{"clientConfig": config}, {"clientConfig": config}]});
        let (bare, filled) = (json!({"url": "u"}), json!({"url": "u", "caBundle": "UEVN"}));
        for (kind, object, expected) in [
            ("ConfigMap", json!({"data": {"a": "b"}}), json!({"data": {"a": "b", "service-ca.crt": "PEM"}})),
            ("APIService", json!({"spec": bare}), json!({"spec": filled})),
            ("CustomResourceDefinition", converted(bare.clone()), converted(filled.clone())),
            ("CustomResourceDefinition", json!({"spec": {}}), json!({"spec": {}})),
            ("MutatingWebhookConfiguration", hooks(bare.clone()), hooks(filled.clone())),
            ("ValidatingWebhookConfiguration", json!({}), json!({})),
        ] {
            assert_eq!(with_bundle(object, kind, "PEM"), expected, "{kind}");
        }
    }
}
