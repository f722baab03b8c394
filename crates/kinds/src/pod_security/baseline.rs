//! The baseline standard, which forbids the known ways out of a container.

use serde_json::Value;

use super::pod::{Culprits, Finding, Pod, counted, is_among, is_unconfined, joined, plural, quoted, uses};
use crate::json::Json;

pub(super) const CAPABILITIES: &str = "non-default capabilities";
pub(super) const HOST_PATHS: &str = "hostPath volumes";
pub(super) const SECCOMP: &str = "seccompProfile";

const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP \
                                    SETGID SETPCAP SETUID SYS_CHROOT";

/// Each with the version that first allowed it.
const SYSCTLS: [(u32, &str); 5] = [
    (0, "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.tcp_syncookies net.ipv4.ping_group_range"),
    (0, "net.ipv4.ip_unprivileged_port_start"),
    (27, "net.ipv4.ip_local_reserved_ports"),
    (
        29,
        "net.ipv4.tcp_keepalive_time net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes",
    ),
    (32, "net.ipv4.tcp_rmem net.ipv4.tcp_wmem"),
];

const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

/// Whether a pod can't harm another with this setting.
pub fn is_safe_sysctl(name: &str) -> bool {
    SYSCTLS.iter().any(|(_, names)| is_among(name, names))
}

pub(super) fn check(pod: &Pod) -> Vec<Finding> {
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| pod.spec[field] == true);
    let host_paths = pod.spec["volumes"].items().iter().filter(|volume| !volume["hostPath"].is_null());
    let host_paths: Vec<_> = host_paths.map(|volume| volume["name"].text()).collect();
    let sysctls = pod.spec["securityContext"]["sysctls"].items().iter().map(|sysctl| sysctl["name"].text());
    let is_safe = |name: &str| SYSCTLS.iter().any(|(since, names)| pod.minor >= *since && is_among(name, names));
    let enabled = |field: &str| {
        let culprits = pod.setting(&format!("/{}", field.replace('.', "/")), |value| value == true);
        culprits.map(|it| format!("{} must not set securityContext.{field}=true", it.who()))
    };
    let unmasked = pod.setting("/procMount", |mount| mount != "Default");
    vec![
        app_armor(pod),
        (CAPABILITIES, pod.added_capabilities(DEFAULT_CAPABILITIES)),
        ("host namespaces", joined(shared.map(|field| format!("{field}=true")), ", ")),
        (HOST_PATHS, (!host_paths.is_empty()).then(|| counted("volume", &host_paths))),
        ("hostPort", host_ports(pod)),
        ("probe or lifecycle host", handler_hosts(pod).filter(|_| pod.minor >= 34)),
        ("privileged", enabled("privileged")),
        ("procMount", unmasked.map(|it| must_not_set(&it, "procMount"))),
        ("seLinuxOptions", se_linux(pod)),
        (SECCOMP, if pod.minor >= 19 { seccomp(pod) } else { seccomp_annotations(pod) }),
        ("forbidden sysctls", joined(sysctls.filter(|name| !is_safe(name)), ", ")),
        ("hostProcess", enabled("windowsOptions.hostProcess")),
    ]
}

fn must_not_set(culprits: &Culprits, field: &str) -> String {
    format!("{} must not set securityContext.{field} to {}", culprits.who(), quoted(&culprits.values))
}

fn app_armor(pod: &Pod) -> Finding {
    let annotations = pod.annotations.entries().filter(|(key, profile)| {
        key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !(matches!(profile.text(), "" | "runtime/default") || profile.text().starts_with("localhost/"))
    });
    let annotations: Vec<_> = annotations.map(|(key, profile)| format!("{key}={profile}")).collect();
    let fields = pod.setting("/appArmorProfile/type", is_unconfined);
    let by_annotation = (!annotations.is_empty()).then(|| format!("annotation{}", plural(annotations.len())));
    let who = joined(fields.iter().map(Culprits::who).chain(by_annotation), " and ");
    let values: Vec<_> = fields.into_iter().flat_map(|it| it.values).chain(annotations).collect();
    let reason = if values.len() == 1 { "forbidden AppArmor profile" } else { "forbidden AppArmor profiles" };
    (reason, who.map(|who| format!("{who} must not set AppArmor profile type to {}", quoted(&values))))
}

fn host_ports(pod: &Pod) -> Option<String> {
    let culprits = pod.containers_with(|container| {
        let ports = container["ports"].items().iter().map(|port| port["hostPort"].int());
        ports.filter(|port| *port != 0).map(|port| port.to_string()).collect()
    })?;
    let (verb, ending) = (uses(culprits.containers.len()), plural(culprits.values.len()));
    Some(format!("{} {verb} hostPort{ending} {}", culprits.who(), joined(&culprits.values, ", ")?))
}

fn handler_hosts(pod: &Pod) -> Option<String> {
    let culprits = pod.containers_with(|container| {
        let handlers = HANDLERS.iter().filter_map(|pointer| container.pointer(pointer));
        let hosts = handlers.flat_map(|handler| [&handler["httpGet"]["host"], &handler["tcpSocket"]["host"]]);
        hosts.filter_map(Value::as_str).map(String::from).collect()
    })?;
    let hosts = counted("probe or lifecycle host", &Vec::from_iter(&culprits.values));
    Some(format!("{} {} {hosts}", culprits.who(), uses(culprits.containers.len())))
}

fn se_linux(pod: &Pod) -> Option<String> {
    let is_odd = |kind: &Value| {
        let is_engine = kind == "container_engine_t" && pod.minor >= 31;
        !(kind.is_blank() || is_engine || is_among(kind.text(), "container_t container_init_t container_kvm_t"))
    };
    let culprits =
        pod.setting("/seLinuxOptions", |it| is_odd(&it["type"]) || !it["user"].is_blank() || !it["role"].is_blank())?;
    let types = pod.setting("/seLinuxOptions/type", is_odd).map(|it| counted("type", &Vec::from_iter(it.values)));
    let others =
        ["user", "role"].into_iter().filter(|it| pod.setting(&format!("/seLinuxOptions/{it}"), |_| true).is_some());
    let what = joined(types.into_iter().chain(others.map(|field| format!("{field} may not be set"))), "; ")?;
    Some(format!("{} set forbidden securityContext.seLinuxOptions: {what}", culprits.who()))
}

pub(super) fn seccomp(pod: &Pod) -> Option<String> {
    pod.setting("/seccompProfile/type", is_unconfined).map(|it| must_not_set(&it, "seccompProfile.type"))
}

fn seccomp_annotations(pod: &Pod) -> Option<String> {
    let of_containers =
        pod.containers().map(|it| format!("container.seccomp.security.alpha.kubernetes.io/{}", it["name"].text()));
    let keys = of_containers.chain(["seccomp.security.alpha.kubernetes.io/pod".to_owned()]);
    let forbidden = keys.filter_map(|key| {
        let profile = pod.annotations[&key].as_str()?;
        let is_confined = is_among(profile, "runtime/default docker/default") || profile.starts_with("localhost/");
        (!is_confined).then(|| format!("{key}={profile:?}"))
    });
    let forbidden: Vec<_> = forbidden.collect();
    Some(format!("forbidden annotation{} {}", plural(forbidden.len()), joined(&forbidden, ", ")?))
}
