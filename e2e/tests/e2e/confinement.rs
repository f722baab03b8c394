//! What a container is, and is kept from.

use std::process::Command;

use anyhow::{Result, ensure};
use evenkeel_e2e::platform;
use evenkeel_e2e::process::{Process, Run, words};
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_evenkeel};

#[test]
fn exec_runs_as_the_containers_user() -> Result<()> {
    with_evenkeel(|cluster| {
        let context = json!({"runAsUser": 1000, "runAsGroup": 2000, "allowPrivilegeEscalation": false});
        let identity =
            |process: &str| format!("grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp):' /proc/{process}/status");
        for (name, container, expected) in [
            ("from-image", json!({"image": "127.0.0.1:5000/user:1"}), "1234 5678"),
            ("from-spec", json!({"securityContext": context}), "1000 2000"),
            ("root", json!({}), "0 0"),
        ] {
            cluster.start(&pod(name, STAY, container))?;
            same(cluster.shell(name, "echo $(id -u) $(id -g)").succeeds()?, expected)?;
            same(cluster.shell(name, &identity("self")).succeeds()?, cluster.shell(name, &identity("1")).succeeds()?)?;
        }
        holds(&cluster.shell("from-image", "touch /bin/new").fails()?, &["Permission denied"])?;

        cluster.apply(pod("not-root", STAY, json!({"securityContext": {"runAsNonRoot": true}})))?;
        cluster.await_output("oc describe pod not-root", &["CreateContainerConfigError", "runAsNonRoot"])
    })
}

#[test]
fn a_container_cannot_open_a_host_device() -> Result<()> {
    with_evenkeel(|cluster| {
        // Major number 120 is set aside for local use, so no real device is touched. Where opening is allowed, the
        // kernel goes on to look for a driver, and gives another error.
        let open = |kind: &str, path: &str| format!("mknod {path} {kind} 120 0 && echo made >&2 && cat {path}");
        cluster.start(&pod("ordinary", STAY, json!({})))?;
        cluster.start(&pod("maker", STAY, json!({"securityContext": {"capabilities": {"add": ["MKNOD"]}}})))?;
        for kind in ["b", "c"] {
            let on_host = words("sh -c").arg(open(kind, &format!("/run/{kind}"))).env("LC_ALL", "C").fails()?;
            holds(&on_host, &["made", "No such device"])?;
            let script = open(kind, &format!("/dev/{kind}"));
            holds(&cluster.shell("ordinary", &script).fails()?, &["mknod:", "Operation not permitted"])?;
            holds(&cluster.shell("maker", &script).fails()?, &["Operation not permitted"])?;
        }
        let devices = cluster.shell("ordinary", "echo $(find /dev -type b -o -type c | sort)").succeeds()?;
        same(devices, "/dev/full /dev/null /dev/pts/ptmx /dev/random /dev/tty /dev/urandom /dev/zero")
    })
}

#[test]
fn a_container_cannot_write_to_the_platforms_binary() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        let binary = platform::binary()?;
        holds(&cluster.shell("box", &format!("ls {}", binary.display())).fails()?, &["No such file"])?;
        same(cluster.shell("box", "cat /proc/[0-9]*/comm | grep -c evenkeel || true").succeeds()?, "0")?;

        // A container's first process is a copy of its shim until it runs its command. So the program that a shim
        // runs must be beyond even root's writing.
        let is_writable =
            |id: u32| Ok(Command::new("test").args(["-w", &format!("/proc/{id}/exe")]).outcome()?.status.success());
        ensure!(is_writable(cluster.platform.supervisor.id())?, "this check can't tell a writable program");
        let shims: Vec<Process> =
            Process::all()?.into_iter().filter(|process| process.name == "evenkeel-shim").collect();
        ensure!(!shims.is_empty(), "no shim was found");
        for shim in shims {
            let writable: Result<bool> = is_writable(shim.id);
            ensure!(!writable?, "{shim:?} runs a writable program");
        }
        Ok(())
    })
}
