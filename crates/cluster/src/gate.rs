//! How a node keeps its pods off the network until the part that enforces network policies knows them.

use std::fmt::Debug;
use std::net::Ipv4Addr;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;

/// Hears from the node who holds which of its addresses, sooner and more surely than from the pods' statuses.
pub trait Gate: Debug + Send + Sync {
    /// Names every pod that has an address as the node starts.
    fn adopt(&self, pods: &[(Ipv4Addr, Pod)]);

    /// Returns once the policies that are older than the pod hold for it at `address`. A static pod may start without
    /// the API, unless the cluster is known to have policies.
    fn admit<'a>(&'a self, address: Ipv4Addr, pod: &'a Pod, is_static: bool) -> BoxFuture<'a, Result<(), Shut>>;

    /// For an address that is no longer routed, or whose admission failed.
    fn dismiss(&self, address: Ipv4Addr);
}

/// Why a pod is kept off the network.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Shut {
    #[error("the namespace's network policies could not be read from the API in time")]
    Unread,
    #[error("the node could not put the network policies in force in time; its log says why")]
    Unenforced,
}
