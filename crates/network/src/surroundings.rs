//! The cluster's Nodes, and telling this one what happened to its network.

use evenkeel_cluster::{Cache, Cluster, Key, Recorder, reference};
use evenkeel_netfilter::Intrusion;
use k8s_openapi::api::core::v1::Node;

pub(crate) use evenkeel_evidence::NETWORK_RESTORED as RESTORED;

pub(crate) fn restoration(what: &str, culprit: &str) -> String {
    format!("Restored what {culprit} had changed: {what}")
}

pub(crate) struct Surroundings {
    pub(crate) name: String,
    pub(crate) nodes: Cache<Node>,
    pub(crate) recorder: Recorder,
}

impl Surroundings {
    pub(crate) async fn open(cluster: &Cluster, name: &str) -> Self {
        let recorder = cluster.recorder("evenkeel-proxy").with_host(name);
        Self { name: name.into(), nodes: cluster.cache().await, recorder }
    }

    pub(crate) fn warn(&self, reason: &str, message: String) {
        tracing::warn!("{message}");
        if let Some(node) = self.nodes.get(&Key::global(&self.name)) {
            self.recorder.warning(reference(&*node), reason, message);
        }
    }

    pub(crate) fn restored(&self, what: &str, culprit: &str) {
        self.warn(RESTORED, restoration(what, culprit));
    }

    pub(crate) fn table_restored(&self, table: &str, intrusion: &Intrusion) {
        if intrusion.certain {
            self.restored(&format!("the nftables table {table}"), &intrusion.culprit());
        }
    }
}
