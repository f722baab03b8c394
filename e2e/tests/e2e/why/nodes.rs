//! Faults of one node among several.

use anyhow::Result;
use evenkeel_e2e::machine::Machine;
use evenkeel_e2e::process::Run;
use evenkeel_e2e::wait;
use serde_json::json;

use super::health::signal;
use super::{app, first, object, running};
use crate::cluster::{holds, same, with_nodes};

const CHECKS: &str = "podnetworkconnectivitycheck -n openshift-network-diagnostics";

/// `undo` is [`Machine::reconnect`].
fn filter(machine: &Machine, hook: &str, rule: &str) -> Result<()> {
    let table = format!("table inet cut {{\nchain wall {{\ntype filter hook {hook} priority -300\n{rule}\n}}\n}}\n");
    machine.command("nft -f -").input(&table)?.succeeds().map(drop)
}

/// Incident 5c.
#[test]
fn pods_that_fail_share_a_node_whose_path_to_the_api_is_cut() -> Result<()> {
    with_nodes(3, |cluster, workers| {
        cluster.await_healthy("")?;
        filter(&workers[0], "prerouting", "ip daddr 172.30.0.1 reject with icmp type host-unreachable")?;
        let template =
            app("broker", running("nc -w 2 172.30.0.1 443 -e true && exec app"), json!({}))["spec"]["template"].take();
        cluster.apply(object(
            "apps/v1/DaemonSet",
            "broker",
            json!({"spec": {"selector": {"matchLabels": {"app": "broker"}}, "template": template}}),
        ))?;
        for subject in ["ds/broker", ""] {
            cluster.blames(
                subject,
                "path-broken node/node2",
                &["share the node node2", "172.30.0.1:443", "inet cut"],
            )?;
        }
        let check = format!("{CHECKS} network-check-source-node2-to-kubernetes-apiserver-service-cluster");
        cluster.await_field(&check, ".status.conditions[0].status", "False")?;
        workers[0].reconnect()?;
        wait::until("the outage's end", || holds(&cluster.field(&check, ".status.outages[0].end")?, &["Z"]))?;
        cluster.run("oc delete ds/broker")?;
        holds(
            &cluster.why("node/node2 --since 1h")?["timeline"].to_string(),
            &["outage began", "outage ended", "172.30.0.1:443"],
        )?;

        filter(&workers[1], "prerouting", "iifname eth0 meta l4proto udp drop")?;
        for subject in ["", "node/node3"] {
            cluster.blames(subject, "path-broken node/node3", &["the pods of node"])?;
        }
        workers[1].reconnect()?;
        filter(&workers[1], "prerouting", "udp dport 53 drop")?;
        cluster.blames("", "dns-down node/node3", &["inet cut"]).map(drop)
    })
}

#[test]
fn a_node_that_is_behind_silent_or_gone() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.apply(super::placed(json!({"nodeSelector": {"kubernetes.io/hostname": "node1"}})))?;
        cluster.apply(super::service(json!({})))?;
        cluster.await_healthy("service/web")?;

        signal(workers[0].process("machine")?, "STOP")?;
        let report = cluster.why("service/web")?;
        same(
            (&report["healthy"], &report["causes"], &report["unchecked"][0]["what"]),
            (&json!(false), &json!([]), &json!("node/node2")),
        )?;
        cluster.run("oc delete pods --all --wait=false")?;
        cluster.blames("service/web", "stale-rules node/node2", &[])?;
        workers[0].kill("machine")?;
        cluster.await_healthy("service/web")?;

        cluster.apply(app("far", json!({}), json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}})))?;
        cluster.await_healthy("deployment/far")?;
        workers[0].cut()?;
        cluster.blames("", "node-", &["node/node2"])?;
        cluster.blames("deployment/far", "node-not-ready node/node2", &["stopped reporting"])?;
        first(&cluster.why("")?, "node-not-ready node/node2", &["deployment/far"]).map(drop)
    })
}

#[test]
fn a_full_conntrack_table() -> Result<()> {
    with_nodes(2, |cluster, workers| {
        cluster.await_healthy("")?;
        // The limit is the kernel's, but each network namespace has its own count.
        let most: u32 = std::fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_max")?.trim().parse()?;
        wait::until("the table to be full", || {
            workers[0].on(|| {
                let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
                (0..most)
                    .for_each(|number| drop(socket.send_to(&[], (std::net::Ipv4Addr::from(0x7f00_0002 + number), 9))));
                Ok(())
            })?;
            first(&cluster.why("")?, "conntrack-full node/node2", &[&format!("at most {most}")]).map(drop)
        })
    })
}
