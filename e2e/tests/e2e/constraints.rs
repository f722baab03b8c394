//! SecurityContextConstraints, as seen from inside a pod.

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::process::Run;
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel, with_spec};
use crate::people::with_control_plane;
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
        let review = || cluster.run("oc adm policy scc-review deployment/web");
        ensure!(!review()?.contains("anyuid"));
        cluster.run("oc adm policy add-scc-to-user anyuid -z default -n shop")?;
        // oc forgets the kind of an object that it has fetched.
        holds(&review()?, &["/web", "default", "anyuid"])?;
        cluster.run("oc rollout status deployment/web")?;
        cluster.await_field("pods", r".items[*].metadata.annotations.openshift\.io/scc", "anyuid")?;
        same(cluster.shell("deployment/web", "id -u").succeeds()?, "0")
    })
}

/// Its next holder may be another project's pod, which a Route would then reach past its network policies.
#[test]
fn no_service_keeps_the_address_of_a_pod_that_is_gone() -> Result<()> {
    with_control_plane(|cluster| {
        cluster.enter_namespace("shop")?;
        cluster.run("oc run web --image=none --port=80")?;
        cluster.run(r#"oc patch pod web --subresource=status -p {"status":{"podIP":"10.128.0.9"}}"#)?;
        cluster.run("oc expose pod web --name=loose")?;
        cluster.run("oc expose pod web --name=held")?;
        cluster.await_field("endpoints/loose", ".subsets[*].notReadyAddresses[*].ip", "10.128.0.9")?;
        cluster.run(r#"oc patch service loose -p {"spec":{"selector":null}}"#)?;
        cluster.run(r#"oc patch service held -p {"metadata":{"finalizers":["example.com/hold"]}}"#)?;
        cluster.run("oc delete service held --wait=false")?;
        cluster.await_output("oc get endpointslices --show-labels", &["endpointslicemirroring"])?;
        let addresses = ".items[*].endpoints[*].addresses[*]";
        cluster.await_field("endpointslices", addresses, "10.128.0.9 10.128.0.9")?;
        cluster.run("oc delete pod web")?;
        cluster.await_field("endpointslices", addresses, "")
    })
}
