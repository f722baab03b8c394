//! The cluster's registry: the OCI distribution API over image streams.
//!
//! A repository is an ImageStream, and its tags are that stream's. The registry keeps only blobs. A repository may
//! show a blob if it was sent there, or if an image in the stream's history has it.

mod access;
mod blobs;
mod call;
mod fault;
mod lists;
mod manifests;
mod origin;
mod prune;
mod replicas;
mod storage;
mod target;
mod uploads;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_cluster::{Api, Cluster, Kind};
use evenkeel_images::Pauses;
use evenkeel_kinds::openshift::image::GROUP;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;

pub use crate::replicas::Peers;
use crate::storage::Storage;

pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
type Response = http::Response<Body>;

pub struct Config {
    pub folder: PathBuf,
    /// For how long what nothing refers to is kept.
    pub keep: Duration,
    pub peers: Arc<dyn Peers>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    storage: Arc<Storage>,
    peers: Arc<dyn Peers>,
    pauses: Pauses,
    pruning: prune::Schedule,
}

impl Registry {
    /// Touches neither the disk nor the API.
    pub fn new(cluster: Cluster, config: Config) -> Self {
        let (storage, pruning) = (Arc::new(Storage::at(config.folder)), prune::Schedule::new(config.keep));
        Self(Arc::new(Shared { cluster, storage, pruning, peers: config.peers, pauses: Pauses::default() }))
    }

    /// Boxed, so that it is compiled here and not in the caller's crate.
    pub fn answer(&self, request: http::Request<Body>) -> BoxFuture<'static, Response> {
        Box::pin(call::answer(self.0.clone(), request))
    }

    /// For another server's registry. The caller has made sure that it is one.
    pub fn answer_peer(&self, request: http::Request<Body>) -> BoxFuture<'static, Response> {
        Box::pin(replicas::answer(self.0.clone(), request))
    }

    /// Follows the other servers, and prunes, until dropped.
    pub async fn run(self) {
        tokio::join!(prune::run(&self.0), replicas::follow(&self.0));
    }
}

impl Shared {
    /// For a kind of `image.openshift.io`.
    fn api(&self, kind: &str) -> Api {
        self.cluster.api_for(image_kind(kind))
    }
}

fn image_kind(kind: &str) -> Kind {
    let plural = format!("{}s", kind.to_lowercase());
    Kind { api_version: format!("{GROUP}/v1"), kind: kind.into(), plural, namespaced: kind != "Image" }
}
