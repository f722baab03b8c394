//! Imports the tags of image streams, and passes each new image on to the workloads that follow its tag.

mod imports;
mod triggers;

use std::collections::BTreeSet;

use evenkeel_cluster::{Cluster, Key, Kind};
use evenkeel_kinds::openshift::image::GROUP;

use crate::Config;

pub(crate) async fn run(cluster: &Cluster, config: &Config) {
    tokio::join!(imports::run(cluster, config.import_period), triggers::run(cluster));
}

/// A namespaced kind of `image.openshift.io`.
pub(crate) fn kind(kind: &str) -> Kind {
    let plural = format!("{}s", kind.to_lowercase());
    Kind { api_version: format!("{GROUP}/v1"), kind: kind.into(), plural, namespaced: true }
}

/// The stream of a tag, or of an image.
pub(crate) fn stream_of(part: &Key) -> Key {
    Key::new(&part.namespace, part.name.split([':', '@']).next().unwrap_or_default())
}

/// Tells of the streams that have changed, for ever.
pub(crate) async fn follow_streams(cluster: &Cluster, tell: impl Fn(&BTreeSet<Key>)) {
    let mut changes = cluster.metadata(kind("ImageStream")).await.subscribe();
    loop {
        tell(&changes.batch().await.into_iter().map(|change| change.key).collect());
    }
}
