//! Nodes that join, and are removed.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::{self, Platform};
use evenkeel_e2e::process::{Run, Running};
use evenkeel_e2e::worker::{self, SERVER, Worker};
use evenkeel_e2e::{http, relay, wait};
use serde_json::json;

use crate::cluster::{Cluster, STAY, file, holds, isolated, pod, same, with_nodes, with_spec};

/// Starts a pod with the name of its node, and returns its `IP:PORT`.
fn start_on(cluster: &Cluster, node: &str) -> Result<String> {
    let selector = json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    cluster.start(&with_spec(pod(node, "echo hello; exec app", json!({})), selector))?;
    Ok(format!("{}:8080", cluster.field(&format!("pod/{node}"), ".status.podIP")?))
}

#[test]
fn workers_join_run_pods_and_are_removed() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        let third = Machine::add(3)?;
        let listener = third.on(|| Ok(TcpListener::bind("127.0.0.9:7443")?))?;
        relay::start(listener, "192.0.2.2:6443".parse()?, Duration::from_millis(20));
        let (second, mut third) = (&mut workers[0], Worker::join(third, "https://127.0.0.9:7443", "--max-pods 7")?);
        let nodes = cluster.run("oc get nodes --no-headers")?;
        let rows: Vec<_> =
            nodes.lines().map(|row| row.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
        same(rows, ["node1 Ready control-plane,master,worker", "node2 Ready worker", "node3 Ready worker"])?;
        same(cluster.field("node/node3", ".status.capacity.pods")?, "7")?;

        let address = start_on(cluster, "node2")?;
        start_on(cluster, "node3")?;
        cluster.await_output("oc logs node3", &["hello"])?;
        cluster.await_output("kubectl top nodes", &["node1", "node2", "node3"])?;
        let mut forward = Running::start(&mut cluster.command("oc port-forward node3 18080:8080"))?;
        forward.prints("Forwarding from")?;
        http::get("127.0.0.1:18080")?;
        holds(
            &Machine::server().command("curl -sSk https://192.0.2.3:10250/usage").fails()?,
            &["certificate required"],
        )?;

        // A node's port answers for no other node.
        second.stop()?;
        let moved = json!([{"op": "replace", "path": "/status/addresses/0/address", "value": third.address}]);
        cluster.run(&format!("oc patch node node2 --subresource=status --type=json -p {moved}"))?;
        holds(&cluster.refused("oc logs node2")?, &["certificate not valid for name"])?;

        holds(&second.evenkeel("up")?.fails()?, &["has joined a cluster", "evenkeel join"])?;
        let membership = second.data.join("pki/membership.json");
        let before = std::fs::read(&membership)?;
        let revoked = worker::token()?;
        Machine::server().evenkeel(&format!("token --revoke {revoked}"))?.succeeds()?;
        second.start(&format!("{SERVER} --token {revoked}"))?;
        second.await_ready()?;
        ensure!(std::fs::read(&membership)? != before, "the certificates weren't renewed");
        same(cluster.shell("node2", "hostname").succeeds()?, "node2")?;
        same(cluster.field("pod/node2", ".status.containerStatuses[0].restartCount")?, "0")?;
        second.on(|| http::get(&address))?;

        second.stop()?;
        second.start("https://192.0.2.2:6444")?;
        second.supervisor.prints(&format!("is ready, in the cluster at {SERVER}."))?;
        holds(&std::fs::read_to_string(&membership)?, &[SERVER])?;

        // One node hears of its removal at once, and the other at its next start, when its name has passed on.
        let range = cluster.field("node/node2", ".spec.podCIDR")?;
        third.stop()?;
        cluster.run("oc delete node node2 node3")?;
        let ended = second.supervisor.finish()?;
        same(ended.status.code(), Some(1))?;
        holds(&ended.stdout, &["this node was removed from its cluster", "reset --yes"])?;
        holds(&second.evenkeel("status")?.outcome()?.stdout, &["was removed"])?;
        ensure!(second.on(|| http::get(&address)).is_err(), "the removed node's pod still answers");
        cluster.await_none("pods")?;
        second.evenkeel("reset --yes")?.succeeds()?;
        let _successor = Worker::join(Machine { name: "node3".into(), ..second.machine.clone() }, SERVER, "")?;
        cluster.await_field("node/node3", ".spec.podCIDR", &range)?;
        holds(&third.evenkeel("join")?.fails()?, &["this node was removed from its cluster"])?;
        same(cluster.field("nodes", ".items[*].status.addresses[0].address")?, "192.0.2.2 192.0.2.3")
    })
}

