//! The registry's files.
//!
//! ```text
//! blobs/DIGEST                       a layer, a configuration or a manifest
//! links/PROJECT-UID/STREAM/DIGEST    empty: the repository has proved to have that blob
//! uploads/PROJECT-UID/STREAM/ID      what has arrived so far, locked by the request that is writing to it
//! ```
//!
//! A blob appears by one rename, once it is verified and on disk. A file's time is that of its last use by a push.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_cluster::Key;
use evenkeel_images::{Digest, Hasher};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::fault::Fault;

/// Of one project.
const MAX_UPLOADS: usize = 256;
/// The cluster's store shares the disk. This much is left for it, or a tenth of a small disk.
const RESERVE: u64 = 2 << 30;

#[derive(Clone)]
pub(crate) struct Repository {
    pub(crate) key: Key,
    /// A later project of the same name gets nothing of this one's.
    pub(crate) project_uid: String,
}

pub(crate) struct Storage {
    root: PathBuf,
    /// Held from finding a file until it is renewed, and from finding it old until it is removed.
    ageing: Mutex<()>,
}

impl Storage {
    pub(crate) fn at(root: PathBuf) -> Self {
        Self { root, ageing: Mutex::default() }
    }

    /// Runs what waits for the disk.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(io::Error::from)?
    }

    pub(crate) fn blob(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.to_string())
    }

    pub(crate) fn upload(&self, repository: &Repository, id: Uuid) -> PathBuf {
        self.folder("uploads", repository).join(id.to_string())
    }

    pub(crate) fn is_linked(&self, repository: &Repository, digest: &Digest) -> bool {
        self.folder("links", repository).join(digest.to_string()).exists() && self.blob(digest).exists()
    }

    /// A blob that is small enough to be a manifest or a configuration.
    pub(crate) fn document(&self, digest: &Digest, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = if_present(File::open(self.blob(digest)))? else { return Ok(None) };
        let mut bytes = Vec::new();
        Ok((file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit).then_some(bytes))
    }

    /// Gives a blob to a repository, or renews its hold. Returns the blob's size, unless it is gone.
    pub(crate) fn link(&self, repository: &Repository, digest: &Digest) -> io::Result<Option<u64>> {
        let Some(size) = self.renew(digest)? else { return Ok(None) };
        let (folder, now, _ageing) = (self.folder("links", repository), SystemTime::now(), self.ageing.lock());
        fs::create_dir_all(&folder)?;
        File::create(folder.join(digest.to_string()))?.set_modified(now)?;
        Ok(Some(size))
    }

    /// Makes a blob as good as new. Returns its size, unless it is gone.
    pub(crate) fn renew(&self, digest: &Digest) -> io::Result<Option<u64>> {
        let _ageing = self.ageing.lock();
        let Some(blob) = if_present(File::open(self.blob(digest)))? else { return Ok(None) };
        blob.set_modified(SystemTime::now())?;
        Ok(Some(blob.metadata()?.len()))
    }

    pub(crate) fn digests(&self) -> io::Result<Vec<Digest>> {
        Ok(files_below(&self.root.join("blobs"), 1)?.iter().filter_map(|file| digest_of(file)).collect())
    }

    /// A file for another server's blob. It is among the uploads, so it is pruned with them if it is left unfinished.
    pub(crate) fn begin_copy(&self) -> Result<PathBuf, Fault> {
        let servers = Repository { key: Key::global("copies"), project_uid: "servers".into() };
        self.begin_upload(&servers).map(|id| self.upload(&servers, id))
    }

    pub(crate) fn begin_upload(&self, repository: &Repository) -> Result<Uuid, Fault> {
        self.check_room()?;
        let (id, _ageing) = (Uuid::new_v4(), self.ageing.lock());
        let folder = self.folder("uploads", repository);
        if files_below(folder.parent().unwrap_or(&folder), 2)?.len() >= MAX_UPLOADS {
            return Err(Fault::TooManyUploads);
        }
        fs::create_dir_all(&folder)?;
        File::create_new(self.upload(repository, id))?;
        Ok(id)
    }

    /// Ends an upload: it becomes a blob if it has this digest, and is removed if not.
    pub(crate) fn finish_upload(&self, repository: &Repository, id: Uuid, expected: &Digest) -> Result<(), Fault> {
        self.finish_copy(&self.upload(repository, id), expected, SystemTime::now())?;
        self.link(repository, expected)?;
        Ok(File::open(self.folder("links", repository))?.sync_all()?)
    }

    /// The same for a file that no repository gets.
    pub(crate) fn finish_copy(&self, path: &Path, expected: &Digest, time: SystemTime) -> Result<(), Fault> {
        let blobs = self.root.join("blobs");
        let (file, mut hasher) = (File::open(path)?, Hasher::like(io::sink(), expected));
        io::copy(&mut BufReader::with_capacity(256 << 10, &file), &mut hasher)?;
        let actual = hasher.finish().1;
        if actual != *expected {
            fs::remove_file(path)?;
            return Err(Fault::WrongDigest { expected: expected.clone(), actual });
        }
        file.set_modified(time)?;
        file.sync_all()?;
        fs::create_dir_all(&blobs)?;
        let ageing = self.ageing.lock();
        fs::rename(path, self.blob(expected))?;
        drop(ageing);
        Ok([&blobs, &self.root].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?)
    }

    pub(crate) fn check_room(&self) -> Result<(), Fault> {
        fs::create_dir_all(&self.root)?;
        let disk = nix::sys::statvfs::statvfs(&self.root).map_err(io::Error::from)?;
        let [free, whole] = [disk.blocks_available(), disk.blocks()].map(|it| it.saturating_mul(disk.fragment_size()));
        if free < RESERVE.min(whole / 10) { Err(Fault::DiskFull) } else { Ok(()) }
    }

    fn folder(&self, sort: &str, repository: &Repository) -> PathBuf {
        self.root.join(sort).join(&repository.project_uid).join(&repository.key.name)
    }
}

