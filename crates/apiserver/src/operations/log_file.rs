//! A rotated file of lines. Adding one never waits for the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// Beside `NAME`, there are `NAME.1`, the newest, to `NAME.4`.
const OLD_FILES: usize = 4;
const MAX_PENDING_BYTES: usize = 4 << 20;
/// Lines gather for this long, so that a busy server makes few writes.
const GATHERING: Duration = Duration::from_millis(20);

pub(super) struct LogFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    file_bytes: u64,
    pending: Mutex<Pending>,
    /// Held while writing. It says whether the last write failed.
    failing: Mutex<bool>,
    added: AtomicU64,
    lost: AtomicU64,
}

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    lines: u64,
    has_writer: bool,
}

impl LogFile {
    pub(super) fn new(path: &Path, file_bytes: u64) -> Self {
        let (pending, failing, added, lost) = Default::default();
        Self(Arc::new(Shared { path: path.into(), file_bytes, pending, failing, added, lost }))
    }

    pub(super) fn add(&self, line: &[u8]) {
        self.0.added.fetch_add(1, Relaxed);
        let mut pending = self.0.pending.lock();
        if pending.bytes.len() + line.len() >= MAX_PENDING_BYTES {
            self.0.lost.fetch_add(1, Relaxed);
            return;
        }
        pending.bytes.extend_from_slice(line);
        pending.bytes.push(b'\n');
        pending.lines += 1;
        if !std::mem::replace(&mut pending.has_writer, true) {
            let log = Self(self.0.clone());
            tokio::spawn(async move {
                while log.has_work() {
                    tokio::time::sleep(GATHERING).await;
                    log.flush().await;
                }
            });
        }
    }

    /// If not, the caller stops being the writer.
    fn has_work(&self) -> bool {
        let mut pending = self.0.pending.lock();
        pending.has_writer = pending.lines > 0;
        pending.has_writer
    }

    pub(super) async fn flush(&self) {
        let shared = self.0.clone();
        // It fails only when the runtime is ending.
        let _ = tokio::task::spawn_blocking(move || shared.write_pending()).await;
    }

    /// How many lines were added, and how many of those were lost.
    pub(super) fn counts(&self) -> (u64, u64) {
        (self.0.added.load(Relaxed), self.0.lost.load(Relaxed))
    }
}

impl Shared {
    fn write_pending(&self) {
        let mut failing = self.failing.lock();
        let (bytes, lines) = {
            let mut pending = self.pending.lock();
            (std::mem::take(&mut pending.bytes), std::mem::take(&mut pending.lines))
        };
        if lines == 0 {
            return;
        }
        let outcome = self.append(&bytes);
        if let Err(cause) = &outcome {
            self.lost.fetch_add(lines, Relaxed);
            if !*failing {
                tracing::error!("{} can't be written, and records are being lost: {cause}", self.path.display());
            }
        }
        *failing = outcome.is_err();
    }

    /// The file is opened each time, so one that was moved or deleted is made again.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        if fs::metadata(&self.path).is_ok_and(|file| file.len() + bytes.len() as u64 > self.file_bytes) {
            self.rotate()?;
        }
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
        let length = file.metadata()?.len();
        // Half a line would spoil the next one too.
        file.write_all(bytes).inspect_err(|_| drop(file.set_len(length)))
    }

    fn rotate(&self) -> io::Result<()> {
        let name =
            |age: usize| if age == 0 { self.path.clone() } else { self.path.with_added_extension(age.to_string()) };
        (0..OLD_FILES).rev().try_for_each(|age| match fs::rename(name(age), name(age + 1)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_newest_files_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let log = LogFile::new(&folder.path().join("log"), 6);
        for number in 10..25 {
            log.add(number.to_string().as_bytes());
            log.flush().await;
        }
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!([read("log"), read("log.1"), read("log.4")], ["24\n", "22\n23\n", "16\n17\n"]);
        assert_eq!((fs::read_dir(folder.path()).unwrap().count(), log.counts()), (5, (15, 0)));
    }

    #[tokio::test]
    async fn what_neither_the_queue_nor_the_disk_takes_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        let log = LogFile::new(&folder.path().join("absent/log"), u64::MAX);
        (0..5).for_each(|_| log.add(&vec![b'x'; MAX_PENDING_BYTES / 4]));
        assert_eq!(log.counts(), (5, 2));
        log.flush().await;
        assert_eq!(log.counts(), (5, 5));
    }
}
