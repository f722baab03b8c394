//! SecurityContextConstraints, as seen from inside a pod.

use anyhow::{Context, Result};
use evenkeel_e2e::process::Run;
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel, with_spec};
use crate::workloads::workload;

impl Cluster {
    /// Makes a namespace, and has the administrator's commands work in it.
    pub(crate) fn enter_namespace(&self, name: &str) -> Result<()> {
        self.run(&format!("oc create namespace {name}"))?;
        self.run(&format!("oc config set-context --current --namespace={name}")).map(drop)
    }
}

#[test]
fn a_restricted_pod_runs_as_its_projects_user_with_no_capability_and_a_filter() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("shop")?;
        let range = cluster.field("namespace/shop", r".metadata.annotations.openshift\.io/sa\.scc\.uid-range")?;
        let (user, _) = range.split_once('/').context("no range")?;
        let mounted = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let web = with_spec(pod("web", STAY, mounted), json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
        // Though the administrator makes the Deployment, its pods get only what their account may use.
        cluster.apply(workload("Deployment", &web, json!({})))?;
        cluster.run("oc rollout status deployment/web")?;
        same(cluster.field("pods", r".items[*].metadata.annotations.openshift\.io/scc")?, "restricted-v2")?;
        let status = cluster.shell("deployment/web", "touch /data/file; cat /proc/1/status").succeeds()?;
        let none = "0000000000000000";
        let (ids, powers) = (format!("Uid:\t{user}\t"), format!("CapEff:\t{none}\nCapBnd:\t{none}"));
        holds(&status, &[&ids, "Gid:\t0\t", &powers, "NoNewPrivs:\t1", "Seccomp:\t2"])?;
        same(cluster.shell("deployment/web", "stat -c %u:%g /data/file").succeeds()?, format!("{user}:{user}"))?;

        cluster
            .run(r#"oc patch deployment web -p {"spec":{"template":{"spec":{"securityContext":{"runAsUser":0}}}}}"#)?;
        let objection =
            "provider restricted-v2: spec.securityContext.runAsUser: Invalid value: 0: must be in the ranges";
        cluster.await_output("oc get events", &["FailedCreate", "provider \"anyuid\": Forbidden", objection])?;
        cluster.run("oc adm policy add-scc-to-user anyuid -z default -n shop")?;
        cluster.run("oc rollout status deployment/web")?;
        cluster.await_field("pods", r".items[*].metadata.annotations.openshift\.io/scc", "anyuid")?;
        same(cluster.shell("deployment/web", "id -u").succeeds()?, "0")
    })
}
