//! The pod fields that the node can't honour yet. None is ever passed over in silence.

use evenkeel_cluster::selector::annotation;
use evenkeel_kinds::openshift::security::ADMITTED_BY;
use k8s_openapi::api::core::v1::{Container, Pod, ResourceRequirements, SELinuxOptions, Volume};

use super::PodExt;
use super::state::Role;
use crate::container::resources::amount;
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
    let spec = pod.spec();
    let checks = [
        ("hostUsers", spec.host_users == Some(false)),
        ("resourceClaims", any(spec.resource_claims.as_ref())),
        ("resources.limits.hugepages", has_huge_pages(spec.resources.as_ref())),
    ];
    let mut found: Vec<String> = named("spec", &checks).collect();
    found.extend(spec.volumes.iter().flatten().filter_map(volume));
    found.extend(pod.containers().zip(pod.roles()).flat_map(|(spec, role)| container(spec, role)));
    found
}

fn has_huge_pages(resources: Option<&ResourceRequirements>) -> bool {
    let mut limits = resources.iter().flat_map(|resources| resources.limits.iter().flatten());
    limits.any(|(name, size)| name.starts_with("hugepages-") && amount(name, size).is_some())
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

/// Those of one container. An ephemeral one is held back alone.
pub(super) fn container(spec: &Container, role: Role) -> Vec<String> {
    let mut variables = spec.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
    let checks = [
        ("restartPolicy", spec.restart_policy.is_some() && role != Role::Sidecar),
        ("volumeDevices", any(spec.volume_devices.as_ref())),
        ("env.valueFrom.fileKeyRef", variables.any(|source| source.file_key_ref.is_some())),
        ("resources.limits.hugepages", has_huge_pages(spec.resources.as_ref())),
        ("lifecycle.stopSignal", spec.lifecycle.as_ref().is_some_and(|hooks| hooks.stop_signal.is_some())),
    ];
    named(&format!("spec.{}[{}]", role.list(), spec.name), &checks).collect()
}

/// Names the fields that the pod runs without, if it has any.
pub(super) fn caveat(pod: &Pod) -> Option<String> {
    let spec = pod.spec();
    // Such constraints give every pod its project's level. Nobody asked for it, and a warning on every pod hides others.
    let is_assigned = annotation(&pod.metadata, ADMITTED_BY).is_some_and(|name| name != "privileged");
    let labelled = |options: Option<&SELinuxOptions>| {
        let assigned = |it: &SELinuxOptions| SELinuxOptions {
            level: it.level.clone().filter(|_| is_assigned),
            ..SELinuxOptions::default()
        };
        options.is_some_and(|it| *it != assigned(it))
    };
    let own_labels = spec.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref());
    let has_labels =
        |one: &Container| one.security_context.as_ref().is_some_and(|it| labelled(it.se_linux_options.as_ref()));
    let mut addresses =
        pod.containers().flat_map(|one| one.ports.iter().flatten()).filter_map(|port| port.host_ip.as_ref());
    let checks = [
        ("securityContext.seLinuxOptions", labelled(own_labels) || pod.members().any(|one| has_labels(&one))),
        ("containers.ports.hostIP for IPv6", addresses.any(|address| address.contains(':') && address != "::")),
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
            (json!({"containers": plain, "hostPID": true, "hostUsers": false}), "spec.hostUsers"),
            (json!({"containers": plain, "volumes": [{"name": "v", "nfs": {"path": "/"}}]}), "spec.volumes[v].nfs"),
            (json!({"containers": plain, "initContainers": [{"name": "side", "restartPolicy": "Always"}]}), ""),
            (
                json!({"containers": [{"name": "a", "resources": {"limits": {"hugepages-2Mi": "4Mi"}}}]}),
                "spec.containers[a].resources.limits.hugepages",
            ),
        ] {
            assert_eq!(unsupported(&pod(&spec)).join(" "), expected);
        }
    }

    #[test]
    fn a_field_that_is_passed_over_is_named() {
        let with = |options| pod(&json!({"securityContext": {"seLinuxOptions": options}}));
        assert_eq!(caveat(&with(json!({}))), None);
        assert!(
            caveat(&with(json!({"level": "s0"}))).unwrap().ends_with("enforce spec.securityContext.seLinuxOptions")
        );
        for (constraints, options, is_named) in [
            ("restricted-v2", json!({"level": "s0"}), false),
            ("own", json!({"level": "s0", "type": "spc_t"}), true),
            ("privileged", json!({"level": "s0"}), true),
        ] {
            let mut pod = with(options);
            pod.metadata.annotations = Some([(ADMITTED_BY.into(), constraints.into())].into());
            assert_eq!(caveat(&pod).is_some(), is_named, "{constraints}");
        }
    }
}
