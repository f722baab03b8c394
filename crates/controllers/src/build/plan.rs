//! What is next for each Build of one family.

use std::time::Duration;

use evenkeel_cluster::conditions::pod_is_finished;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::{Phase, unsupported};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::objects::{Build, BuildConfig, Found, Wanted};
use crate::ownership::{controls, is_deleting};
use crate::runner::time_left;

/// How long a cancellation waits for the pod to go, which on a lost node it doesn't.
const STOP_SECONDS: i64 = 10;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Update(Box<Build>),
    StartPod,
    StopPod,
    Wait(Option<Duration>),
}

/// `family` is in the order of the builds' numbers. `pod` is the one with the name that this build's would have.
pub(super) fn step(build: &Build, family: &[&Build], pod: Option<&Pod>, found: &Found, now: Timestamp) -> Step {
    let (own, mut next) = (pod.filter(|pod| controls(&build.metadata, &pod.metadata)), build.clone());
    let is_cancelled = build.status["cancelled"] == true;
    match own {
        _ if build.phase().is_over() || is_deleting(&build.metadata) => {}
        // Its image is pushed, so it is too late to cancel it.
        Some(pod) if !is_cancelled || has_succeeded(pod) => next.follow(pod, now),
        Some(pod) if !pod_is_finished(pod) => match &pod.metadata.deletion_timestamp {
            None => return Step::StopPod,
            Some(asked) => match time_left(asked.0, STOP_SECONDS, now) {
                None => cancel(&mut next, now),
                left => return Step::Wait(left),
            },
        },
        _ if is_cancelled => cancel(&mut next, now),
        _ if build.phase() != Phase::New => {
            next.enter(Phase::Error, ("BuildPodDeleted", "The build's pod was deleted before it finished."), now);
        }
        _ => {
            if prepare(&mut next, family, pod, found, now) && next == *build {
                return Step::StartPod;
            }
        }
    }
    if next == *build { Step::Wait(None) } else { Step::Update(Box::new(next)) }
}

fn has_succeeded(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Succeeded"))
}

fn cancel(build: &mut Build, now: Timestamp) {
    build.enter(Phase::Cancelled, ("CancelledBuild", "The build was cancelled."), now);
}

/// Whether a new build can start. Its images are pinned, and stored so, before its pod is made.
fn prepare(build: &mut Build, family: &[&Build], namesake: Option<&Pod>, found: &Found, now: Timestamp) -> bool {
    let is_latest = family.iter().all(|other| other.number() <= build.number());
    // One that waits for an image, as after a slip in a tag's name, must not hold up one that needn't.
    let has_images = |it: &Build| it.wanted().iter().all(|wanted| found.contains_key(wanted));
    let can_start = |it: &&Build| it.number() > build.number() && it.phase() == Phase::New && has_images(it);
    let is_overtaken = !has_images(build) && build.policy() != "Parallel" && family.iter().any(can_start);
    if let Some(why) = unsupported(&build.spec) {
        build.enter(Phase::Error, ("CannotCreateBuildPodSpec", &why), now);
    } else if (build.policy() == "SerialLatestOnly" && !is_latest) || is_overtaken {
        build.status.set("cancelled", true);
        build.enter(Phase::Cancelled, ("CancelledBuild", "A later build has taken its place."), now);
    } else if let Some(ahead) = family.iter().find(|other| holds_up(other, build)) {
        // Without a reason, which clients show as a fault.
        build.explain("", &format!("Waiting for the build {} to finish.", ahead.name()));
    } else if let Some(Wanted { kind, key }) = build.wanted().into_iter().find(|it| !found.contains_key(it)) {
        let reason = if kind == "ImageStream" { "InvalidOutputReference" } else { "InvalidImageReference" };
        build.explain(reason, &format!("Waiting for the {kind} {key}, which does not exist or has no image yet."));
    } else if namesake.is_some() {
        build.explain("BuildPodExists", "Another pod has the name that this build's pod needs.");
    } else {
        pin(build, found);
        return true;
    }
    false
}

fn holds_up(other: &Build, build: &Build) -> bool {
    let is_ahead = match other.phase() {
        Phase::New => other.number() < build.number(),
        phase => !phase.is_over(),
    };
    is_ahead && [other, build].iter().any(|it| it.policy() != "Parallel")
}

fn pin(build: &mut Build, found: &Found) {
    let Build { metadata, spec, status } = build;
    Build::for_each_input(spec, |from| {
        if let Some(image) = Wanted::image(metadata, from).and_then(|wanted| found.get(&wanted)) {
            *from = json!({"kind": "DockerImage", "name": image});
        }
    });
    let (to, name) = (&spec["output"]["to"], spec["output"]["to"]["name"].as_str());
    let repository = Wanted::repository(metadata, to).and_then(|stream| found.get(&stream));
    let tagged = repository.zip(name.and_then(|it| it.split_once(':'))).map(|(at, (_, tag))| format!("{at}:{tag}"));
    status.set("outputDockerImageReference", tagged.or(name.map(String::from)));
}

/// The finished builds beyond the history's limits.
pub(super) fn expired<'b>(config: &BuildConfig, family: &[&'b Build]) -> Vec<&'b Build> {
    let beyond = |limit: &str, succeeded: bool| {
        let kept = config.spec[limit].as_u64().and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        let finished = family.iter().copied().rev().filter(|it| it.phase().is_over());
        finished.filter(move |it| (it.phase() == Phase::Complete) == succeeded).skip(kept)
    };
    let all = beyond("successfulBuildsHistoryLimit", true).chain(beyond("failedBuildsHistoryLimit", false));
    all.filter(|build| !is_deleting(&build.metadata)).collect()
}
