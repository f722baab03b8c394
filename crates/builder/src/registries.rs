//! Pulls and pushes, with the build's Secrets and its service account, under the cluster's policy.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use evenkeel_images::{Client, Content, Digest, Keyring, Policy, Progress, Reach, Reference, Source, Store};
use evenkeel_kinds::openshift::build::pod;
use evenkeel_kinds::openshift::image::registry;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::cache::Cache;
use crate::error::{Context, Error, Result};
use crate::log::Log;
use crate::stage::{Blob, Stage};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub(crate) struct Registries<'l> {
    log: &'l Log,
    runtime: Runtime,
    policy: Arc<Policy>,
    store: Store,
    account: String,
}

impl<'l> Registries<'l> {
    pub(crate) fn open(log: &'l Log, cache: &Cache, account: &str) -> Result<Self> {
        let policy = serde_json::from_slice(&fs::read(pod::POLICY).to("read the policy")?).to("read the policy")?;
        let runtime = Builder::new_current_thread().enable_all().build().to("start a runtime")?;
        Ok(Self { log, runtime, policy, store: cache.store.clone(), account: account.into() })
    }

    /// The registry is always asked, so a layer that another project has pulled is no way around it.
    pub(crate) fn pull(&self, name: &str, secret: &Value) -> Result<Stage> {
        let names = self.policy.names(name).map_err(|cause| Error::Name { name: name.into(), cause })?;
        let (client, progress) = (self.client(secret)?, Progress::default());
        self.log.say(format_args!("Pulling image {name}"));
        let pulled = self.runtime.block_on(self.store.pull(&client, &names, &progress));
        Stage::of(pulled.map_err(|cause| Error::Pull { name: name.into(), cause })?)
    }

    /// The manifest goes last, so a push that fails moves no tag.
    pub(crate) fn push(&self, name: &str, secret: &Value, stage: &Stage) -> Result<Digest> {
        let target: Reference = name.parse().map_err(|cause| Error::Name { name: name.into(), cause })?;
        // The API server has admitted a name that is plainly on loopback only from those who may use it.
        let (client, (configuration, manifest)) =
            (Client { reach: Reach::Vouched, ..self.client(secret)? }, &stage.documents()?);
        self.log.say(format_args!("Pushing image {target}"));
        let push = |to: Source| async move {
            for layer in &stage.layers {
                let content = match &layer.blob {
                    Blob::File(path) => Content::File(path),
                    Blob::Remote(source) => Content::Remote(source),
                };
                let how = if to.put_blob(&layer.descriptor, content).await? { "sent" } else { "already there" };
                self.log.say(format_args!("Layer {}: {how}", layer.descriptor.digest));
            }
            if let Some(config) = &manifest.config {
                to.put_blob(config, Content::Bytes(configuration)).await?;
            }
            to.put_manifest(manifest).await
        };
        self.runtime.block_on(client.pushing(&target, push)).map_err(Error::Push)?;
        self.log.say(format_args!("Successfully pushed {}\nPush successful", target.pinned(&manifest.digest)));
        Ok(manifest.digest.clone())
    }

    /// With the Secret that is named for this use, or else with all that the build has.
    fn client(&self, secret: &Value) -> Result<Client> {
        let (mut keyring, folder) = (Keyring::default(), Path::new(pod::REGISTRY_SECRETS));
        let mut add = |name: &str| keyring.add_secret(name, |key| fs::read(folder.join(name).join(key)).ok());
        match secret["name"].as_str() {
            Some(name) => add(name).map_err(|cause| Error::Secret { name: name.into(), cause })?,
            // An account's other Secrets are here too, but empty.
            None => fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|it| _ = add(&it.file_name().to_string_lossy())),
        }
        keyring.add_account(registry::NAME, &self.account, fs::read_to_string(TOKEN).to("read the account's token")?);
        Ok(Client { policy: self.policy.clone(), keyring, ..Client::default() })
    }
}
