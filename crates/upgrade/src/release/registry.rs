//! A release in a registry.

use std::io::{Seek, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use evenkeel_cluster::{Cluster, Key};
use evenkeel_images::{Client, Content, Digest, Found, Keyring, Reference, Source};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::config;
use evenkeel_kinds::openshift::registries::{POLICY, POLICY_KEY};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::image::{extract, only_layer};
use super::{Binary, Packed, Signed};
use crate::Error;

const PULL_SECRET: &str = "pull-secret";

/// A release whose binary is yet to be fetched.
pub struct Remote {
    source: Source,
    found: Found,
    pub signed: Signed,
}

/// With the cluster's registry policy, and its pull secret if it has one.
pub async fn client(cluster: &Cluster) -> Result<Client, Error> {
    let policy =
        serde_json::from_str(crate::config_map(cluster, POLICY).await?["data"][POLICY_KEY].text()).unwrap_or_default();
    let mut keyring = Keyring::default();
    if let Some(secret) = cluster.api::<Secret>().get(&Key::new(config::NAMESPACE, PULL_SECRET)).await? {
        let secret: Value = secret.decode()?;
        if let Err(cause) = keyring.add_secret(PULL_SECRET, |key| STANDARD.decode(secret["data"][key].as_str()?).ok()) {
            tracing::warn!("the Secret {PULL_SECRET} in {} can't be used: {cause}", config::NAMESPACE);
        }
    }
    Ok(Client { policy: Arc::new(policy), keyring, ..Client::default() })
}

impl Remote {
    pub async fn find(client: &Client, name: &Reference) -> Result<Self, Error> {
        let finding = async |source: Source| Ok((source.find().await?, source));
        let (found, source) = client.first(std::slice::from_ref(name), finding).await?;
        Ok(Self { signed: Signed::within(&found.configuration)?, source, found })
    }

    pub fn digest(&self) -> &Digest {
        &self.found.digest
    }

    /// Blocks its thread for a while.
    pub async fn extract(&self, binary: &Binary, to: &Path) -> Result<(), Error> {
        let (layer, mut file) =
            (only_layer(&self.found.manifest, binary)?, tempfile::tempfile_in(to.parent().unwrap_or(to))?);
        let (mut chunks, mut left) = (pin!(self.source.blob(&layer.digest).await?.into_stream()), layer.size);
        while let Some(chunk) = chunks.try_next().await? {
            left = left.checked_sub(chunk.len() as u64).ok_or(Error::Altered("its layer is longer than it says"))?;
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        extract(std::io::BufReader::new(file), binary, to)
    }
}

impl Packed {
    pub async fn push(&self, client: &Client, name: &Reference) -> Result<(), evenkeel_images::Error> {
        let push = async |source: Source| {
            let contents = [Content::Bytes(&self.configuration), Content::File(self.layer.path())];
            for (blob, content) in self.listing.blobs().zip(contents) {
                source.put_blob(blob, content).await?;
            }
            source.put_manifest(&self.listing).await
        };
        client.pushing(name, push).await
    }
}
