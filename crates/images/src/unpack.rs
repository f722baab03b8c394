//! Writes a layer's tar archive into a folder, in the form that overlayfs reads.
//!
//! The archive is not trusted. Every path passes through [`Tree::locate`], which follows links as if the folder were
//! the root, and no operation follows a link in the last component. Nobody else can reach the folder meanwhile, so a
//! path stays as it was checked.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, lutimes, mknod};
use nix::sys::time::TimeVal;
use tar::{Entry, EntryType, Header};

use crate::LayerError;
use crate::headers::{Record, Tap};

const OPAQUE: &str = "trusted.overlay.opaque";
/// An image must not steer overlayfs, or choose its own SELinux label.
const RESERVED_ATTRIBUTES: [&[u8]; 3] = [b"trusted.", b"user.overlay.", b"security.selinux"];
const MAX_LINKS: usize = 40;
const MAX_FILES: usize = 4_000_000;

/// The machine's user and group IDs that stand for those of a user namespace, from 0 up.
#[derive(Clone, Copy, Debug)]
pub struct IdRange {
    pub first: u32,
    pub count: u32,
}

impl IdRange {
    const NOBODY: u32 = 65534;

    fn outside(self, id: u32) -> u32 {
        self.first.saturating_add(if id < self.count { id } else { Self::NOBODY })
    }

    pub fn inside(self, id: u32) -> u32 {
        id.checked_sub(self.first).filter(|id| *id < self.count).unwrap_or(0)
    }
}

/// Whether the folder hides what lower layers have in its place.
pub fn is_opaque(folder: &Path) -> bool {
    xattr::get(folder, OPAQUE).is_ok_and(|value| value.as_deref() == Some(b"y"))
}

/// Unpacks `tar` into the empty folder `root`, writing at most `limit` bytes of content.
pub(crate) fn unpack(tar: impl Read, root: &Path, limit: u64, ids: Option<IdRange>) -> Result<(), LayerError> {
    let tap = Tap::default();
    tap.start();
    let mut archive = tar::Archive::new(tap.on(tar));
    let (tree, mut total) = (Tree { root, ids }, 0u64);
    tree.set_usual_metadata(root)?;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        total = total.saturating_add(entry.size());
        if total > limit {
            return Err(LayerError::TooLarge(limit));
        }
        if count >= MAX_FILES {
            return Err(LayerError::TooManyFiles(MAX_FILES));
        }
        let pax = tap.stop()?;
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            let path = confined(&entry.path()?)?;
            let link = if entry.header().entry_type().is_hard_link() { entry.link_name()? } else { None };
            let link = link.as_deref().map(confined).transpose()?;
            tree.add(&path, link.as_deref(), &mut entry, &pax).map_err(|cause| LayerError::Entry { path, cause })?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        tap.start();
    }
    Ok(())
}

