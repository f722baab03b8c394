//! Writes a container as the OCI runtime configuration that libcontainer reads.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use serde_json::{Value, json};

use super::account::Account;
use super::{app_armor, capabilities, devices};
use crate::cgroup::{self, Cgroup};
use crate::error::Result;
use crate::spec::{Mount, Propagation, Spec};
use crate::sys;

pub(super) const CONFIG: &str = "config.json";
/// For an image that has none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 6] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", cgroup::ROOT];

/// Type, place and options.
const FILE_SYSTEMS: [(&str, &str, &str); 6] = [
    ("proc", "/proc", "nosuid,noexec,nodev"),
    ("tmpfs", "/dev", "nosuid,mode=755,size=65536k"),
    ("devpts", "/dev/pts", "nosuid,noexec,ptmxmode=0666,mode=0620,gid=5"),
    ("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
    ("sysfs", "/sys", "nosuid,noexec,nodev,ro"),
    ("tmpfs", cgroup::ROOT, "nosuid,noexec,nodev,mode=755"),
];

/// `processes` is the process namespace to join, if any.
pub(super) fn config(
    spec: &Spec,
    account: &Account,
    root: &Path,
    cgroup: &Cgroup,
    processes: Option<&File>,
) -> Result<Value> {
    let privileged = spec.security.privileged;
    let file_systems = FILE_SYSTEMS.iter().map(|(kind, place, options)| {
        let options: Vec<_> = options.split(',').filter(|option| !(privileged && *option == "ro")).collect();
        json!({"type": kind, "source": kind, "destination": place, "options": options})
    });
    let all_cgroups = || vec![Mount { source: cgroup::ROOT.into(), target: cgroup::ROOT.into(), ..Mount::default() }];
    let cgroups = if privileged { all_cgroups() } else { cgroup.views() };
    let binds = cgroups.iter().chain(&spec.mounts).map(|mount| bind(mount, privileged));
    let mut namespaces = vec![
        json!({"type": "pid", "path": processes.map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()))}),
        json!({"type": "mount"}),
        json!({"type": "network", "path": spec.network_namespace}),
        json!({"type": "ipc", "path": spec.ipc_namespace}),
        json!({"type": "uts", "path": spec.uts_namespace}),
    ];
    namespaces.extend((!privileged).then(|| json!({"type": "cgroup"})));
    let hides = |path: &&str| !privileged && (!spec.security.unmasked || *path == cgroup::ROOT);
    let shares = spec.mounts.iter().any(|mount| mount.propagation == Propagation::Both);
    Ok(json!({
        "ociVersion": "1.1.0",
        "root": {"path": root.to_string_lossy(), "readonly": spec.security.read_only_root},
        "process": process(spec, account)?,
        "mounts": file_systems.chain(binds).collect::<Vec<_>>(),
        "linux": {
            "cgroupsPath": Path::new("/").join(&cgroup.0).to_string_lossy(),
            "namespaces": namespaces,
            "devices": privileged.then(|| devices::of_machine(&spec.mounts)),
            "rootfsPropagation": if shares { "shared" } else { "slave" },
            "maskedPaths": MASKED.into_iter().filter(hides).collect::<Vec<_>>(),
            "readonlyPaths": READ_ONLY.into_iter().filter(hides).collect::<Vec<_>>(),
        },
    }))
}

fn bind(mount: &Mount, privileged: bool) -> Value {
    let mut options = vec!["rbind", if mount.read_only { "ro" } else { "rw" }];
    // Which of the machine's devices can be opened is still up to the cgroup.
    let shows_devices = mount.source.canonicalize().is_ok_and(|source| source.starts_with("/dev"));
    options.extend((!privileged && !shows_devices).then_some("nodev"));
    options.extend(mount.read_only_below.then_some("rro"));
    let (source, target) = (mount.source.to_string_lossy(), mount.target.to_string_lossy());
    json!({"type": "bind", "source": source, "destination": target, "options": options})
}

fn process(spec: &Spec, account: &Account) -> Result<Value> {
    let security = &spec.security;
    let granted = capabilities::granted(security, sys::may_grant)?;
    let bounding: Vec<String> = granted.iter().map(|name| format!("CAP_{name}")).collect();
    let mut held = if account.uid == 0 { bounding.clone() } else { Vec::new() };
    if security.no_new_privileges {
        // no_new_privs caps a program's file capabilities at what its caller held.
        held.clone_from(&bounding);
    } else if security.seccomp || security.seccomp_profile.is_some() {
        // Loading a filter without no_new_privs takes this. It isn't in the bounding set, so `execve` drops it.
        held.push("CAP_SYS_ADMIN".to_owned());
    }
    let mut env = spec.env.clone();
    // Without a HOME, libcontainer would look one up through the C library, which loads modules from the image.
    env.retain(|entry| entry != "HOME=");
    set_default(&mut env, "HOME", &account.home);
    set_default(&mut env, "PATH", DEFAULT_PATH);
    let mut process = json!({
        "user": {"uid": account.uid, "gid": account.gid, "additionalGids": account.groups},
        "cwd": spec.working_dir.to_string_lossy(),
        "env": env,
        "apparmorProfile": security.app_armor.as_ref().map(app_armor::profile_name).transpose()?,
        "noNewPrivileges": security.no_new_privileges,
        "capabilities": {"bounding": bounding, "effective": held, "permitted": held, "inheritable": [], "ambient": []},
    });
    set_command(&mut process, &spec.command, spec.terminal);
    Ok(process)
}

fn set_default(env: &mut Vec<String>, name: &str, value: &str) {
    if !env.iter().any(|entry| entry.split('=').next() == Some(name)) {
        env.push(format!("{name}={value}"));
    }
}

pub(super) fn set_command(process: &mut Value, command: &[String], terminal: bool) {
    let mut env: Vec<String> = serde_json::from_value(process["env"].take()).unwrap_or_default();
    if terminal {
        set_default(&mut env, "TERM", "xterm");
    }
    process["env"] = json!(env);
    process["args"] = json!(command);
    process["terminal"] = json!(terminal);
}
