//! A pull: from a name to a manifest, then each missing layer, unpacked while it downloads.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use reqwest::Response;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::manifest::{self, Configuration, Descriptor, Document, MAX_DOCUMENT, MAX_NESTING, Manifest};
use crate::registry::{self, Repository};
use crate::store::{Pin, Record};
use crate::transport::{Transport, authority, read_body};
use crate::{Digest, Error, Image, Keyring, Reference, Store};

impl Store {
    /// Asks the registry what `reference` is now, and fetches the layers that aren't here.
    ///
    /// Each matching credential is tried in turn; with none, the pull is anonymous. Nothing is retried otherwise.
    /// Dropping the future cancels the pull, and keeps the layers that were complete.
    pub async fn pull(&self, reference: &Reference, keyring: &Keyring) -> Result<Image, Error> {
        let pull = tokio::time::timeout(self.options().pull_timeout, self.pull_with_any(reference, keyring));
        let (record, _pin) = pull.await.map_err(|_| Error::TimedOut { host: reference.registry().to_owned() })??;
        let (store, reference) = (self.clone(), reference.clone());
        spawn_blocking(move || store.name(&reference, &record).inspect(|_| store.flush_in_background(record))).await?
    }

    async fn pull_with_any(&self, reference: &Reference, keyring: &Keyring) -> Result<(Record, Pin), Error> {
        let transport = Transport::new(self.options(), reference.registry());
        let base = registry::locate(&transport, reference).await?;
        let mut credentials = keyring.matching(reference).into_iter();
        loop {
            let repository = Repository::new(&transport, &base, reference, credentials.next());
            match self.pull_from(&repository, reference).await {
                // Some registries hide a repository from those who may not read it.
                Err(Error::CredentialsRefused { .. } | Error::NotFound { .. }) if credentials.len() > 0 => {}
                outcome => return outcome,
            }
        }
    }

    async fn pull_from(&self, repository: &Repository<'_>, reference: &Reference) -> Result<(Record, Pin), Error> {
        let (digest, manifest) = resolve(repository, reference).await?;
        let json = repository.blob(&manifest.config.digest).await?;
        let json = read_body(json, "configuration's size", MAX_DOCUMENT).await?;
        manifest.config.digest.verify(&json)?;
        let configuration = Configuration::parse(&json, manifest.layers.len())?;
        let pin = self.pin(&configuration.diff_ids);
        let layers = manifest.layers.iter().zip(&configuration.diff_ids);
        let fetches: Vec<_> = layers.map(|(layer, diff_id)| self.fetch_layer(repository, layer, diff_id)).collect();
        try_join_all(fetches).await?;
        let size = manifest.layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size));
        let mut record = Record::new(digest, configuration, size);
        record.pulled = true;
        Ok((record, pin))
    }

    async fn fetch_layer(
        &self,
        repository: &Repository<'_>,
        layer: &Descriptor,
        diff_id: &Digest,
    ) -> Result<(), Error> {
        let _claim = self.claim(diff_id).await;
        if self.has_layer(diff_id) {
            return Ok(());
        }
        let limit = self.options().max_layer_bytes;
        if layer.size > limit {
            return Err(Error::TooLarge { what: "layer's size", limit });
        }
        let _turn = self.downloads().acquire().await;
        let response = repository.blob(&layer.digest).await?;
        let (sender, receiver) = mpsc::channel(8);
        let (store, blob, diff_id) = (self.clone(), layer.digest.clone(), diff_id.clone());
        let source = Download { receiver, chunk: Bytes::new() };
        let unpacking = spawn_blocking(move || store.add_layer(source, Some(&blob), &diff_id));
        let downloaded = forward(response, layer.size, sender).await;
        let unpacked = unpacking.await?;
        downloaded.and(unpacked)
    }
}

/// Follows indexes down to this machine's manifest. The digest is that of the first document.
async fn resolve(repository: &Repository<'_>, reference: &Reference) -> Result<(Digest, Box<Manifest>), Error> {
    let mut json = repository.manifest(&reference.version()).await?;
    let digest = reference.digest().cloned().unwrap_or_else(|| Digest::of(&json));
    digest.verify(&json)?;
    for _ in 0..=MAX_NESTING {
        match Document::parse(&json)? {
            Document::Manifest(manifest) => return Ok((digest, manifest)),
            Document::Index(entries) => {
                let chosen = &manifest::choose(&entries)?.digest;
                json = repository.manifest(&chosen.to_string()).await?;
                chosen.verify(&json)?;
            }
        }
    }
    Err(Error::TooLarge { what: "nesting of indexes", limit: MAX_NESTING })
}

async fn forward(mut response: Response, size: u64, sender: mpsc::Sender<Bytes>) -> Result<(), Error> {
    let (host, mut received) = (authority(response.url()), 0);
    while let Some(chunk) = response.chunk().await.map_err(|cause| Error::transport(&host, cause))? {
        received += chunk.len() as u64;
        if received > size {
            return Err(Error::Protocol { host, fault: "a layer is longer than its manifest says" });
        }
        if sender.send(chunk).await.is_err() {
            break; // The reader gave up, and says why.
        }
    }
    Ok(())
}

/// The blocking end of a download. One that is cut short just ends, and then fails its digest.
struct Download {
    receiver: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
