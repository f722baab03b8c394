use serde_json::{Value, json};

use super::{check_creates, edited, kind, prepared, spec, with_spec};
use crate::check::At;
use crate::openshift::deployment_config::requests::{Refusal, instantiate, roll_back, rollback_target};
use crate::openshift::deployment_config::rollout;

fn config() -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [{"name": "a", "image": "a:1"}]}});
    with_spec(json!({"replicas": 1, "template": template}))
}

fn stored(edit: &Value) -> Value {
    prepared(&kind("DeploymentConfig"), edited(&config(), edit), None)
}

fn at_version(edit: &Value, version: i64) -> Value {
    edited(&stored(edit), &json!({"status": {"latestVersion": version}}))
}

fn rolling(parameters: Value) -> Value {
    spec(json!({"strategy": {"rollingParams": parameters}}))
}

fn on_image(name: &str) -> Value {
    let image = json!({"automatic": true, "containerNames": ["a"], "from": {"name": name}});
    spec(json!({"triggers": [{"type": "ImageChange", "imageChangeParams": image}]}))
}

#[test]
fn defaults() {
    let plain = stored(&json!({}));
    assert_eq!(plain["spec"]["triggers"], json!([{"type": "ConfigChange"}]));
    assert_eq!(plain["spec"]["selector"], json!({"app": "x"}));
    assert_eq!(stored(&spec(json!({"triggers": []})))["spec"]["triggers"], json!([]));
    for (given, expected) in [
        (json!({}), json!(["25%", "25%"])),
        (json!({"maxSurge": 0}), json!([0, "25%"])),
        (json!({"maxUnavailable": "0%"}), json!(["25%", "0%"])),
        (json!({"maxSurge": 2}), json!([2, 0])),
    ] {
        let found = &stored(&rolling(given))["spec"]["strategy"]["rollingParams"];
        assert_eq!(json!([found["maxSurge"], found["maxUnavailable"]]), expected);
    }
}

#[test]
fn validation() {
    let imageless = spec(json!({"template": {"spec": {"containers": [{"name": "a"}]}}}));
    let hook = |run: Value| rolling(json!({"pre": {"failurePolicy": "Abort", "execNewPod": run}}));
    let tagging = json!({"post": {"failurePolicy": "Abort", "tagImages": [{"to": {"name": "a:b"}}]}});
    let cases = [
        (spec(json!({"template": null})), "spec.selector spec.template"),
        (spec(json!({"selector": {"app": "y"}})), "spec.template.metadata.labels"),
        (spec(json!({"minReadySeconds": 600})), "spec.minReadySeconds"),
        (spec(json!({"strategy": {"type": "Custom"}})), "spec.strategy.type"),
        (spec(json!({"strategy": {"customParams": {"command": ["a"]}}})), "spec.strategy.customParams"),
        (rolling(json!({"maxSurge": 0, "maxUnavailable": 0})), "spec.strategy.rollingParams.maxUnavailable"),
        (rolling(json!({"timeoutSeconds": 0})), "spec.strategy.rollingParams.timeoutSeconds"),
        (rolling(tagging), "spec.strategy.rollingParams.post.tagImages"),
        (hook(json!({"command": ["a"]})), ""),
        (hook(json!({})), "spec.strategy.rollingParams.pre.execNewPod.command"),
        (
            hook(json!({"command": ["a"], "containerName": "b"})),
            "spec.strategy.rollingParams.pre.execNewPod.containerName",
        ),
        (on_image("untagged"), "spec.triggers[0].imageChangeParams.from.name"),
        (edited(&imageless, &on_image("a:b")), ""),
        (imageless, "spec.template.spec.containers[0].image"),
    ];
    check_creates("DeploymentConfig", &config(), &cases);
}

#[test]
fn a_hook_that_will_not_run_as_written_gets_a_warning() {
    let hook = |volumes: Value| json!({"failurePolicy": "Abort", "execNewPod": {"volumes": volumes}});
    let strategy =
        json!({"rollingParams": {"pre": hook(json!(["v", "w"]))}, "recreateParams": {"mid": hook(json!([]))}});
    let config = stored(&spec(json!({"strategy": strategy, "template": {"spec": {"volumes": [{"name": "v"}]}}})));
    let warnings = At::faults_of(&config, |config| kind("DeploymentConfig").rules.advise(config));
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|it| it.field.as_str())),
        ["spec.strategy.rollingParams.pre.execNewPod.volumes[1]", "spec.strategy.recreateParams.mid"]
    );
}

#[test]
fn an_update_may_only_count_the_version_up() {
    let old = at_version(&json!({}), 3);
    for (sent, expected) in [(0, 3), (3, 3), (4, 4), (9, 3)] {
        let mut new = edited(&old, &json!({"status": {"latestVersion": sent, "replicas": 7}}));
        kind("DeploymentConfig").rules.keep_status(&mut new, &old);
        assert_eq!((&new["status"]["latestVersion"], &new["status"]["replicas"]), (&json!(expected), &json!(0)));
    }
}

#[test]
fn instantiating() {
    let version = |edit: Value, force: bool| {
        instantiate(&at_version(&edit, 1), &json!({"force": force}), |_, _| None)
            .map(|it| it["status"]["latestVersion"].clone())
    };
    assert_eq!([version(json!({}), true), version(json!({}), false)], [Ok(json!(2)), Ok(json!(1))]);
    assert_eq!(version(spec(json!({"paused": true})), true), Err(Refusal::Paused));
    assert!(matches!(version(on_image("a:b"), true), Err(Refusal::Unresolved(why)) if why.contains("n/a:b")));
}

#[test]
fn rolling_back() {
    for (latest, asked, expected) in [
        (1, json!({}), Err(Refusal::NothingEarlier)),
        (3, json!({}), Ok("x-2")),
        (3, json!({"revision": 1}), Ok("x-1")),
        (3, json!({"from": {"name": "x-1"}}), Ok("x-1")),
        (3, json!({"revision": 3}), Err(Refusal::AlreadyLatest(3))),
    ] {
        assert_eq!(rollback_target(&at_version(&json!({}), latest), &spec(asked)), expected.map(String::from));
    }
    let earlier = stored(&spec(json!({"replicas": 5, "template": {"spec": {"hostname": "earlier"}}})));
    let target =
        |encoded: String| json!({"metadata": {"name": "x-1", "annotations": {rollout::ENCODED_CONFIG: encoded}}});
    let (config, request) = (at_version(&on_image("a:b"), 2), spec(json!({"includeTemplate": true})));
    let back = roll_back(&config, &request, &target(earlier.to_string())).unwrap();
    assert_eq!((&back["spec"]["template"], &back["spec"]["replicas"]), (&earlier["spec"]["template"], &json!(1)));
    assert_eq!(back["spec"]["triggers"][0]["imageChangeParams"]["automatic"], false);
    assert_eq!(back["status"]["latestVersion"], 3);
    assert_eq!(roll_back(&config, &request, &target("{".into())), Err(Refusal::Unrecorded("x-1".into())));
}
