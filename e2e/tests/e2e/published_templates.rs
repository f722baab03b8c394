//! The templates that OpenShift publishes, which aren't part of the project.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::process::Run;
use serde_json::{Value, json};

use crate::cluster::{Cluster, holds, same, with_evenkeel};

/// Its Deployment has a DeploymentConfig's form of selector, which leaves an empty one. Kubernetes refuses that too.
const FAULTY: (&str, &str) = ("dancer-mysql-example.json", r#"The Deployment "database" is invalid: spec.selector"#);

fn folder() -> PathBuf {
    evenkeel_e2e::root().join("../shared/samples/templates")
}

/// The processed objects. Each parameter that would be generated, or has to be given, gets the same value.
fn process(cluster: &Cluster, template: &Value, flags: &str) -> Result<Vec<Value>> {
    let parameters = template["parameters"].as_array().into_iter().flatten();
    let open = parameters.filter(|it| it["value"].as_str().is_none_or(str::is_empty));
    let pinned = open.filter(|it| it["generate"] == "expression" || it["required"] == true);
    let mut command = cluster.command(&format!("oc process -f - -o json {flags}"));
    command.args(pinned.filter_map(|it| Some(format!("--param={}=pinned", it["name"].as_str()?))));
    let mut list: Value = serde_json::from_str(&command.input(&template.to_string())?.succeeds()?)?;
    Ok(serde_json::from_value(list["items"].take())?)
}

/// On OpenShift, the monitoring operator defines it.
fn service_monitor_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[test]
fn each_gives_what_oc_gives_and_its_objects_are_accepted() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.apply(service_monitor_definition())?;
        cluster.await_condition(
            "crd/servicemonitors.monitoring.coreos.com",
            "Established",
            "True InitialNamesAccepted",
        )?;
        let paths = fs::read_dir(folder())?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        ensure!(!paths.is_empty(), "there are no templates");
        for (index, path) in paths.iter().enumerate() {
            let check = || {
                let template: Value = serde_json::from_slice(&fs::read(path)?)?;
                let mut objects = process(cluster, &template, "")?;
                same(&objects, &process(cluster, &template, "--local")?)?;
                let namespace = format!("sample-{index}");
                objects.insert(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
                let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
                let created = cluster.command(&format!("oc create -n {namespace} -f -")).input(&list)?.outcome()?;
                let refusals = usize::from(path.ends_with(FAULTY.0));
                holds(&created.stderr, &[FAULTY.1][..refusals])?;
                same(created.stdout.lines().count(), objects.len() - refusals).context(created.stderr)
            };
            check().with_context(|| path.display().to_string())?;
        }
        Ok(())
    })
}

#[test]
fn postgresql_runs_restricted_with_its_generated_password() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.enter_namespace("shop")?;
        cluster.command("oc create -n openshift -f").arg(folder().join("postgresql-persistent.json")).succeeds()?;
        let told = cluster.run("oc new-app --template=postgresql-persistent")?;
        let value = |label: &str| told.lines().find_map(|line| line.trim().strip_prefix(label)).context(told.clone());
        let (user, password) = (value("Username: ")?, value("Password: ")?);
        same((user.len(), password.len()), (7, 16))?;
        cluster.run("oc set image deployment/postgresql postgresql=127.0.0.1:5000/postgresql:1")?;
        cluster.run("oc rollout status deployment/postgresql")?;
        same(cluster.field("pods", r".items[*].metadata.annotations.openshift\.io/scc")?, "restricted-v2")?;
        let ask = |password: &str| {
            let address = format!("postgresql://{user}:{password}@postgresql/sampledb");
            cluster.shell("deployment/postgresql", &format!("psql {address} -Atc 'select 6 * 7'"))
        };
        same(ask(password).succeeds()?, "42")?;
        holds(&ask("wrong").fails()?, &["password authentication failed"])
    })
}
