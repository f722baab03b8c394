//! Nodes and servers that lose touch with each other.

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::{http, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, holds, pod, same, with_nodes_and_flags, with_spec};

const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;

#[test]
fn a_lost_node_is_tainted_and_emptied_and_recovers() -> Result<()> {
    with_nodes_and_flags(2, "--node-grace-seconds 8", |cluster, workers| {
        for (name, seconds) in [("brief", 1), ("patient", 3600), ("stuck", 0)] {
            let toleration = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            cluster.start(&with_spec(
                pod(name, STAY, json!({})),
                json!({"nodeName": "node2", "tolerations": [toleration]}),
            ))?;
        }
        cluster.run("oc expose pod patient --port=8080")?;
        let await_endpoint = |ready| {
            cluster.await_field(
                "endpointslices -l kubernetes.io/service-name=patient",
                ".items[0].endpoints[0].conditions.ready",
                ready,
            )
        };
        await_endpoint("true")?;

        workers[0].cut()?;
        cluster.await_field("node/node2", READY, "Unknown")?;
        cluster.await_field("node/node2", ".spec.taints[*].effect", "NoSchedule NoExecute")?;
        await_endpoint("false")?;
        let disrupted = r#".status.conditions[?(@.type=="DisruptionTarget")].reason"#;
        cluster.await_field("pod/brief", disrupted, "DeletionByTaintManager")?;
        cluster.await_output("oc get pod brief", &["Terminating"])?;
        same(cluster.field("pod/patient", ".metadata.deletionTimestamp")?, "")?;

        // Without the effect NoExecute, the taint removes only what is already deleted.
        cluster.run("oc adm taint node node2 node.kubernetes.io/out-of-service=nodeshutdown:NoSchedule")?;
        cluster.await_field("pods", ".items[*].metadata.name", "patient")?;
        cluster.run("oc adm taint node node2 node.kubernetes.io/out-of-service-")?;

        workers[0].reconnect()?;
        cluster.await_field("node/node2", READY, "True")?;
        cluster.await_field("node/node2", ".spec.taints", "")?;
        await_endpoint("true")?;
        same(cluster.field("pod/patient", ".status.containerStatuses[0].restartCount")?, "0")?;

        cluster.run("oc adm taint node node2 repair=yes:NoExecute")?;
        cluster.await_none("pods")
    })
}

/// The container fails its probe when asked to, and each of its starts adds a line to a file on the machine.
fn start_fragile(cluster: &Cluster) -> Result<()> {
    cluster.run("oc create secret generic word --from-literal=WORD=kept")?;
    let script = "rm -f /shared/ill; echo $WORD $KUBERNETES_SERVICE_PORT >>/shared/starts
        wget -qO/dev/null http://web && echo served >>/shared/starts; exec app";
    let probe = json!({"exec": {"command": ["sh", "-c", "! test -e /shared/ill"]}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1});
    let mounts = json!([{"name": "shared", "mountPath": "/shared"}]);
    let container =
        json!({"livenessProbe": probe, "volumeMounts": mounts, "envFrom": [{"secretRef": {"name": "word"}}]});
    let volume = json!({"name": "shared", "hostPath": {"path": "/var/lib/shared", "type": "DirectoryOrCreate"}});
    cluster.start(&with_spec(pod("fragile", script, container), json!({"volumes": [volume]})))
}

fn await_starts(expected: &str) -> Result<()> {
    wait::until("the container's starts", || holds(&std::fs::read_to_string("/var/lib/shared/starts")?, &[expected]))
}

#[test]
fn a_worker_goes_on_while_the_server_is_away() -> Result<()> {
    with_nodes_and_flags(2, "--node-grace-seconds 12", |cluster, workers| {
        let worker = &mut workers[0];
        cluster.run("oc adm cordon node1")?;
        cluster.start(&pod("web", STAY, json!({})))?;
        cluster.run("oc expose pod web --port=80 --target-port=8080")?;
        let service = format!("{}:80", cluster.field("service/web", ".spec.clusterIP")?);
        wait::until("the worker's rules", || worker.on(|| http::get(&service)))?;
        start_fragile(cluster)?;
        cluster.start(&pod("doomed", STAY, json!({})))?;
        let doomed = worker.data.join("node/pods").join(cluster.field("pod/doomed", ".metadata.uid")?);
        await_starts("kept 443\nserved\n")?;

        wait::until("the name to be saved", || {
            holds(&String::from_utf8_lossy(&std::fs::read(worker.data.join("edge/names"))?), &["web\x07default"])
        })?;

        cluster.platform.stop()?;
        worker.stop()?;
        worker.start("")?;
        worker.supervisor.prints("waits for the server")?;
        std::fs::write("/var/lib/shared/ill", "")?;
        await_starts("kept 443\nserved\nkept 443\nserved\n")?;
        worker.on(|| http::get(&service))?;

        // What was deleted behind its back goes once it hears of that.
        worker.cut_from_api()?;
        cluster.platform.resume("--node-grace-seconds 60")?;
        cluster.run("oc delete pod doomed --force")?;
        worker.reconnect()?;
        worker.await_ready()?;
        wait::until("the deleted pod's files to go", || same(doomed.exists(), false))?;
        cluster.await_field("pod/fragile", ".status.containerStatuses[0].restartCount", "1")?;

        // A worker that keeps running has names to answer too, even after a crash.
        cluster.platform.stop()?;
        std::fs::write("/var/lib/shared/starts", "")?;
        std::fs::write("/var/lib/shared/ill", "")?;
        await_starts("kept 443\nserved\n")?;
        worker.kill("edge")?;
        let look_up = || worker.command("busybox nslookup -type=a web.default.svc 172.30.0.10").outcome();
        wait::until("the saved name", || holds(&look_up()?.stdout, &[service.trim_end_matches(":80")]))?;

        cluster.platform.resume("--node-grace-seconds 12")?;
        Machine::server().kill("control")?;
        cluster.await_field("pod/fragile", ".status.containerStatuses[0].restartCount", "2")?;
        cluster.run("oc delete service web")?;
        wait::until("the name to go", || holds(&look_up()?.stdout, &["NXDOMAIN"]))?;
        let events = cluster.command("oc get events -A").succeeds()?;
        ensure!(!events.contains("NodeNotReady"), "the server's absence was held against a node:\n{events}");
        Ok(())
    })
}
