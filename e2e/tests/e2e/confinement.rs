//! What a container is, and is kept from.

use std::process::Command;

use anyhow::{Result, ensure};
use evenkeel_e2e::process::{Process, Run, words};
use evenkeel_e2e::{platform, sandbox};
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_evenkeel, with_spec};

#[test]
fn exec_runs_as_the_containers_user() -> Result<()> {
    with_evenkeel(|cluster| {
        let context = json!({"runAsUser": 1000, "runAsGroup": 2000, "allowPrivilegeEscalation": false});
        let filtered = |user: u32| {
            let (profile, capabilities) =
                (json!({"type": "RuntimeDefault"}), json!({"add": ["KILL"], "drop": ["ALL"]}));
            json!({"securityContext": {"runAsUser": user, "seccompProfile": profile, "capabilities": capabilities}})
        };
        let identity = |process: &str| {
            format!(
                "cd /proc/{process}; grep -E '^(Umask|Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp.*):' status; \
                 cat cgroup limits oom_score_adj; for kind in ns/*; do readlink $kind; done"
            )
        };
        for (name, container, expected) in [
            ("from-image", json!({"image": "127.0.0.1:5000/user:1"}), "1234 5678"),
            ("from-spec", json!({"securityContext": context}), "1000 2000"),
            ("root", json!({}), "0 0"),
            ("filtered-root", filtered(0), "0 0"),
            ("filtered-user", filtered(1000), "1000 0"),
        ] {
            cluster.start(&pod(name, STAY, container))?;
            same(cluster.shell(name, "echo $(id -u) $(id -g)").succeeds()?, expected)?;
            same(cluster.shell(name, &identity("self")).succeeds()?, cluster.shell(name, &identity("1")).succeeds()?)?;
        }
        // Loading the filter took SYS_ADMIN, of which nothing may be left.
        let rights = "echo $(grep -E '^(CapPrm|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2)";
        same(cluster.shell("filtered-root", rights).succeeds()?, "0000000000000020 0000000000000020 0 2")?;
        same(cluster.shell("filtered-user", rights).succeeds()?, "0000000000000000 0000000000000020 0 2")?;
        holds(&cluster.shell("from-image", "touch /bin/new").fails()?, &["Permission denied"])?;

        cluster.apply(pod("not-root", STAY, json!({"securityContext": {"runAsNonRoot": true}})))?;
        cluster.await_output("oc describe pod not-root", &["CreateContainerConfigError", "runAsNonRoot"])
    })
}

#[test]
fn an_exec_without_input_reads_the_containers_own_null_device() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.start(&pod("box", STAY, json!({})))?;
        let identify = |path: &str| cluster.shell("box", &format!("stat -L -c %d:%i {path}")).succeeds();
        same(identify("/dev/stdin")?, identify("/dev/null")?)?;
        cluster.shell("box", "mv /dev/null /dev/gone; echo text >/dev/null").succeeds()?;
        same(cluster.shell("box", "cat; stat -L -c %F /dev/stdin").succeeds()?, "fifo")
    })
}

#[test]
fn a_command_is_not_found_through_the_runtimes_descriptors() -> Result<()> {
    with_evenkeel(|cluster| {
        // One of them is a `/proc` of libcontainer's own, without the container's masks.
        let path: Vec<_> = (3..64).map(|number| format!("/proc/self/fd/{number}/self/root/bin")).collect();
        let fields = json!({"command": ["/bin/app"], "env": [{"name": "PATH", "value": path.join(":")}]});
        cluster.start(&pod("box", "", fields))?;
        cluster.run("oc exec box -- /bin/true")?;
        holds(&cluster.refused("oc exec box -- true")?, &["No such file"])
    })
}

#[test]
fn each_container_has_a_session_keyring_of_its_own() -> Result<()> {
    with_evenkeel(|cluster| {
        // Only a privileged container can list keys, and a user other than root sees just those that it possesses.
        let (list, mut found) = ("awk '$9 == \"_ses:\" { print $1 }' /proc/keys", Vec::new());
        for name in ["one", "other"] {
            let fields = json!({"securityContext": {"privileged": true, "runAsUser": 54321}});
            cluster.start(&pod(name, &format!("{list}; {STAY}"), fields))?;
            let keyring = cluster.shell(name, list).succeeds()?;
            same(keyring.lines().count(), 1)?;
            cluster.await_output(&format!("oc logs {name}"), &[&keyring])?;
            found.push(keyring);
        }
        ensure!(found[0] != found[1], "both have the keyring {}", found[0]);
        Ok(())
    })
}

#[test]
fn a_mount_keeps_the_restrictions_of_its_source() -> Result<()> {
    with_evenkeel(|cluster| {
        let source = sandbox::scratch("strict")?.display().to_string();
        std::fs::create_dir(&source)?;
        words(&format!("mount -t tmpfs -o nosuid,nodev,noexec none {source}")).succeeds()?;
        std::fs::create_dir(format!("{source}/part"))?;
        let mounts = json!([
            {"name": "strict", "mountPath": "/v/1", "readOnly": true},
            {"name": "strict", "mountPath": "/v/2", "readOnly": true, "recursiveReadOnly": "Enabled"},
            {"name": "strict", "mountPath": "/v/3", "readOnly": true, "subPath": "part"},
            {"name": "strict", "mountPath": "/v/4", "readOnly": true, "mountPropagation": "HostToContainer"},
            {"name": "strict", "mountPath": "/v/5"},
        ]);
        // Any other container's volumes are `nodev` whatever their source is.
        let fields = json!({"volumeMounts": mounts, "securityContext": {"privileged": true}});
        let volumes = json!({"volumes": [{"name": "strict", "hostPath": {"path": source}}]});
        cluster.start(&with_spec(pod("box", STAY, fields), volumes))?;
        let flags = cluster.shell("box", "awk '$5 ~ \"^/v/\" { print $6 }' /proc/self/mountinfo").succeeds()?;
        let expected = ["ro", "ro", "ro", "ro", "rw"].map(|access| format!("{access},nosuid,nodev,noexec,relatime"));
        same(flags, expected.join("\n"))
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
