//! Signed releases, and moving a cluster from one to the next.
//!
//! | Module | Its job |
//! |---|---|
//! | [`release`] | What a release is: its manifest, its signature, and its image in a file or a registry |
//! | [`state`] | The stored state of the cluster, the order that follows from it for each machine, and their reports |
//! | [`controller`] | Moves that state on, judges each step, and shows it as OpenShift's objects |
//! | [`relay`] | Brings a machine its orders, and publishes its report |
//! | [`usage`] | Finds the objects that a release would no longer serve |
//!
//! A machine's supervisor carries the orders out. That is in the binary's crate, since it concerns the processes.

pub mod controller;
pub mod relay;
pub mod release;
pub mod state;
pub mod usage;

use evenkeel_cluster::{Cluster, Key, Kind};
use k8s_openapi::api::core::v1::ConfigMap;
pub use semver::Version;
use serde_json::Value;

/// Each completes a sentence that begins with a release's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a release of Evenkeel: it has no manifest of one")]
    NoRelease,
    #[error("it is not signed")]
    Unsigned,
    #[error("it is signed by the key {0}, which this cluster doesn't trust: `evenkeel release trust` adds a key")]
    Untrusted(String),
    #[error("it has been altered: {0}")]
    Altered(&'static str),
    #[error("it is truncated or damaged: {0}")]
    Damaged(#[source] std::io::Error),
    #[error("its manifest can't be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it is for {0}, and this machine is {own}", own = evenkeel_images::architecture())]
    Architecture(String),
    #[error("it upgrades from the versions {oldest} to {newest}, and this machine has {own}")]
    Path { oldest: Version, newest: Version, own: Version },
    #[error("it reads the data formats {oldest} to {newest}, and this machine's data has {own}")]
    Format { oldest: u64, newest: u64, own: u64 },
    #[error("it drops what is still in use: {0}")]
    InUse(String),
    #[error("it is not an Ed25519 {0} key in PEM")]
    Key(&'static str),
    #[error("it can't be fetched: {0}")]
    Registry(#[from] evenkeel_images::Error),
    #[error("its name is wrong: {0}")]
    Name(#[from] evenkeel_images::ReferenceError),
    #[error("it can't be stored: {0}")]
    File(#[from] std::io::Error),
    #[error("the cluster can't be asked about it: {0}")]
    Api(#[from] evenkeel_cluster::Error),
}

impl Error {
    /// For a condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unsigned | Self::Untrusted(_) | Self::Altered(_) | Self::Key(_) => "VerificationFailed",
            Self::NoRelease | Self::Damaged(_) | Self::Malformed(_) | Self::Name(_) => "InvalidRelease",
            Self::Architecture(_) => "WrongArchitecture",
            Self::Path { .. } | Self::Format { .. } => "ForbiddenVersion",
            Self::InUse(_) => "KindInUse",
            Self::Registry(_) | Self::File(_) | Self::Api(_) => "RetrievePayload",
        }
    }
}

fn kind(api_version: &str, kind: &str, namespaced: bool) -> Kind {
    Kind { api_version: api_version.into(), kind: kind.into(), plural: format!("{}s", kind.to_lowercase()), namespaced }
}

/// Null if it isn't there.
async fn config_map(cluster: &Cluster, (namespace, name): (&str, &str)) -> Result<Value, evenkeel_cluster::Error> {
    cluster.api::<ConfigMap>().get(&Key::new(namespace, name)).await?.map_or(Ok(Value::Null), |it| it.decode())
}

/// The first few, and how many more.
fn listed(all: &[String]) -> String {
    let more = all.len().saturating_sub(5);
    all[..all.len() - more].join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
