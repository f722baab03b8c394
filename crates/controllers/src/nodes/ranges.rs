//! Gives each node a range of pod addresses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use evenkeel_cluster::{Cache, Cluster, Error, Key, Queue, reference};
use futures::FutureExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::Config;
use crate::runner::{self, Outcome, trigger};

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    let (nodes, queue) = (cluster.cache::<Node>().await, Queue::default());
    // All nodes share one key, so no two are given a range at the same time.
    let needs_range =
        |node: Option<&Node>| node.is_none_or(|node| range(node).is_none()).then(|| Key::global("pod ranges"));
    let _trigger = trigger(&nodes, &queue, move |change| needs_range(change.new.as_deref()));
    let is_unsure = AtomicBool::new(true);
    runner::work(&queue, &|_| allocate(cluster, config, &nodes, &is_unsure).boxed()).await;
}

/// Reads live unless its last pass succeeded: a write that seemed to fail may have taken a range that the cache doesn't
/// show yet.
async fn allocate(cluster: &Cluster, config: &Config, cache: &Cache<Node>, is_unsure: &AtomicBool) -> Outcome {
    let nodes = match is_unsure.swap(true, Relaxed) {
        true => live_nodes(cluster).await?,
        false => cache.settled().await.map(|()| cache.list())?,
    };
    let api = cluster.api::<Node>();
    for (node, range) in plan_ranges(&nodes, config) {
        if let Some(range) = range {
            // A range can't be changed once set, so this needs no version and can't lose to a heartbeat.
            let patch =
                json!({"metadata": {"uid": node.metadata.uid}, "spec": {"podCIDR": range, "podCIDRs": [range]}});
            api.merge(&Key::of(&node.metadata), &patch).await?;
        } else {
            let message =
                format!("the pod range {} has no /{} left for this node", config.pod_range, config.node_prefix_len);
            cluster.recorder("cidrAllocator").warning(reference(node), "CIDRNotAvailable", message);
        }
    }
    is_unsure.store(false, Relaxed);
    Ok(None)
}

async fn live_nodes(cluster: &Cluster) -> Result<Vec<Arc<Node>>, Error> {
    let (mut nodes, mut token) = (Vec::new(), String::new());
    loop {
        let page = cluster.api::<Node>().list("", "", &token).await?;
        for item in page.items() {
            nodes.push(serde_json::from_str(item)?);
        }
        let Some(next) = page.next() else { return Ok(nodes) };
        token = next.into();
    }
}

fn range(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.pod_cidr.as_deref().filter(|range| !range.is_empty())
}

/// Each node that has no range, with the lowest free one.
fn plan_ranges<'a>(nodes: &'a [Arc<Node>], config: &Config) -> Vec<(&'a Node, Option<Ipv4Net>)> {
    let nodes = || nodes.iter().map(Arc::as_ref);
    let secondary = nodes().filter_map(|node| node.spec.as_ref()?.pod_cidrs.as_ref()).flatten().map(String::as_str);
    let mut taken: Vec<Ipv4Net> = nodes().filter_map(range).chain(secondary).filter_map(|it| it.parse().ok()).collect();
    taken.sort_by_key(Ipv4Net::network);
    let (all, mut taken) =
        (config.pod_range.subnets(config.node_prefix_len).into_iter().flatten(), taken.into_iter().peekable());
    let mut free = all.filter(|range| {
        while taken.next_if(|other| other.broadcast() < range.network()).is_some() {}
        taken.peek().is_none_or(|other| other.network() > range.broadcast())
    });
    nodes().filter(|node| range(node).is_none()).map(|node| (node, free.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from;

    #[test]
    fn ranges_fill_the_gaps_and_run_out() {
        let signer = evenkeel_pki::Authority::generate("test").unwrap().into();
        let config = Config {
            root_ca_pem: String::new(),
            signer,
            pod_range: "10.128.0.0/21".parse().unwrap(),
            node_prefix_len: 23,
            reserved_ports: Default::default(),
            arrivals: crate::Arrivals::new(std::time::Duration::ZERO),
            node_grace: std::time::Duration::ZERO,
            import_period: std::time::Duration::ZERO,
        };
        let nodes =
            ["10.128.0.0/23", "", "10.128.5.0/24", "", ""].map(|range| from(json!({"spec": {"podCIDR": range}})));
        let given: Vec<_> = plan_ranges(&nodes, &config).into_iter().map(|(_, range)| range).collect();
        assert_eq!(json!(given), json!(["10.128.2.0/23", "10.128.6.0/23", null]));
    }
}
