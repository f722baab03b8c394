//! Network policies, on real pods.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::platform::DATA;
use evenkeel_e2e::process::{Run, words};
use evenkeel_e2e::{http, wait};
use serde_json::{Value, json};

use crate::cluster::{Cluster, STAY, holds, pod, same, with_evenkeel, with_nodes, with_spec};

pub(crate) fn policy(name: &str, app: &str, mut spec: Value) -> Value {
    spec["podSelector"] = json!({"matchLabels": {"app": app}});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
}

fn from(app: &str) -> Value {
    json!([{"podSelector": {"matchLabels": {"app": app}}}])
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn server(name: &str, node: &str) -> Value {
    let fields = json!({
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    with_spec(pod(name, STAY, fields), json!({"nodeName": node}))
}

fn address(cluster: &Cluster, pod: &str) -> Result<String> {
    cluster.field(&format!("pod/{pod}"), ".status.podIP")
}

/// Waits until each command in the pod succeeds or hangs, as stated. A dropped packet is never answered.
pub(crate) fn reaches(cluster: &Cluster, pod: &str, cases: &[(&str, bool)]) -> Result<()> {
    let attempt =
        |(index, (line, _)): (usize, &(&str, bool))| format!("(timeout 2 {line} &>/dev/null; echo {index}:$?) &\n");
    let script = cases.iter().enumerate().map(attempt).collect::<String>() + "wait";
    wait::until(&format!("{pod} to reach just {cases:?}"), || {
        let found = cluster.shell(pod, &script).succeeds()?;
        for (index, (_, passes)) in cases.iter().enumerate() {
            holds(&found, &[&format!("{index}:{}", if *passes { 0 } else { 143 })])?;
        }
        Ok(())
    })
}

pub(crate) fn get(host: &str) -> String {
    format!("wget -q -O- http://{host}:8080")
}

pub(crate) fn restorations(cluster: &Cluster) -> Result<String> {
    cluster.field("events --field-selector reason=NetworkRestored,involvedObject.name=node1", ".items[*].message")
}

fn tables() -> Result<String> {
    words("nft list tables").succeeds()
}

#[test]
fn policies_judge_pods_services_dns_and_the_node() -> Result<()> {
    with_evenkeel(|cluster| {
        let names = ["web", "friend", "stranger"];
        cluster.apply(list(&names.map(|name| server(name, "node1"))))?;
        cluster.run("oc expose pod web --port=8080")?;
        cluster.run("oc wait pods --all --for=condition=Ready --timeout=100s")?;
        ensure!(!tables()?.contains("policy"), "a table without a policy");

        let (web, stranger) = (address(cluster, "web")?, get(&address(cluster, "stranger")?));
        let (direct, by_name, udp) = (get(&web), get("web"), format!("app {web} 8080"));
        let rule = json!({"from": from("friend"), "ports": [{"port": "http"}]});
        cluster.apply(policy("web", "web", json!({"policyTypes": ["Ingress", "Egress"], "ingress": [rule]})))?;
        reaches(cluster, "stranger", &[(&direct, false), (&by_name, false)])?;
        reaches(cluster, "friend", &[(&direct, true), (&by_name, true), (&udp, false)])?;
        let (lookup, api) = ("nslookup -type=a web.default.svc.cluster.local.", "nc 172.30.0.1 443 -e true");
        let own_service = get(&cluster.field("service/web", ".spec.clusterIP")?);
        reaches(cluster, "web", &[(&stranger, false), (lookup, false), (api, false), (&own_service, true)])?;
        http::get(&format!("{web}:8080"))?;
        cluster.await_ready("web", "True")?;

        let dns = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "openshift-dns"}}});
        let nodes =
            json!({"namespaceSelector": {"matchLabels": {"policy-group.network.openshift.io/host-network": ""}}});
        let egress = json!([
            {"to": [dns], "ports": [{"protocol": "UDP", "port": 5353}]},
            {"to": [nodes], "ports": [{"port": 6443}]},
        ]);
        cluster.apply(policy("platform", "web", json!({"egress": egress})))?;
        let cases = [(&*stranger, false), (lookup, true), (api, true), ("nc 192.0.2.2 10250 -e true", false)];
        reaches(cluster, "web", &cases)?;

        // Neither DNS nor the internet is a way to the node, which answers at these addresses too.
        let internet = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "192.0.2.0/24"]}});
        let doors = ["nc 172.30.0.10 10250 -e true", "nc 169.254.1.1 10250 -e true"];
        reaches(cluster, "stranger", &doors.map(|door| (door, true)))?;
        let outward = json!({"policyTypes": ["Egress"], "egress": [{"to": [dns, internet]}]});
        cluster.apply(policy("outward", "stranger", outward))?;
        reaches(cluster, "stranger", &[(lookup, true), (doors[0], false), (doors[1], false)])?;

        cluster.run("oc label pod friend app=former --overwrite")?;
        reaches(cluster, "friend", &[(&direct, false)])?;
        cluster.run("oc label pod stranger app=friend --overwrite")?;
        reaches(cluster, "stranger", &[(&direct, true)])?;

        // What `nft` prints is whole enough to be read back.
        let rules = words("nft list table ip evenkeel-policy").succeeds()?;
        holds(&rules, &[&format!("chain to-{web}"), "policy/default/web/"])?;
        words("nft --check -f -").input(&(rules + "\n"))?.succeeds()?;
        same(restorations(cluster)?, "")?;
        words("nft flush table ip evenkeel-policy").succeeds()?;
        let told = r#"the program "nft" had changed: the nftables table evenkeel-policy"#;
        wait::until("an event on the Node", || holds(&restorations(cluster)?, &[told]))?;
        reaches(cluster, "friend", &[(&direct, false)])?;

        cluster.run("oc delete networkpolicies --all")?;
        reaches(cluster, "friend", &[(&direct, true)])?;
        wait::until("the table to go", || same(tables()?.contains("policy"), false))
    })
}

