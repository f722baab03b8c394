//! Starts the Builds that a BuildConfig's triggers ask for, and runs each Build as a pod.

mod objects;
mod plan;
mod pod;
mod progress;
#[cfg(test)]
mod tests;
mod triggers;

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_cluster::{Api, Cache, Cluster, Error, Index, Key, Queue, Recorder, now, reference};
use evenkeel_kinds::openshift::build::{self, Phase};
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use serde_json::{Value, json};

pub(crate) use self::objects::Build;
use self::objects::{BuildConfig, Found, Wanted};
use self::plan::Step;
use crate::runner::{self, Outcome, itself, trigger};
use crate::workload::borrowed;
use crate::{images, patch};

struct Controller<'c> {
    cluster: &'c Cluster,
    configs: Cache<BuildConfig>,
    builds: Cache<Build>,
    families: Index<Build>,
    pods: Cache<Pod>,
    config_api: Api,
    build_api: Api,
    pod_api: Api,
    events: Recorder,
}

pub(crate) async fn run(cluster: &Cluster) {
    let (configs, builds) = (cluster.cache::<BuildConfig>().await, cluster.cache::<Build>().await);
    tokio::select! {
        _ = runner::once_any::<BuildConfig>(cluster) => {}
        _ = runner::once_any::<Build>(cluster) => {}
    }
    let this = Controller {
        cluster,
        families: Index::new(&builds, |build| Some(build.family())),
        pods: cluster.cache().await,
        config_api: cluster.api::<BuildConfig>(),
        build_api: cluster.api::<Build>(),
        pod_api: cluster.api::<Pod>(),
        events: cluster.recorder("build-controller"),
        configs,
        builds,
    };
    let (queue, builds) = (Queue::default(), this.builds.clone());
    let _triggers = [
        trigger(&this.configs, &queue, itself),
        trigger(&this.builds, &queue, |change| change.versions().map(family).collect::<Vec<_>>()),
        trigger(&this.pods, &queue, move |change| {
            let name = change.key.name.strip_suffix(&build::pod::name(""))?;
            Some(family(&*builds.get(&Key::new(&change.key.namespace, name))?))
        }),
    ];
    let reconcile = |key| this.reconcile(key).boxed();
    tokio::join!(
        runner::work(&queue, &reconcile),
        images::follow_streams(cluster, |changed| this.notice(changed, &queue))
    );
}

fn family(build: &Build) -> Key {
    Key { name: build.family(), ..Key::of(&build.metadata) }
}

