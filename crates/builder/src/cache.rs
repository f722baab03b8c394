//! What a node's builds keep between them: base images, and the layer that each step made.
//!
//! ```text
//! images/           an image store, with its files' owners moved into the steps' range
//! steps/KEY         the digests of a step's layer, if it made one
//! steps/DIGEST.gz   such a layer
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use evenkeel_images::{Descriptor, Digest, Options, Store};
use evenkeel_kinds::json::Json;
use evenkeel_kinds::openshift::build::pod;
use serde_json::Value;

use crate::IDS;
use crate::error::{Context, Result};
use crate::stage::{Blob, Layer};

/// Of all steps' layers, packed.
const MAX_STEP_BYTES: u64 = 4 << 30;

pub(crate) struct Cache {
    pub(crate) store: Store,
    steps: PathBuf,
    /// A step's layer is only ever given to builds of the same BuildConfig.
    scope: String,
    draft: PathBuf,
    /// Keeps the node from clearing it.
    _lock: File,
}

impl Cache {
    pub(crate) fn open(build: &Value) -> Result<Self> {
        let (root, owner) = (Path::new(pod::CACHE), build["ownerReferences"].get(0).unwrap_or(build));
        let lock = File::open(root).and_then(|it| it.lock_shared().map(|()| it)).to("lock the cache")?;
        let (steps, scope) = (root.join("steps"), format!("{} {}", build["namespace"], owner["uid"]));
        fs::create_dir_all(&steps).to("create the cache")?;
        let store = Store::open(&root.join("images"), Options { ids: Some(IDS), ..Options::default() })?;
        Ok(Self { store, draft: steps.join(build["uid"].text()), steps, scope, _lock: lock })
    }

    /// `step` is all that the step's result depends on, besides the layers below it.
    pub(crate) fn key(&self, below: &[Layer], step: &Value) -> Digest {
        let below = Vec::from_iter(below.iter().map(|layer| layer.diff_id.hex()));
        Digest::of(format!("{} {below:?} {step}", self.scope).as_bytes())
    }

    /// What the step made last time: a layer with its folder, or nothing. `None` if that isn't known.
    pub(crate) fn recall(&self, key: &Digest) -> Option<Option<(Layer, PathBuf)>> {
        let entry = fs::read(self.steps.join(key.hex())).ok()?;
        let made: Option<(Descriptor, Digest)> = serde_json::from_slice(&entry).ok()?;
        let Some((descriptor, diff_id)) = made else { return Some(None) };
        let file = Some(self.blob(&descriptor.digest)).filter(|file| file.exists())?;
        let folder = self.store.unpacked(&file, &diff_id).ok()?;
        Some(Some((Layer { descriptor, diff_id, blob: Blob::File(file) }, folder)))
    }

    pub(crate) fn keep(&self, key: &Digest, made: Option<&Layer>) -> io::Result<()> {
        if let Some(Layer { descriptor, blob: Blob::File(file), .. }) = made {
            let kept = fs::read_dir(&self.steps)?.flatten().filter_map(|it| it.metadata().ok()).map(|it| it.len());
            if kept.sum::<u64>().saturating_add(descriptor.size) > MAX_STEP_BYTES {
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "the node's cache is full"));
            }
            fs::copy(file, &self.draft)?;
            File::open(&self.draft)?.sync_all()?;
            fs::rename(&self.draft, self.blob(&descriptor.digest))?;
        }
        fs::write(&self.draft, serde_json::to_vec(&made.map(|layer| (&layer.descriptor, &layer.diff_id)))?)?;
        fs::rename(&self.draft, self.steps.join(key.hex()))
    }

    fn blob(&self, digest: &Digest) -> PathBuf {
        self.steps.join(format!("{}.gz", digest.hex()))
    }
}
