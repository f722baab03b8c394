use evenkeel_cluster::Key;
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod::Outcome;
use evenkeel_kinds::openshift::build::{NUMBER, PAUSED, RUN_POLICY};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::objects::{Build, BuildConfig, Found, Wanted};
use super::plan::{Step, expired, step};
use super::{pod, triggers};
use crate::testing::{at, from, merged};

fn spec() -> Value {
    json!({
        "strategy": {"sourceStrategy": {"from": {"kind": "ImageStreamTag", "namespace": "openshift", "name": "ruby:3"}}},
        "output": {"to": {"kind": "ImageStreamTag", "name": "shop:latest"}},
    })
}

/// `text` is a number, a phase, and perhaps a run policy.
fn build(text: &str) -> Build {
    let mut words = text.split(' ');
    let (number, phase, policy) = (words.next().unwrap(), words.next(), words.next().unwrap_or("Serial"));
    let metadata = json!({
        "namespace": "n", "name": format!("shop-{number}"), "uid": "u",
        "annotations": {NUMBER: number}, "labels": {RUN_POLICY: policy},
    });
    from(json!({"metadata": metadata, "spec": spec(), "status": {"phase": phase}}))
}

fn found(builder: &str) -> Found {
    let tag = (Wanted { kind: "ImageStreamTag", key: Key::new("openshift", "ruby:3") }, builder.to_owned());
    let stream = (Wanted { kind: "ImageStream", key: Key::new("n", "shop") }, "registry/n/shop".to_owned());
    [tag, stream].into_iter().filter(|(_, name)| !name.is_empty()).collect()
}

fn pod_with(status: Value) -> Pod {
    let metadata = json!({"name": "shop-1-build", "ownerReferences": [{"uid": "u", "controller": true}]});
    from(json!({"metadata": metadata, "status": status}))
}

fn ended(phase: &str, end: Value) -> Value {
    json!({"phase": phase, "containerStatuses": [{"state": {"terminated": end}}]})
}

/// The build once nothing more is to be stored, and what is then to be done.
fn settle(mut build: Build, family: &[&Build], pod: Option<&Pod>, found: &Found) -> (Build, Step) {
    for _ in 0..3 {
        match step(&build, family, pod, found, at(100)) {
            Step::Update(next) => build = *next,
            other => return (build, other),
        }
    }
    panic!("it keeps changing: {build:?}");
}

fn shown((build, step): (Build, Step)) -> String {
    let step = format!("{step:?}");
    let words = [build.status["phase"].text(), build.status["reason"].text(), step.split('(').next().unwrap()];
    Vec::from_iter(words.into_iter().filter(|it| !it.is_empty())).join(" ")
}

#[test]
fn run_policies() {
    for (family, expected) in [
        (&["1 New", "2 New"][..], "New StartPod, New Wait"),
        (&["1 Running", "2 New"], "New Wait"),
        (&["1 Failed", "2 New", "3 New"], "New StartPod, New Wait"),
        (&["1 Running Parallel", "2 New Parallel", "3 New Parallel"], "New StartPod, New StartPod"),
        (&["1 Running", "2 New Parallel"], "New Wait"),
        (&["1 New", "2 Pending Parallel"], "New Wait"),
        (&["1 Running", "2 New SerialLatestOnly", "3 New SerialLatestOnly"], "Cancelled CancelledBuild Wait, New Wait"),
    ] {
        let builds = Vec::from_iter(family.iter().map(|text| build(text)));
        let new = builds.iter().filter(|build| build.status["phase"] == "New");
        let outcomes = new.map(|it| shown(settle(it.clone(), &Vec::from_iter(&builds), None, &found("ruby@1"))));
        assert_eq!(Vec::from_iter(outcomes).join(", "), expected, "{family:?}");
    }
}

