//! A pull: from a name to a manifest, then each missing layer, unpacked while it downloads.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::manifest::Configuration;
use crate::store::Record;
use crate::{Client, Descriptor, Digest, Download, Error, Found, Image, Reference, Source, Store};

/// How far a pull has come, in the bytes of its layers.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// What is here, and the whole.
    pub fn read(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }
}

pub struct Pulled {
    pub image: Image,
    pub source: Source,
    pub found: Found,
}

impl Store {
    /// Asks what the first of `names` that exists is now, and fetches the layers that aren't here.
    ///
    /// Dropping the future cancels the pull, and keeps the layers that were complete.
    pub async fn pull(&self, client: &Client, names: &[Reference], progress: &Progress) -> Result<Pulled, Error> {
        let pull = |source: Source| async move {
            let host = source.session.name.registry().to_owned();
            let pulled = tokio::time::timeout(self.options().pull_timeout, self.pull_from(source, progress)).await;
            pulled.map_err(|_| Error::TimedOut { host })?
        };
        client.first(names, pull).await
    }

    async fn pull_from(&self, source: Source, progress: &Progress) -> Result<Pulled, Error> {
        let found = source.find().await?;
        let layers = found.manifest.runnable_layers()?;
        let configuration = Configuration::parse(&found.configuration, layers.len())?;
        let _pin = self.pin(&configuration.diff_ids);
        let size = layers.iter().fold(0u64, |sum, layer| sum.saturating_add(layer.size));
        progress.total.store(size, Relaxed);
        progress.done.store(0, Relaxed);
        let pairs = layers.iter().zip(&configuration.diff_ids);
        let fetches: Vec<_> =
            pairs.map(|(layer, id)| self.fetch_layer(&source, found.owner.as_deref(), layer, id, progress)).collect();
        try_join_all(fetches).await?;
        let mut record = Record::new(found.digest.clone(), configuration, size);
        (record.pulled, record.private) = (true, found.owner.is_some());
        let (store, name) = (self.clone(), source.asked().clone());
        let naming = move || store.name(&name, &record).inspect(|_| store.flush_in_background(record));
        Ok(Pulled { image: spawn_blocking(naming).await??, source, found })
    }

    async fn fetch_layer(
        &self,
        source: &Source,
        owner: Option<&str>,
        layer: &Descriptor,
        diff_id: &Digest,
        progress: &Progress,
    ) -> Result<(), Error> {
        let _claim = self.claim(diff_id).await;
        // Anybody's image can name another's layer. One that is here counts only for the registry that has sent it and,
        // if that keeps projects apart, only for a repository that has sent it too or says that it has it.
        let (name, blob) = (&source.session.name, &layer.digest);
        let registry = Digest::of(format!("{} {blob}", name.registry()).as_bytes());
        let repository = owner.map(|owner| Digest::of(format!("{registry} {owner} {}", name.repository()).as_bytes()));
        let is_proved = repository.as_ref().is_none_or(|it| self.has_layer_from(diff_id, it));
        if self.has_layer_from(diff_id, &registry) && (is_proved || source.has_blob(blob).await?) {
            progress.done.fetch_add(layer.size, Relaxed);
            return Ok(());
        }
        let limit = self.options().max_layer_bytes;
        if layer.size > limit {
            return Err(Error::TooLarge { what: "layer's size", limit });
        }
        let _turn = self.downloads().acquire().await;
        let download = source.blob(&layer.digest).await?;
        let (sender, receiver) = mpsc::channel(8);
        let (store, blob, diff_id) = (self.clone(), layer.digest.clone(), diff_id.clone());
        let unpacking = spawn_blocking(move || {
            store.add_layer(Arriving { receiver, chunk: Bytes::new() }, Some(&blob), &diff_id)?;
            repository.iter().chain([&registry]).try_for_each(|origin| store.note_origin(&diff_id, origin))
        });
        let downloaded = forward(download, layer.size, sender, progress).await;
        let unpacked = unpacking.await?;
        downloaded.and(unpacked)
    }
}

async fn forward(mut from: Download, size: u64, to: mpsc::Sender<Bytes>, progress: &Progress) -> Result<(), Error> {
    let mut received = 0;
    while let Some(chunk) = from.next().await? {
        received += chunk.len() as u64;
        if received > size {
            return Err(Error::Protocol { host: from.host(), fault: "a layer is longer than its manifest says" });
        }
        progress.done.fetch_add(chunk.len() as u64, Relaxed);
        if to.send(chunk).await.is_err() {
            break; // The reader gave up, and says why.
        }
    }
    Ok(())
}

/// The blocking end of a download. One that is cut short just ends, and then fails its digest.
struct Arriving {
    receiver: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
