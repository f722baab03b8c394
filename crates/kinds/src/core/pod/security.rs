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
    host_processes(spec);
    if spec["os"]["name"] == "windows" {
        let own =
            ["hostPID", "hostIPC", "hostUsers", "shareProcessNamespace", "resources"].map(|field| spec.get(field));
        let groups =
            ["supplementalGroups", "supplementalGroupsPolicy", "seLinuxChangePolicy"].map(|field| context.get(field));
        own.iter().chain(&groups).for_each(|field| field.absent("can't be set for a Windows pod"));
    }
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
    context.some("seccompProfile").inspect(|it| profile(it, names::relative_path));
    context.some("appArmorProfile").inspect(|it| profile(it, app_armor_name));
    context.some("windowsOptions").inspect(windows);
    match spec["os"]["name"].text() {
        "linux" => context.get("windowsOptions").absent("can't be set for a Linux pod"),
        "windows" => LINUX_ONLY.iter().for_each(|field| context.get(field).absent("can't be set for a Windows pod")),
        _ => {}
    }
}

fn profile(profile: &At, local_name: fn(&str) -> names::Verdict) {
    profile.get("type").must_be(PROFILE_TYPES);
    match (profile["type"].text(), profile.get("localhostProfile")) {
        ("Localhost", name) if name.is_null() => name.required("must be given when `type` is Localhost"),
        ("Localhost", name) => name.check(local_name),
        ("RuntimeDefault" | "Unconfined", name) if !name.is_null() => {
            name.invalid("can be set only when `type` is Localhost")
        }
        _ => {}
    }
}

fn app_armor_name(name: &str) -> names::Verdict {
    names::require(
        (1..4096).contains(&name.len()) && name.trim() == name,
        "must be 1 to 4095 bytes, with no space around them",
    )
}

fn windows(options: &At) {
    options.get("gmsaCredentialSpecName").check(names::subdomain);
    options
        .get("gmsaCredentialSpec")
        .check(|it| names::require((1..=64 << 10).contains(&it.len()), "must be 1 byte to 64 KiB"));
    options.get("runAsUserName").check(|name| {
        let (domain, user) = name.split_once('\\').unwrap_or(("", name));
        let plain = !name.contains(char::is_control) && !user.contains(|c| "\"/\\:;|=,+*?<>@[]".contains(c));
        let sized = domain.len() < 256 && user.len() <= 104 && !user.trim_matches(['.', ' ']).is_empty();
        names::require(plain && sized, "must be USER or DOMAIN\\USER, with a user of 1 to 104 plain characters")
    });
}

/// A Windows pod's containers are all processes of the host, on its network, or none is.
fn host_processes(spec: &At) {
    const PATH: &str = "securityContext.windowsOptions.hostProcess";
    let (shared, mut sorts) = (spec.get(PATH).as_bool(), [false; 2]);
    for own in containers(spec).map(|container| container.get(PATH)) {
        if shared.zip(own.as_bool()).is_some_and(|(shared, own)| shared != own) {
            own.invalid("must be the same as the pod's");
        }
        sorts[usize::from(own.as_bool().or(shared) == Some(true))] = true;
    }
    if sorts == [true, true] {
        spec.invalid("either every container is a hostProcess, or none");
    }
    if sorts[1] && spec["hostNetwork"] != true {
        spec.get("hostNetwork").invalid("must be true for hostProcess containers");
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
