//! The content store.
//!
//! ```text
//! layers/DIFF-ID/fs        an unpacked layer
//! layers/DIFF-ID/boot      the boot in which it was unpacked
//! layers/DIFF-ID/durable   present once it has reached the disk
//! layers/DIFF-ID/from-HASH present for each registry and blob that has proved to hold it
//! names/HASH-OF-NAME       a Record
//! staging/RANDOM           work under way, locked by its process
//! empty                    the only layer of an image that has none
//! ```
//!
//! A layer appears by one rename, so a killed process leaves none half made. Waiting for the disk would delay every
//! first start, so that is done afterwards: a layer counts if it is durable or was made since the machine last booted.

mod cleanup;

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

pub use self::cleanup::InUse;
use crate::manifest::Configuration;
use crate::{Digest, Error, IdRange, ImageConfig, Reference, unpack};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Across all pulls of this process.
const PARALLEL_DOWNLOADS: usize = 6;

#[derive(Clone, Debug)]
pub struct Options {
    /// Where the owners of files are moved to, for layers that run in a user namespace.
    pub ids: Option<IdRange>,
    /// The longest that a whole pull may take.
    pub pull_timeout: Duration,
    /// The most bytes in one layer, packed or unpacked.
    pub max_layer_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { ids: None, pull_timeout: Duration::from_secs(2 * 3600), max_layer_bytes: 64 << 30 }
    }
}

/// An image whose layers are all on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The name that it was asked for by.
    pub reference: Reference,
    /// What the name led to: a manifest or an index. For an image that never had either, the same as `id`.
    /// `reference.pinned(&digest)` finds this image again after its tag has moved.
    pub digest: Digest,
    /// The digest of its configuration file.
    pub id: Digest,
    pub config: ImageConfig,
    /// Folders to stack, **lowest first**; overlayfs's `lowerdir` takes them in reverse. Never empty, and no folder
    /// comes twice. They are shared: never write to them.
    pub layers: Vec<PathBuf>,
    /// The bytes in its layers as they arrived, which usually means compressed.
    pub size: u64,
    /// Its registry wants to be asked before each new use.
    pub is_private: bool,
}

/// What the store keeps under a name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    name: String,
    digest: Digest,
    id: Digest,
    config: ImageConfig,
    diff_ids: Vec<Digest>,
    size: u64,
    /// It may be removed: it came from a registry and can be had again, or it was assembled and has a successor.
    #[serde(default)]
    pub(crate) pulled: bool,
    #[serde(default)]
    pub(crate) private: bool,
}

impl Record {
    pub(crate) fn new(digest: Digest, configuration: Configuration, size: u64) -> Self {
        let Configuration { id, config, diff_ids } = configuration;
        Self { name: String::new(), digest, id, config, diff_ids, size, pulled: false, private: false }
    }
}

/// The images on this machine. Clones share their downloads.
#[derive(Clone, Debug)]
pub struct Store(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    root: PathBuf,
    options: Options,
    boot: String,
    downloads: Semaphore,
    claims: parking_lot::Mutex<HashMap<Digest, Weak<Mutex<()>>>>,
    activity: parking_lot::Mutex<cleanup::Activity>,
}

/// A private folder that is removed when dropped, or by a later sweep if its process dies.
pub(crate) struct Staging {
    pub(crate) path: PathBuf,
    _lock: File,
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What can't be removed now is left to the next sweep.
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Store {
    /// Opens the store in `folder`, making it if needed. This reads no image and loads no certificate.
    pub fn open(folder: &Path, options: Options) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(Error::file("create", folder))?;
        let root = folder.canonicalize().map_err(Error::file("open", folder))?;
        // Layers hold set-user-ID programs, which the machine's users must not reach.
        for (name, mode) in [("layers", 0o700), ("staging", 0o700), ("names", 0o700), ("empty", 0o755)] {
            let path = root.join(name);
            DirBuilder::new().recursive(true).mode(mode).create(&path).map_err(Error::file("create", &path))?;
        }
        let boot = fs::read_to_string(BOOT_ID).map_err(Error::file("read", Path::new(BOOT_ID)))?;
        let downloads = Semaphore::new(PARALLEL_DOWNLOADS);
        let (claims, activity) = Default::default();
        Ok(Self(Arc::new(Shared { root, options, boot, downloads, claims, activity })))
    }