/// Pruning.
impl Storage {
    /// Removes the uploads that have been idle since `before`. The repositories of the others keep all that they have,
    /// since a push may take longer over one layer than its earlier ones are kept. Says whether there are any.
    pub(crate) fn tend_uploads(&self, before: SystemTime) -> io::Result<bool> {
        let (uploads, mut are_any) = (self.root.join("uploads"), false);
        for upload in files_below(&uploads, 3)? {
            let is_open = if_present(File::open(&upload))?.is_some_and(|file| file.try_lock().is_err());
            if is_open || !self.remove_if_old(&upload, before)? {
                are_any = true;
                let within = upload.parent().and_then(|it| it.strip_prefix(&uploads).ok()).unwrap_or(Path::new(""));
                for link in files_below(&self.root.join("links").join(within), 1)? {
                    if_present(File::open(link).and_then(|file| file.set_modified(SystemTime::now())))?;
                }
            }
        }
        Ok(are_any)
    }

    /// The blobs that a push has used since `before`.
    pub(crate) fn recent(&self, before: SystemTime) -> io::Result<Vec<Digest>> {
        let links = files_below(&self.root.join("links"), 3)?;
        Ok(links.iter().filter(|link| !is_old(link, before)).filter_map(|link| digest_of(link)).collect())
    }

    /// Removes the old blobs that aren't needed, and their links. Says whether any that isn't needed is left.
    pub(crate) fn sweep(&self, before: SystemTime, is_needed: impl Fn(&Digest) -> bool) -> io::Result<bool> {
        let mut is_any_left = false;
        for file in [files_below(&self.root.join("links"), 3)?, files_below(&self.root.join("blobs"), 1)?].concat() {
            if digest_of(&file).is_some_and(|digest| !is_needed(&digest)) {
                is_any_left |= !self.remove_if_old(&file, before)?;
            }
        }
        Ok(is_any_left)
    }

    fn remove_if_old(&self, file: &Path, before: SystemTime) -> io::Result<bool> {
        let _ageing = self.ageing.lock();
        if !is_old(file, before) {
            return Ok(false);
        }
        if_present(fs::remove_file(file))?;
        // A repository's folders go with its last file.
        let mut folders = file.ancestors().skip(1).take_while(|it| it.parent() != Some(&self.root));
        let _ = folders.try_for_each(fs::remove_dir);
        Ok(true)
    }
}

pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn is_old(file: &Path, before: SystemTime) -> bool {
    fs::metadata(file).and_then(|it| it.modified()).is_ok_and(|time| time < before)
}

fn digest_of(file: &Path) -> Option<Digest> {
    file.file_name()?.to_str()?.parse().ok()
}

/// What is this many levels down.
fn files_below(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let mut found = vec![folder.to_owned()];
    for _ in 0..depth {
        for folder in std::mem::take(&mut found) {
            for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
                found.push(entry?.path());
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn repository(name: &str) -> Repository {
        Repository { key: Key::new("shop", name), project_uid: "uid".into() }
    }

    fn push(storage: &Storage, repository: &Repository, content: &str, digest: &Digest) -> Result<(), Fault> {
        let id = storage.begin_upload(repository)?;
        fs::write(storage.upload(repository, id), content)?;
        storage.finish_upload(repository, id, digest)
    }

    #[test]
    fn a_wrong_digest_stores_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, digest) = (Storage::at(folder.path().into()), Digest::of(b"right"));
        assert!(matches!(push(&storage, &repository("a"), "wrong", &digest), Err(Fault::WrongDigest { .. })));
        assert!(!storage.blob(&digest).exists() && files_below(&folder.path().join("uploads"), 3).unwrap().is_empty());
    }

    #[test]
    fn a_sweep_spares_what_is_needed_young_or_beside_an_upload() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, hour) = (Storage::at(folder.path().into()), Duration::from_secs(3600));
        let names = ["needed", "young", "busy", "dead"];
        for name in names {
            push(&storage, &repository(name), name, &Digest::of(name.as_bytes())).unwrap();
        }
        for file in [
            files_below(&folder.path().join("links"), 3).unwrap(),
            files_below(&folder.path().join("blobs"), 1).unwrap(),
        ]
        .concat()
        {
            File::open(file).unwrap().set_modified(SystemTime::now() - 2 * hour).unwrap();
        }
        storage.link(&repository("young"), &Digest::of(b"young")).unwrap();
        storage.begin_upload(&repository("busy")).unwrap();

        let before = SystemTime::now() - hour;
        assert!(storage.tend_uploads(before).unwrap());
        let needed = [storage.recent(before).unwrap(), vec![Digest::of(b"needed")]].concat();
        assert!(!storage.sweep(before, |digest| needed.contains(digest)).unwrap());
        let kept = names.map(|name| storage.is_linked(&repository(name), &Digest::of(name.as_bytes())));
        assert_eq!((kept, storage.blob(&Digest::of(b"dead")).exists()), ([true, true, true, false], false));
    }
}
