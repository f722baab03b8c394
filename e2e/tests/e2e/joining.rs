//! Nodes that join, and leave.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::worker::Worker;
use evenkeel_e2e::{http, relay};
use serde_json::json;

use crate::cluster::{holds, pod, same, with_nodes, with_spec};

#[test]
fn workers_join_directly_or_through_a_relay_and_run_pods() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let third = Machine::add(3)?;
        let listener = third.on(|| Ok(TcpListener::bind("127.0.0.9:7443")?))?;
        relay::start(listener, "192.0.2.2:6443".parse()?, Duration::from_millis(20));
        workers.push(Worker::join(third, "https://127.0.0.9:7443", "--max-pods 7")?);
        let nodes = cluster.run("oc get nodes --no-headers")?;
        let rows: Vec<_> =
            nodes.lines().map(|row| row.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
        same(rows, ["node1 Ready control-plane,master,worker", "node2 Ready worker", "node3 Ready worker"])?;
        same(cluster.field("node/node3", ".status.capacity.pods")?, "7")?;

        for worker in workers.iter() {
            let (name, selector) = (&worker.name, json!({"kubernetes.io/hostname": worker.name}));
            cluster
                .start(&with_spec(pod(name, "echo hello; exec app", json!({})), json!({"nodeSelector": selector})))?;
            cluster.await_output(&format!("oc logs {name}"), &["hello"])?;
            same(&cluster.shell(name, "hostname").succeeds()?, name)?;
            let address = format!("{}:8080", cluster.field(&format!("pod/{name}"), ".status.podIP")?);
            worker.on(|| http::get(&address))?;
        }
        cluster.await_output("kubectl top nodes", &["node2", "node3"])?;
        let mut forward = Running::start(&mut cluster.command("oc port-forward node3 18080:8080"))?;
        forward.prints("Forwarding from")?;
        http::get("127.0.0.1:18080")?;

        workers[0].kill("machine")?;
        workers[0].await_ready()?;
        workers[0].stop()?;
        holds(&workers[0].evenkeel("up")?.fails()?, &["has joined a cluster", "evenkeel join"])?;
        workers[0].start("")?;
        workers[0].await_ready()?;
        same(cluster.shell("node2", "hostname").succeeds()?, "node2")?;
        same(cluster.field("pod/node2", ".status.containerStatuses[0].restartCount")?, "0")?;
        for worker in workers.iter() {
            worker.cut_from_api()?;
            worker.cut()?;
            worker.reconnect()?;
        }
        Ok(())
    })
}
