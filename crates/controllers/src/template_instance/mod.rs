//! Creates each TemplateInstance's objects once, says when they are ready, and deletes them with it.

mod creation;
mod readiness;

use std::time::Duration;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Key, Kind, Metadata, Queue, Reply, now, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::template::instance::{FAILURE, FINALIZER, OWNER, READY, WAIT_FOR_READY, is_decided};
use evenkeel_schema::time;
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use self::creation::Obstacle;
use self::readiness::Readiness;
use crate::build::Build;
use crate::deployment_config::DeploymentConfig;
use crate::ownership::is_deleting;
use crate::runner::{self, Outcome, itself, time_left, trigger};
use crate::{discovery, patch};

/// For an instance to become ready.
const PATIENCE_SECONDS: i64 = 3600;
const AFTER_LEFTOVERS: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct TemplateInstance {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct Spec {
    template: Value,
    #[serde(default)]
    secret: Value,
    requester: UserInfo,
}

evenkeel_cluster::typed!(TemplateInstance, "template.openshift.io", "templateinstances", NamespaceResourceScope);

impl TemplateInstance {
    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn objects(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.status["objects"].items().iter().map(|it| &it["ref"])
    }

    /// Those that the template may ask to wait for. The others are free to come and go.
    fn marked_objects(&self) -> impl Iterator<Item = &Value> {
        let is_marked = |annotations: &Value| annotations.is_string() || !annotations[WAIT_FOR_READY].is_null();
        let made = self.spec.template["objects"].items().iter().zip(self.objects());
        made.filter(move |(source, _)| is_marked(&source["metadata"]["annotations"])).map(|(_, reference)| reference)
    }

    fn time_left(&self) -> Option<Duration> {
        time_left(self.metadata.creation_timestamp.as_ref()?.0, PATIENCE_SECONDS, Timestamp::now())
    }
}

struct Controller<'a> {
    cluster: &'a Cluster,
    instances: Cache<TemplateInstance>,
    api: Api,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (instances, queue) = (runner::once_any::<TemplateInstance>(cluster).await, Queue::default());
    let mut triggers = vec![trigger(&instances, &queue, itself)];
    for kind in [
        Kind::of::<Build>(),
        Kind::of::<Deployment>(),
        Kind::of::<DeploymentConfig>(),
        Kind::of::<Job>(),
        Kind::of::<StatefulSet>(),
    ] {
        let instances = instances.clone();
        triggers.push(trigger(&cluster.metadata(kind).await, &queue, move |change| {
            let uid = change.versions().find_map(|it: &Metadata| selector::label(&it.metadata, OWNER))?;
            instances.list().iter().find(|it| it.uid() == uid).map(|it| Key::of(&it.metadata))
        }));
    }
    let this = Controller { cluster, instances, api: cluster.api::<TemplateInstance>() };
    runner::work(&queue, &|key| this.reconcile(key).boxed()).await;
}

