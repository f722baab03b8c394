//! What a node measures, and how it looks after itself.

use std::fs;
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

#[test]
fn node_logs_show_files_and_the_audit_log_and_nothing_else() -> Result<()> {
    with_evenkeel(|cluster| {
        fs::create_dir("/var/log/shop")?;
        fs::write("/var/log/shop/orders.log", "one order\n")?;
        std::os::unix::fs::symlink(&cluster.platform.kubeconfig, "/var/log/shop/link")?;
        let logs = |arguments: &str| cluster.command(&format!("oc adm node-logs {arguments}"));
        holds(&logs("--role=master --path=/").succeeds()?, &["node1 kube-apiserver/\n", "node1 shop/"])?;
        same(logs("node1 --path=shop/orders.log").succeeds()?, "one order")?;
        holds(&logs("node1 --path=shop/link").fails()?, &["not a file or folder within /var/log"])?;
        same(logs("node1 --path=kube-apiserver/").succeeds()?, "audit.log")?;
        wait::until("the audit log", || {
            holds(&logs("node1 --path=kube-apiserver/audit.log").succeeds()?, &["/nodes/node1/proxy/logs/shop/link"])
        })?;
        // The sandbox has no journal, so this is all that journalctl can say, once it has accepted its options.
        let journal = logs("node1 -u evenkeel --tail=5 --since=-1h").outcome()?;
        let said = journal.stdout + &journal.stderr;
        ensure!(["No journal files", "has no journalctl"].iter().any(|it| said.contains(it)), "{said}");
        Ok(())
    })
}

#[test]
fn a_containers_oldest_output_is_dropped() -> Result<()> {
    with_evenkeel(|cluster| {
        let script =
            "echo first; yes $(head -c 9999 /dev/zero | tr '\\0' x) | head -n 7000; echo last; exec sleep 1000";
        cluster.start(&pod("talker", script, json!({})))?;
        cluster.await_output("oc logs talker --tail=1", &["last"])?;
        let kept = cluster.run("oc logs talker")?;
        ensure!((39 << 20..=51 << 20).contains(&kept.len()) && kept.starts_with('x'), "{} bytes are kept", kept.len());
        Ok(())
    })
}