/// The path without any `/` or `.` in front. One with `..` is refused.
pub(crate) fn confined(path: &Path) -> Result<PathBuf, LayerError> {
    if path.as_os_str().len() > 4096 {
        let path = path.to_string_lossy().chars().take(100).collect::<String>().into();
        return Err(LayerError::Entry { path, cause: Errno::ENAMETOOLONG.into() });
    }
    let hidden = path.file_name().and_then(|name| name.as_bytes().strip_prefix(b".wh."));
    if path.components().any(|part| part == Component::ParentDir) || matches!(hidden, Some(b"" | b"." | b"..")) {
        return Err(LayerError::Escapes(path.to_owned()));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

struct Tree<'a> {
    root: &'a Path,
    ids: Option<IdRange>,
}

impl Tree<'_> {
    fn add(
        &self,
        path: &Path,
        hard_link: Option<&Path>,
        entry: &mut Entry<'_, impl Read>,
        pax: &[Record],
    ) -> io::Result<()> {
        let Some(name) = path.file_name() else {
            let is_folder = entry.header().entry_type().is_dir();
            return if is_folder {
                self.set_metadata(self.root, entry.header(), pax)
            } else {
                Err(Errno::EISDIR.into())
            };
        };
        let target = self.locate(path)?;
        let folder = target.parent().unwrap_or(self.root);
        let folder_time = fs::symlink_metadata(folder)?.modified()?;
        match (name.as_bytes().strip_prefix(b".wh."), hard_link) {
            (Some(b".wh..opq"), _) => xattr::set(folder, OPAQUE, b"y")?,
            (Some(hidden), _) => white_out(&folder.join(OsStr::from_bytes(hidden)))?,
            (None, Some(original)) => {
                // Cleared first: the way to the original must not lead through what this entry replaces.
                clear(&target)?;
                fs::hard_link(self.locate(original)?, &target)?;
            }
            (None, None) => self.create(&target, entry, pax)?,
        }
        // Adding to a folder changes its time, which the archive has already given.
        File::open(folder)?.set_modified(folder_time)
    }

    /// Where `path` is on disk. Its parents are made if absent, and none of the result's parents is a link.
    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Err(Errno::EISDIR.into()) };
        let mut pending: Vec<OsString> = parent.iter().rev().map(OsStr::to_owned).collect();
        let (mut here, mut links) = (self.root.to_owned(), 0);
        while let Some(part) = pending.pop() {
            match part.as_bytes() {
                b"/" => here = self.root.to_owned(),
                b".." if here != self.root => drop(here.pop()),
                b"." | b".." => {}
                _ => {
                    let next = here.join(part);
                    match file_type(&next)? {
                        Some(kind) if kind.is_symlink() => {
                            links += 1;
                            if links > MAX_LINKS {
                                return Err(Errno::ELOOP.into());
                            }
                            pending.extend(fs::read_link(&next)?.iter().rev().map(OsStr::to_owned));
                            continue;
                        }
                        Some(kind) if kind.is_dir() => {}
                        Some(kind) if !kind.is_char_device() => return Err(Errno::ENOTDIR.into()),
                        _ => self.make_folder(&next)?,
                    }
                    here = next;
                }
            }
        }
        Ok(here.join(name))
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let before = file_type(path)?;
        if before.is_some_and(|kind| kind.is_dir()) {
            return Ok(());
        }
        clear(path)?;
        fs::create_dir(path)?;
        self.set_usual_metadata(path)?;
        // The only devices here are whiteouts, and what one hid stays hidden.
        if before.is_some_and(|kind| kind.is_char_device()) { xattr::set(path, OPAQUE, b"y") } else { Ok(()) }
    }

    fn create(&self, path: &Path, entry: &mut Entry<'_, impl Read>, pax: &[Record]) -> io::Result<()> {
        let kind = entry.header().entry_type();
        // The oldest archives mark a folder only by the slash after its name.
        if kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.make_folder(path)?;
            return self.set_metadata(path, entry.header(), pax);
        }
        clear(path)?;
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = BufWriter::with_capacity(128 << 10, File::create_new(path)?);
                if io::copy(entry, &mut file)? != entry.size() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                file.flush()?;
            }
            EntryType::Symlink => symlink(entry.link_name()?.unwrap_or_default(), path)?,
            EntryType::Fifo => mknod(path, SFlag::S_IFIFO, Mode::empty(), 0)?,
            // A device file would be a way to the host's hardware. Like a whiteout, it still hides what is below.
            EntryType::Char | EntryType::Block => return white_out(path),
            _ => return Err(io::Error::new(io::ErrorKind::Unsupported, "unsupported kind of tar entry")),
        }
        self.set_metadata(path, entry.header(), pax)
    }

    /// The order matters: a change of owner clears the set-user-ID bit and file capabilities.
    fn set_metadata(&self, path: &Path, header: &Header, pax: &[Record]) -> io::Result<()> {
        let id = |raw: &[u8], parsed: io::Result<u64>| {
            let is_blank = raw.iter().all(|byte| matches!(byte, 0 | b' '));
            if is_blank { Ok(0) } else { u32::try_from(parsed?).map_err(io::Error::other) }
        };
        let (uid, gid) = (id(&header.as_old().uid, header.uid())?, id(&header.as_old().gid, header.gid())?);
        let time = TimeVal::new(header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0), 0);
        let [uid, gid] = [uid, gid].map(|id| self.ids.map_or(id, |ids| ids.outside(id)));
        lchown(path, Some(uid), Some(gid))?;
        if !fs::symlink_metadata(path)?.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
            set_attributes(path, pax)?;
        }
        Ok(lutimes(path, &time, &time)?)
    }

    /// For a folder that the archive doesn't describe.
    fn set_usual_metadata(&self, folder: &Path) -> io::Result<()> {
        self.ids.map(|ids| lchown(folder, Some(ids.first), Some(ids.first))).transpose()?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))
    }
}

fn file_type(path: &Path) -> io::Result<Option<fs::FileType>> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata.file_type())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn clear(path: &Path) -> io::Result<()> {
    match file_type(path)? {
        Some(kind) if kind.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

/// A whiteout hides what lower layers have, never what this one has.
fn white_out(path: &Path) -> io::Result<()> {
    match file_type(path)? {
        Some(kind) if kind.is_dir() => xattr::set(path, OPAQUE, b"y"),
        Some(_) => Ok(()),
        None => Ok(mknod(path, SFlag::S_IFCHR, Mode::empty(), 0)?),
    }
}

fn set_attributes(path: &Path, pax: &[Record]) -> io::Result<()> {
    for (key, value) in pax {
        if key.starts_with(b"GNU.sparse.") {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "sparse files in PAX format are not supported"));
        }
        let Some(name) = key.strip_prefix(b"SCHILY.xattr.") else { continue };
        if RESERVED_ATTRIBUTES.iter().any(|reserved| name.starts_with(reserved)) {
            continue;
        }
        match xattr::set(path, OsStr::from_bytes(name), value) {
            // Such as macOS's com.apple.*, which Linux has no place for.
            Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => {
                tracing::debug!("{} can't keep the attribute {}", path.display(), name.escape_ascii());
            }
            other => other?,
        }
    }
    Ok(())
}