fn conditions(readiness: &Readiness, waiting_for: &str) -> Value {
    let condition = |sort: &str, status: &str, reason: &str, message: &str| {
        let time = time::format(now());
        json!({"type": sort, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
    };
    match readiness {
        Readiness::Ready => json!([condition(READY, "True", "Created", "")]),
        Readiness::Waiting => json!([condition(READY, "False", "Waiting", &format!("Waiting for {waiting_for}"))]),
        Readiness::Failed(why) => {
            json!([condition(FAILURE, "True", "Failed", why), condition(READY, "False", "Failed", why)])
        }
    }
}

/// A kind that is only ever created, such as a ProjectRequest, leaves nothing to find.
async fn look_up(api: &Api, key: &Key) -> Result<Option<Reply>, Error> {
    match api.get(key).await {
        Err(error) if error.code() == Some(405) => Ok(None),
        found => found,
    }
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> Outcome {
        self.instances.settled().await?;
        match self.instances.get(&key) {
            Some(instance) if is_deleting(&instance.metadata) => self.finalize(&instance).await.map(|()| None),
            Some(instance) if is_decided(&instance.status) => Ok(None),
            Some(instance) if instance.status["objects"].is_blank() => self.create(&instance).await,
            Some(instance) => self.observe(&instance).await,
            None => Ok(None),
        }
    }

    async fn create(&self, instance: &TemplateInstance) -> Outcome {
        let (wanted, mut readiness) = match creation::prepare(self.cluster, instance).await {
            Ok(wanted) if wanted.is_empty() => (wanted, Readiness::Ready),
            Ok(wanted) => (wanted, Readiness::Waiting),
            Err(Obstacle::Leftovers) if instance.time_left().is_some() => return Ok(Some(AFTER_LEFTOVERS)),
            Err(Obstacle::Api(error)) if error.is_transient() && instance.time_left().is_some() => return Err(error),
            Err(obstacle) => (Vec::new(), Readiness::Failed(obstacle.to_string())),
        };
        let mut objects = Vec::new();
        for object in &wanted {
            match object.create().await {
                Ok(reference) => objects.push(json!({"ref": reference})),
                Err(error) => {
                    readiness = Readiness::Failed(error.to_string());
                    break;
                }
            }
        }
        self.write(instance, json!({"objects": objects, "conditions": conditions(&readiness, "its objects")})).await?;
        Ok(None)
    }

    async fn observe(&self, instance: &TemplateInstance) -> Outcome {
        let (mut awaited, mut failure) = (Vec::new(), None);
        for reference in instance.marked_objects() {
            let name = format!("{} {}", reference["kind"].text(), reference["name"].text());
            let readiness = match self.find(instance, reference).await? {
                Some((_, found)) if found["metadata"]["annotations"][WAIT_FOR_READY] == "true" => {
                    readiness::of(&self.stand_in(found).await?)
                }
                Some(_) => Readiness::Ready,
                None => Readiness::Failed("it was deleted".into()),
            };
            match readiness {
                Readiness::Ready => {}
                Readiness::Waiting => awaited.push(name),
                Readiness::Failed(why) => failure = failure.or(Some(format!("{name} won't become ready: {why}"))),
            }
        }
        let (awaited, left) = (awaited.join(", "), instance.time_left());
        let readiness = match failure {
            Some(why) => Readiness::Failed(why),
            None if awaited.is_empty() => Readiness::Ready,
            None if left.is_some() => Readiness::Waiting,
            None => Readiness::Failed(format!("not ready after {PATIENCE_SECONDS} seconds: {awaited}")),
        };
        let (old, mut new) = (&instance.status["conditions"], conditions(&readiness, &awaited));
        if readiness == Readiness::Waiting {
            new[0].copy_from(&old[0], "lastTransitionTime");
        }
        if new != *old {
            self.write(instance, json!({"conditions": new})).await?;
        }
        Ok(left.filter(|_| readiness == Readiness::Waiting))
    }

    /// With the controllers' own rights, since the requester's may be gone by now.
    async fn finalize(&self, instance: &TemplateInstance) -> Result<(), Error> {
        let finalizers = instance.metadata.finalizers.as_deref().unwrap_or_default();
        if !finalizers.iter().any(|name| name == FINALIZER) {
            return Ok(());
        }
        for reference in instance.objects().rev() {
            if let Some((api, found)) = self.find(instance, reference).await? {
                let metadata = ObjectMeta::deserialize(&found["metadata"])?;
                api.delete(&metadata, json!({"propagationPolicy": "Background"})).await?;
            }
        }
        let others: Vec<_> = finalizers.iter().filter(|name| *name != FINALIZER).collect();
        let patch = patch::unless_changed(&instance.metadata, json!({"metadata": {"finalizers": others}}));
        self.api.merge(&Key::of(&instance.metadata), &patch).await.map(drop)
    }

    /// An object counts only while it bears the instance's label, so a forged status reaches nothing else.
    async fn find(&self, instance: &TemplateInstance, reference: &Value) -> Result<Option<(Api, Value)>, Error> {
        let kind = discovery::resolve(self.cluster, reference["apiVersion"].text(), reference["kind"].text()).await?;
        let Some(api) = kind.map(|kind| self.cluster.api_for(kind)) else { return Ok(None) };
        let found = look_up(&api, &Key::new(reference["namespace"].text(), reference["name"].text())).await?;
        let found: Option<Value> = found.map(|reply| reply.decode()).transpose()?;
        let is_own =
            |it: &Value| it["metadata"]["uid"] == reference["uid"] && it["metadata"]["labels"][OWNER] == instance.uid();
        Ok(found.filter(is_own).map(|found| (api, found)))
    }

    /// A BuildConfig is as ready as its latest Build.
    async fn stand_in(&self, object: Value) -> Result<Value, Error> {
        if object["kind"] != "BuildConfig" {
            return Ok(object);
        }
        let name = format!("{}-{}", object["metadata"]["name"].text(), object["status"]["lastVersion"].int());
        let build = self.cluster.api::<Build>().get(&Key::new(object["metadata"]["namespace"].text(), name)).await?;
        Ok(build.map(|it| it.decode()).transpose()?.unwrap_or(object))
    }

    /// What was created must be recorded whatever else has changed, so only the UID is a condition.
    async fn write(&self, instance: &TemplateInstance, status: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": instance.uid()}, "status": status});
        self.api.merge_status(&Key::of(&instance.metadata), &patch).await.map(drop)
    }
}