#[test]
fn a_refused_join_says_why_in_one_line_and_changes_nothing() -> Result<()> {
    isolated(|| {
        let flags = "--only api --pod-range 10.8.0.0/16 --service-range 10.9.0.0/16";
        let (cluster, machine) = (Cluster { platform: Platform::up(flags)? }, Machine::add(2)?);
        let other = "/var/lib/other";
        let mut up = platform::evenkeel(&format!("up --only api --api-port 7443 --data-dir {other}"))?;
        let other = Platform::start(&mut up, other.as_ref())?;
        let foreign = platform::evenkeel("token")?.env("KUBECONFIG", &other.kubeconfig).succeeds()?;
        let (good, short) = (worker::token()?, Machine::server().evenkeel("token --ttl 1s")?.succeeds()?);
        let secret = good.split('.').nth(2).unwrap_or_default();
        let record = cluster.run(&format!("oc extract -n kube-system --to=- secret/join-token-{}", &good[4..12]))?;
        ensure!(!record.is_empty() && !record.contains(secret), "the token's record is {record:?}");
        let wrong = good.replace(secret, &"0".repeat(secret.len()));
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "taken"}}))?;

        let state = || -> Result<_> {
            let links = machine.command("ip -o link").succeeds()? + &machine.command("nft list ruleset").succeeds()?;
            Ok((cluster.run("oc get nodes,secrets -A -o yaml")?, links, machine.data.exists()))
        };
        let before = state()?;
        let refused = |arguments: &str, said: &str| {
            let line = machine.evenkeel(&format!("join {arguments}"))?.fails()?;
            holds(&line, &[said])?;
            same((line.lines().count(), line.contains(secret), state()?), (1, false, before.clone()))
        };
        let in_file = format!("{SERVER} --token-file {}", file("token", &format!("{good}\n"))?);
        let config = file("join.yaml", &format!("{{url: '{SERVER}', token: {good}, node-name: taken}}"))?;
        for (arguments, said) in [
            (SERVER.into(), "needs --token"),
            (format!("--token {good}"), "name the server"),
            (format!("{SERVER} --token {}", &good[..60]), "not a join token"),
            (format!("{SERVER} --token {wrong}"), "the token is wrong"),
            (format!("{SERVER} --token {foreign}"), "for another cluster"),
            (format!("https://192.0.2.2:1 --token {good}"), "cannot reach https://192.0.2.2:1: Connection refused"),
            (format!("--config {config}"), "the name taken is taken"),
            (format!("{in_file} --server"), "can't join a server"),
            (format!("{in_file} --pod-range 10.0.0.0/16"), "for the server to set"),
            (format!("{in_file} --node-ip 127.0.0.1"), "can't reach this one"),
        ] {
            refused(&arguments, said)?;
        }
        wait::until("the token to expire", || {
            refused(&format!("{SERVER} --token {short} --node-name taken"), "expired at")
        })?;
        machine.command("ip address add 10.9.7.7/24 dev eth0").succeeds()?;
        refused(&in_file, "address 10.9.7.7 is in the cluster's ranges")?;
        holds(&Machine::server().evenkeel(&format!("join {in_file}"))?.fails()?, &["belongs to a server"])?;
        holds(&machine.evenkeel(&format!("up --config {config}"))?.fails()?, &["for `evenkeel join`"])?;
        holds(&Machine::server().evenkeel("token --server")?.fails()?, &["has one server", "--etcd"])
    })
}

#[test]
fn a_pod_on_any_node_and_network_reads_the_apis_trust() -> Result<()> {
    with_nodes(2, |cluster, _| {
        let role = "--role=extension-apiserver-authentication-reader --serviceaccount=default:default";
        cluster.run(&format!("oc create rolebinding trust -n kube-system {role}"))?;
        let read = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
            curl -sSf -m 10 --cacert ca.crt --oauth2-bearer "$(cat token)" \
                https://kubernetes.default/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"#;
        for (node, on_host) in [("node1", false), ("node1", true), ("node2", false), ("node2", true)] {
            let name = format!("{node}-{on_host}");
            let spec = json!({"nodeName": node, "hostNetwork": on_host, "dnsPolicy": "ClusterFirstWithHostNet"});
            cluster.start(&with_spec(pod(&name, STAY, json!({"image": "127.0.0.1:5000/curl:1"})), spec))?;
            holds(&cluster.shell(&name, read).succeeds()?, &["requestheader-client-ca-file"])?;
        }
        Ok(())
    })
}
