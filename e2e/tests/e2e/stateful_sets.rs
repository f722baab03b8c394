//! StatefulSets.

use anyhow::Result;
use serde_json::json;

use crate::cluster::{holds, pod, same, with_cluster, with_evenkeel};
use crate::workloads::workload;

#[test]
fn a_stateful_set_rolls_out_by_partition_and_back() -> Result<()> {
    with_cluster(|cluster| {
        let container = json!({"env": [{"name": "V", "value": "1"}], "readinessProbe": {"exec": {"command": ["cat", "/tmp/ready"]}, "periodSeconds": 1}});
        let script = "mkdir -p /tmp; [ $(hostname)/$V = db-0/1 ] || touch /tmp/ready; exec app";
        cluster.apply(workload(
            "StatefulSet",
            &pod("db", script, container),
            json!({"replicas": 2, "serviceName": "peers"}),
        ))?;
        let versions = ".items[*].spec.containers[0].env[0].value";
        let let_first_start = || {
            cluster.await_field("pods --field-selector=metadata.name=db-0,status.phase=Running", versions, "1")?;
            cluster.await_output("oc logs db-0", &["listening"])?;
            cluster.run("oc exec db-0 -- touch /tmp/ready")
        };
        cluster.await_field("pods", ".items[*].status.phase", "Running")?;
        let_first_start()?;
        cluster.run("oc rollout status statefulset/db")?;
        same(cluster.field("pod/db-1", ".spec['hostname','subdomain']")?, "db-1 peers")?;

        let partition = |at: u32| {
            cluster.run(&format!(
                r#"oc patch sts db -p {{"spec":{{"updateStrategy":{{"rollingUpdate":{{"partition":{at}}}}}}}}}"#
            ))
        };
        partition(1)?;
        cluster.run("oc set env sts/db V=2")?;
        cluster.await_field("pods", versions, "1 2")?;
        cluster.await_field("sts/db", ".status['readyReplicas','currentReplicas','updatedReplicas']", "2 1 1")?;
        cluster.run("oc delete pod db-0")?;
        let_first_start()?;
        partition(0)?;
        cluster.await_field("pods", versions, "2 2")?;
        cluster.await_field("sts/db", ".status['readyReplicas','currentReplicas','updatedReplicas']", "2 2 2")?;

        holds(&cluster.run("oc rollout history sts/db --revision=1")?, &["V:\t1"])?;
        holds(&cluster.run("kubectl rollout undo sts/db --to-revision=2")?, &["skipped rollback"])?;
        cluster.run("oc rollout undo sts/db")?;
        cluster.await_field("pods", versions, "1 1")?;
        cluster.await_field("controllerrevisions --sort-by=.revision", ".items[*].revision", "2 3")
    })
}

#[test]
fn claims_outlive_their_pods_until_the_retention_policy_says_otherwise() -> Result<()> {
    with_evenkeel(|cluster| {
        let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let wanted = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        let spec = json!({
            "replicas": 2,
            "podManagementPolicy": "Parallel",
            "ordinals": {"start": 5},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": wanted}],
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
        });
        let script = "echo started >>/data/log; echo $(wc -l </data/log) starts; exec app";
        cluster.apply(workload("StatefulSet", &pod("db", script, mount), spec))?;
        cluster.run("oc rollout status statefulset/db")?;
        cluster.await_output("oc logs db-5", &["1 starts"])?;
        cluster.run("oc delete pod db-5")?;
        cluster.await_output("oc logs db-5", &["2 starts"])?;

        cluster.run("oc scale sts/db --replicas=1")?;
        cluster.await_field("pvc", ".items[*].metadata.name", "data-db-5")?;
        cluster
            .run(r#"oc patch sts db -p {"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Delete"}}}"#)?;
        cluster.await_field("pvc", ".items[*].metadata.ownerReferences[*].kind", "StatefulSet")?;
        cluster.run("oc delete sts db")?;
        cluster.await_none("pods,pvc,controllerrevisions")
    })
}
