//! The platform as a service of a whole machine, before and after a reboot. `e2e/vm/run` runs these, in this order.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::{self, DATA, Platform};
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{http, registry, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, pod, same};

fn connect() -> Result<Cluster> {
    let supervisor = Running::start(&mut words("journalctl --follow --unit evenkeel"))?;
    let cluster = Cluster { platform: Platform { supervisor, kubeconfig: format!("{DATA}/kubeconfig").into() } };
    wait::until("the API", || cluster.run("oc get serviceaccount default"))?;
    Ok(cluster)
}

#[test]
#[ignore = "`cargo xtask vm` runs it"]
fn containers_outlive_the_service() -> Result<()> {
    platform::install(&platform::under_test()?)?;
    std::os::unix::fs::symlink(platform::binary()?, "/usr/local/bin/evenkeel")?;
    fs::write("/etc/systemd/system/evenkeel.service", include_str!("../../../packaging/evenkeel.service"))?;
    fs::write("/etc/default/evenkeel", "EVENKEEL_NODE_IP=192.0.2.2\n")?;
    words("systemctl enable --now evenkeel").succeeds()?;
    let (_registry, cluster) = (registry::start()?, connect()?);
    cluster.serve("web", 1)?;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    cluster.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}),
    )?;
    let mounts =
        json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}], "resources": {"limits": {"memory": "64Mi"}}});
    let mut keeper = pod("keeper", &format!("echo started >>/data/starts; sync; {STAY}"), mounts);
    keeper["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    cluster.start(&keeper)?;

    // Neither may take the containers' cgroups or their limits away.
    words("systemctl daemon-reload").succeeds()?;
    words("systemctl restart evenkeel").succeeds()?;
    let seen =
        wait::until("the pod", || cluster.shell("keeper", "cat /data/starts /sys/fs/cgroup/memory.max").succeeds())?;
    same(seen, format!("started\n{}", 64 << 20))?;
    same(cluster.field("pods", ".items[*].status.containerStatuses[*].restartCount")?, "0 0")
}

#[test]
#[ignore = "`cargo xtask vm` runs it"]
fn the_service_is_upgraded_in_place() -> Result<()> {
    let (cluster, id) = (connect()?, || words("systemctl show --property=MainPID --value evenkeel").succeeds());
    let (before, binary) = (id()?, platform::binary()?.display().to_string());
    for line in [
        "release keygen /root/key",
        "release trust /root/key.pub",
        &format!("release pack {binary} --key /root/key --to /root/release.tar"),
        "image import /root/release.tar",
    ] {
        platform::evenkeel(line)?.succeeds()?;
    }
    cluster.run("oc adm upgrade --to-latest")?;
    cluster.await_field("clusterversion/version", ".status.history[*].state", "Completed Completed")?;
    same(id()?, before)?;
    runs_the_release()?;
    same(cluster.field("pods", ".items[*].status.containerStatuses[*].restartCount")?, "0 0")
}

fn runs_the_release() -> Result<()> {
    let id = words("systemctl show --property=MainPID --value evenkeel").succeeds()?;
    same(fs::read_link(format!("/proc/{id}/exe"))?.starts_with(format!("{DATA}/releases")), true)
}

#[test]
#[ignore = "`cargo xtask vm` runs it"]
fn pods_and_data_come_back_after_a_reboot() -> Result<()> {
    let cluster = connect()?;
    runs_the_release()?;
    cluster.await_field("pods", ".items[*].status.containerStatuses[*].restartCount", "1 1")?;
    wait::until("the pod", || same(cluster.shell("keeper", "cat /data/starts").succeeds()?, "started\nstarted"))?;
    let address = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
    wait::until("the Service", || http::get(&address)).map(drop)
}

#[test]
#[ignore = "`cargo xtask vm` runs it"]
fn the_clock_steps_forward_and_back() -> Result<()> {
    anyhow::ensure!(
        words("systemd-detect-virt --vm").succeeds().is_ok_and(|it| ["qemu", "kvm"].contains(&&*it))
            && std::env::var("E2E_SANDBOX")? == "/var/scratch"
    );
    let (_registry, cluster) = (registry::start()?, connect()?);
    let token = "cat /var/run/secrets/kubernetes.io/serviceaccount/token";
    for (round, (days, is_off)) in [(400, true), (400, false), (-900, false)].into_iter().enumerate() {
        words(if is_off { "systemctl stop evenkeel" } else { "true" }).succeeds()?;
        words("date --set").arg(format!("{days} days")).succeeds()?;
        words("systemctl start evenkeel").succeeds()?;
        wait::until("a new pod", || cluster.apply(pod(&format!("after-{round}"), STAY, json!({}))))?;
        cluster.await_ready(&format!("after-{round}"), "True")?;
        wait::until("an old pod's token", || {
            let token = cluster.shell("keeper", token).succeeds()?;
            cluster.run(&format!("oc whoami --kubeconfig=/dev/null --server=https://127.0.0.1:6443 --insecure-skip-tls-verify --token={token}"))
        })?;
    }
    same(cluster.shell("keeper", "cat /data/starts").succeeds()?, "started\nstarted")
}