#[test]
fn a_build_waits_for_its_images_and_pins_them() {
    assert_eq!(shown(settle(build("1 New"), &[], None, &found(""))), "New InvalidImageReference Wait");
    let mut no_stream = found("ruby@1");
    no_stream.retain(|wanted, _| wanted.kind != "ImageStream");
    assert_eq!(shown(settle(build("1 New"), &[], None, &no_stream)), "New InvalidOutputReference Wait");
    let stranger = from(json!({"metadata": {"name": "shop-1-build"}}));
    assert_eq!(shown(settle(build("1 New"), &[], Some(&stranger), &found("ruby@1"))), "New BuildPodExists Wait");

    let (pinned, _) = settle(build("1 New"), &[], None, &found("ruby@1"));
    assert_eq!(pinned.spec["strategy"]["sourceStrategy"]["from"], json!({"kind": "DockerImage", "name": "ruby@1"}));
    assert_eq!(pinned.status["outputDockerImageReference"], "registry/n/shop:latest");

    let custom = Build { spec: json!({"strategy": {"customStrategy": {}}}), ..build("1 New") };
    assert_eq!(shown(settle(custom, &[], None, &Found::new())), "Error CannotCreateBuildPodSpec Wait");
}

#[test]
fn a_build_without_its_image_gives_way_to_one_that_can_start() {
    let (mut stuck, later) = (build("1 New"), build("2 New"));
    stuck.spec["strategy"]["sourceStrategy"]["from"].set("name", "rubby:3");
    let outcome = |builder| shown(settle(stuck.clone(), &[&stuck, &later], None, &found(builder)));
    assert_eq!(outcome("ruby@1"), "Cancelled CancelledBuild Wait");
    assert_eq!(outcome(""), "New InvalidImageReference Wait");
}

#[test]
fn a_build_follows_its_pod() {
    let failure = Outcome { reason: "FetchSourceFailed".into(), message: "no".into(), ..Outcome::default() };
    let unplaced = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]);
    for (status, expected, if_cancelled) in [
        (json!({"phase": "Pending"}), "Pending Wait", "New StopPod"),
        (json!({"phase": "Pending", "conditions": unplaced}), "Pending Unschedulable Wait", "New StopPod"),
        (json!({"phase": "Running"}), "Running Wait", "New StopPod"),
        (ended("Succeeded", json!({})), "Complete Wait", "Complete Wait"),
        (ended("Failed", json!({"message": failure.encode()})), "Failed FetchSourceFailed Wait", ""),
        (ended("Failed", json!({"reason": "OOMKilled"})), "Failed OutOfMemoryKilled Wait", ""),
        (ended("Failed", json!({"message": "not JSON"})), "Failed GenericBuildFailed Wait", ""),
        (json!({"phase": "Failed", "reason": "DeadlineExceeded"}), "Failed DeadlineExceeded Wait", ""),
        (json!({"phase": "Failed", "reason": "Evicted"}), "Failed BuildPodEvicted Wait", ""),
    ] {
        let (pod, mut cancelled) = (pod_with(status), build("1 New"));
        assert_eq!(shown(settle(build("1 New"), &[], Some(&pod), &Found::new())), expected);
        cancelled.status.set("cancelled", true);
        let expected = if if_cancelled.is_empty() { "Cancelled CancelledBuild Wait" } else { if_cancelled };
        assert_eq!(shown(settle(cancelled, &[], Some(&pod), &Found::new())), expected);
    }
    assert_eq!(shown(settle(build("1 Running"), &[], None, &Found::new())), "Error BuildPodDeleted Wait");
}

#[test]
fn a_cancellation_waits_a_while_for_the_pod_to_go() {
    let (mut cancelled, mut pod) = (build("1 Running"), pod_with(json!({"phase": "Running"})));
    cancelled.status.set("cancelled", true);
    for (asked, expected) in [(95, "Running Wait"), (90, "Cancelled CancelledBuild Wait")] {
        pod.metadata.deletion_timestamp = from(json!(at(asked)));
        assert_eq!(shown(settle(cancelled.clone(), &[], Some(&pod), &Found::new())), expected);
    }
}

#[test]
fn a_result_is_recorded() {
    let outcome = Outcome { digest: "sha256:1".into(), commit: json!({"commit": "abc"}), ..Outcome::default() };
    let pod = pod_with(ended("Succeeded", json!({"message": outcome.encode(), "startedAt": at(40)})));
    let (done, _) = settle(build("1 Pending"), &[], Some(&pod), &Found::new());
    assert_eq!(done.status["output"]["to"]["imageDigest"], "sha256:1");
    assert_eq!(
        (&done.spec["revision"]["git"]["commit"], done.status["duration"].int()),
        (&json!("abc"), 60_000_000_000)
    );

    let pod = pod_with(ended("Failed", json!({"message": "1\n2\n3\n4\n5\n6\n7\n"})));
    assert_eq!(settle(build("1 Running"), &[], Some(&pod), &Found::new()).0.status["logSnippet"], "3\n4\n5\n6\n7");
}