impl Controller<'_> {
    fn notice(&self, changed: &BTreeSet<Key>, queue: &Queue) {
        let is_changed = |wanted: &Wanted| changed.contains(&images::stream_of(&wanted.key));
        let configs = self.configs.list().into_iter().filter(|it| it.followed().any(|(tag, _)| is_changed(&tag)));
        configs.for_each(|config| queue.add(Key::of(&config.metadata)));
        let waiting = self.builds.list().into_iter().filter(|build| build.phase() == Phase::New);
        waiting.filter(|build| build.wanted().iter().any(is_changed)).for_each(|build| queue.add(family(&build)));
    }

    async fn reconcile(&self, key: Key) -> Outcome {
        tokio::try_join!(self.configs.settled(), self.builds.settled(), self.pods.settled())?;
        let (config, mut builds) = (self.configs.get(&key), self.families.get(&key.namespace, &key.name));
        builds.sort_by_key(|build| build.number());
        let builds = borrowed(&builds);
        let followed = config.iter().flat_map(|config| config.followed()).map(|(tag, _)| tag);
        let awaited = builds.iter().filter(|build| build.phase() == Phase::New).flat_map(|build| build.wanted());
        let found = self.look_up(followed.chain(awaited).collect()).await?;
        // One step's refusal must hold up no other.
        let mut outcomes = Vec::new();
        if let Some(config) = &config {
            outcomes.push(self.fire(config, triggers::plan(config, &builds, &found, now())).await.map(|()| None));
            for old in plan::expired(config, &builds) {
                self.build_api.delete(&old.metadata, json!({"propagationPolicy": "Background"})).await?;
            }
        }
        for build in &builds {
            outcomes.push(self.advance(build, &builds, &found).await);
        }
        Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
    }

    async fn look_up(&self, wanted: BTreeSet<Wanted>) -> Result<Found, Error> {
        let mut found = Found::new();
        for wanted in wanted {
            let Some(reply) = self.cluster.api_for(images::kind(wanted.kind)).get(&wanted.key).await? else { continue };
            let object = reply.decode::<Value>()?;
            let name =
                object.pointer("/image/dockerImageReference").or(object.pointer("/status/dockerImageRepository"));
            found.extend(name.and_then(Value::as_str).filter(|it| !it.is_empty()).map(|name| (wanted, name.into())));
        }
        Ok(found)
    }

    async fn fire(&self, config: &BuildConfig, plan: triggers::Plan) -> Result<(), Error> {
        let key = Key::of(&config.metadata);
        if let Some(request) = &plan.request
            && let Err(error) = self.config_api.create_subresource(&key, "instantiate", request).await
        {
            if !error.is_conflict() && !error.is_transient() && !error.is_namespace_terminating() {
                let message = format!("couldn't start a build: {error}");
                self.events.warning(reference(config), "BuildConfigInstantiateFailed", message);
            }
            return Err(error);
        }
        if let Some(seen) = &plan.seen {
            self.config_api.merge(&key, &json!({"status": {"imageChangeTriggers": seen}})).await?;
        }
        Ok(())
    }

    async fn advance(&self, build: &Build, family: &[&Build], found: &Found) -> Result<Option<Duration>, Error> {
        let key = Key { name: build::pod::name(build.name()), ..Key::of(&build.metadata) };
        let pod = self.pods.get(&key);
        match (plan::step(build, family, pod.as_deref(), found, now()), pod) {
            (Step::Update(next), _) => self.update(build, &next).await?,
            (Step::StartPod, _) => {
                let account =
                    self.cluster.api::<ServiceAccount>().get(&Key::new(&key.namespace, build.account())).await?;
                let pod = pod::of(build, &account.map(|it| it.decode()).transpose()?.unwrap_or_default());
                if let Err(error) = self.pod_api.create(&key.namespace, &pod).await {
                    self.report_refusal(build, &error).await?;
                    return Err(error);
                }
            }
            (Step::StopPod, Some(pod)) => self.pod_api.delete(&pod.metadata, json!({"gracePeriodSeconds": 1})).await?,
            (Step::StopPod, None) => {}
            (Step::Wait(delay), _) => return Ok(delay),
        }
        Ok(None)
    }

    async fn report_refusal(&self, build: &Build, error: &Error) -> Result<(), Error> {
        let mut next = build.clone();
        next.explain("CannotCreateBuildPod", &error.to_string());
        if error.is_transient() || next == *build { Ok(()) } else { self.update(build, &next).await }
    }

    async fn update(&self, old: &Build, new: &Build) -> Result<(), Error> {
        let patch = patch::unless_changed(&old.metadata, patch::between(&json!(old), &json!(new)));
        let key = Key::of(&old.metadata);
        self.build_api.merge(&key, &patch).await?;
        let (about, why) = (reference(new), new.status["message"].as_str().unwrap_or_default());
        match new.phase() {
            phase if phase == old.phase() => {}
            Phase::New | Phase::Pending => {}
            Phase::Running => self.events.normal(about, "BuildStarted", format!("Build {key} is now running")),
            Phase::Complete => {
                self.events.normal(about, "BuildCompleted", format!("Build {key} completed successfully"))
            }
            Phase::Cancelled => self.events.normal(about, "BuildCancelled", format!("Build {key} has been cancelled")),
            Phase::Failed | Phase::Error => {
                self.events.warning(about, "BuildFailed", format!("Build {key} failed: {why}"))
            }
        }
        Ok(())
    }
}
