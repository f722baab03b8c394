//! What constraints object to in a pod.

use std::collections::BTreeSet;

use serde_json::Value;

use super::constraints::{Constraints, User};
use super::ranges::Ids;
use crate::check::{At, Problem};
use crate::core::pod::CONTAINER_LISTS;
use crate::core::pod::admission::is_token_volume;
use crate::json::Json;
use crate::pod_security::is_safe_sysctl;

const HANDLERS: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];

pub(super) fn pod(spec: &At, constraints: &Constraints) {
    let context = spec.get("securityContext");
    for (field, flag) in [("hostNetwork", "allowHostNetwork"), ("hostPID", "allowHostPID"), ("hostIPC", "allowHostIPC")]
    {
        if spec[field] == true && !constraints.allows(flag) {
            spec.get(field).invalid("the host's namespaces may not be used");
        }
    }
    if constraints.object["userNamespaceLevel"] == "RequirePodLevel" && spec["hostUsers"] != false {
        spec.get("hostUsers").invalid("must be false");
    }
    if !constraints.fs_groups.is_empty() {
        among(&context.get("fsGroup"), &constraints.fs_groups);
    }
    if !constraints.other_groups.is_empty() {
        context.get("supplementalGroups").need();
        context.each("supplementalGroups").for_each(|group| among(&group, &constraints.other_groups));
    }
    // Even where every container has its own.
    context.some("seLinuxOptions").inspect(|options| se_linux(options, constraints));
    context.some("seccompProfile").inspect(|profile| seccomp(profile, constraints));
    context.each("sysctls").for_each(|sysctl| sysctl_name(&sysctl.get("name"), constraints.object));
    spec.each("volumes").for_each(|it| volume(&it, constraints));
    for container in CONTAINER_LISTS.iter().flat_map(|list| spec.each(list)) {
        identity(&container.get("securityContext"), &context, constraints);
        powers(&container.get("securityContext"), constraints);
        reach(&container, constraints);
    }
}

fn among(id: &At, allowed: &[Ids]) {
    if id.as_i64().is_none_or(|id| !allowed.iter().any(|ids| ids.contains(&id))) {
        let ranges: Vec<_> = allowed.iter().map(|ids| format!("[{}, {}]", ids.start(), ids.end())).collect();
        id.invalid(format!("must be in the ranges: {}", ranges.join(", ")));
    }
}

fn sysctl_name(name: &At, constraints: &Value) {
    let dotted = name.text().replace('/', ".");
    let listed = |list: &str| {
        let mut patterns = constraints[list].texts().map(|pattern| pattern.replace('/', "."));
        patterns.any(|it| it.strip_suffix('*').map_or(it == dotted, |start| dotted.starts_with(start)))
    };
    if listed("forbiddenSysctls") || !(is_safe_sysctl(&dotted) || listed("allowedUnsafeSysctls")) {
        name.invalid("this sysctl may not be set");
    }
}

fn volume(volume: &At, constraints: &Constraints) {
    for (source, fields) in volume.entries().filter(|(key, _)| *key != "name") {
        // The two lists of names differ in case: `cephfs` and `cephFS`.
        let listed = |name: &str| name == "*" || name.eq_ignore_ascii_case(source);
        let allowed = match source.as_str() {
            "hostPath" => constraints.allows("allowHostDirVolumePlugin"),
            // Many constraints date from when an account's token came in a Secret.
            "projected" if constraints.lists("volumes", "secret") && is_token_volume(fields) => true,
            _ => constraints.object["volumes"].texts().any(listed),
        };
        let drivers = constraints.object["allowedFlexVolumes"].items();
        if !allowed {
            volume.report(Problem::Invalid(source.as_str().into()), format!("{source} volumes may not be used"));
        } else if source == "flexVolume"
            && !drivers.is_empty()
            && !drivers.iter().any(|it| it["driver"] == fields["driver"])
        {
            volume.get("flexVolume.driver").invalid("this driver may not be used");
        }
    }
}

