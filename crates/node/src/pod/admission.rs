//! The reasons for which the node fails a pod without trying it. Pure.

use std::path::PathBuf;

use evenkeel_kinds::pod_security::is_safe_sysctl;
use evenkeel_placement::Misfit;
use k8s_openapi::api::core::v1::Pod;

use super::PodExt;
use crate::container::security;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Misfit(Misfit),
    #[error("forbidden sysctl: {0:?} not allowlisted")]
    UnsafeSysctl(String),
    #[error("forbidden sysctl: {0:?} not allowed with host {1} enabled")]
    HostSysctl(String, &'static str),
    #[error("Cannot enforce AppArmor: AppArmor is not enabled on the host")]
    AppArmor,
    #[error("the pod is for {0}, and the node runs Linux")]
    OperatingSystem(String),
    #[error("The node had condition: [{0}].")]
    Pressure(String),
}

impl Refusal {
    pub(super) fn reason(&self) -> String {
        match self {
            Self::Misfit(Misfit::Insufficient { resource, .. }) => return format!("OutOf{resource}"),
            Self::Misfit(Misfit::TooManyPods { .. }) => "OutOfpods",
            Self::Misfit(Misfit::HostPort(_)) => "NodePorts",
            Self::Misfit(Misfit::Cordoned | Misfit::Taint { .. }) => "TaintToleration",
            Self::Misfit(_) => "NodeAffinity",
            Self::UnsafeSysctl(_) | Self::HostSysctl(..) => "SysctlForbidden",
            Self::AppArmor => "AppArmor",
            Self::OperatingSystem(_) => "PodOSNotSupported",
            Self::Pressure(_) => super::status::EVICTED,
        }
        .into()
    }
}

/// Each setting as its file below `/proc/sys`, with its value.
pub(super) fn sysctls(pod: &Pod) -> impl Iterator<Item = (PathBuf, &str)> {
    let all = pod.spec().security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    all.map(|sysctl| (sysctl.name.replace('.', "/").into(), &*sysctl.value))
}

pub(super) fn refusal(pod: &Pod, has_app_armor: fn() -> bool) -> Option<Refusal> {
    let forbidden = |name: String| match name.starts_with("net.") {
        _ if !is_safe_sysctl(&name) => Some(Refusal::UnsafeSysctl(name)),
        true => pod.on_host_network().then_some(Refusal::HostSysctl(name, "net")),
        false => (pod.spec().host_ipc == Some(true)).then_some(Refusal::HostSysctl(name, "ipc")),
    };
    let foreign =
        pod.spec().os.as_ref().filter(|os| os.name != "linux").map(|os| Refusal::OperatingSystem(os.name.clone()));
    let confined = pod.containers().any(|spec| security::app_armor(pod, spec).is_some());
    foreign
        .or_else(|| sysctls(pod).find_map(|(file, _)| forbidden(file.to_string_lossy().replace('/', "."))))
        .or_else(|| (confined && !has_app_armor()).then_some(Refusal::AppArmor))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pod;

    #[test]
    fn what_could_harm_the_machine_or_go_unenforced_is_refused() {
        let sysctl = |name: &str| json!({"sysctls": [{"name": name, "value": "1"}]});
        let armour = |kind: &str| json!({"appArmorProfile": {"type": kind}});
        for (mut spec, expected) in [
            (json!({"securityContext": sysctl("net/ipv4/tcp_syncookies"), "hostIPC": true}), None),
            (
                json!({"securityContext": sysctl("net.ipv4.tcp_syncookies"), "hostNetwork": true}),
                Some("SysctlForbidden"),
            ),
            (json!({"securityContext": sysctl("kernel.shm_rmid_forced"), "hostIPC": true}), Some("SysctlForbidden")),
            (json!({"securityContext": sysctl("kernel.msgmax")}), Some("SysctlForbidden")),
            (json!({"securityContext": armour("Unconfined"), "os": {"name": "linux"}}), None),
            (json!({"securityContext": armour("RuntimeDefault")}), Some("AppArmor")),
            (json!({"os": {"name": "windows"}}), Some("PodOSNotSupported")),
        ] {
            spec["containers"] = json!([{"name": "a"}]);
            assert_eq!(refusal(&pod(&spec), || false).map(|it| it.reason()).as_deref(), expected, "{spec}");
        }
    }
}
