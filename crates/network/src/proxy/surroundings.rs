//! The cluster's Nodes, and telling this one what happened to its network.

use evenkeel_cluster::{Cache, Cluster, Key, Recorder, reference};
use evenkeel_netfilter::Intrusion;
use k8s_openapi::api::core::v1::Node;

pub(super) struct Surroundings {
    pub(super) name: String,
    pub(super) nodes: Cache<Node>,
    pub(super) recorder: Recorder,
}

impl Surroundings {
    pub(super) async fn open(cluster: &Cluster, name: &str) -> Self {
        let recorder = cluster.recorder("evenkeel-proxy").with_host(name);
        Self { name: name.into(), nodes: cluster.cache().await, recorder }
    }

    pub(super) fn warn(&self, reason: &str, message: String) {
        tracing::warn!("{message}");
        if let Some(node) = self.nodes.get(&Key::global(&self.name)) {
            self.recorder.warning(reference(&*node), reason, message);
        }
    }

    pub(super) fn restored(&self, what: &str, culprit: &str) {
        self.warn("NetworkRestored", format!("Restored what {culprit} had changed: {what}"));
    }

    pub(super) fn table_restored(&self, table: &str, intrusion: &Intrusion) {
        if intrusion.certain {
            self.restored(&format!("the nftables table {table}"), &intrusion.culprit());
        }
    }
}
