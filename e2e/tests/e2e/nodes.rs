//! What a node measures, and how it looks after itself.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use crate::cluster::{SHELL, STAY, holds, pod, same, with_evenkeel};

/// The millicores and mebibytes in the line of `adm top` that has the word `name`.
fn figures(output: &str, name: &str) -> Result<(u64, u64)> {
    let line = output.lines().find(|line| line.split_whitespace().any(|word| word == name));
    let amount = |unit: &str| line?.split_whitespace().find_map(|word| word.strip_suffix(unit)?.parse().ok());
    amount("m").zip(amount("Mi")).with_context(|| format!("no figures for {name} in:\n{output}"))
}

#[test]
fn top_shows_what_containers_and_nodes_use() -> Result<()> {
    with_evenkeel(|cluster| {
        let script = "head -c 40m /dev/zero >/dev/shm/ballast; while :; do :; done";
        let mut busy = pod("busy", script, json!({"resources": {"limits": {"cpu": "100m"}}}));
        let idle = json!({"name": "idle", "image": SHELL, "command": ["sleep", "1000"]});
        busy["spec"]["containers"].as_array_mut().context("no containers")?.push(idle);
        cluster.start(&busy)?;
        cluster.start(&pod("quiet", STAY, json!({})))?;
        wait::until("the figures to settle", || {
            let top = cluster.run("oc adm top pods --containers -l app=busy")?;
            let (main, idle) = (figures(&top, "main")?, figures(&top, "idle")?);
            ensure!(matches!((main, idle), ((20..=120, 40..=50), (0..=5, 0..=10))) && !top.contains("quiet"), "{top}");
            Ok(())
        })?;
        let table = cluster.run("kubectl get podmetrics --field-selector metadata.name!=busy")?;
        holds(&table, &["CPU", "MEMORY", "WINDOW", "quiet"])?;
        same(table.lines().count(), 2)?;
        holds(&cluster.refused("oc adm top pod absent")?, &["not found"])?;
        holds(&cluster.run("oc explain podmetrics.containers")?, &["usage"])?;

        // A node that takes connections and never answers.
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": silent.local_addr()?.port()}},
        });
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "dead"}, "status": status}))?;
        let top = cluster.command("oc adm top nodes").outcome()?;
        ensure!(matches!(figures(&top.stdout, "node1")?, (20.., 40..)), "{top:?}");
        holds(&top.stderr, &["node dead gave no figures"])?;

        let available = r#".status.conditions[?(@.type=="Available")].reason"#;
        let name = "v1beta1.metrics.k8s.io";
        cluster.await_field(&format!("apiservice/{name}"), available, "Local")?;
        let spec = json!({
            "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": "metrics-server"}, "insecureSkipTLSVerify": true,
        });
        let own = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}, "spec": spec});
        cluster.command("oc apply --server-side -f -").input(&own.to_string())?.succeeds()?;
        cluster.await_field(&format!("apiservice/{name}"), available, "ServiceNotFound")?;
        holds(&cluster.refused("oc get --raw /apis/metrics.k8s.io/v1beta1/pods")?, &["unavailable"])?;
        cluster.run(&format!("oc delete apiservice {name} --wait=false"))?;
        cluster.await_output("oc get --raw /apis/metrics.k8s.io/v1beta1/pods", &["PodMetricsList", "quiet"])
    })
}
