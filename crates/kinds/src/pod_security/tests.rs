use evenkeel_schema::patch;
use serde_json::json;

use super::*;

fn standard(text: &str) -> Standard {
    let (name, version) = text.split_once(':').unwrap_or((text, "latest"));
    Standard { level: level(name).unwrap(), minor: minor(version).unwrap() }
}

/// A pod that meets every standard, with edits to its spec and its container.
fn pod(spec: &Value, container: &Value) -> Value {
    let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let own = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let mut pod =
        json!({"spec": {"securityContext": context, "initContainers": [{"name": "a", "securityContext": own}]}});
    patch::merge(&mut pod["spec"], spec);
    patch::merge(&mut pod["spec"]["initContainers"][0], container);
    pod
}

/// A pod, a standard that admits it, one that doesn't, and why.
fn cases() -> Vec<(Value, &'static str, &'static str, &'static str)> {
    let (none, context) = (json!({}), |fields| json!({"securityContext": fields}));
    let of_pod = |spec| pod(&spec, &none);
    let of_container = |fields| pod(&none, &context(fields));
    vec![
        (of_pod(json!({"hostPID": true})), "privileged", "baseline:v1.0", "host namespaces"),
        (of_pod(json!({"volumes": [{"hostPath": {}}]})), "privileged", "baseline", "hostPath volumes"),
        (of_pod(json!({"volumes": [{"hostPath": {}}]})), "privileged", "restricted", "restricted volume types"),
        (of_pod(json!({"volumes": [{"nfs": {}}]})), "baseline", "restricted", "restricted volume types"),
        (
            of_pod(context(json!({"sysctls": [{"name": "net.ipv4.tcp_rmem"}]}))),
            "baseline:v1.32",
            "baseline:v1.31",
            "forbidden sysctls",
        ),
        (of_pod(context(json!({"runAsUser": 0}))), "restricted:v1.22", "restricted:v1.23", "runAsUser=0"),
        (of_pod(context(json!({"runAsNonRoot": null}))), "baseline", "restricted", "runAsNonRoot != true"),
        (of_pod(context(json!({"seccompProfile": null}))), "restricted:v1.18", "restricted", "seccompProfile"),
        (of_pod(context(json!({"windowsOptions": {"hostProcess": true}}))), "privileged", "baseline", "hostProcess"),
        (pod(&none, &json!({"ports": [{"hostPort": 80}]})), "privileged", "baseline", "hostPort"),
        (
            pod(&none, &json!({"startupProbe": {"tcpSocket": {"host": "h"}}})),
            "baseline:v1.33",
            "baseline",
            "probe or lifecycle host",
        ),
        (of_container(json!({"privileged": true})), "privileged", "baseline", "privileged"),
        (of_container(json!({"procMount": "Unmasked"})), "privileged", "baseline", "procMount"),
        (
            of_container(json!({"appArmorProfile": {"type": "Unconfined"}})),
            "privileged",
            "baseline",
            "forbidden AppArmor profile",
        ),
        (
            of_container(json!({"seccompProfile": {"type": "Unconfined"}})),
            "baseline:v1.18",
            "baseline",
            "seccompProfile",
        ),
        (
            of_container(json!({"seLinuxOptions": {"type": "container_engine_t"}})),
            "baseline",
            "baseline:v1.30",
            "seLinuxOptions",
        ),
        (
            of_container(json!({"capabilities": {"add": ["SYS_ADMIN"]}})),
            "privileged",
            "baseline",
            "non-default capabilities",
        ),
        (
            of_container(json!({"capabilities": {"add": ["CHOWN"]}})),
            "restricted:v1.21",
            "restricted",
            "unrestricted capabilities",
        ),
        (
            of_container(json!({"allowPrivilegeEscalation": null})),
            "restricted:v1.7",
            "restricted",
            "allowPrivilegeEscalation != false",
        ),
        (
            pod(&json!({"os": {"name": "windows"}}), &context(json!({"capabilities": null}))),
            "restricted",
            "restricted:v1.24",
            "unrestricted capabilities",
        ),
    ]
}

#[test]
fn each_check_holds_from_its_level_and_version() {
    for (pod, admits, refuses, reason) in cases() {
        assert_eq!(standard(admits).violations(&pod), [], "{pod}");
        assert_eq!(Vec::from_iter(standard(refuses).violations(&pod).iter().map(|it| it.reason)), [reason], "{pod}");
    }
}

#[test]
fn a_complaint_names_who_must_set_what() {
    let pod = pod(
        &json!({"securityContext": {"runAsUser": 0, "runAsNonRoot": null}}),
        &json!({"securityContext": {"runAsUser": 0}}),
    );
    let complaint = "PodSecurity \"restricted:v1.30\": runAsNonRoot != true (pod or container \"a\" must set \
        securityContext.runAsNonRoot=true), runAsUser=0 (pod and container \"a\" must not set runAsUser=0)";
    assert_eq!(standard("restricted:v1.30").complaint(&pod).unwrap(), complaint);
}