/// The settings that a container inherits from its pod. A fault is reported where the value was given.
fn identity(own: &At, of_pod: &At, constraints: &Constraints) {
    let setting = |field| own.some(field).or_else(|| of_pod.some(field)).unwrap_or_else(|| own.get(field));
    let user = setting("runAsUser");
    match &constraints.user {
        User::Within(ids) => among(&user, std::slice::from_ref(ids)),
        User::NotRoot if *user == 0 => user.invalid("may not be root"),
        User::NotRoot if user.is_null() && *setting("runAsNonRoot") != true => {
            setting("runAsNonRoot").invalid("must be true, unless runAsUser is set");
        }
        User::NotRoot | User::Any => {}
    }
    se_linux(&setting("seLinuxOptions"), constraints);
    seccomp(&setting("seccompProfile"), constraints);
}

fn se_linux(options: &At, constraints: &Constraints) {
    let Some(wanted) = &constraints.se_linux else { return };
    for field in ["user", "role", "type", "level"].into_iter().filter(|it| !is_same_label(&options[*it], &wanted[*it]))
    {
        options.get(field).invalid(format!("must be {:?}", wanted[field].text()));
    }
}

/// A level's categories may come in any order.
fn is_same_label(one: &Value, other: &Value) -> bool {
    fn parts(label: &Value) -> (&str, BTreeSet<&str>) {
        let (sensitivity, categories) = label.text().split_once(':').unwrap_or((label.text(), ""));
        (sensitivity, categories.split(',').collect())
    }
    parts(one) == parts(other)
}

fn seccomp(profile: &At, constraints: &Constraints) {
    let lists = |name: &str| constraints.lists("seccompProfiles", name);
    let allowed = match profile["type"].text() {
        "" => constraints.object["seccompProfiles"].is_blank() || lists("*") || lists("unconfined"),
        "RuntimeDefault" => lists("runtime/default") || lists("docker/default"),
        "Localhost" => lists(&format!("localhost/{}", profile["localhostProfile"].text())),
        _ => lists("unconfined"),
    };
    if !allowed {
        let names: Vec<_> = constraints.object["seccompProfiles"].texts().collect();
        profile.invalid(if names.is_empty() { "may not be set".into() } else { format!("must be one of {names:?}") });
    }
}

fn powers(context: &At, constraints: &Constraints) {
    let is_privileged = constraints.allows("allowPrivilegedContainer");
    if context["privileged"] == true && !is_privileged {
        context.get("privileged").invalid("Privileged containers are not allowed");
    }
    for added in context.each("capabilities.add") {
        if !["allowedCapabilities", "defaultAddCapabilities"].iter().any(|list| constraints.lists(list, added.text())) {
            added.invalid("this capability may not be added");
        }
    }
    let dropped = context.get("capabilities.drop");
    for name in
        constraints.object["requiredDropCapabilities"].texts().filter(|name| !dropped.texts().any(|it| it == *name))
    {
        dropped.invalid(format!("must include {name}"));
    }
    if constraints.allows("readOnlyRootFilesystem") && context["readOnlyRootFilesystem"] != true {
        context.get("readOnlyRootFilesystem").invalid("must be true");
    }
    if !constraints.allows("allowPrivilegeEscalation") && context["allowPrivilegeEscalation"] != false {
        context.get("allowPrivilegeEscalation").invalid("must be false");
    }
}

/// The node makes a probe's or a hook's request from its own network, so choosing the host is as good as being there.
fn reach(container: &At, constraints: &Constraints) {
    for port in container.each("ports").filter_map(|port| port.some("hostPort")) {
        if !constraints.allows("allowHostPorts") {
            port.invalid("host ports may not be used");
        }
    }
    for handler in HANDLERS.iter().filter_map(|path| container.some(path)) {
        for host in ["httpGet.host", "tcpSocket.host"].iter().filter_map(|path| handler.some(path)) {
            if !constraints.allows("allowHostNetwork") {
                host.invalid("a probe or hook may be aimed only at its own pod: leave this out");
            }
        }
    }
}
