//! Other programs than `oc` and `kubectl`, unmodified.

use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use evenkeel_e2e::platform::Platform;
use evenkeel_e2e::process::{Run, Running, words};
use evenkeel_e2e::{registry, root, sandbox};
use serde_json::json;

use crate::cluster::{Cluster, STAY, file, holds, isolated, pod, same, with_cluster};
use crate::extension::Credential;

#[test]
fn upstreams_controllers_and_scheduler_roll_out_a_deployment() -> Result<()> {
    isolated(|| {
        let _registry = registry::start()?;
        let cluster = Cluster { platform: Platform::up("--without controllers,scheduler")? };
        let authority = cluster.run("oc config view --raw -o jsonpath={..certificate-authority-data}")?;
        let authority = file("ca.crt", &words("base64 -d").input(&authority)?.succeeds()?)?;
        let plugins = sandbox::scratch("plugins")?.display().to_string();
        let manager =
            format!("--use-service-account-credentials --root-ca-file={authority} --flex-volume-plugin-dir={plugins}");
        let mut servers = Vec::new();
        for (name, flags) in [("kube-controller-manager", manager.as_str()), ("kube-scheduler", "")] {
            let config = cluster.kubeconfig_for(&format!("system:{name}"))?;
            let line = format!("{name} --leader-elect --secure-port=0 --kubeconfig={config} {flags}");
            servers.push(Running::server(name, &mut words(&line))?);
        }
        cluster.await_field("serviceaccount/default", ".metadata.name", "default")?;
        let address = cluster.serve("web", 2)?;
        cluster.run("oc set image deployment/web *=127.0.0.1:5000/shell:2")?;
        cluster.run("oc rollout status deployment/web")?;
        evenkeel_e2e::wait::until("the Service", || evenkeel_e2e::http::get(&address))?;
        holds(&cluster.run("oc get leases -n kube-system")?, &["kube-controller-manager", "kube-scheduler"])?;
        holds(
            &cluster.run("oc get replicasets -o yaml --show-managed-fields")?,
            &["manager: kube-controller-manager"],
        )?;
        cluster.run("oc delete deployment web")?;
        cluster.await_none("replicasets,pods")
    })
}

#[test]
fn helm_takes_a_chart_through_its_life() -> Result<()> {
    with_cluster(|cluster| {
        let own = Credential::of_service("hook")?;
        let _webhook = cluster.start_extension(7443, &own)?;
        cluster.point_service_at("hook", &[7443])?;
        let helm = |line: &str| {
            let mut command =
                cluster.command(&format!("helm {line} --wait --set-file certificate={}", own.certificate));
            command.arg(root().join("e2e/chart"));
            command
        };
        let is_at = |size: &str| {
            same(cluster.field("deployment/shop", ".status.readyReplicas")?, size)?;
            same(cluster.field("widget/shop", ".spec.size")?, size)
        };
        helm("install shop").succeeds()?;
        is_at("1")?;
        holds(&cluster.run("oc logs job/shop-migrate")?, &["revision 1"])?;
        holds(&cluster.run("oc explain widget.spec.size")?, &["How many gears"])?;

        helm("upgrade shop --set size=2").succeeds()?;
        is_at("2")?;
        holds(&cluster.run("oc logs job/shop-migrate")?, &["revision 2"])?;
        same(cluster.field("widget/shop", ".metadata.labels.admitted")?, "yes")?;
        holds(&cluster.refused(r#"oc patch widget shop --type=merge -p {"spec":{"size":13}}"#)?, &["13 is unlucky"])?;

        cluster.run("helm rollback shop 1 --wait")?;
        is_at("1")?;
        cluster.run("helm uninstall shop --wait")?;
        cluster.await_none("deployments,replicasets,widgets,mutatingwebhookconfigurations,secrets")
    })
}

#[test]
fn k9s_lists_pods_and_shows_logs() -> Result<()> {
    with_cluster(|cluster| {
        cluster.start(&pod("lighthouse", &format!("echo beacon-$((6 * 7)); {STAY}"), json!({})))?;
        let (screen, mut keys) = std::io::pipe().context("making a pipe")?;
        let mut command = cluster.command("script --quiet --flush /dev/null --command");
        command.arg("stty rows 40 cols 200; k9s --splashless --command pods").stdin(Stdio::from(screen));
        let mut k9s = Running::start(command.env("TERM", "xterm").env("HOME", sandbox::scratch("")?))?;
        k9s.prints("lighthouse")?;
        k9s.prints("Running")?;
        keys.write_all(b"l")?;
        k9s.prints("beacon-42").map(drop)
    })
}

#[test]
fn the_python_client_watches_and_execs() -> Result<()> {
    with_cluster(|cluster| {
        let mut command = cluster.command("python3");
        command.arg(root().join("e2e/scripts/client.py")).arg(pod("box", STAY, json!({})).to_string());
        holds(&command.succeeds()?, &["ADDED Pending", "MODIFIED Running", "exec: out err 3"])
    })
}
