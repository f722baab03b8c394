//! The pod that runs a lifecycle hook.

use evenkeel_cluster::{Kind, selector};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::deployment_config::rollout::{self, CONFIG_NAME};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use serde_json::{Value, json};

use super::config::Strategy;
use super::revision::{ROLLOUT_NAME, Revision};
use crate::ownership::{controlled_by, owners};
use crate::pods;

/// The label that gives a hook's pod the name of its rollout.
const HOOK_OF: &str = "openshift.io/deployer-pod-for.name";
const HOOK_TYPE: &str = "openshift.io/deployer-pod.type";

/// What it takes over from the application's pod. Its labels and its affinities would make it one of the replicas.
const FROM_POD: [&str; 13] = [
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "hostAliases",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
];
const FROM_CONTAINER: [&str; 6] = ["envFrom", "image", "imagePullPolicy", "resources", "securityContext", "workingDir"];

pub(super) fn is_hook(pod: &Pod) -> bool {
    selector::label(&pod.metadata, HOOK_OF).is_some()
}

pub(super) fn pods_of<'p>(revision: &Revision, pods: &[&'p Pod]) -> Vec<&'p Pod> {
    let uid = revision.controller.metadata.uid.as_ref();
    let is_its = |pod: &&Pod| is_hook(pod) && owners(&pod.metadata).iter().any(|owner| Some(&owner.uid) == uid);
    pods.iter().copied().filter(is_its).collect()
}

/// `stage` is `pre`, `mid` or `post`.
pub(super) fn new_pod(revision: &Revision, strategy: &Strategy, stage: &str) -> Value {
    let (hook, controller) = (strategy.parameter(stage), revision.controller);
    let application = json!(controller.spec.as_ref().and_then(|spec| spec.template.as_ref()?.spec.as_ref()));
    let mut spec = json!({
        "containers": [container(controller, &application, strategy, &hook["execNewPod"])],
        "volumes": shared(&application["volumes"], &hook["execNewPod"]),
        "restartPolicy": if hook["failurePolicy"] == "Retry" { "OnFailure" } else { "Never" },
        "terminationGracePeriodSeconds": 10,
    });
    FROM_POD.iter().for_each(|field| spec.copy_from(&application, field));
    let (mut labels, mut annotations) = (strategy.0["labels"].clone(), strategy.0["annotations"].clone());
    labels.set(HOOK_OF, revision.name());
    labels.set(HOOK_TYPE, format!("hook-{stage}"));
    annotations.set(ROLLOUT_NAME, revision.name());
    annotations.set(CONFIG_NAME, revision.annotation(CONFIG_NAME));
    // A ReplicationController would release a pod that it controls and doesn't select.
    let mut owner = controlled_by(&Kind::of::<ReplicationController>(), &controller.metadata);
    owner.controller = None;
    let name = rollout::hook_pod_name(revision.name(), stage);
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]});
    json!({"metadata": metadata, "spec": spec})
}

fn container(controller: &ReplicationController, application: &Value, strategy: &Strategy, run: &Value) -> Value {
    let base = application["containers"].items().iter().find(|it| it["name"] == run["containerName"]);
    let base = base.unwrap_or(&Value::Null);
    let own = [
        json!({"name": "OPENSHIFT_DEPLOYMENT_NAME", "value": controller.metadata.name}),
        json!({"name": "OPENSHIFT_DEPLOYMENT_NAMESPACE", "value": controller.metadata.namespace}),
    ];
    // Of two variables with one name, the later holds.
    let env: Vec<_> = base["env"].items().iter().chain(run["env"].items()).chain(&own).collect();
    let mounts = shared(&base["volumeMounts"], run);
    let mut container = json!({"name": "lifecycle", "command": run["command"], "env": env, "volumeMounts": mounts});
    FROM_CONTAINER.iter().for_each(|field| container.copy_from(base, field));
    if !strategy.0["resources"].is_blank() {
        container.copy_from(&strategy.0, "resources");
    }
    container
}

/// Those of the volumes or mounts that the hook asks for.
fn shared<'v>(all: &'v Value, run: &Value) -> Vec<&'v Value> {
    let wanted = run["volumes"].item_set();
    all.items().iter().filter(|it| wanted.contains(&it["name"])).collect()
}

pub(super) fn describe_failure(pod: &Pod) -> String {
    let ended = pods::container_statuses(pod).find_map(|it| it.state.as_ref()?.terminated.as_ref());
    match (pod.status.as_ref().and_then(|status| status.reason.as_deref()), ended) {
        (Some(reason), _) => format!("pod {} failed: {reason}", pods::name(pod)),
        (None, Some(ended)) => format!("pod {} exited with code {}", pods::name(pod), ended.exit_code),
        (None, None) => format!("pod {} failed", pods::name(pod)),
    }
}
