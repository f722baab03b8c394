//! DaemonSets.

use anyhow::Result;
use evenkeel_e2e::process::Run;
use serde_json::json;

use crate::cluster::{STAY, holds, pod, same, with_cluster, with_nodes};
use crate::workloads::workload;

#[test]
fn a_daemon_set_follows_its_nodes_and_rolls_out_both_ways() -> Result<()> {
    with_cluster(|cluster| {
        let mut agent = pod("agent", STAY, json!({"env": [{"name": "V", "value": "1"}]}));
        agent["spec"]["nodeSelector"] = json!({"agents": "yes"});
        cluster.apply(workload("DaemonSet", &agent, json!({})))?;
        cluster.await_field("ds/agent", ".status['observedGeneration','desiredNumberScheduled']", "1 0")?;
        cluster.run("oc adm cordon node1")?;
        cluster.run("oc label node node1 agents=yes")?;
        cluster.await_field("ds/agent", ".status.numberAvailable", "1")?;

        let versions = ".items[*].spec.containers[0].env[0].value";
        cluster.run("oc set env ds/agent V=2")?;
        cluster.run("oc rollout status ds/agent")?;
        cluster.await_field("pods", versions, "2")?;

        // The old pod stays until the new one is available, which this holds off.
        let surge = r#""updateStrategy":{"rollingUpdate":{"maxSurge":1,"maxUnavailable":0}}"#;
        cluster.run(&format!(r#"oc patch ds agent -p {{"spec":{{"minReadySeconds":1000,{surge}}}}}"#))?;
        cluster.run("oc rollout undo ds/agent")?;
        cluster.await_field("pods", ".items[*].status.containerStatuses[0].ready", "true true")?;
        cluster.run(r#"oc patch ds agent -p {"spec":{"minReadySeconds":0}}"#)?;
        cluster.await_field("pods", versions, "1")?;
        same(cluster.field("controllerrevisions --sort-by=.revision", ".items[*].revision")?, "2 3")?;

        cluster.run("oc label node node1 agents-")?;
        cluster.await_none("pods")
    })
}

#[test]
fn a_daemon_whose_probes_fail_leaves_its_endpoints_and_is_restarted() -> Result<()> {
    with_cluster(|cluster| {
        let probe = |file: &str| json!({"exec": {"command": ["test", "!", "-e", file]}, "periodSeconds": 1, "failureThreshold": 1});
        let probes = json!({"readinessProbe": probe("/tmp/unready"), "livenessProbe": probe("/tmp/dead")});
        cluster.apply(workload("DaemonSet", &pod("broker", STAY, probes), json!({})))?;
        cluster.run("oc create service clusterip broker --tcp=80:8080")?;
        let (ready, unready) = (".subsets[*].addresses[*].nodeName", ".subsets[*].notReadyAddresses[*].nodeName");
        cluster.await_field("endpoints/broker", ready, "node1")?;

        cluster.shell("ds/broker", "mkdir -p /tmp; touch /tmp/unready").succeeds()?;
        cluster.await_field("endpoints/broker", unready, "node1")?;
        same(cluster.field("endpoints/broker", ready)?, "")?;
        cluster.await_field("ds/broker", ".status['numberReady','numberUnavailable']", "0 1")?;

        // The command may die with its container. The restart shows that it ran.
        cluster.shell("ds/broker", "touch /tmp/dead").output()?;
        cluster.await_field("pods", ".items[*].status.containerStatuses[0].restartCount", "1")?;
        cluster.await_output(
            "oc get events",
            &["Unhealthy", "Readiness probe failed", "Liveness probe failed", "Killing"],
        )?;
        cluster.await_field("endpoints/broker", ready, "node1")
    })
}

#[test]
fn a_daemon_set_honours_its_projects_selector_and_makes_no_doomed_pod() -> Result<()> {
    with_nodes(2, |cluster, _| {
        cluster.run("oc label node node1 zone=a")?;
        cluster.run("oc label node node2 zone=b")?;
        cluster.run(r#"oc patch scheduler cluster --type=merge -p {"spec":{"defaultNodeSelector":"zone=a"}}"#)?;
        cluster.enter_namespace("agents")?;
        cluster.apply(workload("DaemonSet", &pod("agent", STAY, json!({})), json!({})))?;
        let runs_on = |nodes: &str| {
            cluster.await_field("pods --sort-by=.spec.nodeName", ".items[*].spec.nodeName", nodes)?;
            cluster.await_field("ds/agent", ".status.numberReady", &nodes.split_whitespace().count().to_string())
        };
        runs_on("node1")?;
        for (selector, nodes) in [("", "node1 node2"), ("zone=b", "node2")] {
            cluster.run(&format!("oc annotate --overwrite namespace agents openshift.io/node-selector={selector}"))?;
            runs_on(nodes)?;
        }

        cluster.run(r#"oc patch ds agent -p {"spec":{"template":{"spec":{"nodeSelector":{"zone":"a"}}}}}"#)?;
        runs_on("")?;
        holds(&cluster.field("ds/agent", ".status.conditions")?, &["NodeSelectorConflict", "zone=a", "zone=b"])?;
        cluster.run("oc annotate namespace agents openshift.io/node-selector-")?;
        runs_on("node1")?;
        same(cluster.field("ds/agent", ".status.conditions")?, "")?;
        same(cluster.run("oc get events -o name --field-selector=reason=FailedCreate")?, "")?;
        same(cluster.run("oc get events -o name --field-selector=reason=FailedScheduling")?, "")
    })
}
