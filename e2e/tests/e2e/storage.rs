//! Claims, persistent volumes and host paths.

use std::fs;

use anyhow::Result;
use evenkeel_e2e::platform::DATA;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::{sandbox, wait};
use serde_json::{Value, json};

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_evenkeel};

fn claim_spec(class: Option<&str>) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}, "storageClassName": class})
}

fn claim(name: &str, class: Option<&str>) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim_spec(class)})
}

/// A pod that has each volume at `/NAME`.
fn mounting(name: &str, volumes: Value) -> Value {
    let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", volume["name"].as_str().unwrap_or_default())});
    let mut pod = pod(
        name,
        STAY,
        json!({"volumeMounts": volumes.as_array().into_iter().flatten().map(mount).collect::<Value>()}),
    );
    pod["spec"]["volumes"] = volumes;
    pod
}

#[test]
fn a_claim_just_works_outlives_its_pod_and_takes_its_data_along() -> Result<()> {
    with_evenkeel(|cluster| {
        let ephemeral = json!({"volumeClaimTemplate": {"spec": claim_spec(None)}});
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "scratch", "ephemeral": ephemeral}]);
        let mut keeper = mounting("keeper", volumes);
        keeper["spec"]["securityContext"] = json!({"runAsUser": 1000});
        cluster.apply(&keeper)?;
        cluster.await_output("oc describe pod keeper", &[r#"persistentvolumeclaim "data" not found"#])?;
        cluster.apply(claim("data", None))?;
        cluster.await_ready("keeper", "True")?;
        cluster.shell("keeper", "echo kept >/data/note; chmod 600 /data/note; touch /scratch/gone").succeeds()?;

        cluster.run("oc delete pod keeper")?;
        keeper["spec"]["securityContext"] = json!({"runAsUser": 2000, "fsGroup": 3000});
        cluster.start(&keeper)?;
        same(cluster.shell("keeper", "cat /data/note; ls /scratch").succeeds()?, "kept")?;
        cluster.run(r#"oc patch pvc data -p {"spec":{"resources":{"requests":{"storage":"2Mi"}}}}"#)?;
        cluster.await_field("pvc/data", ".status.capacity.storage", "2Mi")?;

        // Neither goes while it is in use.
        let volume = cluster.field("pvc/data", ".spec.volumeName")?;
        cluster.run(&format!("oc delete --wait=false pv/{volume} pvc/data"))?;
        same(fs::read_to_string(format!("{DATA}/node/volumes/{volume}/note"))?, "kept\n")?;
        same(cluster.field("pvc/data", ".status.phase")?, "Bound")?;
        cluster.run("oc delete pod keeper")?;
        cluster.await_none("pvc,pv")?;
        same(fs::read_dir(format!("{DATA}/node/volumes"))?.count(), 0)?;
        wait::until("the requests to delete them to leave the Node", || {
            same(cluster.field("node/node1", ".metadata.annotations")?.contains("pvc-"), false)
        })
    })
}

#[test]
fn static_volumes_and_host_paths_are_mounted_and_left_untouched() -> Result<()> {
    with_cluster(|cluster| {
        let path = |name: &str| sandbox::scratch(name).map(|path| path.display().to_string());
        let (disk, plain, late) = (path("disk")?, path("plain")?, path("late")?);
        fs::create_dir(&disk)?;
        cluster.apply(json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disks"},
            "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
        }))?;
        for (name, node) in [("far", "node2"), ("near", "node1"), ("plain", "")] {
            let term =
                json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
            let mut spec = match node {
                "" => json!({"hostPath": {"path": plain, "type": "DirectoryOrCreate"}}),
                _ => {
                    json!({"local": {"path": disk}, "storageClassName": "disks", "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
                }
            };
            (spec["capacity"], spec["accessModes"]) = (json!({"storage": "1Mi"}), json!(["ReadWriteOnce"]));
            cluster.apply(
                json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
            )?;
        }
        cluster.apply(claim("disk", Some("disks")))?;
        cluster.apply(claim("plain", Some("")))?;
        cluster.await_field("pvc/plain", ".spec.volumeName", "plain")?;
        same(cluster.field("pvc/disk", ".status.phase")?, "Pending")?;

        cluster.apply(mounting(
            "user",
            json!([
                {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}},
                {"name": "plain", "persistentVolumeClaim": {"claimName": "plain", "readOnly": true}},
                {"name": "late", "hostPath": {"path": late, "type": "File"}},
            ]),
        ))?;
        cluster.await_output("oc describe pod user", &["FailedMount", "hostPath type check failed"])?;
        fs::write(&late, "from the host")?;
        cluster.await_ready("user", "True")?;
        same(cluster.field("pvc/disk", ".spec.volumeName")?, "near")?;
        same(cluster.shell("user", "cat /late | tee /disk/copy").succeeds()?, "from the host")?;
        holds(&cluster.shell("user", "touch /plain/file").fails()?, &["Read-only file system"])?;

        cluster.run("oc delete pod/user pvc/disk")?;
        cluster.await_field("pv/near", ".status.phase", "Released")?;
        cluster.run("oc delete pv near")?;
        same(fs::read_to_string(format!("{disk}/copy"))?, fs::read_to_string(late)?)
    })
}

#[test]
fn a_volume_that_has_vanished_holds_its_pods_back_until_it_returns() -> Result<()> {
    with_evenkeel(|cluster| {
        let volumes = || json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        cluster.apply(claim("data", None))?;
        cluster.start(&mounting("old", volumes()))?;
        cluster.shell("old", "echo kept >/data/note").succeeds()?;
        let folder = format!("{DATA}/node/volumes/{}", cluster.field("pvc/data", ".spec.volumeName")?);
        let elsewhere = format!("{DATA}/elsewhere");
        fs::rename(&folder, &elsewhere)?;

        // The container's end may cut this command short.
        cluster.shell("old", "kill 1").outcome()?;
        cluster.apply(mounting("new", volumes()))?;
        for name in ["old", "new"] {
            let why = format!("oc get pod {name} -o jsonpath={{.status.containerStatuses[0].state.waiting}}");
            cluster.await_output(&why, &["ContainerCreating", &format!("{folder} is missing")])?;
        }
        fs::rename(elsewhere, folder)?;
        for name in ["old", "new"] {
            cluster.await_ready(name, "True")?;
            same(cluster.shell(name, "cat /data/note").succeeds()?, "kept")?;
        }
        Ok(())
    })
}

#[test]
fn a_host_path_can_be_a_harmless_device_and_gains_no_file_while_read_only() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&mounting("device", json!([{"name": "noise", "hostPath": {"path": "/dev/urandom"}}])))?;
        same(cluster.shell("device", "head -c 5 /noise | wc -c").succeeds()?, "5")?;

        let folder = sandbox::scratch("shown")?;
        fs::create_dir_all(folder.join("present"))?;
        let nested = |name: &str| {
            let volumes = json!([{"name": "host", "hostPath": {"path": folder}}, {"name": "inner", "emptyDir": {}}]);
            let mut pod = mounting(name, volumes);
            let mounts = &mut pod["spec"]["containers"][0]["volumeMounts"];
            (mounts[0]["readOnly"], mounts[1]["mountPath"]) = (json!(true), json!(format!("/host/{name}")));
            pod["spec"]["restartPolicy"] = json!("Never");
            pod
        };
        cluster.apply(nested("absent"))?;
        cluster.start(&nested("present"))?;
        cluster.await_output("oc describe pod absent", &["/host/absent", "ead-only file system"])?;
        same(fs::read_dir(&folder)?.count(), 1)
    })
}
