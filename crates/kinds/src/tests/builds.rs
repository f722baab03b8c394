use serde_json::{Value, json};

use super::{blamed, check_creates, edited, kind, prepared, spec, with_spec};
use crate::json::Json;
use crate::openshift::build::requests::{Refusal, clone, instantiate};
use crate::openshift::build::webhook::{Host, Verdict};
use crate::openshift::build::{PAUSED, POD_NAME, as_label};

fn config() -> Value {
    let strategy = json!({"sourceStrategy": {"from": {"name": "ruby:3"}, "env": [{"name": "A", "value": "1"}]}});
    with_spec(json!({"source": {"git": {"uri": "https://git.example/shop"}}, "strategy": strategy}))
}

fn stored(edit: &Value) -> Value {
    prepared(&kind("BuildConfig"), edited(&config(), edit), None)
}

fn source(fields: Value) -> Value {
    spec(json!({"source": fields}))
}

#[test]
fn validation() {
    let trigger = |it: Value| spec(json!({"triggers": [it]}));
    let direct = json!({"sourceStrategy": {"from": {"kind": "DockerImage"}}});
    let docker = json!({"sourceStrategy": null, "type": "Docker"});
    let cases = [
        (source(json!({"binary": {}})), "spec.source.binary"),
        (source(json!({"git": null, "binary": {"asFile": "../a"}})), "spec.source.binary.asFile"),
        (source(json!({"contextDir": "a/../.."})), "spec.source.contextDir"),
        (source(json!({"secrets": [{"secret": {"name": "../a"}}]})), "spec.source.secrets[0].secret.name"),
        (source(json!({"images": [{"from": {"kind": "DockerImage", "name": "a"}}]})), "spec.source.images[0].paths"),
        (spec(json!({"strategy": {"sourceStrategy": null}})), "spec.strategy"),
        (spec(json!({"strategy": docker})), ""),
        (spec(json!({"strategy": docker, "source": null})), "spec.source"),
        (spec(json!({"strategy": {"dockerStrategy": {}}})), "spec.strategy.dockerStrategy"),
        (spec(json!({"output": {"to": {"kind": "ImageStreamTag", "name": "shop"}}})), "spec.output.to.name"),
        (spec(json!({"completionDeadlineSeconds": 0})), "spec.completionDeadlineSeconds"),
        (spec(json!({"postCommit": {"script": "a", "command": ["b"]}})), "spec.postCommit"),
        (spec(json!({"runPolicy": "Eager"})), "spec.runPolicy"),
        (trigger(json!({"type": "imageChange"})), ""),
        (spec(json!({"strategy": direct, "triggers": [{"type": "ImageChange"}]})), "spec.triggers[0].imageChange.from"),
        (trigger(json!({"type": "GitHub", "github": {}})), "spec.triggers[0].github"),
        (
            trigger(json!({"type": "GitLab", "gitlab": {"secret": "s", "allowEnv": true}})),
            "spec.triggers[0].gitlab.allowEnv",
        ),
    ];
    check_creates("BuildConfig", &config(), &cases);
}

#[test]
fn a_configuration_never_forgets_its_builds() {
    let status = json!({"lastVersion": 7, "imageChangeTriggers": [{"lastTriggeredImageID": "a"}]});
    let old = edited(&stored(&json!({})), &json!({"status": status}));
    let again = prepared(&kind("BuildConfig"), config(), Some(&old));
    assert_eq!(again["status"]["lastVersion"], 7);
    assert_eq!(again["status"]["imageChangeTriggers"][0]["lastTriggeredImageID"], "a");
    assert_eq!(stored(&json!({"status": status}))["status"], json!({"lastVersion": 0}));
}

#[test]
fn a_build_only_goes_forward() {
    let (kind, phase) = (kind("Build"), |name: &str| json!({"status": {"phase": name}}));
    let new = prepared(&kind, edited(&config(), &phase("Complete")), None);
    for (was, edit, expected) in [
        ("New", source(json!({"contextDir": "a"})), ""),
        ("New", phase("Cancelled"), ""),
        ("Running", source(json!({"contextDir": "a"})), "spec.source"),
        ("Running", spec(json!({"revision": {"type": "Git"}})), ""),
        ("Running", phase("New"), "status.phase"),
        ("Complete", phase("Failed"), "status.phase"),
    ] {
        let old = edited(&new, &phase(was));
        assert_eq!(blamed(&kind, edited(&old, &edit), Some(&old)), expected, "{was} {edit}");
    }
    assert_eq!(new["status"]["phase"], "New");
}

