//! Gives workloads the images of the tags that they follow, by an annotation or by a DeploymentConfig's triggers.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_cluster::{Api, Cluster, Error, Key, Queue, Typed, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::{self, awaited_image, follow_images};
use evenkeel_kinds::openshift::image::triggers::{self, ANNOTATION, Malformed};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use serde_json::{Value, json};

use super::{follow_streams, kind, stream_of};
use crate::deployment_config::DeploymentConfig;
use crate::patch;
use crate::runner::{self, Outcome, trigger};

/// The name to pull each tag by.
type Found = BTreeMap<Key, String>;
/// Each object that has triggers, with the tags that they follow.
type Followers = Box<dyn Fn() -> Vec<(Key, Vec<Key>)> + Send + Sync>;

pub(super) async fn run(cluster: &Cluster) {
    let of_config = |config: &DeploymentConfig| Some(tags_of_config(config.triggers())).filter(|it| !it.is_empty());
    let all = [
        watch::<CronJob>(cluster, annotated).boxed(),
        watch::<DaemonSet>(cluster, annotated).boxed(),
        watch::<Deployment>(cluster, annotated).boxed(),
        watch::<Pod>(cluster, annotated).boxed(),
        watch::<StatefulSet>(cluster, annotated).boxed(),
        watch(cluster, of_config).boxed(),
    ];
    join_all(all).await;
}

/// `followed` gives `None` for an object without triggers.
async fn watch<K: Typed>(cluster: &Cluster, followed: fn(&K) -> Option<Vec<Key>>) {
    let (cache, queue) = (cluster.cache::<K>().await, Queue::default());
    let _trigger = trigger(&cache, &queue, move |change| followed(change.new.as_ref()?).map(|_| change.key.clone()));
    let follower = move |object: Arc<K>| followed(&object).map(|tags| (Key::of(object.metadata()), tags));
    work(cluster, cluster.api::<K>(), queue, Box::new(move || cache.list().into_iter().filter_map(follower).collect()))
        .await;
}

async fn work(cluster: &Cluster, api: Api, queue: Queue, followers: Followers) {
    let following = follow_streams(cluster, |changed| {
        let concerned =
            followers().into_iter().filter(|(_, tags)| tags.iter().any(|it| changed.contains(&stream_of(it))));
        concerned.for_each(|(key, _)| queue.add(key));
    });
    let reconcile = |key| reconcile(cluster, &api, key).boxed();
    tokio::join!(following, runner::work(&queue, &reconcile));
}

fn annotated<K: Typed>(object: &K) -> Option<Vec<Key>> {
    let (text, namespace) =
        (selector::annotation(object.metadata(), ANNOTATION)?, object.metadata().namespace.as_deref()?);
    Some(triggers::parse(text, namespace).iter().flatten().map(|it| Key::new(&it.namespace, &it.tag)).collect())
}

fn tags_of_config(triggers: &[Value]) -> Vec<Key> {
    deployment_config::followed(triggers).map(|(namespace, tag)| Key::new(namespace, tag)).collect()
}

async fn reconcile(cluster: &Cluster, api: &Api, key: Key) -> Outcome {
    let Some(reply) = api.get(&key).await? else { return Ok(None) };
    let old: Value = reply.decode()?;
    let new = match old["kind"] == deployment_config::KIND {
        true => follow_as_config(&old, &look_up(cluster, tags_of_config(old["spec"]["triggers"].items())).await?),
        false => match follow_annotation(cluster, &old).await? {
            Ok(new) => new,
            Err(why) => {
                let about = ObjectReference {
                    api_version: Some(api.kind().api_version.clone()),
                    kind: Some(api.kind().kind.clone()),
                    namespace: Some(key.namespace),
                    name: Some(key.name),
                    uid: reply.metadata()?.uid,
                    ..ObjectReference::default()
                };
                let message = format!("The annotation {ANNOTATION} has no effect: {why}");
                cluster.recorder("image-trigger-controller").warning(about, "InvalidImageTrigger", message);
                return Ok(None);
            }
        },
    };
    if new != old {
        api.merge(&key, &patch::unless_changed(&reply.metadata()?, patch::between(&old, &new))).await?;
    }
    Ok(None)
}

async fn follow_annotation(cluster: &Cluster, old: &Value) -> Result<Result<Value, Malformed>, Error> {
    let (own, mut new) = (&old["metadata"], old.clone());
    let all = match triggers::parse(own["annotations"][ANNOTATION].as_str().unwrap_or("[]"), own["namespace"].text()) {
        Ok(all) => all,
        Err(why) => return Ok(Err(why)),
    };
    let found = look_up(cluster, all.iter().map(|it| Key::new(&it.namespace, &it.tag)).collect()).await?;
    for trigger in all {
        let container = match trigger.container(&mut new) {
            Ok(container) => container,
            Err(why) => return Ok(Err(why)),
        };
        if let Some(image) = found.get(&Key::new(trigger.namespace, trigger.tag)) {
            container.set("image", image.as_str());
        }
    }
    Ok(Ok(new))
}

/// A new image starts a rollout, once every trigger has one.
fn follow_as_config(old: &Value, found: &Found) -> Value {
    let (mut config, is_paused) = (old.clone(), old["spec"]["paused"] == true);
    let applies = |trigger: &Value| trigger["automatic"] == true && !is_paused;
    let causes = follow_images(&mut config, applies, |namespace, tag| found.get(&Key::new(namespace, tag)).cloned());
    if !causes.is_empty() && awaited_image(config["spec"]["triggers"].items()).is_none() {
        config["status"].set("latestVersion", old["status"]["latestVersion"].int().saturating_add(1));
        config["status"].set("details", json!({"message": "image change", "causes": causes}));
    }
    config
}

async fn look_up(cluster: &Cluster, tags: Vec<Key>) -> Result<Found, Error> {
    let (api, mut found) = (cluster.api_for(kind("ImageStreamTag")), Found::new());
    for tag in tags {
        let object: Value = match api.get(&tag).await {
            // No tag can have that name.
            Err(error) if error.code() == Some(400) => continue,
            reply => reply?.map(|it| it.decode()).transpose()?.unwrap_or_default(),
        };
        found.extend(object["image"]["dockerImageReference"].as_str().map(|image| (tag, image.into())));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_rolls_out_once_every_trigger_has_its_image() {
        let trigger = |name: &str| {
            let from = json!({"namespace": "shop", "name": format!("{name}:1")});
            json!({"type": "ImageChange", "imageChangeParams": {"automatic": true, "containerNames": [name], "from": from}})
        };
        let template = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}]}});
        let mut config = json!({"spec": {"triggers": [trigger("a"), trigger("b")], "template": template}});
        let mut found = Found::new();
        for (tag, image, version) in [("a:1", "a@1", 0), ("b:1", "b@1", 1), ("b:1", "b@1", 1), ("a:1", "a@2", 2)] {
            found.insert(Key::new("shop", tag), image.into());
            config = follow_as_config(&config, &found);
            assert_eq!(config["status"]["latestVersion"].int(), version, "{image}");
        }
        let expected = json!([{"name": "a", "image": "a@2"}, {"name": "b", "image": "b@1"}]);
        assert_eq!(config["spec"]["template"]["spec"]["containers"], expected);
    }
}
