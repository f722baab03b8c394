//! The pod fields that the node can't honour yet. None is ever passed over in silence.

use k8s_openapi::api::core::v1::{AppArmorProfile, Container, Pod, SELinuxOptions, SeccompProfile, Volume};

use super::PodExt;
use crate::volumes::host::is_on_host;

fn any<T>(list: Option<&Vec<T>>) -> bool {
    list.is_some_and(|list| !list.is_empty())
}

fn set_to(value: Option<&String>, usual: &str) -> bool {
    value.is_some_and(|value| !value.is_empty() && value != usual)
}

fn named<'a>(prefix: &'a str, checks: &'a [(&str, bool)]) -> impl Iterator<Item = String> + 'a {
    checks.iter().filter(|(_, asked)| *asked).map(move |(field, _)| format!("{prefix}.{field}"))
}

/// The fields without which the pod would be a different pod, so that it isn't started at all.
pub(super) fn unsupported(pod: &Pod) -> Vec<String> {
    let (spec, security) = (pod.spec(), pod.spec().security_context.as_ref());
    let checks = [
        ("hostNetwork", spec.host_network == Some(true)),
        ("hostPID", spec.host_pid == Some(true)),
        ("hostIPC", spec.host_ipc == Some(true)),
        ("hostUsers", spec.host_users == Some(false)),
        ("shareProcessNamespace", spec.share_process_namespace == Some(true)),
        ("runtimeClassName", set_to(spec.runtime_class_name.as_ref(), "")),
        ("os", set_to(spec.os.as_ref().map(|os| &os.name), "linux")),
        ("resourceClaims", any(spec.resource_claims.as_ref())),
        ("resources", spec.resources.as_ref().is_some_and(|all| all.limits.is_some() || all.requests.is_some())),
        ("securityContext.sysctls", any(security.and_then(|it| it.sysctls.as_ref()))),
    ];
    let mut found: Vec<String> = named("spec", &checks).collect();
    if let Some(it) = security {
        let checks = confinement(it.seccomp_profile.as_ref(), it.app_armor_profile.as_ref());
        found.extend(named("spec.securityContext", &checks));
    }
    found.extend(spec.volumes.iter().flatten().filter_map(volume));
    for (list, containers) in lists(pod) {
        found.extend(containers.iter().flat_map(|one| container(&format!("spec.{list}[{}]", one.name), one)));
    }
    found
}

fn lists(pod: &Pod) -> [(&str, &[Container]); 2] {
    [
        ("initContainers", pod.spec().init_containers.as_deref().unwrap_or_default()),
        ("containers", &pod.spec().containers),
    ]
}

