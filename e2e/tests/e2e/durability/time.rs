//! Certificates that end, and addresses that change. The clock is set only in the virtual machine.

use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::load::{Connections, Load};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::evenkeel;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::{backend, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_nodes, with_nodes_and_flags, with_spec};

const ASK_API: &str = "curl -sf -m 5 --cacert /var/run/secrets/kubernetes.io/serviceaccount/ca.crt https://kubernetes.default.svc/version";

fn start_on(cluster: &Cluster, name: &str, node: &str, volumes: serde_json::Value) -> Result<()> {
    let mounts = volumes.as_array().map(|_| json!([{"name": "data", "mountPath": "/data"}]));
    let container = json!({"image": "127.0.0.1:5000/curl:1", "volumeMounts": mounts});
    cluster.start(&with_spec(
        pod(name, STAY, container),
        json!({"nodeSelector": {"kubernetes.io/hostname": node}, "volumes": volumes}),
    ))
}

fn outlive_certificates(seconds: u64) -> Result<()> {
    let flags = format!("--certificate-seconds {seconds}");
    with_nodes_and_flags(2, &flags, |cluster, workers| {
        cluster.apply(backend::keeping_alive("web", 2, 5))?;
        cluster.apply(backend::service("web", "web"))?;
        cluster.run("oc rollout status deployment/web")?;
        cluster.run("oc expose service web")?;
        start_on(cluster, "far", "node2", json!(null))?;
        let (machines, host) = ([Machine::server(), workers[0].machine.clone()], "web-default.apps.localhost");
        let processes = || {
            machines
                .iter()
                .flat_map(|it| ["machine", "edge"].map(|name| it.process(name)))
                .chain([machines[0].process("control")])
                .collect::<Result<Vec<_>>>()
        };
        let (before, load, began) =
            (processes()?, Load::through_route(&machines[0], host, Connections::New, 20)?, std::time::Instant::now());
        // Each step takes a certificate of the administrator, of the API server, and of the worker.
        while began.elapsed() < Duration::from_secs(seconds * 3 / 2) {
            cluster.shell("far", ASK_API).succeeds()?;
            cluster
                .run("oc rollout restart deployment/web")
                .map(drop)
                .or_else(|error| holds(&error.to_string(), &["within the past second"]))?;
            cluster.run("oc rollout status deployment/web")?;
        }
        let tally = load.finish()?;
        ensure!(tally.failed() == 0, "{tally:?}");
        same(processes()?, before)?;
        same(cluster.field("events --field-selector reason=NotAcknowledged", ".items[*].message")?, "")?;
        evenkeel_e2e::process::words("grep -c code.:401 /var/lib/evenkeel/store/audit.anonymous.log").fails()?;

        workers[0].stop()?;
        cluster.platform.stop()?;
        std::thread::sleep(Duration::from_secs(seconds + 2));
        // The worker comes first, and so must try again by itself.
        workers[0].start("")?;
        cluster.platform.resume(&flags)?;
        start_on(cluster, "later", "node2", json!(null))?;
        cluster.shell("later", ASK_API).succeeds().map(drop)
    })
}

#[test]
fn certificates_renew_while_running_and_after_they_have_expired() -> Result<()> {
    outlive_certificates(30)
}

#[test]
#[ignore = "`cargo xtask long` runs it"]
fn long_certificates_of_two_minutes() -> Result<()> {
    outlive_certificates(120)
}

#[test]
fn a_new_address_needs_no_repair() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let address = cluster.serve("web", 2)?;
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim}),
        )?;
        start_on(cluster, "near", "node1", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))?;
        start_on(cluster, "far", "node2", json!(null))?;
        cluster.shell("near", "echo kept >/data/file").succeeds()?;
        let mut machines = [Machine::server(), workers[0].machine.clone()];
        for (place, new, is_stopped) in [(0, "192.0.2.50", false), (1, "192.0.2.51", false), (0, "192.0.2.52", true)] {
            is_stopped.then(|| cluster.platform.stop()).transpose()?;
            machines[place].renumber(new)?;
            is_stopped.then(|| cluster.platform.resume("")).transpose()?;
            cluster.await_field(&format!("node/{}", machines[place].name), ".status.addresses[0].address", new)?;
            cluster.await_field("endpoints/kubernetes", ".subsets[*].addresses[*].ip", &machines[0].address)?;
            cluster.run(&format!("oc get nodes --server=https://{}:6443", machines[0].address))?;
            for (pod, other) in [("near", "far"), ("far", "near")] {
                let script = format!(
                    "{ASK_API} && curl -sf -m 5 {address} && curl -sf -m 5 {}:8080",
                    cluster.field(&format!("pod/{other}"), ".status.podIP")?
                );
                wait::until(&format!("the paths from {pod}"), || cluster.shell(pod, &script).succeeds())?;
            }
        }
        same(cluster.shell("near", "cat /data/file").succeeds()?, "kept")?;
        same(cluster.field("pods", ".items[*].status.containerStatuses[*].restartCount")?, "0 0 0 0")?;
        wait::until("health", || evenkeel("why")?.succeeds()).map(drop)
    })
}
