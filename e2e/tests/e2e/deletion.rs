//! What goes when something is deleted.

use anyhow::Result;
use evenkeel_e2e::process::{Process, Running};
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{APP, holds, pod, same, with_cluster, with_evenkeel};

fn servers_running() -> Result<usize> {
    Ok(Process::all()?.iter().filter(|process| process.name == "app").count())
}

#[test]
fn a_namespace_takes_its_content_with_it() -> Result<()> {
    with_cluster(|cluster| {
        cluster.run("oc create namespace shop")?;
        cluster.run(&format!("oc -n shop create deployment web --image={APP} --replicas=2 --port=8080"))?;
        cluster.run("oc -n shop expose deployment web")?;
        let metadata = json!({"name": "held", "namespace": "shop", "finalizers": ["example.com/hold"]});
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
        cluster.run("oc -n shop rollout status deployment/web")?;
        wait::until("both servers", || same(servers_running()?, 2))?;

        cluster.run("oc delete namespace shop --wait=false")?;
        cluster.await_output("oc get namespace shop -o yaml", &["phase: Terminating", "example.com/hold"])?;
        holds(&cluster.refused("oc -n shop create configmap late")?, &["being terminated"])?;
        same(servers_running()?, 0)?;

        cluster.run(r#"oc -n shop patch configmap held --type=merge -p {"metadata":{"finalizers":null}}"#)?;
        cluster.await_none("namespace/shop")?;
        same(cluster.run("oc -n shop get all,configmaps,serviceaccounts,endpoints,endpointslices -o name")?, "")
    })
}

#[test]
fn dependents_follow_their_owner_unless_orphaned() -> Result<()> {
    with_cluster(|cluster| {
        cluster.serve("orphans", 1)?;
        cluster.run("oc delete deployment orphans --cascade=orphan")?;
        same(cluster.field("replicasets", ".items[*].status.readyReplicas")?, "1")?;
        same(cluster.field("replicasets", ".items[*].metadata.ownerReferences")?, "")?;
        cluster.run("oc delete replicasets --all")?;
        cluster.await_none("pods")?;

        cluster.serve("foreground", 2)?;
        cluster.run("oc delete deployment foreground --cascade=foreground")?;
        same(cluster.run("oc get replicasets,pods -o name")?, "")?;

        cluster.run("oc delete services orphans foreground")?;
        cluster.await_none("endpointslices -l kubernetes.io/service-name!=kubernetes")?;
        same(servers_running()?, 0)
    })
}

#[test]
fn a_deleted_pod_gets_its_hook_its_signal_and_then_no_more_time() -> Result<()> {
    with_evenkeel(|cluster| {
        let script = "trap 'echo signalled' TERM; echo waiting; while true; do sleep 1000 & wait; done";
        let hook = json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hooked >/proc/1/fd/1"]}}});
        cluster.start(&pod("stubborn", script, json!({"lifecycle": hook})))?;
        let mut follow = Running::start(&mut cluster.command("oc logs -f stubborn"))?;
        follow.prints("waiting")?;

        cluster.run("oc delete pod stubborn --grace-period=1000 --wait=false")?;
        follow.prints("waiting\nhooked\nsignalled\n")?;
        cluster.await_output("oc get pod stubborn", &["Terminating"])?;

        cluster.run("oc delete pod stubborn --grace-period=1")?;
        wait::until("the container's processes to end", || {
            same(Process::all()?.iter().filter(|process| process.name == "sleep").count(), 0)
        })
    })
}