#[test]
fn a_pod_carries_its_build_intact() {
    let mut build = build("1 New");
    let twice = json!({"secret": {"name": "keys"}});
    build.spec.set(
        "source",
        json!({"dockerfile": "RUN $(a) $$", "sourceSecret": {"name": "git"}, "secrets": [twice, twice]}),
    );
    build.spec["strategy"]["sourceStrategy"].set("env", json!([{"name": "A"}, {"name": "B", "valueFrom": {}}]));
    let pod = pod::of(&build, &json!({"secrets": [{"name": "quay"}, {"name": "../a"}]}));
    let container = &pod["spec"]["containers"][0];
    let carried: Value = serde_json::from_str(&container["env"][0]["value"].text().replace("$$", "$")).unwrap();
    assert_eq!((&carried["spec"], container["env"][1]["name"].text()), (&build.spec, "BUILD_ENV_1"));
    let places = container["volumeMounts"].items().iter().map(|mount| mount["mountPath"].text().rsplit('/').next());
    assert_eq!(Vec::from_iter(places.flatten()), ["keys", "quay", "source", "scratch"]);
}

fn config(triggers: &str, version: i64, last_image: &str) -> BuildConfig {
    let trigger = |sort| match sort {
        "paused" => json!({"type": "ImageChange", "imageChange": {"paused": true}}),
        sort => json!({"type": sort}),
    };
    let seen = json!({"from": {"namespace": "openshift", "name": "ruby:3"}, "lastTriggeredImageID": last_image});
    from(json!({
        "metadata": {"namespace": "n"},
        "spec": merged(spec(), json!({"triggers": Value::from_iter(triggers.split(' ').map(trigger))})),
        "status": {"lastVersion": version, "imageChangeTriggers": (!last_image.is_empty()).then_some([seen])},
    }))
}

#[test]
fn triggers() {
    let (both, waiting) = ("ImageChange ConfigChange", build("1 New"));
    let mut paused = config(both, 0, "");
    paused.metadata.annotations = from(json!({PAUSED: "true"}));
    for (config, builds, image, cause, recorded) in [
        (config(both, 0, ""), &[][..], "a", "Build configuration change", "a"),
        (config(both, 0, ""), &[], "", "Build configuration change", ""),
        (config(both, 1, ""), &[&waiting], "a", "", "a"),
        (config(both, 1, "a"), &[], "a", "", ""),
        (config(both, 1, "a"), &[], "", "", ""),
        (config(both, 1, "a"), &[], "b", "Image change", "b"),
        (config("ImageChange", 0, ""), &[], "a", "Image change", "a"),
        (config("ImageChange", 0, ""), &[], "", "", ""),
        (config("paused", 1, "a"), &[], "b", "", ""),
        (config("Generic", 0, ""), &[], "a", "", ""),
        (paused, &[], "a", "", ""),
    ] {
        let plan = triggers::plan(&config, builds, &found(image), at(1));
        let (request, seen) = (plan.request.unwrap_or_default(), plan.seen.unwrap_or_default());
        let outcome = (request["triggeredBy"][0]["message"].text(), seen[0]["lastTriggeredImageID"].text());
        assert_eq!(outcome, (cause, recorded), "{config:?} {image}");
    }
}

#[test]
fn history() {
    let builds = ["1 Complete", "2 Failed", "3 Complete", "4 Cancelled", "5 Complete", "6 Running"].map(build);
    let mut config = config("Generic", 6, "");
    assert!(expired(&config, &builds.each_ref()).is_empty());
    config.spec = json!({"successfulBuildsHistoryLimit": 2, "failedBuildsHistoryLimit": 0});
    let names = Vec::from_iter(expired(&config, &builds.each_ref()).into_iter().map(Build::name));
    assert_eq!(names, ["shop-1", "shop-4", "shop-2"]);
}
