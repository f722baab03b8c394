//! Validation of security contexts.

use super::containers;
use crate::check::{At, Unique, names};
use crate::json::Json;

const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];
const HOST_NAMESPACES: [&str; 3] = ["hostNetwork", "hostPID", "hostIPC"];
const IPC_SYSCTLS: [&str; 4] = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];
const LINUX_ONLY: [&str; 13] = [
    "allowPrivilegeEscalation",
    "appArmorProfile",
    "capabilities",
    "fsGroup",
    "fsGroupChangePolicy",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsUser",
    "seLinuxOptions",
    "seccompProfile",
    "sysctls",
];

pub(super) fn pod(spec: &At) {
    let context = spec.get("securityContext");
    shared(&context, spec);
    context.each("supplementalGroups").chain([context.get("fsGroup")]).for_each(|group| id(&group));
    context.get("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
    context.get("supplementalGroupsPolicy").one_of(&["Merge", "Strict"]);
    context.get("seLinuxChangePolicy").one_of(&["Recursive"]);
    sysctls(&context, spec);
    if spec["shareProcessNamespace"] == true && spec["hostPID"] == true {
        spec.get("shareProcessNamespace").invalid("can't be true together with `hostPID`");
    }
    if spec["hostUsers"] == false {
        HOST_NAMESPACES.iter().for_each(|field| spec.get(field).absent("can't be true when `hostUsers` is false"));
        containers(spec).for_each(|it| it.get("volumeDevices").absent("can't be used when `hostUsers` is false"));
    }
}

pub(super) fn container(context: &At, spec: &At) {
    shared(context, spec);
    let proc_mount = context.get("procMount");
    proc_mount.one_of(&["Default", "Unmasked"]);
    if proc_mount.str() == "Unmasked" && spec["hostUsers"] != false {
        proc_mount.invalid("`hostUsers` must be false to use Unmasked");
    }
    let mighty =
        context["privileged"] == true || context["capabilities"]["add"].texts().any(|it| it == "CAP_SYS_ADMIN");
    if mighty && context["allowPrivilegeEscalation"] == false {
        context.invalid(
            "`allowPrivilegeEscalation` can't be false for a container that is privileged or adds CAP_SYS_ADMIN",
        );
    }
}

/// The fields that pods and containers both have.
fn shared(context: &At, spec: &At) {
    ["runAsUser", "runAsGroup"].iter().for_each(|field| id(&context.get(field)));
    for profile in ["seccompProfile", "appArmorProfile"].iter().filter_map(|name| context.some(name)) {
        profile.get("type").must_be(PROFILE_TYPES);
        match profile.get("localhostProfile") {
            file if profile["type"] == "Localhost" => file.must(names::relative_path),
            file if !file.is_null() => file.invalid("can be set only when `type` is Localhost"),
            _ => {}
        }
    }
    match spec["os"]["name"].text() {
        "linux" => context.get("windowsOptions").absent("can't be set for a Linux pod"),
        "windows" => LINUX_ONLY.iter().for_each(|field| context.get(field).absent("can't be set for a Windows pod")),
        _ => {}
    }
}

fn id(id: &At) {
    id.within(0..=i32::MAX.into());
}

fn sysctls(context: &At, spec: &At) {
    let mut seen = Unique::default();
    for name in context.each("sysctls").map(|sysctl| sysctl.get("name")) {
        let dotted = name.str().replace('/', ".");
        name.must(|_| {
            let well_formed = !dotted.split('.').any(|it| it.starts_with('_') || it.ends_with('_'))
                && names::subdomain(&dotted.replace('_', "a")).is_ok();
            names::require(well_formed, "must be the name of a kernel parameter, such as net.core.somaxconn")
        });
        seen.add(&name);
        if spec["hostNetwork"] == true && dotted.starts_with("net.") {
            name.invalid("may not be set when `hostNetwork` is true");
        }
        if spec["hostIPC"] == true && IPC_SYSCTLS.iter().any(|prefix| dotted.starts_with(prefix)) {
            name.invalid("may not be set when `hostIPC` is true");
        }
    }
}
