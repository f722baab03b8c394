//! Pods that take too much, and nodes that have too little. The machine itself is never short of anything.

use std::fs;

use anyhow::{Result, ensure};
use evenkeel_e2e::platform::{DATA, Platform, evenkeel};
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{registry, sandbox};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SHELL, STAY, holds, isolated, pod, same, with_cluster, with_evenkeel};

const DISRUPTED: &str = r#".status.conditions[?(@.type=="DisruptionTarget")].reason"#;
const TAINTS: &str = ".spec.taints[*].key";

/// A pod that writes a file of this many mebibytes, and is ready once it has.
fn writer(name: &str, path: &str, size: u32, resources: Value) -> Value {
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let mounts = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    let container = json!({"resources": resources, "volumeMounts": mounts, "readinessProbe": probe});
    // Upstream counts an evicted pod whose containers exit with 0 as having succeeded.
    let script = format!("head -c {size}m /dev/urandom >{path}; trap 'exit 1' TERM; app & wait");
    let mut pod = pod(name, &script, container);
    pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    pod
}

/// Waits until the pod has been evicted with a message that holds `why`.
fn await_eviction(cluster: &Cluster, name: &str, why: &str) -> Result<()> {
    let pod = format!("pod/{name}");
    cluster.await_field(&pod, ".status['phase','reason']", "Failed Evicted")?;
    holds(&cluster.field(&pod, ".status.message")?, &[why])
}

#[test]
fn a_pod_that_passes_its_storage_limits_is_evicted() -> Result<()> {
    with_cluster(|cluster| {
        let limit = || json!({"limits": {"ephemeral-storage": "4Mi"}});
        cluster.start(&writer("modest", "/scratch/file", 2, limit()))?;
        cluster.apply(writer("root", "/tmp/file", 6, limit()))?;
        cluster.apply(writer("hosts", "/etc/hosts", 6, limit()))?;
        let mut volume = writer("volume", "/scratch/file", 6, json!({}));
        volume["spec"]["volumes"][0]["emptyDir"]["sizeLimit"] = json!("4Mi");
        cluster.apply(volume)?;
        for name in ["root", "hosts"] {
            await_eviction(cluster, name, "Pod ephemeral local storage usage exceeds the total limit of containers")?;
        }
        await_eviction(cluster, "volume", "Usage of EmptyDir volume \"scratch\" exceeds the limit")?;
        same(cluster.field("pod/volume", DISRUPTED)?, "")?;
        same(cluster.field("pod/modest", ".status.phase")?, "Running")
    })
}

#[test]
fn a_lack_of_memory_evicts_in_order_and_spares_critical_and_static_pods() -> Result<()> {
    with_evenkeel(|cluster| {
        fs::write(format!("{DATA}/manifests/own.json"), pod("own", STAY, json!({})).to_string())?;
        let ballast = |name, size, class: &str, request: &str| {
            let mut pod = writer(name, "/dev/shm/file", size, json!({"requests": {"memory": request}}));
            pod["spec"]["priorityClassName"] = json!(class);
            pod
        };
        for pod in [
            ballast("within", 30, "", "100Mi"),
            ballast("important", 20, "openshift-user-critical", "0"),
            ballast("small", 1, "", "0"),
            ballast("large", 10, "", "0"),
            ballast("critical", 40, "system-cluster-critical", "0"),
        ] {
            cluster.start(&pod)?;
        }
        cluster.await_ready("own-node1", "True")?;
        let restart = |cluster: &mut Cluster, flags| {
            cluster.platform.supervisor.kill()?;
            cluster.platform = Platform::up(flags)?;
            anyhow::Ok(())
        };
        restart(cluster, "--eviction-hard=memory.available<100%")?;
        await_eviction(cluster, "within", "The node was low on resource: memory.")?;
        let mut ends = Vec::new();
        for name in ["large", "small", "important", "within"] {
            await_eviction(cluster, name, "memory")?;
            same(cluster.field(&format!("pod/{name}"), DISRUPTED)?, "TerminationByKubelet")?;
            let id = cluster.field(&format!("pod/{name}"), ".status.containerStatuses[0].containerID")?;
            let record = format!("{DATA}/node/runtime/containers/{}/exit.json", id.trim_start_matches("evenkeel://"));
            ends.push(serde_json::from_slice::<Value>(&fs::read(record)?)?["finished_at"].to_string());
        }
        ensure!(ends.is_sorted(), "the pods ended at {ends:?}");
        cluster.await_field("node/node1", TAINTS, "node.kubernetes.io/memory-pressure")?;
        same(cluster.field("node/node1", ".status.allocatable.memory")?, "0")?;
        let mut late = pod("late", STAY, json!({}));
        late["spec"]["nodeName"] = json!("node1");
        cluster.apply(late)?;
        await_eviction(cluster, "late", "The node had condition: [MemoryPressure]")?;

        restart(cluster, "")?;
        cluster.await_field("node/node1", TAINTS, "")?;
        cluster.await_output("oc adm top pods", &["critical", "own-node1"])?;
        same(cluster.field("pods critical own-node1", ".items[*].status.containerStatuses[0].restartCount")?, "0 0")?;
        await_eviction(cluster, "large", "The pod was using")
    })
}

