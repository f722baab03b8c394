//! The `scale` subresource of an object of any kind.

use evenkeel_cluster::{Api, Cluster, Error, Key};
use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::json;

use crate::discovery;

pub(crate) struct Scalable {
    api: Api,
    key: Key,
    pub(crate) scale: Scale,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScaleError {
    #[error("the kind {kind} of {api_version:?} isn't served")]
    UnknownKind { api_version: String, kind: String },
    #[error("{kind} {name} doesn't exist, or has no scale subresource")]
    Missing { kind: String, name: String },
    #[error(transparent)]
    Api(#[from] Error),
}

impl Scalable {
    pub(crate) async fn read(cluster: &Cluster, api_version: &str, kind: &str, key: Key) -> Result<Self, ScaleError> {
        let unknown = || ScaleError::UnknownKind { api_version: api_version.into(), kind: kind.into() };
        let api = cluster.api_for(discovery::resolve(cluster, api_version, kind).await?.ok_or_else(unknown)?);
        match api.get_subresource(&key, "scale").await {
            Err(error) if error.is_not_found() => Err(ScaleError::Missing { kind: kind.into(), name: key.name }),
            reply => Ok(Self { scale: reply?.decode()?, api, key }),
        }
    }

    pub(crate) fn wanted(&self) -> i32 {
        self.scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0)
    }

    /// Fails if the object has changed since it was read.
    pub(crate) async fn resize(&self, replicas: i32) -> Result<(), Error> {
        let mut scale = json!(self.scale);
        scale["spec"] = json!({"replicas": replicas});
        self.api.replace(&self.key, "scale", &scale).await.map(drop)
    }
}
