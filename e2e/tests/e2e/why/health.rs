//! ClusterOperators, the parts' logs, connectivity checks, and archives for somebody else to read.

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{sandbox, wait};
use serde_json::json;

use super::{object, route, running};
use crate::cluster::{holds, pod, same, with_evenkeel, with_nodes};

const OWN_CHECKS: &str = "podnetworkconnectivitychecks -n openshift-network-diagnostics";
const REACHABLE: &str = ".status.conditions[0].status";

pub(super) fn signal(process: u32, name: &str) -> Result<()> {
    Ok(nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(process.cast_signed()),
        format!("SIG{name}").parse::<nix::sys::signal::Signal>()?,
    )?)
}

/// Incident 4b.
#[test]
fn a_part_that_is_stuck_is_restarted_and_its_operator_says_so() -> Result<()> {
    with_evenkeel(|cluster| {
        cluster.await_field(
            "co",
            ".items[*].metadata.name",
            "api catalog connectivity console controllers dns network node registry router scheduler template-broker",
        )?;
        cluster.await_healthy("")?;
        cluster.run("oc wait co --all --for=condition=Available")?;
        holds(&evenkeel("status")?.succeeds()?, &["OPERATOR", "scheduler        True", "template-broker  True"])?;

        let (server, degraded) = (Machine::server(), r#".status.conditions[?(@.type=="Degraded")]"#);
        let stuck = server.process("edge")?;
        signal(stuck, "STOP")?;
        cluster.blames("co/router", "part-", &["clusteroperator/router"])?;
        wait::until("the restart", || {
            holds(&cluster.field("co/router", degraded)?, &["\"True\"", "Restarted", "node1"])
        })?;
        ensure!(server.process("edge")? != stuck);
        let cause = cluster.blames("co/router", "part-restarted clusteroperator/router", &["--unit router"])?;
        cluster.paste(&cause)?;
        same(cluster.field("co/scheduler", &format!("{degraded}.status"))?, "False")?;

        cluster.serve("web", 1)?;
        holds(&cluster.run("oc adm node-logs node1 --unit scheduler")?, &["default/web-"])?;
        ensure!(!cluster.run("oc adm node-logs node1 --unit dns")?.contains("default/web-"));
        cluster.await_healthy("co/router")
    })
}

/// With incident 3c.
#[test]
fn checks_record_outages_write_nothing_else_and_harm_nothing() -> Result<()> {
    with_nodes(2, |cluster, _| {
        cluster.await_field(OWN_CHECKS, &format!(".items[*]{REACHABLE}"), &["True"; 10].join(" "))?;
        let versions = || cluster.field(OWN_CHECKS, ".items[*].metadata.resourceVersion");
        let before = versions()?;
        cluster.serve("web", 1)?;
        cluster.start(&pod("client", "exec app", json!({})))?;
        let spec = json!({"spec": {"sourcePod": "client", "targetEndpoint": "web:80"}});
        cluster.apply(object(
            "controlplane.operator.openshift.io/v1alpha1/PodNetworkConnectivityCheck",
            "to-web",
            spec,
        ))?;
        let check = "podnetworkconnectivitycheck/to-web";
        cluster.await_field(check, REACHABLE, "True")?;

        cluster.run("oc scale deployment/web --replicas=0")?;
        cluster.await_field(check, REACHABLE, "False")?;
        cluster.blames(check, "scaled-to-zero deployment/web", &[])?;
        cluster.await_ready("client", "True")?;
        cluster.run("oc wait co --all --for=condition=Degraded=False")?;
        cluster.run("oc scale deployment/web --replicas=1")?;
        cluster.await_field(check, REACHABLE, "True")?;
        holds(&cluster.field(check, ".status.outages")?, &[r#""start":"2"#, r#""end":"2"#, "web:80"])?;
        same(versions()?, before)?;

        // The checker's own link goes, which fails every check of its node.
        let target = cluster.field("node/node1", r".metadata.annotations.evenkeel\.io/check-target")?;
        let links = words(&format!("ip -o route get {}", target.trim_end_matches(":8080"))).succeeds()?;
        let link = links.split_whitespace().skip_while(|word| *word != "dev").nth(1).unwrap_or_default();
        words(&format!("ip link delete {link}")).succeeds()?;
        cluster.serve("later", 2)?;
        cluster.run("oc wait nodes --all --for=condition=Ready --timeout=0")?;
        cluster.await_healthy("")
    })
}

#[test]
fn inspect_works_and_gather_holds_no_secret() -> Result<()> {
    with_nodes(2, |cluster, _| {
        let address = cluster.serve("web", 1)?;
        cluster.apply(object("v1/Secret", "db", json!({"stringData": {"password": "opal-heron-41"}})))?;
        cluster.apply(super::app("leaky", running("echo cannot log in with opal-heron-41; exit 1"), json!({})))?;
        cluster.apply(route(json!({})))?;
        cluster.blames("", "crash pod/leaky-", &["opal-heron-41"])?;

        let folder = sandbox::scratch("gathered")?.display().to_string();
        for what in ["ns/default", "clusteroperators"] {
            cluster.run(&format!("oc adm inspect {what} --dest-dir={folder}/inspect/{what}"))?;
        }
        let found = words(&format!("find {folder}/inspect -type f")).succeeds()?;
        holds(&found, &["clusteroperators/router.yaml", "namespaces/default/core/services.yaml", "current.log"])?;

        let archive = format!("{folder}/all.tar.gz");
        same(evenkeel(&format!("gather {archive}"))?.succeeds()?.lines().count(), 1)?;
        holds(&evenkeel(&format!("gather {archive}"))?.fails()?, &["exists already"])?;
        let read = |file: &str| words(&format!("tar -xOf {archive} evenkeel-gather{file}")).succeeds();
        for (file, part) in [
            ("/namespaces/default/core/secrets.json", "password"),
            ("/namespaces/default/core/events.json", "BackOff"),
            ("/namespaces/default/route.openshift.io/routes.json", "web-default.apps.localhost"),
            ("/nodes/node2/rules.txt", &address),
            ("/nodes/node2/routes.txt", "10.128.0.0/23"),
            ("/nodes/node1/scheduler.log", "default/web-"),
            ("/why.txt", "cannot log in with [redacted]"),
        ] {
            holds(&read(file)?, &[part])?;
        }
        let all = read("")?;
        ensure!(!["opal-heron-41", "b3BhbC1oZXJvbi00MQ", "PRIVATE KEY"].iter().any(|secret| all.contains(secret)));
        Ok(())
    })
}
