//! When an object that a template waits for is ready.

use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::Phase;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) enum Readiness {
    Ready,
    Waiting,
    Failed(String),
}

/// A kind that isn't named here is ready once it exists.
pub(super) fn of(object: &Value) -> Readiness {
    let status = &object["status"];
    let condition = |sort: &str, holds: &str| {
        status["conditions"].items().iter().find(|it| it["type"] == sort && it["status"] == holds)
    };
    let is_current = status["observedGeneration"].int() >= object["metadata"]["generation"].int();
    let rolled_out = |reason: &str| {
        let is_done = condition("Progressing", "True").is_some_and(|it| it["reason"] == reason);
        let is_available = condition("Available", "True").is_some() || status["replicas"].int() == 0;
        (is_current && is_done && is_available, condition("Progressing", "False").filter(|_| is_current))
    };
    let (is_ready, failure) = match (object["apiVersion"].text(), object["kind"].text()) {
        ("apps/v1", "Deployment") => rolled_out("NewReplicaSetAvailable"),
        ("apps.openshift.io/v1", "DeploymentConfig") => rolled_out("NewReplicationControllerAvailable"),
        ("apps/v1", "StatefulSet") => {
            (is_current && status["readyReplicas"].int() == object["spec"]["replicas"].int(), None)
        }
        ("batch/v1", "Job") => (condition("Complete", "True").is_some(), condition("Failed", "True")),
        ("build.openshift.io/v1", "Build") => {
            let phase = Phase::of(status);
            (phase == Phase::Complete, (phase > Phase::Complete).then_some(status))
        }
        ("build.openshift.io/v1", "BuildConfig") => (false, None),
        _ => (true, None),
    };
    match failure {
        Some(failure) => Readiness::Failed(failure["message"].text().into()),
        None if is_ready => Readiness::Ready,
        None => Readiness::Waiting,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Readiness::{Failed, Ready, Waiting};

    #[test]
    fn readiness() {
        let condition =
            |sort, holds, reason| json!({"type": sort, "status": holds, "reason": reason, "message": "why"});
        let (available, stuck) = (condition("Available", "True", ""), condition("Progressing", "False", ""));
        let done = condition("Progressing", "True", "NewReplicaSetAvailable");
        let seen = |generation, list| json!({"observedGeneration": generation, "replicas": 2, "conditions": list});
        for (kind, status, expected) in [
            ("apps/v1 Deployment", seen(2, json!([available, done])), Ready),
            ("apps/v1 Deployment", seen(1, json!([available, done])), Waiting),
            ("apps/v1 Deployment", seen(2, json!([done])), Waiting),
            ("apps.openshift.io/v1 DeploymentConfig", seen(2, json!([available])), Waiting),
            ("apps.openshift.io/v1 DeploymentConfig", seen(2, json!([available, stuck])), Failed("why".into())),
            ("apps/v1 StatefulSet", json!({"observedGeneration": 2, "readyReplicas": 1}), Waiting),
            ("apps/v1 StatefulSet", json!({"observedGeneration": 2, "readyReplicas": 2}), Ready),
            ("batch/v1 Job", json!({"failed": 1}), Waiting),
            ("batch/v1 Job", json!({"conditions": [condition("Failed", "True", "")]}), Failed("why".into())),
            ("build.openshift.io/v1 Build", json!({"phase": "Running"}), Waiting),
            ("build.openshift.io/v1 Build", json!({"phase": "Failed", "message": "why"}), Failed("why".into())),
            ("v1 Service", json!({}), Ready),
        ] {
            let (version, kind) = kind.split_once(' ').unwrap();
            let (metadata, spec) = (json!({"generation": 2}), json!({"replicas": 2}));
            let object =
                json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
            assert_eq!(super::of(&object), expected, "{object}");
        }
    }
}
