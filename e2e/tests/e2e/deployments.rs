//! A user's everyday commands, with each client.

use std::collections::BTreeSet;

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::{http, wait};

use crate::cluster::{APP, Cluster, SHELL, holds, is_against_upstream, same, with_cluster};

const MANIFEST: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
        - name: shop
          image: 127.0.0.1:5000/shell:1
          env: [{name: COLOUR, value: red}, {name: SPARE, value: set}]
          ports: [{name: web, containerPort: 8080}]
          readinessProbe: {httpGet: {port: web}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80, targetPort: web}]
";

/// Waits until the Deployment has rolled out and its old pods are gone. Returns the names of its pods.
fn rolled_out(cluster: &Cluster, client: &str, name: &str, replicas: usize) -> Result<BTreeSet<String>> {
    holds(&cluster.run(&format!("{client} rollout status deployment/{name}"))?, &["successfully rolled out"])?;
    wait::until("the old pods to go", || {
        let names = cluster.field(&format!("pods -l app={name}"), ".items[*].metadata.name")?;
        let names: BTreeSet<String> = names.split_whitespace().map(str::to_owned).collect();
        same(names.len(), replicas).map(|()| names)
    })
}

fn await_answers_from(cluster: &Cluster, service: &str, pods: &BTreeSet<String>) -> Result<()> {
    let address = format!("{}:80", cluster.field(&format!("service/{service}"), ".spec.clusterIP")?);
    wait::until("every pod, and no other, to answer through the Service", || {
        same(&(0..50).map(|_| http::get(&address)).collect::<Result<BTreeSet<_>>>()?, pods)
    })
}

fn applies(cluster: &Cluster, client: &str) -> Result<()> {
    let apply = |manifest: &str| cluster.command(&format!("{client} apply -f -")).input(manifest)?.succeeds();
    same(apply(MANIFEST)?, "deployment.apps/shop created\nservice/shop created")?;
    await_answers_from(cluster, "shop", &rolled_out(cluster, client, "shop", 2)?)?;
    same(apply(MANIFEST)?, "deployment.apps/shop unchanged\nservice/shop unchanged")?;

    let changed = MANIFEST.replace("red}, {name: SPARE, value: set}", "blue}");
    same(apply(&changed)?, "deployment.apps/shop configured\nservice/shop unchanged")?;
    await_answers_from(cluster, "shop", &rolled_out(cluster, client, "shop", 2)?)?;
    let script = "echo $COLOUR ${SPARE:-unset}";
    same(cluster.command(&format!("{client} exec deployment/shop -- sh -c")).arg(script).succeeds()?, "blue unset")?;
    same(cluster.run(&format!("{client} logs deployment/shop"))?, "listening on 8080")?;

    cluster.command(&format!("{client} delete -f -")).input(MANIFEST)?.succeeds()?;
    cluster.await_none("deployments,replicasets,pods")?;
    cluster.await_none("service/shop endpoints/shop")
}

#[test]
fn oc_applies_changes_and_deletes_a_manifest() -> Result<()> {
    with_cluster(|cluster| applies(cluster, "oc"))
}

#[test]
fn kubectl_applies_changes_and_deletes_a_manifest() -> Result<()> {
    with_cluster(|cluster| applies(cluster, "kubectl"))
}

fn inspects(cluster: &Cluster, client: &str) -> Result<()> {
    let run = |line: &str| cluster.run(&format!("{client} {line}"));
    let pod = cluster.field("pods", ".items[0].metadata.name")?;
    let address = cluster.field("pods", ".items[0].status.podIP")?;
    holds(&run("get all")?, &[&format!("pod/{pod}"), "service/web", "deployment.apps/web", "replicaset.apps/web-"])?;
    holds(&run("get pods -o wide")?, &["READY", "1/1", "Running", "NODE", "node1", &address])?;
    let roles = if is_against_upstream() { "<none>" } else { "control-plane,master,worker" };
    holds(&run("get nodes")?, &["node1", " Ready", roles])?;
    holds(&run("get deployment web -o yaml")?, &["kind: Deployment", "availableReplicas: 1", "maxSurge: 25%"])?;
    holds(&run("describe deployment web")?, &["1 desired | 1 updated", "NewReplicaSetAvailable"])?;
    holds(&run("describe service web")?, &[&format!("{address}:8080")])?;
    holds(&run("describe node node1")?, &["Allocatable:", &pod])?;
    cluster.await_output(&format!("{client} describe pod {pod}"), &[APP, "Scheduled", "Pulled", "Created", "Started"])
}

#[test]
fn both_clients_get_describe_watch_edit_and_scale() -> Result<()> {
    with_cluster(|cluster| {
        cluster.run(&format!("oc create deployment web --image={APP} --port=8080"))?;
        cluster.run("oc expose deployment web --port=80 --target-port=8080")?;
        for client in ["oc", "kubectl"] {
            await_answers_from(cluster, "web", &rolled_out(cluster, client, "web", 1)?)?;
            inspects(cluster, client)?;

            let mut watch = Running::start(&mut cluster.command(&format!("{client} get deployment web --watch")))?;
            watch.prints(" 1/1 ")?;
            let mut edit = cluster.command(&format!("{client} edit deployment web"));
            edit.env("KUBE_EDITOR", "sed -i 's/^  replicas: 1$/  replicas: 3/'");
            same(edit.succeeds()?, "deployment.apps/web edited")?;
            watch.prints(" 3/3 ")?;
            await_answers_from(cluster, "web", &rolled_out(cluster, client, "web", 3)?)?;

            cluster.run(&format!("{client} scale deployment web --replicas=1"))?;
        }
        await_answers_from(cluster, "web", &rolled_out(cluster, "oc", "web", 1)?)
    })
}

#[test]
fn both_clients_roll_a_new_image_out_and_back() -> Result<()> {
    with_cluster(|cluster| {
        let version = || cluster.shell("deployment/web", "echo ${VERSION:-1}").succeeds();
        for client in ["oc", "kubectl"] {
            let run = |line: &str| cluster.run(&format!("{client} {line}"));
            run(&format!("create deployment web --image={SHELL} --replicas=2"))?;
            run("expose deployment web --port=80 --target-port=8080")?;
            rolled_out(cluster, client, "web", 2)?;

            run("set image deployment/web shell=127.0.0.1:5000/shell:2")?;
            await_answers_from(cluster, "web", &rolled_out(cluster, client, "web", 2)?)?;
            same(version()?, "2")?;
            holds(&run("rollout history deployment/web")?, &["\n1 ", "\n2 "])?;

            run("rollout undo deployment/web")?;
            await_answers_from(cluster, "web", &rolled_out(cluster, client, "web", 2)?)?;
            same(version()?, "1")?;
            holds(&run("rollout history deployment/web")?, &["\n2 ", "\n3 "])?;

            run("delete deployment,service web")?;
            cluster.await_none("pods,replicasets")?;
        }
        Ok(())
    })
}