#[test]
fn requests() {
    let config = edited(
        &stored(&json!({})),
        &json!({"apiVersion": "build.openshift.io/v1", "kind": "BuildConfig", "metadata": {"name": "shop", "uid": "u"}, "status": {"lastVersion": 2}}),
    );
    let variables = json!([{"name": "A", "value": "2"}, {"name": "B"}]);
    let first =
        instantiate(&config, &json!({"env": variables, "sourceStrategyOptions": {"incremental": true}})).unwrap();
    let strategy = &first["spec"]["strategy"]["sourceStrategy"];
    assert_eq!((&strategy["env"], &strategy["incremental"]), (&variables, &json!(true)));
    assert_eq!((first["metadata"]["name"].text(), blamed(&kind("Build"), first.clone(), None)), ("shop-3", "".into()));

    let uploaded = instantiate(&config, &json!({"binary": {}})).unwrap();
    assert!(uploaded["spec"]["source"]["git"].is_null());
    assert_eq!(clone(&uploaded, Some(&config), &json!({})), Err(Refusal::NeedsUpload));
    let earlier = edited(&first, &json!({"metadata": {"annotations": {POD_NAME: "shop-3-build"}}}));
    let alone = clone(&earlier, None, &json!({})).unwrap();
    assert_eq!(alone["metadata"]["generateName"], "shop-3-");
    assert!(alone["metadata"]["annotations"][POD_NAME].is_null());

    let paused = edited(&config, &json!({"metadata": {"annotations": {PAUSED: "true"}}}));
    assert_eq!(instantiate(&paused, &json!({})), Err(Refusal::Paused));
    assert_eq!(instantiate(&config, &json!({"lastVersion": 1})), Err(Refusal::Overtaken(2)));
    let arguments = json!({"dockerStrategyOptions": {"noCache": true}});
    assert_eq!(instantiate(&config, &arguments), Err(Refusal::OtherStrategy("dockerStrategyOptions", "Source")));
    assert_eq!(as_label(&format!("{}-b", "a".repeat(62))), "a".repeat(62));
}

#[test]
fn webhooks() {
    let github = |branch: &str, hash: &str| json!({"ref": format!("refs/heads/{branch}"), "head_commit": {"id": hash}});
    let on_trunk = edited(&github("trunk", "a1"), &json!({"repository": {"default_branch": "trunk"}}));
    let hosted = json!({"push": {"changes": [{"new": null}, {"new": {"name": "main", "target": {"hash": "c3"}}}]}});
    let several = json!({"git": {"refs": [{"ref": "refs/heads/x", "commit": "1"}, {"ref": "v2", "commit": "d4"}]}});
    for (host, event, wanted, payload, expected) in [
        ("generic", "", "", Value::Null, "build "),
        ("generic", "", "v2", several, "build d4"),
        ("generic", "", "v2", json!({"git": {"ref": "main"}}), "skip"),
        ("github", "ping", "", json!({}), "skip"),
        ("github", "issues", "", json!({}), "refuse"),
        ("github", "push", "", github("main", "a1"), "build a1"),
        ("github", "push", "", github("trunk", "a1"), "skip"),
        ("github", "push", "", on_trunk, "build a1"),
        ("github", "push", "refs/heads/v2", github("v2", "a1"), "build a1"),
        ("github", "push", "", github("main", "0000"), "skip"),
        ("github", "push", "", json!([7]), "skip"),
        ("gitlab", "Push Hook", "", json!({"ref": "refs/heads/master", "checkout_sha": "b2"}), "build b2"),
        ("bitbucket", "repo:push", "", hosted, "build c3"),
        (
            "bitbucket",
            "repo:refs_changed",
            "",
            json!({"changes": [{"refId": "refs/heads/main", "toHash": "e5"}]}),
            "build e5",
        ),
    ] {
        let config = stored(&source(json!({"git": {"ref": wanted}})));
        let shown = match Host::named(host).unwrap().judge(&config, &json!({}), event, &payload) {
            Ok(Verdict::Build(request)) => format!("build {}", request["revision"]["git"]["commit"].text()),
            Ok(Verdict::Skip(_)) => "skip".into(),
            Err(_) => "refuse".into(),
        };
        assert_eq!(shown, expected, "{host} {payload}");
    }
    for allows in [false, true] {
        let (hook, payload) = (json!({"allowEnv": allows}), json!({"env": [{"name": "A"}]}));
        let verdict = Host::named("generic").unwrap().judge(&config(), &hook, "", &payload);
        assert!(matches!(verdict, Ok(Verdict::Build(request)) if request["env"].is_array() == allows));
    }
}

#[test]
fn a_webhooks_caller_gives_values_and_nothing_else() {
    let variables = json!([{"name": "A", "value": "1", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
    let options = json!({"buildArgs": variables, "noCache": true, "from": {"kind": "DockerImage", "name": "other"}});
    let payload = json!({"env": variables, "dockerStrategyOptions": options});
    let verdict = Host::named("generic").unwrap().judge(&config(), &json!({"allowEnv": true}), "", &payload);
    let (Ok(Verdict::Build(request)), plain) = (verdict, json!([{"name": "A", "value": "1"}])) else { panic!() };
    assert_eq!(request["env"], plain);
    assert_eq!(request["dockerStrategyOptions"], json!({"buildArgs": plain, "noCache": true}));
}
