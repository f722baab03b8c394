//! Templates and their instances, in the hands of an ordinary user.

use anyhow::{Result, ensure};
use evenkeel_e2e::backend;
use evenkeel_e2e::process::Run;
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel};
use crate::deployment_configs::config;

/// The project `shop`, which `ada` may edit.
fn enter_shop(cluster: &Cluster) -> Result<()> {
    cluster.enter_namespace("shop")?;
    cluster.run("oc create rolebinding ada --clusterrole=edit --user=ada")?;
    cluster.await_output("oc auth can-i create templateinstances --as=ada", &["yes"])
}

fn template(objects: Value) -> Value {
    let parameters = json!([
        {"name": "NAME", "required": true}, {"name": "REPLICAS", "value": "1"},
        {"name": "PASSWORD", "generate": "expression", "from": "[a-z]{12}"},
    ]);
    json!({
        "apiVersion": "template.openshift.io/v1", "kind": "Template", "metadata": {"name": "site"},
        "parameters": parameters, "labels": {"from": "site"}, "message": "Made ${NAME}", "objects": objects,
    })
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// A Secret, a Service, and a DeploymentConfig in the form that it had before it had a group.
fn site() -> Value {
    let mut web = config("${NAME}", json!({"replicas": "${{REPLICAS}}"}));
    web["apiVersion"] = json!("v1");
    web["metadata"]["annotations"] = json!({"template.alpha.openshift.io/wait-for-ready": "true"});
    template(json!([
        secret("${NAME}", json!({"password": "${PASSWORD}"})),
        backend::service("${NAME}", "${NAME}"),
        web
    ]))
}

fn instantiate(cluster: &Cluster, name: &str, template: Value) -> Result<()> {
    let instance = json!({
        "apiVersion": "template.openshift.io/v1", "kind": "TemplateInstance", "metadata": {"name": name},
        "spec": {"template": template, "secret": {"name": "values"}},
    });
    cluster.command("oc create --as=ada -f -").input(&instance.to_string())?.succeeds().map(drop)
}

fn await_failure(cluster: &Cluster, name: &str, why: &str) -> Result<()> {
    let instance = format!("templateinstance/{name}");
    cluster.await_condition(&instance, "InstantiateFailure", "True Failed")?;
    holds(&cluster.field(&instance, ".status.conditions[0].message")?, &[why])
}

#[test]
fn a_shared_template_becomes_an_application_that_oc_can_describe() -> Result<()> {
    with_evenkeel(|cluster| {
        enter_shop(cluster)?;
        cluster.command("oc create -n openshift -f -").input(&site().to_string())?.succeeds()?;
        holds(&cluster.run("oc get templates -n openshift --as=ada")?, &["site", "3 (1 blank)"])?;
        for line in ["oc new-app --template=site --as=ada", "oc process openshift//site --as=ada"] {
            holds(&cluster.refused(line)?, &["parameter NAME is required"])?;
        }
        same(cluster.run("oc get all,secrets -o name")?, "")?;

        let told = cluster.run("oc new-app site -p NAME=web -p REPLICAS=2 --as=ada")?;
        holds(&told, &["Made web", "# generated", "Success"])?;
        cluster.run("oc rollout status dc/web --as=ada")?;
        cluster.run("oc expose service web --as=ada")?;
        let all =
            ["pod/web-1-", "replicationcontroller/web-1", "service/web", "deploymentconfig.apps.openshift.io/web"];
        let listed = cluster.run("oc get all --as=ada")?;
        holds(&listed, &all)?;
        holds(&listed, &["route.route.openshift.io/web", "REVISION", "TRIGGERED BY"])?;
        let status = cluster.run("oc status --suggest --as=ada")?;
        holds(
            &status,
            &["In project shop", "http://web-shop.apps.localhost", "dc/web deploys", "#1 deployed", "2 pods"],
        )?;
        ensure!(!status.contains("Warnings:") && !status.contains("Errors:"), "{status}");
        holds(&cluster.run("oc describe dc/web --as=ada")?, &["Deployment #1 (latest)", "Complete"])?;
        holds(&cluster.run("oc version")?, &["Server Version: 4.21", "Kubernetes Version: v1.34"])?;
        holds(&cluster.command("oc idle web --as=ada").outcome()?.stderr, &["doesn't wake an idled Service"])?;

        cluster.run("oc delete all,secrets -l from=site --as=ada")?;
        cluster.await_none("all,secrets")
    })
}

#[test]
fn an_instance_makes_what_its_requester_could_and_takes_it_along() -> Result<()> {
    with_evenkeel(|cluster| {
        enter_shop(cluster)?;
        cluster.apply(secret("values", json!({"OTHER": "x"})))?;
        instantiate(cluster, "unnamed", site())?;
        await_failure(cluster, "unnamed", "parameter NAME is required")?;
        cluster.apply(secret("values", json!({"NAME": "web"})))?;

        let (harmless, mut elsewhere) = (secret("harmless", json!({})), secret("foreign", json!({})));
        elsewhere["metadata"]["namespace"] = json!("${NAME}");
        instantiate(cluster, "foreign", template(json!([harmless, elsewhere])))?;
        await_failure(cluster, "foreign", "may not create secrets in web")?;
        let privileged = pod("root", STAY, json!({"securityContext": {"privileged": true}}));
        instantiate(cluster, "privileged", template(json!([privileged])))?;
        await_failure(cluster, "privileged", "security context constraint")?;
        for (name, version, kind, why) in [
            ("outdated", "apps/v1beta1", "Deployment", "isn't served"),
            ("nested", "template.openshift.io/v1", "TemplateInstance", "may not create another"),
        ] {
            let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}});
            instantiate(cluster, name, template(json!([harmless, object])))?;
            await_failure(cluster, name, why)?;
        }
        same(cluster.run("oc get all,secrets -o name")?, "secret/values")?;
        let review =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "metadata": {"name": "a"}});
        instantiate(cluster, "fleeting", template(json!([review])))?;
        cluster.await_condition("templateinstance/fleeting", "Ready", "True Created")?;

        cluster.run("oc adm cordon node1")?;
        instantiate(cluster, "web", site())?;
        cluster.await_field(
            "templateinstance/web",
            ".status.conditions[*].message",
            "Waiting for DeploymentConfig web",
        )?;
        cluster.run("oc delete service web")?;
        cluster.run("oc adm uncordon node1")?;
        cluster.await_condition("templateinstance/web", "Ready", "True Created")?;
        same(cluster.field("dc/web", ".status.availableReplicas")?, "1")?;

        cluster.run("oc delete rolebinding ada")?;
        cluster.run("oc delete templateinstances --all")?;
        cluster.await_none("all,secrets -l template.openshift.io/template-instance-owner")?;
        cluster.await_field("all,secrets", ".items[*].metadata.name", "values")
    })
}
