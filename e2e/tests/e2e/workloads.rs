//! What all kinds of workload share: quotas, budgets and ways of being deleted.

use anyhow::Result;
use evenkeel_e2e::wait;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, holds, pod, same, with_cluster};

/// A workload of the pods that [`pod`] describes. `spec` sets more of its own fields.
pub(crate) fn workload(kind: &str, pod: &Value, mut spec: Value) -> Value {
    let labels = &pod["metadata"]["labels"];
    spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    let api_version = match kind {
        "Job" => {
            spec["template"]["spec"]["restartPolicy"] = "Never".into();
            "batch/v1"
        }
        "ReplicationController" => "v1",
        _ => {
            spec["selector"] = json!({"matchLabels": labels});
            "apps/v1"
        }
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": pod["metadata"], "spec": spec})
}

impl Cluster {
    /// Waits until a condition of the object has this status and reason, as in `True Completed`.
    pub(crate) fn await_condition(&self, object: &str, sort: &str, expected: &str) -> Result<()> {
        self.await_field(object, &format!(r#".status.conditions[?(@.type=="{sort}")]['status','reason']"#), expected)
    }
}

#[test]
fn every_kind_of_workload_is_counted_orphans_its_pods_and_takes_them_along() -> Result<()> {
    with_cluster(|cluster| {
        let counted = "count/jobs.batch,count/statefulsets.apps,count/daemonsets.apps,replicationcontrollers,pods";
        cluster.run(&format!("oc create quota all --hard={}=4", counted.replace(',', "=1,")))?;
        cluster.await_field("quota/all", ".status.used.*", "0 0 0 0 0")?;
        let own_selector = json!({"manualSelector": true, "selector": {"matchLabels": {"app": "job"}}});
        let kinds = ["Job", "StatefulSet", "DaemonSet", "ReplicationController"];
        let manifests = kinds.map(|kind| {
            let spec = if kind == "Job" { own_selector.clone() } else { json!({}) };
            workload(kind, &pod(&kind.to_lowercase(), STAY, json!({})), spec)
        });
        let all = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
        cluster.apply(&all)?;
        cluster.await_field("pods", ".items[*].status.phase", "Running Running Running Running")?;
        cluster.await_field(
            "quota/all",
            ".status.used['count/jobs\\.batch','replicationcontrollers','pods']",
            "1 1 4",
        )?;
        let uids = cluster.field("pods", ".items[*].metadata.uid")?;

        let workloads = kinds.join(",");
        cluster.run(&format!("oc delete {workloads} --all --cascade=orphan"))?;
        cluster.await_field("pods", ".items[*].metadata['ownerReferences','finalizers']", "")?;
        cluster.await_field(
            "quota/all",
            ".status.used['count/statefulsets\\.apps','count/daemonsets\\.apps']",
            "0 0",
        )?;
        cluster.await_field("quota/all", ".status.used['count/jobs\\.batch','replicationcontrollers']", "0 0")?;
        cluster.apply(&all)?;
        let owners = "DaemonSet Job ReplicationController StatefulSet";
        cluster.await_field("pods", ".items[*].metadata.ownerReferences[*].kind", owners)?;
        same(cluster.field("pods", ".items[*].metadata.uid")?, uids)?;

        cluster.run("oc scale rc/replicationcontroller --replicas=2")?;
        cluster.await_condition("rc/replicationcontroller", "ReplicaFailure", "True FailedCreate")?;
        cluster.run("oc delete quota all")?;
        cluster.await_field("rc/replicationcontroller", ".status.readyReplicas", "2")?;

        cluster.run(&format!("oc delete {workloads} --all --cascade=foreground"))?;
        same(cluster.run("oc get pods,controllerrevisions -o name")?, "")
    })
}

#[test]
fn a_drain_waits_for_the_disruption_budget() -> Result<()> {
    with_cluster(|cluster| {
        cluster.serve("web", 2)?;
        // No pod of such a Deployment is replaced before it is evicted, so only the budget holds the drain up.
        cluster.run(r#"oc patch deployment web -p {"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}"#)?;
        cluster.run("oc create pdb web --selector=app=web --max-unavailable=1")?;
        let figures = ".status['expectedPods','currentHealthy','disruptionsAllowed']";
        cluster.await_field("pdb/web", figures, "2 2 1")?;

        // There is no other node, so the first pod's replacement stays pending.
        let drain = "oc adm drain node1 --pod-selector=app=web";
        holds(&cluster.refused(&format!("{drain} --timeout=4s"))?, &["disruption budget"])?;
        cluster.await_field("pdb/web", figures, "2 1 0")?;
        cluster.await_condition("pdb/web", "DisruptionAllowed", "False InsufficientPods")?;

        cluster.run(r#"oc patch pdb web --type=merge -p {"spec":{"maxUnavailable":"100%"}}"#)?;
        cluster.await_field("pdb/web", figures, "2 1 1")?;
        cluster.run(drain)?;
        cluster.await_field("pods", ".items[*].status.phase", "Pending Pending")?;
        cluster.run("oc adm uncordon node1")?;
        cluster.await_field("pdb/web", figures, "2 2 2")
    })
}

#[test]
fn a_budget_asks_a_custom_controller_for_its_scale() -> Result<()> {
    with_cluster(|cluster| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let scale = json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": scale});
        let names = json!({"plural": "herds", "kind": "Herd"});
        cluster.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "herds.example.com"},
            "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
        }))?;
        cluster.run("oc wait --for=condition=Established crd/herds.example.com")?;
        let mut herd = json!({"apiVersion": "example.com/v1", "kind": "Herd"});
        cluster.apply(
            json!({"apiVersion": "example.com/v1", "kind": "Herd", "metadata": {"name": "goats"}, "spec": {"size": 4}}),
        )?;
        (herd["name"], herd["controller"]) = ("goats".into(), true.into());
        herd["uid"] = cluster.field("herd/goats", ".metadata.uid")?.into();
        let mut goat = pod("goat", STAY, json!({}));
        goat["metadata"]["ownerReferences"] = json!([herd]);
        cluster.start(&goat)?;
        cluster.run("oc create pdb goats --selector=app=goat --min-available=50%")?;
        // Upstream learns of a new kind late, and looks again only when the budget changes.
        wait::until("the budget's figures", || {
            cluster.run("oc annotate pdb goats looked=again")?;
            cluster.run("oc annotate pdb goats looked-")?;
            same(cluster.field("pdb/goats", ".status['expectedPods','desiredHealthy','currentHealthy']")?, "4 2 1")
        })
    })
}
