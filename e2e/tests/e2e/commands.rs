//! The command line: starting, refusing to start, and leaving.

use std::fs::{self, DirBuilder};
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::platform::{self, DATA, Platform, evenkeel};
use evenkeel_e2e::process::{Process, Run, words};
use evenkeel_e2e::{http, registry, sandbox};
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, isolated, pod, same};

/// All that the platform could leave behind on the machine.
fn traces() -> Result<Vec<String>> {
    let mut traces: Vec<String> =
        Process::all()?.iter().map(|process| format!("{} {}", process.id, process.name)).collect();
    for line in [
        "cat /proc/self/mounts",
        "find /sys/fs/cgroup -type d",
        "find /var/lib /run -maxdepth 2",
        "ip -oneline -4 address",
        "ls /sys/class/net",
        "ip -4 route show table all",
        "ip rule",
        "nft list ruleset",
    ] {
        traces.extend(words(line).succeeds()?.lines().map(str::to_owned));
    }
    Ok(traces)
}

fn left_since(before: &[String]) -> Result<Vec<String>> {
    Ok(traces()?.into_iter().filter(|trace| !before.contains(trace)).collect())
}

/// Checks that `up` fails with one line that holds `parts`, and leaves the machine as it was.
fn refuses_to_start(flags: &str, parts: &[&str]) -> Result<()> {
    let before = traces()?;
    let complaint = evenkeel(&format!("up {flags}"))?.fails()?;
    holds(&complaint, parts)?;
    ensure!(complaint.lines().count() == 1, "more than one line:\n{complaint}");
    same(left_since(&before)?, [""; 0])
}

#[test]
fn the_demo_answers_without_a_registry() -> Result<()> {
    isolated(|| {
        let mut cluster = Cluster { platform: Platform::up("--demo")? };
        let greeting = cluster.platform.supervisor.prints("curl http://")?;
        let address = cluster.field("service/hello", ".spec.clusterIP")?;
        holds(&greeting, &[&format!("curl http://{address}"), &format!("{DATA}/kubeconfig")])?;
        holds(&http::get(&format!("{address}:80"))?, &["hello-"])?;
        holds(&greeting, &["http://hello-default.apps.localhost "])?;
        holds(&cluster.run("curl -sS http://hello-default.apps.localhost")?, &["the pod hello-"])?;
        same(fs::metadata(&cluster.platform.kubeconfig)?.mode() & 0o777, 0o600)?;
        holds(&evenkeel("status")?.succeeds()?, &["control", "machine", "edge"])
    })
}

#[test]
fn reset_leaves_nothing_behind() -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        let before = traces()?;
        for supervisor_is_killed in [false, true] {
            let mut cluster = Cluster::up()?;
            same(cluster.run("oc get deployments -o name")?, "")?;
            cluster.serve("web", 2)?;
            let made = left_since(&before)?.join("\n");
            holds(&made, &[" app\n", "nsfs", "/sys/fs/cgroup/", "ek0a80", "table ip evenkeel"])?;
            holds(&evenkeel("reset")?.fails()?, &["--yes"])?;

            if supervisor_is_killed {
                cluster.platform.supervisor.kill()?;
            }
            evenkeel("reset --yes")?.succeeds()?;
            cluster.platform.supervisor.finish()?;
            same(left_since(&before)?, [""; 0])?;
            evenkeel("status")?.fails()?;
        }
        Ok(())
    })
}

#[test]
fn a_port_in_use_is_named() -> Result<()> {
    isolated(|| {
        for port in ["6443", "10250"] {
            let _holder = TcpListener::bind(format!("0.0.0.0:{port}"))?;
            refuses_to_start("", &[port, "in use"])?;
        }
        Ok(())
    })
}

#[test]
fn a_locked_data_directory_is_named_and_its_platform_lives_on() -> Result<()> {
    isolated(|| {
        let cluster = Cluster { platform: Platform::up("--only api")? };
        refuses_to_start("--only api", &[DATA, "in use"])?;
        same(cluster.run("oc get --raw /readyz")?, "ok")
    })
}

#[test]
fn a_newer_data_directory_is_named_and_left_alone() -> Result<()> {
    isolated(|| {
        let mut first = Platform::up("--only api")?;
        evenkeel("down")?.succeeds()?;
        first.supervisor.finish()?;
        let marker = Path::new(DATA).join("format");
        let format: u32 = fs::read_to_string(&marker).context("no format marker")?.trim().parse()?;
        fs::write(&marker, format!("{}\n", format + 1))?;

        let content = || words(&format!("find {DATA} -type f -exec cksum {{}} +")).succeeds();
        let before = content()?;
        refuses_to_start("", &[DATA, "newer"])?;
        same(content()?, before)
    })
}

#[test]
fn a_missing_kernel_feature_is_named() -> Result<()> {
    isolated(|| {
        words("umount --recursive /sys/fs/cgroup").succeeds()?;
        refuses_to_start("", &["cgroup"])
    })
}

#[test]
fn the_api_alone_needs_no_root() -> Result<()> {
    isolated(|| {
        let home = sandbox::scratch("home")?;
        DirBuilder::new().mode(0o700).create(&home)?;
        chown(&home, Some(4321), Some(4321))?;
        let data = home.join("data");
        let up_as_user = |flags: &[&str]| -> Result<_> {
            let mut up = words("setpriv --reuid=4321 --regid=4321 --clear-groups");
            up.arg(platform::binary()?).arg("up").arg("--data-dir").arg(&data).args(flags).current_dir(&home);
            Ok(up)
        };
        holds(&up_as_user(&[])?.fails()?, &["root"])?;

        let cluster = Cluster { platform: Platform::start(&mut up_as_user(&["--only", "api"])?, &data)? };
        cluster.run("oc create configmap note --from-literal=key=value")?;
        same(cluster.field("configmap/note", ".data.key")?, "value")?;
        same(cluster.run("oc get nodes -o name")?, "")
    })
}

#[test]
fn the_data_directory_may_lie_in_a_private_home() -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        let home = sandbox::scratch("home")?;
        DirBuilder::new().mode(0o700).create(&home)?;
        let (binary, data) = (home.join("evenkeel"), home.join("data"));
        fs::rename(platform::binary()?, &binary)?;
        let mut up = std::process::Command::new(binary);
        let cluster = Cluster { platform: Platform::start(up.arg("up").arg("--data-dir").arg(&data), &data)? };

        cluster.await_field("serviceaccount/default", ".metadata.name", "default")?;
        cluster.start(&pod("box", STAY, json!({"image": "127.0.0.1:5000/user:1"})))?;
        same(cluster.run("oc exec box -- cat /var/run/secrets/kubernetes.io/serviceaccount/namespace")?, "default")?;

        let children = Process::all()?.into_iter().filter(|process| process.parent == cluster.platform.supervisor.id());
        let statuses = children.map(|child| fs::read_to_string(format!("/proc/{}/status", child.id)));
        let as_root: Vec<bool> = statuses.map(|status| Ok(status?.contains("\nUid:\t0\t"))).collect::<Result<_>>()?;
        same((as_root.len(), as_root.iter().filter(|root| **root).count()), (3, 1))
    })
}