#[test]
fn a_full_disk_loses_unused_images_and_then_the_pod_that_filled_it() -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        fs::create_dir(DATA)?;
        words(&format!("mount -t tmpfs -o size=256m,mode=700 tmpfs {DATA}")).succeeds()?;
        let cluster = Cluster { platform: Platform::up("--eviction-hard=nodefs.available<40% --pressure-seconds=0")? };
        cluster.await_field("serviceaccount/default", ".metadata.name", "default")?;
        let archive = sandbox::scratch("pause.tar")?.display().to_string();
        let copy = "skopeo --insecure-policy copy --src-tls-verify=false docker://127.0.0.1:5000/pause:1";
        words(&format!("{copy} oci-archive:{archive}:images.example/own:1")).succeeds()?;
        evenkeel(&format!("image import {archive}"))?.succeeds()?;
        let unused = "127.0.0.1:5000/curl:1";
        cluster.run(&format!("oc run once --image={unused} --restart=Never -- true"))?;
        cluster.await_field("pod/once", ".status.phase", "Succeeded")?;
        cluster.start(&pod("bystander", STAY, json!({})))?;

        // Low, but not yet under pressure.
        cluster.start(&writer("hog", "/scratch/file", 80, json!({})))?;
        cluster.await_output("oc get events --field-selector=reason=ImagesRemoved", &[unused])?;
        same(cluster.field("node/node1", TAINTS)?, "")?;
        // The eviction may cut this command short.
        cluster.shell("hog", "head -c 90m /dev/zero >/tmp/more").outcome()?;
        await_eviction(&cluster, "hog", "The node was low on resource: ephemeral-storage.")?;
        let pressure = r#".status.conditions[?(@.type=="DiskPressure")].status"#;
        cluster.await_field("node/node1", pressure, "False")?;

        // What others have filled the disk with is no reason to evict a pod that holds next to nothing.
        fs::write(format!("{DATA}/foreign"), vec![0; 170 << 20])?;
        cluster.await_field("node/node1", TAINTS, "node.kubernetes.io/disk-pressure")?;
        fs::remove_file(format!("{DATA}/foreign"))?;
        cluster.await_field("node/node1", TAINTS, "")?;
        same(cluster.shell("bystander", "echo alive").succeeds()?, "alive")?;
        for (name, image) in [("imported", "images.example/own:1"), ("used", SHELL), ("unused", unused)] {
            cluster.run(&format!("oc run {name} --image={image} --image-pull-policy=Never"))?;
        }
        cluster.await_ready("imported", "True")?;
        cluster.await_ready("used", "True")?;
        cluster.await_output("oc get pod unused", &["ErrImageNeverPull"])
    })
}