    /// The local image of that name, if all of it is here. It reads a few small files and asks no registry.
    pub fn find(&self, reference: &Reference) -> Result<Option<Image>, Error> {
        // Noted before the layers are looked for, so that none is removed after that.
        let record = self.record(reference)?.inspect(|record| self.hand_out(record));
        let record = record.filter(|record| record.diff_ids.iter().all(|id| self.has_layer(id)));
        Ok(record.map(|record| self.image(reference, record)))
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(crate) fn downloads(&self) -> &Semaphore {
        &self.0.downloads
    }

    /// Waits until no other task of this process is fetching the layer.
    pub(crate) async fn claim(&self, diff_id: &Digest) -> OwnedMutexGuard<()> {
        let claim = {
            let mut claims = self.0.claims.lock();
            claims.retain(|_, claim| claim.strong_count() > 0);
            let claim = claims.get(diff_id).and_then(Weak::upgrade).unwrap_or_default();
            claims.insert(diff_id.clone(), Arc::downgrade(&claim));
            claim
        };
        claim.lock_owned().await
    }

    pub(crate) fn has_layer(&self, diff_id: &Digest) -> bool {
        let layer = self.layer(diff_id);
        layer.join("durable").exists() || fs::read_to_string(layer.join("boot")).is_ok_and(|boot| boot == self.0.boot)
    }

    pub(crate) fn has_layer_from(&self, diff_id: &Digest, origin: &Digest) -> bool {
        self.has_layer(diff_id) && self.layer(diff_id).join(format!("from-{}", origin.hex())).exists()
    }

    pub(crate) fn note_origin(&self, diff_id: &Digest, origin: &Digest) -> Result<(), Error> {
        let path = self.layer(diff_id).join(format!("from-{}", origin.hex()));
        File::create(&path).map(drop).map_err(Error::file("create", &path))
    }

    /// The folder of the layer that is packed in `file`, which is unpacked unless it is here. No name keeps it.
    pub fn unpacked(&self, file: &Path, diff_id: &Digest) -> Result<PathBuf, Error> {
        if !self.has_layer(diff_id) {
            self.add_layer(File::open(file).map_err(Error::file("open", file))?, None, diff_id)?;
        }
        Ok(self.layer(diff_id).join("fs"))
    }

    /// Makes a staging folder, and removes those that dead processes left.
    pub(crate) fn stage(&self) -> Result<Staging, Error> {
        let folder = self.0.root.join("staging");
        let hold = |path: PathBuf| {
            let lock = File::open(&path)?;
            lock.try_lock()?;
            io::Result::Ok(Staging { path, _lock: lock })
        };
        let lock = self.lock()?;
        let entries = fs::read_dir(&folder).map_err(Error::file("read", &folder))?;
        let abandoned: Vec<Staging> = entries.filter_map(|entry| hold(entry.ok()?.path()).ok()).collect();
        let path = folder.join(format!("{:016x}", fastrand::u64(..)));
        let staging = fs::create_dir(&path).and_then(|()| hold(path)).map_err(Error::file("write to", &folder));
        drop(lock);
        drop(abandoned);
        staging
    }

    /// Moves the folder `layer` of `staging`, whose `fs` is complete and verified, into the store.
    pub(crate) fn commit_layer(&self, staging: &Staging, diff_id: &Digest) -> Result<(), Error> {
        let (from, to) = (staging.path.join("layer"), self.layer(diff_id));
        fs::write(from.join("boot"), &self.0.boot).map_err(Error::file("write to", &from))?;
        let _lock = self.lock()?;
        if self.has_layer(diff_id) {
            return Ok(());
        }
        if to.exists() {
            fs::rename(&to, staging.path.join("torn")).map_err(Error::file("replace", &to))?;
        }
        fs::rename(&from, &to).map_err(Error::file("create", &to))
    }

    /// Files `record` under `reference` and under its digest.
    pub(crate) fn name(&self, reference: &Reference, record: &Record) -> Result<Image, Error> {
        self.hand_out(record);
        for name in [&reference.pinned(&record.digest), reference] {
            let known = self.record(name)?;
            let was_imported = known.as_ref().is_some_and(|known| !known.pulled && known.id == record.id);
            let named = Record { name: key(name), pulled: record.pulled && !was_imported, ..record.clone() };
            if known.as_ref() != Some(&named) {
                self.write_record(name, &named)?;
            }
        }
        Ok(self.image(reference, record.clone()))
    }

    /// Lets the image that `reference` names be removed like a pulled one, unless it is the `successor` itself.
    pub(crate) fn supersede(&self, reference: &Reference, successor: &Record) -> Result<(), Error> {
        let Some(old) = self.record(reference)?.filter(|old| old.id != successor.id) else { return Ok(()) };
        let name = reference.pinned(&old.digest);
        self.write_record(&name, &Record { name: key(&name), pulled: true, ..old })
    }

    fn write_record(&self, name: &Reference, record: &Record) -> Result<(), Error> {
        let staging = self.stage()?;
        let (draft, path) = (staging.path.join("record"), self.record_path(name));
        let write = || {
            fs::write(&draft, serde_json::to_vec(record)?)?;
            fs::rename(&draft, &path)
        };
        write().map_err(Error::file("write", &path))
    }

    /// Waits until the record's layers, and all names, have reached the disk.
    pub(crate) fn flush(&self, record: &Record) -> Result<(), Error> {
        let flush = || {
            nix::unistd::syncfs(File::open(&self.0.root)?)?;
            for layer in record.diff_ids.iter().map(|id| self.layer(id)) {
                File::create(layer.join("durable"))?;
                File::open(layer)?.sync_all()?;
            }
            io::Result::Ok(())
        };
        flush().map_err(Error::file("flush", &self.0.root))
    }

    pub(crate) fn flush_in_background(&self, record: Record) {
        if record.diff_ids.iter().all(|id| self.layer(id).join("durable").exists()) {
            return;
        }
        let warn = |error: &dyn std::error::Error| tracing::warn!("an image won't outlast a reboot: {error}");
        let store = self.clone();
        let flush = move || store.flush(&record).unwrap_or_else(|error| warn(&error));
        if let Err(error) = std::thread::Builder::new().name("image-flush".into()).spawn(flush) {
            warn(&error);
        }
    }

    fn record(&self, reference: &Reference) -> Result<Option<Record>, Error> {
        let path = self.record_path(reference);
        match fs::read(&path) {
            // A record that a power cut tore is as good as none.
            Ok(json) => Ok(serde_json::from_slice(&json).ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::file("read", &path)(error)),
        }
    }

    fn image(&self, reference: &Reference, record: Record) -> Image {
        let (mut layers, mut seen) = (Vec::new(), HashSet::new());
        // overlayfs refuses a folder that comes twice, and ignores the opaque mark on a layer's root.
        for diff_id in record.diff_ids.iter().rev().filter(|id| seen.insert(*id)) {
            let folder = self.layer(diff_id).join("fs");
            let hides_the_rest = unpack::is_opaque(&folder);
            layers.push(folder);
            if hides_the_rest {
                break;
            }
        }
        if layers.is_empty() {
            layers.push(self.0.root.join("empty"));
        }
        layers.reverse();
        let Record { digest, id, config, size, private, .. } = record;
        Image { reference: reference.clone(), digest, id, config, layers, size, is_private: private }
    }

    /// Orders the few renames and folder creations that processes could race on.
    fn lock(&self) -> Result<File, Error> {
        let folder = self.0.root.join("staging");
        File::open(&folder).and_then(|file| file.lock().map(|()| file)).map_err(Error::file("lock", &folder))
    }

    fn layer(&self, diff_id: &Digest) -> PathBuf {
        self.0.root.join("layers").join(diff_id.hex())
    }

    fn record_path(&self, reference: &Reference) -> PathBuf {
        self.0.root.join("names").join(Digest::of(key(reference).as_bytes()).hex())
    }
}

fn key(reference: &Reference) -> String {
    reference.digest().map_or_else(|| reference.to_string(), |digest| reference.pinned(digest).to_string())
}
