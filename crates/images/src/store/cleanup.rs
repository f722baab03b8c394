//! Removing images to free disk space.
//!
//! A layer goes only if nothing can be about to use it: no name leads to it, no container runs on it, no pull has
//! pinned it, it hasn't just been handed out, and no process is importing.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::{Record, Store, key};
use crate::{Digest, Error, Reference};

/// More than passes between finding an image and starting a container on it.
const FRESH: Duration = Duration::from_secs(10);

/// What the caller needs kept.
#[derive(Clone, Debug)]
pub struct InUse {
    /// When it began to make these lists. What has been handed out since is kept too.
    pub as_of: Instant,
    pub names: Vec<Reference>,
    /// As in [`Image::layers`](crate::Image::layers).
    pub layers: Vec<PathBuf>,
}

/// What this process is doing with layers.
#[derive(Debug, Default)]
pub(super) struct Activity {
    handed_out: HashMap<Digest, Instant>,
    pins: Vec<Weak<[Digest]>>,
}

/// Keeps layers for as long as it exists.
pub(crate) type Pin = Arc<[Digest]>;

struct Name {
    file: PathBuf,
    written: Option<SystemTime>,
    record: Record,
}

struct SetAside {
    /// Those of the image that was forgotten, if any.
    names: Vec<String>,
    /// Where the layers are now.
    folders: Vec<PathBuf>,
}

impl Store {
    pub(crate) fn pin(&self, diff_ids: &[Digest]) -> Pin {
        let (pin, mut activity) = (Pin::from(diff_ids), self.0.activity.lock());
        activity.pins.retain(|pin| pin.strong_count() > 0);
        activity.pins.push(Arc::downgrade(&pin));
        pin
    }

    pub(super) fn hand_out(&self, record: &Record) {
        self.0.activity.lock().handed_out.extend(record.diff_ids.iter().map(|id| (id.clone(), Instant::now())));
    }

    /// Keeps every process from removing anything, until it is dropped.
    pub(crate) fn hold_all(&self) -> Result<File, Error> {
        let folder = self.0.root.join("layers");
        File::open(&folder).and_then(|file| file.lock_shared().map(|()| file)).map_err(Error::file("lock", &folder))
    }

    /// Removes layers that belong to no image, then pulled images, those least lately used first, until `is_enough`.
    /// Returns the names of those images. An imported one always stays, since it may exist nowhere else. So does
    /// the latest that was assembled under each name.
    pub fn remove_unused(&self, in_use: &InUse, is_enough: impl Fn() -> bool) -> Result<Vec<String>, Error> {
        let mut removed = Vec::new();
        let mut takes_image = false;
        while !is_enough() {
            let Some(SetAside { names, folders }) = self.set_aside(in_use, takes_image)? else { break };
            for folder in folders {
                // What stays is left to the next sweep of the staging folder.
                let _ = fs::remove_dir_all(folder);
            }
            if takes_image && names.is_empty() {
                break;
            }
            removed.extend(names);
            takes_image = true;
        }
        Ok(removed)
    }

    /// Forgets one image if asked to, and moves the layers that nothing needs out of the store. `None` during an
    /// import.
    fn set_aside(&self, in_use: &InUse, takes_image: bool) -> Result<Option<SetAside>, Error> {
        let layers = self.0.root.join("layers");
        let lock = File::open(&layers).map_err(Error::file("open", &layers))?;
        if lock.try_lock().is_err() {
            return Ok(None);
        }
        let mut activity = self.0.activity.lock();
        let fresh = activity.handed_out.iter().filter(|(_, at)| in_use.as_of.saturating_duration_since(**at) < FRESH);
        let pins: Vec<Pin> = activity.pins.iter().filter_map(Weak::upgrade).collect();
        let active = fresh.map(|(id, _)| id).chain(pins.iter().flat_map(|pin| pin.iter())).map(|id| self.layer(id));
        let mut needed: HashSet<PathBuf> =
            active.chain(in_use.layers.iter().filter_map(|fs| Some(fs.parent()?.into()))).collect();

        let names = self.names()?;
        let chosen = self.least_used(&names, in_use, &needed, &activity).filter(|_| takes_image);
        let (gone, kept): (Vec<_>, Vec<_>) = names.iter().partition(|name| Some(&name.record.id) == chosen);
        gone.iter().try_for_each(|name| fs::remove_file(&name.file).map_err(Error::file("remove", &name.file)))?;

        needed.extend(kept.iter().flat_map(|name| &name.record.diff_ids).map(|id| self.layer(id)));
        activity.handed_out.retain(|id, _| needed.contains(&self.layer(id)));
        let discard = |layer: PathBuf| {
            let aside = self.0.root.join(format!("staging/{:016x}", fastrand::u64(..)));
            fs::rename(&layer, &aside).map(|()| aside).map_err(Error::file("remove", &layer))
        };
        let discarded = entries(&layers)?.into_iter().filter(|layer| !needed.contains(layer)).map(discard);
        let mut gone: Vec<String> = gone.iter().map(|name| name.record.name.clone()).collect();
        if gone.iter().any(|name| !name.contains('@')) {
            gone.retain(|name| !name.contains('@'));
        }
        Ok(Some(SetAside { names: gone, folders: discarded.collect::<Result<_, _>>()? }))
    }

    /// The ID of the image to remove next. One whose every layer is `needed` is in use, or would free nothing.
    fn least_used<'n>(
        &self,
        names: &'n [Name],
        in_use: &InUse,
        needed: &HashSet<PathBuf>,
        activity: &Activity,
    ) -> Option<&'n Digest> {
        let wanted: HashSet<String> = in_use.names.iter().map(key).collect();
        let stays = |it: &&Record| {
            !it.pulled || wanted.contains(&it.name) || it.diff_ids.iter().all(|id| needed.contains(&self.layer(id)))
        };
        let staying: HashSet<&Digest> = names.iter().map(|name| &name.record).filter(stays).map(|it| &it.id).collect();
        let last_use =
            |name: &&Name| (name.record.diff_ids.last().and_then(|id| activity.handed_out.get(id)), name.written);
        names.iter().filter(|name| !staying.contains(&name.record.id)).min_by_key(last_use).map(|name| &name.record.id)
    }

    fn names(&self) -> Result<Vec<Name>, Error> {
        let mut names = Vec::new();
        for file in entries(&self.0.root.join("names"))? {
            let json = match fs::read(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(Error::file("read", &file))?,
            };
            let written = fs::metadata(&file).and_then(|it| it.modified()).ok();
            names.extend(serde_json::from_slice(&json).ok().map(|record| Name { file, written, record }));
        }
        Ok(names)
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let all = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    all.map_err(Error::file("read", folder))
}