fn confinement(seccomp: Option<&SeccompProfile>, apparmor: Option<&AppArmorProfile>) -> [(&'static str, bool); 2] {
    [
        ("seccompProfile.localhostProfile", seccomp.is_some_and(|profile| profile.type_ == "Localhost")),
        ("appArmorProfile", set_to(apparmor.map(|profile| &profile.type_), "Unconfined")),
    ]
}

fn volume(volume: &Volume) -> Option<String> {
    let field = if let Some(empty) = &volume.empty_dir {
        set_to(empty.medium.as_ref(), "Memory").then(|| "emptyDir.medium".to_owned())?
    } else if let Some(projected) = &volume.projected {
        let mut sources = projected.sources.iter().flatten();
        let field = sources.find_map(|source| {
            let bundle = source.cluster_trust_bundle.as_ref().map(|_| "clusterTrustBundle");
            bundle.or(source.pod_certificate.as_ref().map(|_| "podCertificate"))
        });
        format!("projected.sources.{}", field?)
    } else if volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.downward_api.is_some()
        || is_on_host(volume)
    {
        return None;
    } else {
        serde_json::to_value(volume).ok()?.as_object()?.keys().find(|key| *key != "name")?.clone()
    };
    Some(format!("spec.volumes[{}].{field}", volume.name))
}

fn container(path: &str, spec: &Container) -> Vec<String> {
    let security = spec.security_context.as_ref();
    let (mounts, hooks) = (spec.volume_mounts.as_deref().unwrap_or_default(), spec.lifecycle.as_ref());
    let mut limits = spec.resources.iter().flat_map(|resources| resources.limits.iter().flatten());
    let mut variables = spec.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
    let is_grpc =
        |probe: &Option<k8s_openapi::api::core::v1::Probe>| probe.as_ref().is_some_and(|it| it.grpc.is_some());
    let checks = [
        ("restartPolicy", spec.restart_policy.is_some()),
        ("ports.hostPort", spec.ports.iter().flatten().any(|port| port.host_port.is_some_and(|port| port != 0))),
        ("volumeDevices", any(spec.volume_devices.as_ref())),
        ("volumeMounts.mountPropagation", mounts.iter().any(|it| set_to(it.mount_propagation.as_ref(), "None"))),
        (
            "volumeMounts.recursiveReadOnly",
            mounts.iter().any(|it| it.recursive_read_only.as_deref() == Some("Enabled")),
        ),
        ("env.valueFrom.fileKeyRef", variables.any(|source| source.file_key_ref.is_some())),
        ("resources.limits.hugepages", limits.any(|(name, _)| name.starts_with("hugepages-"))),
        ("livenessProbe.grpc", is_grpc(&spec.liveness_probe)),
        ("readinessProbe.grpc", is_grpc(&spec.readiness_probe)),
        ("startupProbe.grpc", is_grpc(&spec.startup_probe)),
        ("lifecycle.stopSignal", hooks.is_some_and(|hooks| hooks.stop_signal.is_some())),
        ("securityContext.privileged", security.is_some_and(|it| it.privileged == Some(true))),
        ("securityContext.procMount", set_to(security.and_then(|it| it.proc_mount.as_ref()), "Default")),
    ];
    let mut found: Vec<String> = named(path, &checks).collect();
    if let Some(it) = security {
        let checks = confinement(it.seccomp_profile.as_ref(), it.app_armor_profile.as_ref());
        found.extend(named(&format!("{path}.securityContext"), &checks));
    }
    found
}

/// Names the fields that the pod runs without, if it has any.
pub(super) fn caveat(pod: &Pod) -> Option<String> {
    let spec = pod.spec();
    let labelled = |options: Option<&SELinuxOptions>| options.is_some_and(|it| *it != SELinuxOptions::default());
    let limits_storage = |one: &Container| {
        one.resources.as_ref().and_then(|it| it.limits.as_ref()).is_some_and(|it| it.contains_key("ephemeral-storage"))
    };
    let mut on_disk = spec.volumes.iter().flatten().filter_map(|it| it.empty_dir.as_ref());
    let own_labels = spec.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref());
    let mut labels = pod.containers().map(|one| one.security_context.as_ref()?.se_linux_options.as_ref());
    let checks = [
        ("activeDeadlineSeconds", spec.active_deadline_seconds.is_some()),
        ("ephemeralContainers", any(spec.ephemeral_containers.as_ref())),
        ("securityContext.seLinuxOptions", labelled(own_labels) || labels.any(labelled)),
        ("containers.resources.limits.ephemeral-storage", pod.containers().any(limits_storage)),
        ("volumes.emptyDir.sizeLimit", on_disk.any(|it| it.size_limit.is_some() && !set_to(it.medium.as_ref(), ""))),
    ];
    let fields = named("spec", &checks).collect::<Vec<_>>().join(", ");
    (!fields.is_empty()).then(|| format!("the pod runs, but this version of Evenkeel does not enforce {fields}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn fields_that_are_not_honoured_are_named() {
        let plain = json!([{"name": "a", "ports": [{"containerPort": 80, "hostPort": 0}]}]);
        for (spec, expected) in [
            (json!({"containers": plain, "hostNetwork": false, "volumes": [{"name": "v", "emptyDir": {}}]}), ""),
            (json!({"containers": plain, "hostPID": true, "hostUsers": false}), "spec.hostPID spec.hostUsers"),
            (json!({"containers": plain, "volumes": [{"name": "v", "nfs": {"path": "/"}}]}), "spec.volumes[v].nfs"),
            (
                json!({"containers": plain, "initContainers": [{"name": "side", "restartPolicy": "Always"}]}),
                "spec.initContainers[side].restartPolicy",
            ),
            (
                json!({"containers": [{"name": "a", "securityContext": {"seccompProfile": {"type": "Localhost"}}}]}),
                "spec.containers[a].securityContext.seccompProfile.localhostProfile",
            ),
        ] {
            assert_eq!(unsupported(&pod(&spec)).join(" "), expected);
        }
    }

    #[test]
    fn a_size_limit_is_enforced_only_in_memory() {
        let with =
            |medium| pod(&json!({"volumes": [{"name": "v", "emptyDir": {"medium": medium, "sizeLimit": "1Mi"}}]}));
        assert_eq!(caveat(&with("Memory")), None);
        assert!(caveat(&with("")).unwrap().ends_with("does not enforce spec.volumes.emptyDir.sizeLimit"));
    }
}
