//! Webhooks, aggregated APIs, finalizers and budgets: what stands in the way of a write.

use anyhow::Result;
use evenkeel_e2e::process::{Run, Running};
use serde_json::{Value, json};

use super::{fault, merged, object, service, web};
use crate::cluster::{holds, with_cluster, with_evenkeel};

/// It checks every new pod.
fn webhook(namespace: &str) -> Value {
    let hook = json!({
        "name": "pods.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": namespace, "name": "web", "port": 80}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    });
    object("admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration", "gate", json!({"webhooks": [hook]}))
}

#[test]
fn a_webhook_that_blocks_its_own_recovery_or_is_gone() -> Result<()> {
    with_cluster(|cluster| {
        cluster.apply_in("hooks", &[web(json!({})), service(json!({}))])?;
        cluster.await_healthy("service/web -n hooks")?;
        cluster.apply(webhook("hooks"))?;
        evenkeel_e2e::wait::until("the webhook", || {
            cluster.refused("oc run -n hooks trial --image=x --dry-run=server")
        })?;
        cluster.run("oc delete pods --all -n hooks")?;
        cluster.apply_in("shop", &[web(json!({}))])?;
        let root = "webhook-deadlock validatingwebhookconfiguration/gate";
        cluster.blames("deployment/web -n shop", root, &["The cycle"])?;
        cluster.paste(&cluster.blames("", root, &["deployment/web", "service/web"])?)?;
        cluster.run("oc rollout restart deployment/web -n hooks")?;
        cluster.await_healthy("deployment/web -n hooks")?;

        cluster.run("oc delete service/web -n hooks")?;
        cluster
            .blames("deployment/web -n shop", "webhook-down validatingwebhookconfiguration/gate", &["doesn't exist"])
            .map(drop)
    })
}

#[test]
fn the_platform_returns_under_a_webhook_that_blocks_every_pod() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.serve("web", 1)?;
        cluster.apply(webhook("default"))?;
        cluster.run("oc delete pods --all")?;
        evenkeel_e2e::platform::evenkeel("down")?.succeeds()?;
        cluster.platform.supervisor.finish()?;
        cluster.platform.resume("")?;
        cluster.blames("", "webhook-deadlock validatingwebhookconfiguration/gate", &["The cycle"])?;
        ["co/api", "co/dns", "co/network", "co/router", "node/node1"]
            .iter()
            .try_for_each(|it| cluster.await_healthy(it))?;
        holds(&cluster.refused("oc run user --image=x")?, &["pods.example.com"])
    })
}

#[test]
fn deletions_that_never_end() -> Result<()> {
    let held = object("v1/ConfigMap", "held", json!({"metadata": {"finalizers": ["example.com/backup"]}}));
    let spec = json!({"group": "fruit.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, "insecureSkipTLSVerify": true});
    let api = object(
        "apiregistration.k8s.io/v1/APIService",
        "v1.fruit.example.com",
        json!({"spec": merged(spec, json!({"service": {"namespace": "default", "name": "fruit"}}))}),
    );
    with_cluster(|cluster| {
        cluster.apply_in("held", &[held])?;
        cluster.run("oc delete namespace held --wait=false")?;
        cluster.blames("", "finalizer-blocks configmap/held", &[])?;
        cluster.paste(&cluster.blames(
            "namespace/held",
            "finalizer-blocks configmap/held",
            &["example.com/backup"],
        )?)?;
        cluster.await_none("namespace/held")?;

        let root = "api-unavailable apiservice/v1.fruit.example.com";
        cluster.apply(api)?;
        cluster.blames("apiservice/v1.fruit.example.com", root, &["fruit doesn't exist"])?;
        cluster.apply_in("empty", &[])?;
        cluster.run("oc delete namespace empty --wait=false")?;
        cluster.blames("", root, &["namespace/empty"])?;
        cluster.paste(&cluster.blames("namespace/empty", root, &["can't be deleted"])?)?;
        cluster.await_none("namespace/empty")
    })
}

#[test]
fn a_budget_that_blocks_a_drain() -> Result<()> {
    let budget = object(
        "policy/v1/PodDisruptionBudget",
        "keep",
        json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}),
    );
    with_cluster(|cluster| {
        cluster.apply_in("shop", &[web(json!({})), budget])?;
        cluster.await_healthy("deployment/web -n shop")?;
        cluster.await_healthy("node/node1")?;
        let mut drain = Running::start(&mut cluster.command("oc adm drain node1 --ignore-daemonsets"))?;
        let root = "budget-blocks-drain poddisruptionbudget/keep";
        cluster.diagnoses(&[fault("shop", "node/node1", root, []).saying(&["pod/web-", "minAvailable 1"])])?;
        cluster.paste(&cluster.blames("", root, &[])?)?;
        anyhow::ensure!(drain.finish()?.status.success());
        cluster.paste(&cluster.blames("deployment/web -n shop", "no-node-fits pod/web-", &["cordoned"])?)?;
        cluster.await_healthy("")
    })
}