#[test]
fn policies_hold_from_the_first_packet_and_across_restarts() -> Result<()> {
    with_evenkeel(|cluster| {
        let (forbidden, allowed) = (TcpListener::bind("192.0.2.2:7000")?, TcpListener::bind("192.0.2.2:7001")?);
        allowed.set_nonblocking(true)?;
        let only = json!({"egress": [{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "ports": [{"port": 7001}]}]});
        let script = "nc -w1 192.0.2.2 7000 -e true; nc 192.0.2.2 7001 -e true; echo tried; exec app";
        let names = ["a", "b", "c", "d", "e", "f"];
        let pairs = names.map(|name| [policy(name, name, only.clone()), pod(name, script, json!({}))]);
        cluster.apply(list(pairs.as_flattened()))?;
        for name in names {
            cluster.await_output(&format!("oc logs {name}"), &["tried"])?;
            wait::until("the allowed connection", || Ok(allowed.accept()?))?;
        }

        // One pod keeps trying while the platform goes and comes. A static one starts along with the platform.
        let insist = "echo trying; while :; do nc -w1 192.0.2.2 7000 -e true & sleep 0.05; done";
        cluster.start(&with_spec(
            labelled(pod("eager", insist, json!({})), "a"),
            json!({"terminationGracePeriodSeconds": 0}),
        ))?;
        Machine::server().kill("machine")?;
        Machine::server().await_ready()?;
        cluster.platform.stop()?;
        holds(&words("nft list table ip evenkeel-policy").succeeds()?, &["policy/default/a/"])?;
        fs::create_dir_all(format!("{DATA}/manifests"))?;
        fs::write(format!("{DATA}/manifests/early.json"), labelled(pod("early", script, json!({})), "a").to_string())?;
        cluster.platform.resume("")?;
        cluster.await_output("oc logs early-node1", &["tried"])?;
        reaches(cluster, "b", &[("nc 192.0.2.2 7000 -e true", false), ("nc 192.0.2.2 7001 -e true", true)])?;
        forbidden.set_nonblocking(true)?;
        ensure!(forbidden.accept().is_err(), "a pod got past its policy");

        cluster.run("oc delete networkpolicy a")?;
        wait::until("the eager pod", || Ok(forbidden.accept()?))?;
        Machine::server().evenkeel("down")?.succeeds()?;
        same(tables()?, "")
    })
}

fn labelled(mut pod: Value, app: &str) -> Value {
    pod["metadata"]["labels"]["app"] = json!(app);
    pod
}

#[test]
fn policies_hold_between_nodes_and_while_the_api_is_away() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.apply(list(&[server("web", "node2"), server("friend", "node1"), server("stranger", "node1")]))?;
        cluster.run("oc expose pod web --port=8080")?;
        cluster.run("oc wait pods --all --for=condition=Ready --timeout=100s")?;
        let web = address(cluster, "web")?;
        let (direct, by_name) = (get(&web), get("web"));
        let from_server = || {
            TcpStream::connect_timeout(&format!("{web}:8080").parse()?, Duration::from_secs(2))
                .map_err(anyhow::Error::from)
        };
        reaches(cluster, "stranger", &[(&direct, true), (&by_name, true)])?;
        wait::until("the other node to connect", from_server)?;

        let team = json!({"matchLabels": {"team": "shop"}});
        let peer = json!({"namespaceSelector": team, "podSelector": {"matchLabels": {"app": "friend"}}});
        cluster.apply(policy("web", "web", json!({"ingress": [{"from": [peer]}]})))?;
        reaches(cluster, "friend", &[(&direct, false)])?;
        cluster.run("oc label namespace default team=shop")?;
        reaches(cluster, "friend", &[(&direct, true), (&by_name, true)])?;
        reaches(cluster, "stranger", &[(&direct, false), (&by_name, false)])?;
        ensure!(from_server().is_err(), "another node got in");
        workers[0].on(|| http::get(&format!("{web}:8080")))?;

        let routers = json!({"namespaceSelector": {"matchLabels": {"network.openshift.io/policy-group": "ingress"}}});
        cluster.apply(policy("routers", "web", json!({"ingress": [{"from": [routers]}]})))?;
        wait::until("the other node to connect", from_server)?;
        let egress = json!({"egress": [{"to": from("web"), "ports": [{"port": "http"}]}]});
        cluster.apply(policy("friend", "friend", egress))?;
        reaches(cluster, "friend", &[(&direct, true), (&get(&address(cluster, "stranger")?), false)])?;

        workers[0].cut_from_api()?;
        workers[0].kill("machine")?;
        reaches(cluster, "friend", &[(&direct, true)])?;
        reaches(cluster, "stranger", &[(&direct, false)])?;

        // The new process has never seen a policy, but knows that there are some. So a static pod waits.
        let manifests = workers[0].data.join("manifests");
        fs::create_dir_all(&manifests)?;
        let before = workers[0].command("ip route show proto 107").succeeds()?;
        fs::write(manifests.join("late.json"), pod("late", STAY, json!({})).to_string())?;
        workers[0].supervisor.prints("the pod is kept off the network")?;
        reaches(cluster, "stranger", &[(&direct, false)])?;
        same(workers[0].command("ip route show proto 107").succeeds()?, before)?;
        workers[0].reconnect()?;
        cluster.await_ready("late-node2", "True")
    })
}
